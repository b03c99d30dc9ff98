//! One file for each server's login, shared by every instance that connects to it.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use broker_disk::files::{self, FileError};
use ring::digest::{SHA256, digest};
use url::{Position, Url};

use super::login::{Login, VERSION};
use crate::error::{Result, invalid, say};
use crate::web::describe_json_error;

pub struct Store(PathBuf);

impl Store {
    /// The file is named by a hash, because some servers' URLs hold a key.
    pub fn new(folder: &Path, server: &Url) -> Self {
        let hash = digest(&SHA256, server[..Position::AfterQuery].as_bytes());
        let hash: String = hash.as_ref()[..16]
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        Self(folder.join(format!("{hash}.json")))
    }

    pub fn read(&self) -> Result<Option<Login>> {
        let text = files::read_text(&self.0)?;
        let path = self.0.display();
        if text.is_empty() {
            return Ok(None);
        }
        let damaged = |error| {
            invalid!(
                "{path}: {}. Run `broker connect logout URL`",
                describe_json_error(&error)
            )
        };
        let stored: serde_json::Value = serde_json::from_str(&text).map_err(damaged)?;
        if stored["version"].as_u64() > Some(VERSION) {
            return Err(invalid!(
                "{path} was written by a newer broker: upgrade this one"
            ));
        }
        serde_json::from_value(stored).map(Some).map_err(damaged)
    }

    pub fn write(&self, login: &Login) -> Result<()> {
        let json = serde_json::to_vec_pretty(login).expect("plain data");
        Ok(files::replace(&self.0, &json, 0o600)?)
    }

    /// Held through a refresh or a whole login. The system releases it if its holder dies.
    pub async fn lock(&self) -> Result<File> {
        let lock = files::open_lock(&self.0)?;
        // Polled, since a blocking lock would stop the runtime's only thread.
        for attempts in 0_u64.. {
            match lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(FileError::io(&self.0)(error).into()),
                Err(TryLockError::WouldBlock) => {
                    tokio::time::sleep(Duration::from_millis(50)).await
                }
            }
            if attempts == 20 {
                say("waiting for another instance to finish its login");
            }
        }
        Ok(lock)
    }
}

/// Deletes the stored login for `server`, and says whether there was one.
pub async fn forget(folder: &Path, server: &Url) -> Result<bool> {
    let store = Store::new(folder, server);
    let _lock = store.lock().await?;
    match fs::remove_file(&store.0) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) => Err(FileError::io(&store.0)(error).into()),
        Ok(()) => Ok(true),
    }
}
