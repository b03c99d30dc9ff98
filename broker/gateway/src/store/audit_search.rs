//! Reading the audit trail. A search costs by the number of subjects, not of entries.

use std::time::Duration;

use futures_util::Stream;

use super::audit::HOUR;
use super::audit_filter::matching;
use super::{AuditEntry, Filter, Result, Store, Subject, Timing};

/// The end of the trail that a search starts from.
#[derive(Clone, Copy, PartialEq)]
pub enum First {
    Newest,
    Oldest,
}

impl First {
    /// Selects the matching subjects, each with the time of its entry that is nearest to this end.
    fn subjects(self) -> &'static str {
        match self {
            Self::Newest => concat!(
                "SELECT id, details, CASE WHEN last_at <= $17 THEN last_at
                     ELSE COALESCE((SELECT MAX(at) FROM audit WHERE subject = id AND at <= $17), 0) END AS nearest
                 FROM audit_subjects WHERE last_at >= $16 AND ",
                matching!(),
                " ORDER BY nearest DESC LIMIT $18"
            ),
            Self::Oldest => concat!(
                "SELECT id, details,
                     COALESCE((SELECT MIN(at) FROM audit WHERE subject = id AND at >= $16), $17) AS nearest
                 FROM audit_subjects WHERE last_at >= $16 AND ",
                matching!(),
                " ORDER BY nearest LIMIT $18"
            ),
        }
    }

    fn entries(self) -> &'static str {
        match self {
            Self::Newest => {
                "SELECT at, micros, count FROM audit WHERE subject = $1 AND at BETWEEN $2 AND $3
                 ORDER BY at DESC LIMIT $4"
            }
            Self::Oldest => {
                "SELECT at, micros, count FROM audit WHERE subject = $1 AND at BETWEEN $2 AND $3
                 ORDER BY at LIMIT $4"
            }
        }
    }
}

#[derive(Default)]
pub struct Totals {
    pub calls: i64,
    pub failed_calls: i64,
    pub changes: i64,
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
    /// The `count` entries that are nearest to one end of the filter's time, from that end on.
    pub async fn search_audit(
        &self,
        filter: &Filter,
        first: First,
        count: usize,
    ) -> Result<Vec<AuditEntry>> {
        // A subject with no entry in that time sorts as 0, which this leaves out.
        let mut since = filter.since.max(1);
        let mut until = filter.until.unwrap_or(i64::MAX);
        // These entries can only belong to as many subjects, those that were seen nearest to that end.
        let query = filter.query(first.subjects()).bind(since).bind(until);
        let subjects: Vec<(i64, String, i64)> =
            query.bind(count as i64).fetch_all(&self.pool).await?;
        let mut entries: Vec<AuditEntry> = Vec::new();
        let mut connection = self.pool.acquire().await?;
        for (id, details, nearest) in subjects {
            if !(since..=until).contains(&nearest) {
                break;
            }
            let query = sqlx::query_as(first.entries()).bind(id);
            let query = query.bind(since).bind(until).bind(count as i64);
            let subject = subject(&details)?;
            let rows = query.fetch_all(&mut connection).await?;
            let entry = |(at, micros, count)| AuditEntry {
                subject: subject.clone(),
                timing: Timing { at, micros, count },
            };
            entries.extend(rows.into_iter().map(entry));
            entries.sort_by_key(|entry| match first {
                First::Newest => -entry.timing.at,
                First::Oldest => entry.timing.at,
            });
            entries.truncate(count);
            // Once there are enough, only a nearer entry can take the place of one.
            match (entries.get(count - 1), first) {
                (Some(last), First::Newest) => since = last.timing.at + 1,
                (Some(last), First::Oldest) => until = last.timing.at - 1,
                (None, _) => {}
            }
        }
        Ok(entries)
    }

    /// Counts the days that begin within the filter's time, whole.
    pub async fn audit_totals(&self, filter: &Filter) -> Result<Totals> {
        let query = filter.query(concat!(
            "SELECT kind, failed, CAST(COALESCE(SUM(
                 (SELECT SUM(count) FROM audit_days WHERE subject = id AND day BETWEEN $16 AND $17)), 0) AS BIGINT)
             FROM audit_subjects WHERE last_at >= $16 AND ",
            matching!(),
            " GROUP BY kind, failed"
        ));
        let until = filter.until.unwrap_or(i64::MAX);
        let query = query.bind(filter.since).bind(until);
        let rows: Vec<(String, i64, i64)> = query.fetch_all(&self.pool).await?;
        let mut totals = Totals::default();
        for (kind, failed, count) in rows {
            if kind == "call" {
                totals.calls += count;
                totals.failed_calls += count * failed;
            } else {
                totals.changes += count;
            }
        }
        Ok(totals)
    }

    /// The last 24 hours, whatever the filter's time, oldest first.
    pub async fn audit_hours(&self, filter: &Filter) -> Result<[Hour; 24]> {
        let first = (Timing::ended_now(Duration::ZERO).at / HOUR - 23) * HOUR;
        let query = filter.query(concat!(
            "SELECT hour, CAST(SUM(calls) AS BIGINT), CAST(SUM(failures) AS BIGINT),
                 CAST(SUM(micros) AS BIGINT)
             FROM audit_hours WHERE hour >= $16
                 AND subject IN (SELECT id FROM audit_subjects WHERE last_at >= $16 AND ",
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

    /// JSON Lines, oldest first, in pieces. No connection is held between them.
    pub fn export_audit(&self, filter: Filter) -> impl Stream<Item = Result<String>> + use<> {
        let since = filter.since;
        futures_util::stream::try_unfold(
            (self.clone(), filter, since),
            async |(store, filter, from)| {
                let query = sqlx::query_scalar(
                    "SELECT COALESCE(MAX(at), 0)
                 FROM (SELECT at FROM audit WHERE at BETWEEN $1 AND $2 ORDER BY at LIMIT 5000) AS piece",
                );
                let until = filter.until.unwrap_or(i64::MAX);
                let to: i64 = query.bind(from).bind(until).fetch_one(&store.pool).await?;
                if to == 0 {
                    return Ok(None);
                }
                let query = filter.query(concat!(
                "SELECT at, micros, count, details FROM audit JOIN audit_subjects ON id = subject
                 WHERE at BETWEEN $16 AND $17 AND ",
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
