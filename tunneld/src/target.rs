//! Which backend to dial, with which credential and by which route. Finding that out reads files, so it
//! is done once, before tunneld confines itself.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::FileExt;

use broker_dial::login::{self, ConfigError, Login};
use broker_dial::{Route, TrustError};
use broker_disk::files::FileError;
use broker_disk::state::ConnectionState;
use broker_disk::{Config, Places, network};
use tracing::warn;

/// All that a connection needs.
pub struct Target {
    pub login: Login,
    pub route: Route,
    /// Where the last connection went: to the backend, or to the proxy.
    pub last_address: Cell<Option<SocketAddr>>,
}

/// Why there is nothing to dial. tunneld keeps running all the same, to show this in `state.json`.
#[derive(Debug, thiserror::Error)]
pub enum TargetError {
    #[error(transparent)]
    Flags(io::Error),
    #[error(transparent)]
    Places(io::Error),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Login(#[from] ConfigError),
    #[error(transparent)]
    Trust(#[from] TrustError),
}

impl Target {
    /// `flags` is the sealed file in which `broker run` passes on its flags, if it was given any.
    pub fn load(flags: Option<File>) -> Result<Self, TargetError> {
        let flags = match flags {
            Some(file) => read_flags(&file).map_err(TargetError::Flags)?,
            None => Config::default(),
        };
        let places = Places::from_env().map_err(TargetError::Places)?;
        let login = Login::new(login::load(&places.credential())?, flags)?;
        let settings = network::load(&places)?;
        for warning in broker_dial::ignored_proxies(&settings) {
            warn!("{warning}");
        }
        let route = Route::new(login.origin.clone(), &settings)?;
        Ok(Self {
            login,
            route,
            last_address: Cell::new(None),
        })
    }

    /// The backend's origin, as it is shown to the user.
    pub fn url(&self) -> &str {
        &self.login.identity.backend_url
    }
}

impl TargetError {
    /// Whether the user has to log in, or to correct something.
    pub fn state(&self) -> ConnectionState {
        match self {
            Self::Login(ConfigError::NoBackend | ConfigError::NoCredential(_)) => {
                ConnectionState::NeedsReauth
            }
            _ => ConnectionState::BadSettings,
        }
    }
}

fn read_flags(file: &File) -> io::Result<Config> {
    // Each tunneld in turn gets a duplicate of one descriptor, and duplicates share their offset. An
    // ordinary read would leave the next one at the end of the file.
    let mut json = vec![0; file.metadata()?.len() as usize];
    file.read_exact_at(&mut json, 0)?;
    Ok(serde_json::from_slice(&json)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_missing_backend_or_credential_calls_for_a_login() {
        let no_credential = ConfigError::NoCredential("https://gateway.example".into());
        for missing in [ConfigError::NoBackend, no_credential] {
            let state = TargetError::from(missing).state();
            assert_eq!(state, ConnectionState::NeedsReauth);
        }
        for bad in [
            TargetError::from(ConfigError::Header("token")),
            TargetError::from(TrustError::Empty),
        ] {
            assert_eq!(bad.state(), ConnectionState::BadSettings);
        }
    }
}
