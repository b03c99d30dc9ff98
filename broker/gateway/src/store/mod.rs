//! Everything that outlives the process, in SQLite or PostgreSQL.
//!
//! One set of queries serves both. So columns are `TEXT` or `BIGINT` (flags are 0 or 1, times are
//! Unix seconds), ids are made here rather than by the database, and parameters are written `$1`.
//!
//! Reads, and the gateway's own bookkeeping, are methods of [`Store`]. Whatever a person or a
//! device changes is a method of [`Edit`]. Neither checks who is asking: that is done in `edits`.

mod audit;
mod audit_search;
mod columns;
mod connections;
mod copy;
mod devices;
mod edit;
mod grants;
mod handshakes;
mod links;
mod logins;
mod mcp_sessions;
mod names;
mod servers;
mod sessions;
mod tokens;
mod upkeep;
mod users;

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

pub use audit::{AuditEntry, Subject, Timing};
pub use audit_search::{Filter, Hour, Show};
use broker_disk::files::{self, FileError};
pub use connections::Hello;
pub use devices::Device;
pub use edit::Edit;
pub use grants::{Exchange, Grant, NewGrant};
pub use handshakes::StoredHandshake;
pub use links::{OneTimeLink, Purpose};
pub use logins::{DeviceLogin, EnrolledDevice, NewLogin};
pub use mcp_sessions::StoredSession;
pub use names::caption;
use names::{check_name, unused};
pub use servers::{NewServer, PendingServer, StoredServer};
pub use sessions::BrowserSession;
use sqlx::any::AnyPoolOptions;
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};

use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AnyPool, ConnectOptions, SqlStr};
pub use tokens::{NewToken, Token};
pub use users::User;

use crate::ids::UserId;

/// Append only: a database remembers the checksum of each one that it has run.
const MIGRATIONS: &[(&str, &str)] = &[
    ("accounts", include_str!("../../migrations/1_accounts.sql")),
    ("relay", include_str!("../../migrations/2_relay.sql")),
    ("audit", include_str!("../../migrations/3_audit.sql")),
    ("counts", include_str!("../../migrations/4_counts.sql")),
];

pub const SQLITE_FILE: &str = "gateway.db";

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the database failed: {0}")]
    Database(#[from] sqlx::Error),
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

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |time| time.as_secs() as i64)
}

#[derive(Clone)]
pub struct Store {
    pool: AnyPool,
}

impl Store {
    /// Opens the PostgreSQL `database` if one is given, else SQLite in the folder `data`.
    pub async fn open(data: &Path, database: Option<&str>) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let options = AnyPoolOptions::new().acquire_timeout(Duration::from_secs(5));
        match database {
            Some(url) => Self::migrated(options.max_connections(8).connect(url).await?).await,
            None => Self::sqlite(options, &data.join(SQLITE_FILE)).await,
        }
    }

    async fn sqlite(options: AnyPoolOptions, path: &Path) -> Result<Self> {
        // SQLite, unlike PostgreSQL, has no lock of its own for migrating.
        let _alone = files::lock(path)?;
        // The file is made here so that it is private from the start. An existing one is not
        // opened: POSIX drops all of a process's locks on a file when any descriptor of it is
        // closed, SQLite's locks included.
        if !path.exists() {
            OpenOptions::new()
                .create(true)
                .append(true)
                .mode(0o600)
                .open(path)
                .map_err(FileError::io(path))?;
        }
        let url = SqliteConnectOptions::new().filename(path).to_url_lossy();
        let options = options.max_connections(4).test_before_acquire(false).after_connect(|connection, _| {
            // Batches rewrite the same few pages, so the log is reused after 512 KiB rather than 4
            // MiB.
            let settings =
                "PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 128; PRAGMA temp_store = MEMORY";
            // The hook's signature asks for a boxed future.
            Box::pin(async move { sqlx::Executor::execute(connection, settings).await.map(drop) })
        });
        Self::migrated(options.connect(&format!("sqlite://{}", url.path())).await?).await
    }

    async fn migrated(pool: AnyPool) -> Result<Self> {
        let steps = MIGRATIONS.iter().zip(1..).map(|(&(name, sql), version)| {
            Migration::new(
                version,
                name.into(),
                MigrationType::Simple,
                SqlStr::from_static(sql),
                false,
            )
        });
        match Migrator::with_migrations(steps.collect()).run(&pool).await {
            Ok(()) => Ok(Self { pool }),
            Err(MigrateError::VersionMissing(_)) => Err(StoreError::Newer),
            Err(error) => Err(StoreError::Migration(error)),
        }
    }

    /// Whether other machines can use it too.
    pub fn is_shared(&self) -> bool {
        self.pool.connect_options().database_url.scheme() != "sqlite"
    }

    pub fn pool(&self) -> &AnyPool {
        &self.pool
    }

    pub async fn revision(&self) -> Result<i64> {
        Ok(sqlx::query_scalar("SELECT latest FROM revision")
            .fetch_one(&self.pool)
            .await?)
    }

    /// The users edited after `revision`, each with the revision of that edit, oldest first.
    pub async fn edited_since(&self, revision: i64) -> Result<Vec<(UserId, i64)>> {
        let query = "SELECT user_id, revision FROM changes WHERE revision > $1 ORDER BY revision";
        Ok(sqlx::query_as(query)
            .bind(revision)
            .fetch_all(&self.pool)
            .await?)
    }
}
