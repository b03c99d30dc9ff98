//! Reading the audit trail. A search costs by the number of subjects, not of entries.

use std::cmp::Reverse;
use std::time::Duration;

use futures_util::Stream;
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::QueryAs;
use sqlx::{Any, FromRow};

use super::audit::HOUR;
use super::{AuditEntry, Result, Store, Subject, Timing};
use crate::ids::UserId;

/// The condition on `audit_subjects` whose parameters [`Filter::query`] binds.
macro_rules! matching {
    () => {
        r"($1 = '' OR user_id = $1) AND ($2 = '' OR kind = $2) AND failed >= $3
          AND search LIKE $4 ESCAPE '\' AND search LIKE $5 ESCAPE '\'
          AND search LIKE $6 ESCAPE '\' AND search LIKE $7 ESCAPE '\'"
    };
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Show {
    #[default]
    Everything,
    Calls,
    Failures,
    Changes,
}

#[derive(Clone, Default)]
pub struct Filter {
    /// The owner's id. `None` is everyone.
    pub owner: Option<UserId>,
    pub show: Show,
    /// Up to [`Filter::WORDS`] words, which must all occur.
    pub words: String,
}

impl Filter {
    pub const WORDS: usize = 4;

    fn query<O>(&self, sql: &'static str) -> QueryAs<'static, Any, O, AnyArguments>
    where
        O: for<'r> FromRow<'r, AnyRow>,
    {
        let kind = match self.show {
            Show::Everything => "",
            Show::Calls | Show::Failures => "call",
            Show::Changes => "admin",
        };
        let query = sqlx::query_as(sql)
            .bind(self.owner.clone().unwrap_or_default())
            .bind(kind);
        let query = query.bind(i64::from(self.show == Show::Failures));
        let literal = self
            .words
            .to_lowercase()
            .replace('\\', r"\\")
            .replace('%', r"\%")
            .replace('_', r"\_");
        let words = literal
            .split_whitespace()
            .chain(std::iter::repeat(""))
            .take(Self::WORDS);
        words.fold(query, |query, word| query.bind(format!("%{word}%")))
    }
}

/// The calls that ended in one hour.
#[derive(Clone, Copy, Default)]
pub struct Hour {
    /// In Unix seconds.
    pub start: i64,
    pub calls: i64,
    pub failures: i64,
    pub micros: i64,
}

fn subject(details: &str) -> Result<Subject> {
    Ok(serde_json::from_str(details).map_err(|error| sqlx::Error::Decode(error.into()))?)
}

impl Store {
    /// The newest `count` entries that are no later than `until`.
    pub async fn search_audit(
        &self,
        filter: &Filter,
        until: i64,
        count: usize,
    ) -> Result<Vec<AuditEntry>> {
        // The newest entries can only belong to as many subjects, the most recently seen.
        let query = filter.query(concat!(
            "SELECT id, details, CASE WHEN last_at <= $8 THEN last_at
                 ELSE COALESCE((SELECT MAX(at) FROM audit WHERE subject = id AND at <= $8), 0) END AS latest
             FROM audit_subjects WHERE ",
            matching!(),
            " ORDER BY latest DESC LIMIT $9"
        ));
        let subjects: Vec<(i64, String, i64)> = query
            .bind(until)
            .bind(count as i64)
            .fetch_all(&self.pool)
            .await?;
        let mut entries: Vec<AuditEntry> = Vec::new();
        let mut connection = self.pool.acquire().await?;
        for (id, details, latest) in subjects {
            let oldest = entries.get(count - 1).map_or(0, |entry| entry.timing.at);
            if latest <= oldest {
                break;
            }
            let query = sqlx::query_as(
                "SELECT at, micros, count FROM audit WHERE subject = $1 AND at > $2 AND at <= $3
                 ORDER BY at DESC LIMIT $4",
            );
            let query = query.bind(id).bind(oldest).bind(until).bind(count as i64);
            let subject = subject(&details)?;
            let rows = query.fetch_all(&mut connection).await?;
            let entry = |(at, micros, count)| AuditEntry {
                subject: subject.clone(),
                timing: Timing { at, micros, count },
            };
            entries.extend(rows.into_iter().map(entry));
            entries.sort_by_key(|entry| Reverse(entry.timing.at));
            entries.truncate(count);
        }
        Ok(entries)
    }

    /// The last 24 hours, oldest first.
    pub async fn audit_hours(&self, filter: &Filter) -> Result<[Hour; 24]> {
        let first = (Timing::ended_now(Duration::ZERO).at / HOUR - 23) * HOUR;
        let query = filter.query(concat!(
            "SELECT hour, CAST(SUM(calls) AS BIGINT), CAST(SUM(failures) AS BIGINT),
                 CAST(SUM(micros) AS BIGINT)
             FROM audit_hours WHERE hour >= $8
                 AND subject IN (SELECT id FROM audit_subjects WHERE last_at >= $8 AND ",
            matching!(),
            ") GROUP BY hour"
        ));
        let rows: Vec<(i64, i64, i64, i64)> = query.bind(first).fetch_all(&self.pool).await?;
        Ok(std::array::from_fn(|index| {
            let start = first + index as i64 * HOUR;
            let (_, calls, failures, micros) = rows
                .iter()
                .find(|row| row.0 == start)
                .copied()
                .unwrap_or_default();
            Hour {
                start: start / 1_000_000,
                calls,
                failures,
                micros,
            }
        }))
    }

    /// JSON Lines from `since` on, oldest first, in pieces. No connection is held between them.
    pub fn export_audit(
        &self,
        filter: Filter,
        since: i64,
    ) -> impl Stream<Item = Result<String>> + use<> {
        futures_util::stream::try_unfold(
            (self.clone(), filter, since),
            async |(store, filter, from)| {
                let query = sqlx::query_scalar(
                    "SELECT COALESCE(MAX(at), 0)
                 FROM (SELECT at FROM audit WHERE at >= $1 ORDER BY at LIMIT 5000) AS piece",
                );
                let to: i64 = query.bind(from).fetch_one(&store.pool).await?;
                if to == 0 {
                    return Ok(None);
                }
                let query = filter.query(concat!(
                "SELECT at, micros, count, details FROM audit JOIN audit_subjects ON id = subject
                 WHERE at BETWEEN $8 AND $9 AND ",
                matching!(),
                " ORDER BY at"
            ));
                let rows: Vec<(i64, i64, i64, String)> =
                    query.bind(from).bind(to).fetch_all(&store.pool).await?;
                let lines = rows.into_iter().map(|(at, micros, count, details)| {
                    let timing = Timing { at, micros, count };
                    let time = humantime::format_rfc3339_micros(timing.time());
                    let members = details.trim_start_matches('{');
                    let mean = timing.mean_micros() as f64 / 1000.0;
                    format!(
                        "{{\"time\":\"{time}\",\"duration_ms\":{mean},\"count\":{count},{members}\n"
                    )
                });
                Ok(Some((lines.collect(), (store, filter, to + 1))))
            },
        )
    }
}
