//! The forms that browsers have sent, and the replies that they got.

use super::{Result, Store, now};

/// A reply is given again for this long, in seconds. After that only the fact of the form is kept.
pub(super) const ANSWER_SECONDS: i64 = 600;

pub enum Submission {
    /// Some replica is handling it, or was until it failed.
    UnderWay,
    /// With the encrypted reply, while there is one.
    Done(Option<String>),
}

impl Store {
    /// Returns false if that form has been sent before.
    pub async fn begin_submission(&self, id: &str) -> Result<bool> {
        let query = sqlx::query(
            "INSERT INTO submissions (id, sent_at) VALUES ($1, $2) ON CONFLICT DO NOTHING",
        );
        let inserted = query.bind(id).bind(now()).execute(&self.pool).await?;
        Ok(inserted.rows_affected() > 0)
    }

    pub async fn finish_submission(&self, id: &str, answer: Option<&str>) -> Result<()> {
        let query = sqlx::query("UPDATE submissions SET answer = $2 WHERE id = $1");
        let query = query.bind(id).bind(answer.unwrap_or_default());
        query.execute(&self.pool).await?;
        Ok(())
    }

    /// For a form that has changed nothing, and so may be sent again.
    pub async fn forget_submission(&self, id: &str) -> Result<()> {
        let query = sqlx::query("DELETE FROM submissions WHERE id = $1");
        query.bind(id).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn submission(&self, id: &str) -> Result<Option<Submission>> {
        let query = sqlx::query_as("SELECT answer, sent_at FROM submissions WHERE id = $1");
        let row: Option<(Option<String>, i64)> = query.bind(id).fetch_optional(&self.pool).await?;
        Ok(row.map(|(answer, sent_at)| match answer {
            _ if sent_at <= now() - ANSWER_SECONDS => Submission::Done(None),
            Some(answer) => Submission::Done(Some(answer).filter(|answer| !answer.is_empty())),
            None => Submission::UnderWay,
        }))
    }
}
