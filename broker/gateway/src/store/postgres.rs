//! Finding the PostgreSQL server that takes writes, and setting up connections to it.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::{AnyConnection, AnyPool, ConnectOptions, Executor, Row};
use tokio::time::{Instant, sleep, timeout};

use super::pool::{DEADLINE, timed_out};
use super::{ACQUIRE_LIMIT, Result, StoreError};

/// The pool's size. One connection is kept for following edits.
const CONNECTIONS: u32 = 8;

/// Edits rely on reading what others have committed. The time limits are the server's own, so they
/// also free the locks of a replica that has vanished.
const SETTINGS: &str = "SET default_transaction_isolation = 'read committed';
    SET lock_timeout = '5s';
    SET statement_timeout = '10s';
    SET idle_in_transaction_session_timeout = '15s'";

/// The servers that a database's URL names.
pub struct Servers(Vec<AnyConnectOptions>);

/// Makes a URL for each host of one that lists several, as in `postgres://user@a:5432,b:5432/name`.
fn split_hosts(url: &str) -> Vec<String> {
    let (scheme, rest) = url.split_once("://").unwrap_or((url, ""));
    let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, name) = address.split_at(address.find('/').unwrap_or(address.len()));
    let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    // sqlx would warn of this parameter. The server that takes writes is always the one chosen.
    let parameters = query
        .split('&')
        .filter(|parameter| !parameter.starts_with("target_session_attrs="));
    let query = Vec::from_iter(parameters).join("&");
    hosts
        .split(',')
        .map(|host| format!("{scheme}://{login}{host}{name}?{query}"))
        .collect()
}

impl Servers {
    pub fn parse(url: &str) -> Result<Self> {
        let each = split_hosts(url).into_iter().map(|url| url.parse());
        Ok(Self(each.collect::<Result<_, sqlx::Error>>()?))
    }

    /// The first server that takes writes. All are tried at once.
    async fn primary(&self) -> Result<&AnyConnectOptions> {
        let mut tries: FuturesOrdered<_> = self.0.iter().map(check_writable).collect();
        let mut failure = None;
        while let Some(outcome) = tries.next().await {
            match outcome {
                Ok(server) => return Ok(server),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        Err(failure.expect("a URL has at least one host"))
    }

    pub async fn pool(&self) -> Result<AnyPool> {
        Ok(pool_of(self.primary().await?))
    }

    /// The pool for a process that is starting, and a connection without time limits on which to
    /// migrate. It waits a moment for a server that is starting too.
    pub async fn first_pool(&self) -> Result<(AnyPool, AnyConnection)> {
        let give_up = Instant::now() + ACQUIRE_LIMIT;
        let server = loop {
            match self.primary().await {
                Err(error) if may_be_starting(&error) && Instant::now() < give_up => {
                    sleep(Duration::from_millis(200)).await;
                }
                outcome => break outcome?,
            }
        };
        let connection = timeout(DEADLINE, own_session(server)).await;
        let connection = connection.map_err(|_| timed_out(DEADLINE))??;
        Ok((pool_of(server), connection))
    }
}

fn may_be_starting(error: &StoreError) -> bool {
    const CANNOT_CONNECT_NOW: &str = "57P03";
    match error {
        StoreError::Database(sqlx::Error::Io(_)) => true,
        StoreError::Database(sqlx::Error::Database(error)) => {
            error.code().as_deref() == Some(CANNOT_CONNECT_NOW)
        }
        _ => false,
    }
}

fn pool_of(server: &AnyConnectOptions) -> AnyPool {
    AnyPoolOptions::new()
        .acquire_timeout(ACQUIRE_LIMIT)
        .max_connections(CONNECTIONS)
        // The hook's signature asks for a boxed future.
        .after_connect(|connection, _| {
            Box::pin(async move { connection.execute(SETTINGS).await.map(drop) })
        })
        .connect_lazy_with(server.clone())
}

/// Asks without preparing a statement, which a pooler might not keep.
async fn ask(connection: &mut AnyConnection, query: &'static str) -> Result<String> {
    Ok(connection.fetch_one(query).await?.try_get(0)?)
}

async fn check_writable(server: &AnyConnectOptions) -> Result<&AnyConnectOptions> {
    let check = async {
        let mut connection = server.connect().await.map_err(explain_refusal)?;
        let read_only = ask(&mut connection, "SHOW transaction_read_only").await?;
        sqlx::Connection::close(connection).await?;
        match &*read_only {
            "off" => Ok(server),
            _ => Err(StoreError::ReadOnly),
        }
    };
    timeout(ACQUIRE_LIMIT, check)
        .await
        .map_err(|_| timed_out(ACQUIRE_LIMIT))?
}

/// PgBouncer gives this refusal the same SQLSTATE as its other errors, so only its text identifies it.
fn explain_refusal(error: sqlx::Error) -> StoreError {
    if error.to_string().contains("unsupported startup parameter") {
        StoreError::Pooler("it refuses a startup parameter")
    } else {
        error.into()
    }
}

/// A connection that keeps one server process to itself, as prepared statements, settings and the
/// migrations' lock need.
///
/// A pooler in transaction mode gives itself away while another connection has a transaction open:
/// either that one was given our process, or we are now given another.
async fn own_session(server: &AnyConnectOptions) -> Result<AnyConnection> {
    const PROCESS: &str = "SELECT pg_backend_pid()::text";
    let mut ours = server.connect().await?;
    let mut other = server.connect().await?;
    let before = ask(&mut ours, PROCESS).await?;
    other.execute("BEGIN").await?;
    let theirs = ask(&mut other, PROCESS).await?;
    let is_own = before != theirs && before == ask(&mut ours, PROCESS).await?;
    other.execute("ROLLBACK").await?;
    sqlx::Connection::close(other).await?;
    if is_own {
        Ok(ours)
    } else {
        Err(StoreError::Pooler("it shares sessions among its clients"))
    }
}

#[cfg(test)]
mod tests {
    use super::split_hosts;

    #[test]
    fn each_host_gets_the_login_the_name_and_the_parameters() {
        let url = "postgres://u:p,w@a:1,[::1]:2/db?target_session_attrs=primary&sslmode=require";
        assert_eq!(
            split_hosts(url),
            [
                "postgres://u:p,w@a:1/db?sslmode=require",
                "postgres://u:p,w@[::1]:2/db?sslmode=require"
            ]
        );
        let by_socket = "postgres:///db?host=/run/postgresql";
        assert_eq!(split_hosts(by_socket), [by_socket]);
    }
}
