//! Writing the audit trail.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use sqlx::AssertSqlSafe;

use super::pool::Connection;
use super::{Result, Store, StoredServer, User, caption};
use crate::ids::DeviceId;

/// In microseconds, as the trail's times are.
pub(super) const HOUR: i64 = 3_600_000_000;
pub const DAY: i64 = 24 * HOUR;

/// All that an entry says, apart from when and for how long.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Subject {
    /// `call`, or `admin` for a change to accounts, devices, servers or tokens.
    pub kind: String,
    /// Who did it.
    pub user: String,
    /// Whose device, server or account it concerned. They see the entry, as admins do.
    pub owner: String,
    pub owner_id: String,
    /// The label of the token or OAuth client.
    pub token: String,
    /// The name that the MCP client gave itself.
    pub client: String,
    pub device: String,
    pub server: String,
    /// The MCP method, or the change.
    pub action: String,
    /// The tool or prompt, or what was changed.
    pub name: String,
    pub outcome: String,
    /// What a new or changed token may reach. Other entries leave it out, and so keep their ids.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub limits: String,
    /// The id of who did it, for a call to another user's server. They see the entry too.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub colleague_id: String,
}

impl Subject {
    /// A change that `user` made to something of `owner`'s.
    pub fn change(user: &str, action: &str, owner: Option<&User>) -> Self {
        Self {
            kind: "admin".into(),
            user: user.into(),
            owner: owner.map(|owner| owner.name.clone()).unwrap_or_default(),
            owner_id: owner.map(|owner| owner.id.to_string()).unwrap_or_default(),
            action: action.into(),
            outcome: "ok".into(),
            ..Self::default()
        }
    }

    pub fn named(self, name: &str) -> Self {
        Self {
            name: caption(name),
            ..self
        }
    }

    pub fn on_device(self, device: &DeviceId) -> Self {
        Self {
            device: device.to_string(),
            ..self
        }
    }

    pub fn on_server(self, server: &StoredServer) -> Self {
        Self {
            server: server.slug.to_string(),
            ..self.on_device(&server.device)
        }
    }

    pub fn failed(&self) -> bool {
        !matches!(&*self.outcome, "ok" | "cancelled")
    }

    fn search_text(&self) -> String {
        let Self {
            user,
            owner,
            token,
            client,
            device,
            server,
            action,
            name,
            outcome,
            ..
        } = self;
        format!("{user} {owner} {token} {client} {device} {server} {action} {name} {outcome}")
            .to_lowercase()
    }
}

/// When something ended and how long it took, both in microseconds.
#[derive(Clone, Copy)]
pub struct Timing {
    pub at: i64,
    /// For all the calls together.
    pub micros: i64,
    /// More than one if the entry stands for several calls, of which `at` is the last.
    pub count: i64,
}

impl Timing {
    pub fn ended_now(duration: Duration) -> Self {
        let at = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            at: at.as_micros() as i64,
            micros: duration.as_micros() as i64,
            count: 1,
        }
    }

    pub fn mean_micros(self) -> i64 {
        self.micros / self.count.max(1)
    }

    pub fn time(self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_micros(self.at.unsigned_abs())
    }
}

pub struct AuditEntry {
    pub subject: Subject,
    pub timing: Timing,
}

impl Store {
    /// Adds all of these entries, or none.
    pub async fn write_audit(&self, batch: &[(Subject, Vec<Timing>)]) -> Result<()> {
        let mut transaction = self.pool.begin().await?;
        insert_entries(&mut transaction, batch).await?;
        Ok(transaction.commit().await?)
    }
}

/// The first 8 bytes of a hash, so that replicas give a subject the same id without asking one
/// another.
fn subject_id(details: &str) -> i64 {
    let hash = digest(&SHA256, details.as_bytes());
    i64::from_be_bytes(*hash.as_ref().first_chunk().expect("SHA-256 has 32 bytes"))
}

pub(super) async fn insert_entries(
    db: &mut Connection,
    batch: &[(Subject, Vec<Timing>)],
) -> Result<()> {
    let identified = batch.iter().map(|(subject, timings)| {
        let details = serde_json::json!(subject).to_string();
        (subject_id(&details), details, subject, timings)
    });
    let mut identified: Vec<_> = identified.collect();
    // Replicas lock rows in the same order, so they can't deadlock.
    identified.sort_by_key(|(id, ..)| *id);

    let mut rows = Vec::new();

    for (id, details, subject, timings) in identified {
        sqlx::query(
            "INSERT INTO audit_subjects (id, user_id, kind, failed, last_at, search, details, colleague_id)
                 VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
                 ON CONFLICT (id) DO UPDATE SET last_at = $5 WHERE audit_subjects.last_at < $5",
        )
        .bind(id)
        .bind(&subject.owner_id)
        .bind(&subject.kind)
        .bind(i64::from(subject.failed()))
        .bind(timings.iter().map(|timing| timing.at).max().unwrap_or(0))
        .bind(subject.search_text())
        .bind(details).bind(&subject.colleague_id)
        .execute(&mut *db)
        .await?;
        let mut hours = BTreeMap::<i64, (i64, i64)>::new();
        let mut days = BTreeMap::<i64, i64>::new();
        for Timing { at, micros, count } in timings {
            *days.entry(at - at % DAY).or_default() += count;
            rows.push(format!("({at},{id},{micros},{count})"));
            let (hour_calls, hour_micros) = hours.entry(at - at % HOUR).or_default();
            *hour_calls += count;
            *hour_micros += micros;
        }
        for (day, count) in days {
            let query = sqlx::query(
                "INSERT INTO audit_days (subject, day, count) VALUES ($1, $2, $3)
                 ON CONFLICT (subject, day) DO UPDATE SET count = audit_days.count + $3",
            );
            let query = query.bind(id).bind(day).bind(count);
            query.execute(&mut *db).await?;
        }
        for (hour, (calls, micros)) in hours.into_iter().filter(|_| subject.kind == "call") {
            sqlx::query(
                "INSERT INTO audit_hours (subject, hour, calls, failures, micros)
                     VALUES ($1, $2, $3, $4, $5)
                     ON CONFLICT (subject, hour) DO UPDATE SET calls = audit_hours.calls + $3,
                         failures = audit_hours.failures + $4, micros = audit_hours.micros + $5",
            )
            .bind(id)
            .bind(hour)
            .bind(calls)
            .bind(calls * i64::from(subject.failed()))
            .bind(micros)
            .execute(&mut *db)
            .await?;
        }
    }
    for rows in rows.chunks(1000) {
        // Nothing but integers goes into this statement.
        let insert = format!(
            "INSERT INTO audit (at, subject, micros, count) VALUES {}",
            rows.join(",")
        );
        sqlx::raw_sql(AssertSqlSafe(insert))
            .execute(&mut *db)
            .await?;
    }
    Ok(())
}
