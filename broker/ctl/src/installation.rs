//! Which installation a command is about, and as whom its files are touched.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use broker_disk::network::{self, Settings};
use broker_disk::{Places, audit, files, log, sibling, state};
use broker_policy::{Machine, Policy};
use broker_sandbox::{Account, sys};
use nix::unistd::{getegid, geteuid, setegid, seteuid};

use crate::service::{Accounts, Daemon, Manager, Scope};
use crate::terminal::warn;
use crate::user_paths::is_broker_home_set;

/// One set of broker's files: an account's own, or those of the hardened system services.
pub struct Installation {
    pub places: Places,
    /// The services' accounts, if the installation is hardened.
    pub hardened: Option<Accounts>,
}

impl Installation {
    /// The first of these that there is: `BROKER_HOME`, this account's own services or running
    /// daemon, the hardened services, and this account's home folder.
    pub fn find() -> Result<Self> {
        let own = Places::from_env()?;
        let is_system = !is_broker_home_set()
            && Accounts::file(&Places::system()).exists()
            && !Manager::NATIVE.is_installed(Scope::User, Daemon::PAIR)
            && !Manager::NATIVE.is_installed(Scope::User, Daemon::LOCAL)
            && !state::is_running(&own)
            && !state::is_running(&own.of_local_daemon());
        let places = if is_system { Places::system() } else { own };
        Ok(Self {
            hardened: Accounts::load(&places)?,
            places,
        })
    }

    /// As [`Self::find`], for a command that reads private files or changes anything.
    pub fn find_as_owner() -> Result<Self> {
        let installation = Self::find()?;
        ensure!(
            installation.hardened.is_none() || geteuid().is_root(),
            "the hardened installation belongs to root: run this with sudo"
        );
        Ok(installation)
    }

    /// The scope that its services have, or would have.
    pub fn scope(&self) -> Scope {
        if self.hardened.is_some() {
            Scope::System
        } else {
            Scope::User
        }
    }

    /// Whether the pair of services is installed.
    pub fn has_services(&self) -> bool {
        Manager::NATIVE.is_installed(self.scope(), Daemon::PAIR)
    }

    /// The files of each daemon that runs now: the one for a backend, then that of `broker up`.
    pub fn running_daemons(&self) -> Vec<Places> {
        let mut daemons = vec![self.places.clone(), self.places.of_local_daemon()];
        daemons.retain(state::is_running);
        daemons
    }

    /// The proxy and CA settings.
    pub fn network(&self) -> Result<Settings> {
        Ok(network::load(&self.places)?)
    }

    /// The machine as the spawner sees it, but with our PATH.
    pub fn machine(&self) -> Result<Machine> {
        let spawner = self.hardened.as_ref().map(|accounts| &*accounts.spawner);
        let account = Account::choose(spawner)?;
        Ok(Machine::new(self.places.clone(), account, self.network()?))
    }

    /// Reads the rules. Unlike the daemon, it doesn't check the file's owner and mode: `doctor`
    /// reports those.
    pub fn policy(&self) -> Result<Policy> {
        let path = self.places.policy();
        Ok(Policy::parse(&path, &files::read_settings(&path)?)?)
    }

    /// Runs `work`, which touches the spawner's files, as the spawner's account. New files then get
    /// the right owner, and root never follows a link that this account has planted.
    pub fn as_spawner<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let own_uid = geteuid();
        let own_gid = getegid();
        let spawner = match &self.hardened {
            Some(accounts) if own_uid.is_root() => Account::named(&accounts.spawner)?,
            _ => return work(),
        };
        set_effective_account(&spawner)
            .with_context(|| format!("can't act as {}", spawner.name))?;
        let outcome = work();
        seteuid(own_uid)?;
        setegid(own_gid)?;
        outcome
    }

    /// Records a change that the owner has made to `server`.
    pub fn audit(&self, event: &str, server: &str, details: serde_json::Value) -> Result<()> {
        self.as_spawner(|| {
            audit::change(&self.places, event, server, details);
            if let Some(fault) = log::fault() {
                warn(format_args!("{fault}. The change is made all the same"));
            }
            Ok(())
        })
    }

    /// `broker-spawner`, ready to run as its service would.
    pub fn spawner_command(&self) -> Result<Command> {
        let Some(accounts) = &self.hardened else {
            return Ok(Command::new(sibling("broker-spawner")?));
        };
        let spawner = Account::named(&accounts.spawner)?;
        let tunneld = Account::named(&accounts.tunneld)?;
        let mut command = Command::new(accounts.programs.join("broker-spawner"));
        command
            .env_clear()
            .env("HOME", &spawner.home)
            .env("BROKER_HOME", &self.places.config)
            .current_dir("/");
        // The service is in tunneld's group too, which may read the network settings.
        let groups = sys::group_list(&spawner.name, tunneld.gid)?;
        sys::run_as(&mut command, spawner.uid, spawner.gid, groups);
        Ok(command)
    }
}

/// The user id changes last, since changing the groups needs root.
fn set_effective_account(account: &Account) -> std::io::Result<()> {
    sys::init_groups(&account.name, account.gid)?;
    setegid(account.gid.into())?;
    Ok(seteuid(account.uid.into())?)
}
