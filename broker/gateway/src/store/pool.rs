//! Connections to the database, on which every query has a deadline.
//!
//! A server that vanishes in the middle of a query sends no error, and sqlx would wait for it for
//! ever. Queries reach the database only through [`Pool`] and [`Connection`], so none can forget
//! its deadline.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fmt, io};

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use parking_lot::RwLock;
use sqlx::any::{AnyQueryResult, AnyRow, AnyStatement, AnyTypeInfo};
use sqlx::pool::PoolConnection;
use sqlx::{Any, AnyConnection, AnyPool, Either, Error, Execute, Executor, SqlStr};

pub(super) const DEADLINE: Duration = Duration::from_secs(10);
/// PostgreSQL's code for a write in a read-only transaction.
const READ_ONLY: &str = "25006";

type Step = Either<AnyQueryResult, AnyRow>;

pub(super) fn timed_out(limit: Duration) -> Error {
    let why = format!("no answer within {} s", limit.as_secs());
    io::Error::new(io::ErrorKind::TimedOut, why).into()
}

#[derive(Clone, Debug)]
pub struct Pool(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    /// Replaced after a failover, which leaves every connection of the old pool useless.
    current: RwLock<AnyPool>,
    /// Set when the server has refused a write because it is read-only.
    refused_write: AtomicBool,
}

impl Pool {
    pub(super) fn new(pool: AnyPool) -> Self {
        Self(Arc::new(Shared {
            current: pool.into(),
            refused_write: false.into(),
        }))
    }

    pub(super) fn replace(&self, pool: AnyPool) {
        *self.0.current.write() = pool;
        self.0.refused_write.store(false, Ordering::Relaxed);
    }

    pub(super) fn has_refused_write(&self) -> bool {
        self.0.refused_write.load(Ordering::Relaxed)
    }

    /// For copying a whole SQLite file, which takes as long as the file is large.
    pub(super) fn without_deadline(&self) -> AnyPool {
        self.0.current.read().clone()
    }

    pub(super) async fn acquire(&self) -> Result<Connection, Error> {
        Ok(Connection {
            inner: Some(self.without_deadline().acquire().await?),
            pool: self.clone(),
            in_query: false,
            in_transaction: false,
        })
    }

    /// A connection in a transaction. Dropping it before [`Connection::commit`] rolls that back.
    pub(super) async fn begin(&self) -> Result<Connection, Error> {
        let mut connection = self.acquire().await?;
        connection.execute("BEGIN").await?;
        connection.in_transaction = true;
        Ok(connection)
    }

    pub async fn close(&self) {
        self.without_deadline().close().await;
    }
}

pub struct Connection {
    /// `None` only while it is being dropped.
    inner: Option<PoolConnection<Any>>,
    pool: Pool,
    /// Stays set if a query was abandoned, by its deadline or by its caller.
    in_query: bool,
    in_transaction: bool,
}

impl Connection {
    pub(super) async fn commit(mut self) -> Result<(), Error> {
        self.execute("COMMIT").await?;
        self.in_transaction = false;
        Ok(())
    }

    async fn run<'c, T>(
        &'c mut self,
        query: impl FnOnce(&'c mut AnyConnection) -> BoxFuture<'c, Result<T, Error>>,
    ) -> Result<T, Error> {
        let inner = self.inner.as_mut().expect("it is not being dropped");
        self.in_query = true;
        let outcome = tokio::time::timeout(DEADLINE, query(inner)).await;
        let outcome = outcome.map_err(|_| timed_out(DEADLINE))?;
        self.in_query = false;
        if let Err(Error::Database(error)) = &outcome
            && error.code().as_deref() == Some(READ_ONLY)
        {
            self.pool.0.refused_write.store(true, Ordering::Relaxed);
        }
        outcome
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.in_query {
            // The pool would wait for the query's answer before it reused the connection, and so
            // might lose this place for good. Closing it also ends any transaction.
            drop(self.inner.take().map(PoolConnection::detach));
        } else if self.in_transaction {
            let mut successor = Self {
                inner: self.inner.take(),
                pool: self.pool.clone(),
                // So that it is closed if the task never runs.
                in_query: true,
                in_transaction: false,
            };
            tokio::spawn(async move {
                let failed = successor.execute("ROLLBACK").await.is_err();
                successor.in_query = failed;
                drop(successor);
            });
        }
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("Connection")
    }
}

/// Rows are collected before they are passed on, so that one deadline covers them all.
fn one_by_one<'e>(
    steps: impl Future<Output = Result<Vec<Step>, Error>> + Send + 'e,
) -> BoxStream<'e, Result<Step, Error>> {
    steps
        .map_ok(|steps| stream::iter(steps).map(Ok))
        .try_flatten_stream()
        .boxed()
}

impl<'c> Executor<'c> for &'c mut Connection {
    type Database = Any;

    fn fetch_many<'e, 'q: 'e, E>(self, query: E) -> BoxStream<'e, Result<Step, Error>>
    where
        'c: 'e,
        E: 'q + Execute<'q, Any>,
    {
        one_by_one(self.run(|inner| inner.fetch_many(query).try_collect().boxed()))
    }

    fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, Result<Option<AnyRow>, Error>>
    where
        'c: 'e,
        E: 'q + Execute<'q, Any>,
    {
        self.run(|inner| inner.fetch_optional(query)).boxed()
    }

    fn prepare_with<'e>(
        self,
        sql: SqlStr,
        parameters: &'e [AnyTypeInfo],
    ) -> BoxFuture<'e, Result<AnyStatement, Error>>
    where
        'c: 'e,
    {
        self.run(|inner| inner.prepare_with(sql, parameters))
            .boxed()
    }
}

impl<'p> Executor<'p> for &'p Pool {
    type Database = Any;

    fn fetch_many<'e, 'q: 'e, E>(self, query: E) -> BoxStream<'e, Result<Step, Error>>
    where
        'p: 'e,
        E: 'q + Execute<'q, Any>,
    {
        one_by_one(async move { self.acquire().await?.fetch_many(query).try_collect().await })
    }

    fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, Result<Option<AnyRow>, Error>>
    where
        'p: 'e,
        E: 'q + Execute<'q, Any>,
    {
        async move { self.acquire().await?.fetch_optional(query).await }.boxed()
    }

    fn prepare_with<'e>(
        self,
        sql: SqlStr,
        parameters: &'e [AnyTypeInfo],
    ) -> BoxFuture<'e, Result<AnyStatement, Error>>
    where
        'p: 'e,
    {
        async move { self.acquire().await?.prepare_with(sql, parameters).await }.boxed()
    }
}
