//! Opening the SQLite file.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use broker_disk::files::{self, FileError};
use sqlx::any::AnyPoolOptions;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AnyPool, ConnectOptions, Executor};

use super::{ACQUIRE_LIMIT, Result, StoreError, migrate};

/// The pool's size. One connection is kept for following edits.
const CONNECTIONS: u32 = 5;

/// Batches rewrite the same few pages, so the log is reused after 512 KiB rather than 4 MiB.
const SETTINGS: &str =
    "PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 128; PRAGMA temp_store = MEMORY";

/// Whether this is SQLite's `SQLITE_CORRUPT` or `SQLITE_NOTADB`.
pub fn is_damage(error: &sqlx::Error) -> bool {
    let Some(error) = error.as_database_error() else {
        return false;
    };
    let is_sqlite = error
        .try_downcast_ref::<sqlx::sqlite::SqliteError>()
        .is_some();
    // An extended code has its primary code in the low byte.
    let code = error.code().and_then(|code| code.parse::<u32>().ok());
    is_sqlite && code.is_some_and(|code| matches!(code & 0xff, 11 | 26))
}

pub async fn open(path: &Path) -> Result<AnyPool> {
    // SQLite, unlike PostgreSQL, has no lock of its own for migrating.
    let _alone = files::lock(path)?;
    // The file is made here so that it is private from the start. An existing one is not opened:
    // POSIX drops all of a process's locks on a file when any descriptor of it is closed, SQLite's
    // locks included.
    if !path.exists() {
        OpenOptions::new()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(path)
            .map_err(FileError::io(path))?;
    }
    connect(path).await.map_err(|error| match error {
        StoreError::Damaged { cause, .. } => StoreError::Damaged {
            file: path.into(),
            cause,
        },
        other => other,
    })
}

async fn connect(path: &Path) -> Result<AnyPool> {
    let url = SqliteConnectOptions::new().filename(path).to_url_lossy();
    let pool = AnyPoolOptions::new()
        .acquire_timeout(ACQUIRE_LIMIT)
        .max_connections(CONNECTIONS)
        .test_before_acquire(false)
        // The hook's signature asks for a boxed future.
        .after_connect(|connection, _| {
            Box::pin(async move { connection.execute(SETTINGS).await.map(drop) })
        })
        .connect_lazy(&format!("sqlite://{}", url.path()))?;
    // The pool retries a connection whose hook fails, and then reports only that time ran out. One
    // that is made outside it gives the cause.
    let mut first = pool.connect_options().connect().await?;
    first.execute(SETTINGS).await?;
    migrate(&mut first).await?;
    sqlx::Connection::close(first).await?;
    Ok(pool)
}
