//! Moving everything from SQLite to PostgreSQL.

use futures_util::{StreamExt, TryStreamExt};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Row};

use super::{Result, Store, StoreError};

/// Rows for each `INSERT`, well within PostgreSQL's limit on parameters.
const BATCH: usize = 500;

impl Store {
    /// Copies this SQLite store into an unused one, whole or not at all. Returns the number of
    /// rows.
    pub async fn copy_to(&self, target: &Store) -> Result<usize> {
        let mut from = self.pool.without_deadline().begin().await?;
        let mut to = target.pool.without_deadline().begin().await?;
        // This row's lock also keeps every edit out until the copy is done.
        sqlx::query("UPDATE revision SET latest = latest")
            .execute(&mut *to)
            .await?;
        if sqlx::query("SELECT id FROM users LIMIT 1")
            .fetch_optional(&mut *to)
            .await?
            .is_some()
        {
            return Err(StoreError::Refused(
                "the target database already has users: give an empty one".into(),
            ));
        }
        // In the order of their creation, a table comes after those that it refers to.
        let tables = "SELECT name FROM sqlite_master WHERE type = 'table'
                      AND name NOT LIKE 'sqlite%' AND name <> '_sqlx_migrations' ORDER BY rowid";
        let mut count = 0;
        for table in sqlx::query_scalar::<_, String>(tables)
            .fetch_all(&mut *from)
            .await?
        {
            let columns =
                sqlx::query_as("SELECT name, type FROM pragma_table_info($1) ORDER BY cid")
                    .bind(&table);
            let columns: Vec<(String, String)> = columns.fetch_all(&mut *from).await?;
            // The names are those of our own migrations, which both stores have just been checked
            // against.
            sqlx::query(AssertSqlSafe(format!("DELETE FROM {}", quoted(&table))))
                .execute(&mut *to)
                .await?;
            let rows = sqlx::query(AssertSqlSafe(format!("SELECT * FROM {}", quoted(&table))))
                .fetch(&mut *from);
            let mut batches = rows.try_chunks(BATCH);
            while let Some(batch) = batches.next().await {
                count +=
                    insert(&mut to, &table, &columns, batch.map_err(|failed| failed.1)?).await?;
            }
        }
        to.commit().await?;
        Ok(count)
    }
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

async fn insert(
    to: &mut AnyConnection,
    table: &str,
    columns: &[(String, String)],
    rows: Vec<AnyRow>,
) -> Result<usize> {
    let tuple = |row: usize| {
        let parameters: Vec<_> = (1..=columns.len())
            .map(|column| format!("${}", row * columns.len() + column))
            .collect();
        format!("({})", parameters.join(", "))
    };
    let tuples: Vec<_> = (0..rows.len()).map(tuple).collect();
    let mut query = sqlx::query(AssertSqlSafe(format!(
        "INSERT INTO {} VALUES {}",
        quoted(table),
        tuples.join(", ")
    )));
    for row in &rows {
        for (index, (_, kind)) in columns.iter().enumerate() {
            query = match kind.as_str() {
                "TEXT" => query.bind(row.try_get::<Option<String>, _>(index)?),
                _ => query.bind(row.try_get::<Option<i64>, _>(index)?),
            };
        }
    }
    query.execute(to).await?;
    Ok(rows.len())
}
