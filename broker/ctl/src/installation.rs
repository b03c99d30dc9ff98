//! Which installation a command is about, and as whom its files are touched.

use std::env;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use broker_disk::network::{self, Settings};
use broker_disk::{Places, files, sibling};
use broker_policy::{Machine, Policy};
use broker_sandbox::{Account, sys};
use nix::unistd::{getegid, geteuid, setegid, seteuid};

use crate::service::{Accounts, Manager};

pub struct Device {
    pub places: Places,
    /// The services' accounts, if the installation is hardened.
    pub hardened: Option<Accounts>,
}

impl Device {
    /// `BROKER_HOME`; else this account's own services or daemon; else the hardened ones; else its home.
    pub fn find() -> Result<Self> {
        let own = Places::from_env()?;
        let is_system = !names_home()
            && Accounts::file(&Places::system()).exists()
            && !Manager::NATIVE.is_installed(false)
            && !broker_disk::state::is_running(&own);
        let places = if is_system { Places::system() } else { own };
        Ok(Self {
            hardened: Accounts::load(&places)?,
            places,
        })
    }

    /// Whether this process may see and change more than the status.
    pub fn is_ours(&self) -> bool {
        self.hardened.is_none() || geteuid().is_root()
    }

    pub fn require_ours(self) -> Result<Self> {
        ensure!(
            self.is_ours(),
            "the hardened installation belongs to root: run this with sudo"
        );
        Ok(self)
    }

    pub fn network(&self) -> Result<Settings> {
        Ok(network::load(&self.places)?)
    }

    /// The machine as the spawner sees it, but with our PATH.
    pub fn machine(&self) -> Result<Machine> {
        let account = Account::choose(
            self.hardened
                .as_ref()
                .map(|accounts| accounts.spawner.as_str()),
        )?;
        Ok(Machine::new(self.places.clone(), account, self.network()?))
    }

    /// Whether the daemon accepts the file's owner and mode is for `doctor` to say.
    pub fn policy(&self) -> Result<Policy> {
        let path = self.places.policy();
        Ok(Policy::parse(&path, &files::read_text(&path)?)?)
    }

    /// Runs `work` on the spawner's files as the spawner's account. So they get the right owner, and
    /// root never follows a link that this account has planted.
    pub fn as_spawner<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some(accounts) = self.hardened.as_ref().filter(|_| geteuid().is_root()) else {
            return work();
        };
        let (spawner, (user, group)) = (Account::named(&accounts.spawner)?, (geteuid(), getegid()));
        sys::init_groups(&spawner.name, spawner.gid)
            .and_then(|()| {
                Ok(setegid(spawner.gid.into()).and_then(|()| seteuid(spawner.uid.into()))?)
            })
            .with_context(|| format!("can't act as {}", spawner.name))?;
        let outcome = work();
        seteuid(user).and_then(|()| setegid(group))?;
        outcome
    }

    /// `broker-spawner`, ready to run as its service would.
    pub fn spawner_command(&self) -> Result<Command> {
        let Some(accounts) = &self.hardened else {
            return Ok(Command::new(sibling("broker-spawner")?));
        };
        let (spawner, tunneld) = (
            Account::named(&accounts.spawner)?,
            Account::named(&accounts.tunneld)?,
        );
        let mut command = Command::new(accounts.programs.join("broker-spawner"));
        command
            .env_clear()
            .env("HOME", &spawner.home)
            .env("BROKER_HOME", &self.places.config)
            .current_dir("/");
        let groups = sys::group_list(&spawner.name, tunneld.gid)?;
        sys::run_as(&mut command, spawner.uid, spawner.gid, groups);
        Ok(command)
    }
}

pub fn names_home() -> bool {
    env::var_os("BROKER_HOME").is_some_and(|home| !home.is_empty())
}
