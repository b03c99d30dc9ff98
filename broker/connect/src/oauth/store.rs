//! One file for each server's login, shared by every instance that connects to it.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use broker_disk::files::{self, FileError};
use ring::digest::{SHA256, digest};
use url::{Position, Url};

use super::login::{Login, VERSION};
use crate::error::{Result, invalid, say};
use crate::web::describe_json_error;

pub enum Store {
    File(PathBuf),
    /// For a login that its maker saves in some other way.
    Memory(Mutex<Option<Box<Login>>>),
}

impl Store {
    pub fn new(folder: &Path, server: &Url) -> Self {
        Self::File(file_for(folder, server))
    }

    pub fn read(&self) -> Result<Option<Login>> {
        let file = match self {
            Self::File(file) => file,
            Self::Memory(login) => return Ok(login.lock().unwrap().as_deref().cloned()),
        };
        let text = files::read_text(file)?;
        let path = file.display();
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
        match self {
            Self::File(file) => {
                let json = serde_json::to_vec_pretty(login).expect("plain data");
                files::replace(file, &json, 0o600)?;
            }
            Self::Memory(kept) => *kept.lock().unwrap() = Some(login.clone().into()),
        }
        Ok(())
    }

    /// Held through a refresh or a whole login. The system releases it if its holder dies.
    pub async fn lock(&self) -> Result<Option<File>> {
        let Self::File(file) = self else {
            return Ok(None);
        };
        let lock = files::open_lock(file)?;
        // Polled, since a blocking lock would stop the runtime's only thread.
        for attempts in 0_u64.. {
            match lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(FileError::io(file)(error).into()),
                Err(TryLockError::WouldBlock) => {
                    tokio::time::sleep(Duration::from_millis(50)).await
                }
            }
            if attempts == 20 {
                say("waiting for another instance to finish its login");
            }
        }
        Ok(Some(lock))
    }
}

/// The file is named by a hash, because some servers' URLs hold a key.
fn file_for(folder: &Path, server: &Url) -> PathBuf {
    let hash = digest(&SHA256, server[..Position::AfterQuery].as_bytes());
    let hash: String = hash.as_ref()[..16]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    folder.join(format!("{hash}.json"))
}

/// Deletes the stored login for `server`, and says whether there was one.
pub async fn forget(folder: &Path, server: &Url) -> Result<bool> {
    let file = file_for(folder, server);
    let _lock = Store::File(file.clone()).lock().await?;
    match fs::remove_file(&file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) => Err(FileError::io(&file)(error).into()),
        Ok(()) => Ok(true),
    }
}
