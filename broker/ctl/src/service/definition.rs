//! What each of the two services runs, whichever manager runs it.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use broker_disk::Places;

use super::{Accounts, hardened};

/// What `sun_path` holds on macOS, the smaller of the two, less its final NUL.
const MAX_SOCKET_PATH: usize = 103;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Spawner,
    Tunneld,
}

impl Role {
    pub const BOTH: [Self; 2] = [Self::Spawner, Self::Tunneld];

    pub fn name(self) -> &'static str {
        match self {
            Self::Spawner => "spawner",
            Self::Tunneld => "tunneld",
        }
    }
}

pub struct Pair {
    pub places: Places,
    /// The folder of the three programs.
    pub programs: PathBuf,
    pub accounts: Option<Accounts>,
}

/// Nothing in it is secret, and no text in it has a control character.
pub struct Service<'a> {
    pub role: Role,
    pub command: Vec<String>,
    pub env: Vec<(&'static str, String)>,
    pub accounts: Option<&'a Accounts>,
}

impl Pair {
    pub fn services(&self) -> Result<[Service<'_>; 2]> {
        let folder = match self.accounts {
            Some(_) => hardened::socket_folder(&self.places),
            None => self.places.state.clone(),
        };
        let socket = text(&folder.join("spawner.sock"))?;
        ensure!(
            socket.len() <= MAX_SOCKET_PATH,
            "{socket} is too long a path for a socket: set BROKER_HOME to a shorter one"
        );
        Ok([
            self.service(Role::Spawner, &socket)?,
            self.service(Role::Tunneld, &socket)?,
        ])
    }

    fn service(&self, role: Role, socket: &str) -> Result<Service<'_>> {
        let mut command = vec![text(
            &self.programs.join(format!("broker-{}", role.name())),
        )?];
        command.extend((role == Role::Spawner).then(|| "run".into()));
        command.extend(["--socket".into(), socket.into()]);
        let mut env = Vec::new();
        if self.accounts.is_some() || crate::device::names_home() {
            env.push(("BROKER_HOME", text(&self.places.config)?));
        }
        if let Some(accounts) = &self.accounts {
            let peer = if role == Role::Spawner {
                &accounts.tunneld
            } else {
                &accounts.spawner
            };
            command.extend(["--peer".into(), peer.clone()]);
        } else {
            // Rules that record no `path` of their own are looked up on this PATH.
            for name in if role == Role::Spawner {
                &["HOME", "PATH"][..]
            } else {
                &["HOME"]
            } {
                env.extend(
                    env::var_os(name)
                        .map(|value| text(value.as_ref()))
                        .transpose()?
                        .map(|value| (*name, value)),
                );
            }
        }
        Ok(Service {
            role,
            command,
            env,
            accounts: self.accounts.as_ref(),
        })
    }
}

impl Service<'_> {
    pub fn account(&self) -> Option<&str> {
        let accounts = self.accounts?;
        Some(if self.role == Role::Spawner {
            &accounts.spawner
        } else {
            &accounts.tunneld
        })
    }
}

fn text(path: &Path) -> Result<String> {
    let plain = path
        .to_str()
        .filter(|text| !text.contains(char::is_control));
    Ok(plain
        .with_context(|| format!("a service file can't hold the path {path:?}: rename it"))?
        .into())
}
