//! What each of the two services runs, whichever manager runs it.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use broker_disk::Places;

use super::accounts::Accounts;
use super::layout;
use crate::user_paths::is_broker_home_set;

/// What `sun_path` holds on macOS, the smaller of the two systems' limits, less its final NUL.
const MAX_SOCKET_PATH: usize = 103;

/// Whose services they are.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// One account's. They start when it logs in.
    User,
    /// The hardened ones. They start at boot.
    System,
}

/// One of the two services.
#[derive(Clone, Copy, PartialEq)]
pub enum Daemon {
    Spawner,
    Tunneld,
}

impl Daemon {
    pub const BOTH: [Self; 2] = [Self::Spawner, Self::Tunneld];

    pub fn name(self) -> &'static str {
        match self {
            Self::Spawner => "spawner",
            Self::Tunneld => "tunneld",
        }
    }
}

/// What the two services have in common.
pub struct ServicePair {
    pub places: Places,
    /// The folder of the three programs.
    pub programs: PathBuf,
    /// Only hardened services have accounts of their own.
    pub accounts: Option<Accounts>,
}

/// What a unit or a plist says. Every account can read those, so nothing here is secret. No text
/// has a control character, which could start a line of its own there.
pub struct Service<'a> {
    pub daemon: Daemon,
    /// The program, then its arguments.
    pub command: Vec<String>,
    pub env: Vec<(&'static str, String)>,
    pub accounts: Option<&'a Accounts>,
}

impl ServicePair {
    pub fn services(&self) -> Result<[Service<'_>; 2]> {
        let folder = match self.accounts {
            Some(_) => layout::socket_folder(&self.places),
            None => self.places.state.clone(),
        };
        let socket = plain_text(&folder.join("spawner.sock"))?;
        ensure!(
            socket.len() <= MAX_SOCKET_PATH,
            "{socket} is too long a path for a socket: set BROKER_HOME to a shorter one"
        );
        Ok([
            self.service(Daemon::Spawner, &socket)?,
            self.service(Daemon::Tunneld, &socket)?,
        ])
    }

    fn service(&self, daemon: Daemon, socket: &str) -> Result<Service<'_>> {
        let program = self.programs.join(format!("broker-{}", daemon.name()));
        let mut command = vec![plain_text(&program)?];
        if daemon == Daemon::Spawner {
            command.push("run".into());
        }
        command.extend(["--socket".into(), socket.into()]);
        if let Some(accounts) = &self.accounts {
            let peer = match daemon {
                Daemon::Spawner => &accounts.tunneld,
                Daemon::Tunneld => &accounts.spawner,
            };
            command.extend(["--peer".into(), peer.clone()]);
        }
        Ok(Service {
            daemon,
            command,
            env: self.environment(daemon)?,
            accounts: self.accounts.as_ref(),
        })
    }

    fn environment(&self, daemon: Daemon) -> Result<Vec<(&'static str, String)>> {
        let mut variables = Vec::new();
        if self.accounts.is_some() || is_broker_home_set() {
            variables.push(("BROKER_HOME", plain_text(&self.places.config)?));
        }
        let inherited: &[&str] = match (&self.accounts, daemon) {
            (Some(_), _) => &[],
            // Rules that record no `path` of their own are looked up on this PATH.
            (None, Daemon::Spawner) => &["HOME", "PATH"],
            (None, Daemon::Tunneld) => &["HOME"],
        };
        for &name in inherited {
            if let Some(value) = env::var_os(name) {
                variables.push((name, plain_text(value.as_ref())?));
            }
        }
        Ok(variables)
    }
}

impl Service<'_> {
    /// The account that it runs as, if it is hardened.
    pub fn account(&self) -> Option<&str> {
        let accounts = self.accounts?;
        Some(match self.daemon {
            Daemon::Spawner => &accounts.spawner,
            Daemon::Tunneld => &accounts.tunneld,
        })
    }
}

fn plain_text(path: &Path) -> Result<String> {
    path.to_str()
        .filter(|text| !text.contains(char::is_control))
        .map(String::from)
        .with_context(|| format!("a service file can't hold the path {path:?}: rename it"))
}
