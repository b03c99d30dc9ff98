//! What each service runs, whichever manager runs it.

use std::env;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use broker_disk::{Places, sibling};
use broker_sandbox::WITHOUT_LANDLOCK;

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

/// One of the services.
#[derive(Clone, Copy, PartialEq)]
pub enum Daemon {
    Spawner,
    Tunneld,
    /// `broker up`.
    Up,
}

impl Daemon {
    /// The services that connect to a backend.
    pub const PAIR: &[Self] = &[Self::Spawner, Self::Tunneld];
    /// The service for clients on this machine.
    pub const LOCAL: &[Self] = &[Self::Up];

    pub fn name(self) -> &'static str {
        match self {
            Self::Spawner => "spawner",
            Self::Tunneld => "tunneld",
            Self::Up => "up",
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
            let peer = if daemon == Daemon::Spawner {
                &accounts.tunneld
            } else {
                &accounts.spawner
            };
            command.extend(["--peer".into(), peer.clone()]);
        }
        Ok(Service {
            daemon,
            command,
            env: environment(daemon, &self.places, self.accounts.is_some())?,
            accounts: self.accounts.as_ref(),
        })
    }
}

impl Service<'_> {
    /// `broker up` on `address`, with `options` for it.
    pub fn local(places: &Places, address: SocketAddr, options: &[String]) -> Result<Self> {
        let mut command = vec![plain_text(&sibling("broker")?)?];
        command.extend(["up", "--service", "--listen"].map(String::from));
        command.push(address.to_string());
        command.extend_from_slice(options);
        Ok(Self {
            daemon: Daemon::Up,
            command,
            env: environment(Daemon::Up, places, false)?,
            accounts: None,
        })
    }

    /// The account that it runs as, if it is hardened.
    pub fn account(&self) -> Option<&str> {
        let accounts = self.accounts?;
        match self.daemon {
            Daemon::Spawner => Some(&accounts.spawner),
            Daemon::Tunneld => Some(&accounts.tunneld),
            Daemon::Up => None,
        }
    }
}

fn environment(
    daemon: Daemon,
    places: &Places,
    is_hardened: bool,
) -> Result<Vec<(&'static str, String)>> {
    let mut variables = Vec::new();
    if is_hardened || is_broker_home_set() {
        variables.push(("BROKER_HOME", plain_text(&places.config)?));
    }
    if let Some(choice) = env::var_os(WITHOUT_LANDLOCK) {
        variables.push((WITHOUT_LANDLOCK, plain_text(choice.as_ref())?));
    }
    let inherited: &[&str] = match daemon {
        _ if is_hardened => &[],
        // Rules that record no `path` of their own are looked up on this PATH.
        Daemon::Spawner | Daemon::Up => &["HOME", "PATH"],
        Daemon::Tunneld => &["HOME"],
    };
    for &name in inherited {
        if let Some(value) = env::var_os(name) {
            variables.push((name, plain_text(value.as_ref())?));
        }
    }
    Ok(variables)
}

fn plain_text(path: &Path) -> Result<String> {
    path.to_str()
        .filter(|text| !text.contains(char::is_control))
        .map(String::from)
        .with_context(|| format!("a service file can't hold the path {path:?}: rename it"))
}
