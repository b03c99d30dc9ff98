//! Everything that outlives the process, in SQLite or PostgreSQL.
//!
//! One set of queries serves both. So columns are `TEXT` or `BIGINT` (flags are 0 or 1, times are
//! Unix seconds), ids are made here rather than by the database, and parameters are written `$1`.
//!
//! Reads, and the gateway's own bookkeeping, are methods of [`Store`]. Whatever a person or a
//! device changes is a method of [`Edit`]. Neither checks who is asking: that is done in `edits`.

mod activity;
mod audit;
mod audit_filter;
mod audit_search;
mod bell;
mod catalog;
mod columns;
mod connections;
mod copy;
mod devices;
mod edit;
mod follower;
mod grants;
mod identities;
mod links;
mod logins;
mod mcp_sessions;
mod memories;
mod names;
mod pool;
mod postgres;
mod servers;
mod sessions;
mod shares;
mod slugs;
mod sqlite;
mod submissions;
mod tokens;
mod upkeep;
mod users;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub use audit::{AuditEntry, DAY, Subject, Timing};
pub use audit_filter::{Filter, Show};
pub use audit_search::{First, Hour, Totals};
pub use bell::{Bell, BellWatch};
use broker_disk::files::FileError;
pub use catalog::{CatalogEntry, CatalogUse};
pub use connections::Hello;
pub use devices::Device;
pub use edit::Edit;
pub use follower::Follower;
pub use grants::{Exchange, Grant, NewGrant};
pub use identities::{Identity, SignInAttempt};
pub use links::{OneTimeLink, Purpose};
pub use logins::{DeviceLogin, EnrolledDevice, NewLogin};
pub use mcp_sessions::StoredSession;
pub use memories::StoredMemory;
pub use names::{caption, fold_case};
use names::{check_name, unused};
use pool::Pool;
pub use servers::{NewServer, PendingServer, StoredServer};
pub use sessions::BrowserSession;
pub use shares::{OfferedShare, SharedTools};
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{AnyConnection, SqlStr};
pub use submissions::Submission;
pub use tokens::{ListedToken, NewToken, OWNERS_TOKEN_PREFIX, Token};
pub use users::{EVERYONE, User};

/// Append only: a database remembers the checksum of each one that it has run.
const MIGRATIONS: &[(&str, &str)] = &[
    ("accounts", include_str!("../../migrations/1_accounts.sql")),
    ("relay", include_str!("../../migrations/2_relay.sql")),
    ("audit", include_str!("../../migrations/3_audit.sql")),
    ("counts", include_str!("../../migrations/4_counts.sql")),
    (
        "refresh grace",
        include_str!("../../migrations/5_refresh_grace.sql"),
    ),
    (
        "known_servers",
        include_str!("../../migrations/6_known_servers.sql"),
    ),
    (
        "dashboard",
        include_str!("../../migrations/7_dashboard.sql"),
    ),
    (
        "server lists",
        include_str!("../../migrations/8_server_lists.sql"),
    ),
    (
        "identities",
        include_str!("../../migrations/9_identities.sql"),
    ),
    ("sharing", include_str!("../../migrations/10_sharing.sql")),
    ("catalog", include_str!("../../migrations/11_catalog.sql")),
];

pub const SQLITE_FILE: &str = "gateway.db";

/// How long connecting, or waiting for a free connection, may take.
const ACQUIRE_LIMIT: Duration = Duration::from_secs(5);
/// A migration may rewrite a large table, or wait for another replica that does.
const MIGRATION_LIMIT: Duration = Duration::from_mins(10);

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the database failed: {0}")]
    Database(sqlx::Error),
    #[error(
        "{} is damaged ({cause}). Stop the gateway, and move that file away together with its -wal and \
         -shm files. Then put a copy from `broker gateway backup` in its place, or start without one: \
         clients and devices then need new tokens",
        file.display()
    )]
    Damaged { file: PathBuf, cause: sqlx::Error },
    #[error(
        "the database is read-only: name the primary in --database, or list every server there"
    )]
    ReadOnly,
    #[error(
        "the pooler in front of PostgreSQL can't be used: {0}. Connect directly, or give PgBouncer \
         `pool_mode = session` and `ignore_startup_parameters = extra_float_digits`"
    )]
    Pooler(&'static str),
    #[error("the database was written by a newer broker, and is untouched: upgrade this one")]
    Newer,
    #[error("the database could not be brought up to date: {0}")]
    Migration(MigrateError),
    #[error(transparent)]
    File(#[from] FileError),
    /// The request was wrong, and the text says how.
    #[error("{0}")]
    Refused(String),
}

impl From<sqlx::Error> for StoreError {
    fn from(cause: sqlx::Error) -> Self {
        if sqlite::is_damage(&cause) {
            let file = SQLITE_FILE.into();
            Self::Damaged { file, cause }
        } else {
            Self::Database(cause)
        }
    }
}

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |time| time.as_secs() as i64)
}

pub fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |time| time.as_millis() as u64)
}

#[derive(Clone)]
pub struct Store {
    pool: Pool,
    /// `None` for SQLite.
    servers: Option<Arc<postgres::Servers>>,
    edit_turn: Arc<tokio::sync::Mutex<()>>,
    /// `None` for PostgreSQL.
    bell: Option<Arc<Path>>,
}

impl Store {
    /// Opens the PostgreSQL `database` if one is given, else SQLite in the folder `data`.
    pub async fn open(data: &Path, database: Option<&str>) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let servers = database.map(postgres::Servers::parse).transpose()?;
        let pool = match &servers {
            Some(servers) => {
                let (pool, mut connection) = servers.first_pool().await?;
                migrate(&mut connection).await?;
                sqlx::Connection::close(connection).await?;
                pool
            }
            None => sqlite::open(&data.join(SQLITE_FILE)).await?,
        };
        Ok(Self {
            pool: Pool::new(pool),
            bell: servers.is_none().then(|| bell::file_in(data).into()),
            servers: servers.map(Arc::new),
            edit_turn: Arc::default(),
        })
    }

    /// Whether other machines can use it too.
    pub fn is_shared(&self) -> bool {
        self.servers.is_some()
    }

    pub fn pool(&self) -> &Pool {
        &self.pool
    }
}

async fn migrate(connection: &mut AnyConnection) -> Result<()> {
    let steps = MIGRATIONS.iter().zip(1..).map(|(&(name, sql), version)| {
        Migration::new(
            version,
            name.into(),
            MigrationType::Simple,
            SqlStr::from_static(sql),
            false,
        )
    });
    let migrator = Migrator::with_migrations(steps.collect());
    match tokio::time::timeout(MIGRATION_LIMIT, migrator.run(connection)).await {
        Ok(Ok(())) => Ok(()),
        Ok(Err(MigrateError::VersionMissing(_))) => Err(StoreError::Newer),
        Ok(Err(MigrateError::Execute(error))) if sqlite::is_damage(&error) => Err(error.into()),
        Ok(Err(error)) => Err(StoreError::Migration(error)),
        Err(_) => Err(pool::timed_out(MIGRATION_LIMIT).into()),
    }
}
