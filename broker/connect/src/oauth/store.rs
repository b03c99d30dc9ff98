//! One file for each server's login, shared by every instance that connects to it.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use broker_disk::files::{self, FileError};
use oauth2::{AccessToken, RefreshToken};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use url::{Position, Url};

use super::registration::Registration;
use crate::Result;
use crate::error::{invalid, say};
use crate::web::{self, json_fault};

pub const VERSION: u64 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct Login {
    pub version: u64,
    pub issuer: String,
    /// The refresh token goes here and nowhere else, whatever metadata says later.
    pub token_endpoint: Url,
    pub resource: String,
    pub client: Registration,
    /// Those asked for, which may be more than were granted.
    pub scopes: BTreeSet<String>,
    pub access: AccessToken,
    pub refresh: Option<RefreshToken>,
    pub refresh_at: Option<u64>,
}

impl Login {
    pub fn wants_refresh(&self) -> bool {
        self.refresh.is_some() && self.refresh_at.is_some_and(|time| time <= web::now())
    }

    pub fn is(&self, other: &Self) -> bool {
        self.access.secret() == other.access.secret()
    }
}

pub struct Store(PathBuf);

impl Store {
    pub fn new(folder: &Path, server: &Url) -> Self {
        let hash = digest(&SHA256, server[..Position::AfterQuery].as_bytes());
        let hash: String = hash.as_ref()[..16]
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        Self(folder.join(format!("{hash}.json")))
    }

    pub fn read(&self) -> Result<Option<Login>> {
        let (text, path) = (files::read_text(&self.0)?, self.0.display());
        if text.is_empty() {
            return Ok(None);
        }
        let damaged = |error| {
            invalid!(
                "{path}: {}. Run `broker connect logout URL`",
                json_fault(&error)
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
        Ok(files::replace(
            &self.0,
            &serde_json::to_vec_pretty(login).expect("plain data"),
            0o600,
        )?)
    }

    /// Held through a refresh or a whole login. The system releases it if its holder dies.
    pub async fn lock(&self) -> Result<File> {
        let lock = files::open_lock(&self.0)?;
        for waited in 0_u64.. {
            match lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(FileError::io(&self.0)(error).into()),
                Err(TryLockError::WouldBlock) => {
                    tokio::time::sleep(Duration::from_millis(50)).await
                }
            }
            if waited == 20 {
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
        outcome => Ok(outcome.map(|()| true).map_err(FileError::io(&store.0))?),
    }
}
