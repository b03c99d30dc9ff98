//! The machine's service manager. What differs between the two is in `systemd` and `launchd`.

use std::path::{Path, PathBuf};
use std::{env, fmt, fs};

use anyhow::{Context, Result};
use broker_disk::files;

use super::accounts::Accounts;
use super::definition::{Daemon, Scope, Service};
use super::{launchd, systemd};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Manager {
    Launchd,
    Systemd,
}

impl fmt::Display for Manager {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Launchd => "launchd",
            Self::Systemd => "systemd",
        })
    }
}

impl Manager {
    /// This machine's.
    pub const NATIVE: Self = if cfg!(target_os = "macos") {
        Self::Launchd
    } else {
        Self::Systemd
    };

    /// Where the manager looks for service files.
    pub fn folder(self, scope: Scope) -> Result<PathBuf> {
        let home = || env::home_dir().context("no home folder is known: set HOME");
        Ok(match (self, scope) {
            (Self::Launchd, Scope::System) => "/Library/LaunchDaemons".into(),
            (Self::Launchd, Scope::User) => home()?.join("Library/LaunchAgents"),
            (Self::Systemd, Scope::System) => "/etc/systemd/system".into(),
            (Self::Systemd, Scope::User) => home()?.join(".config/systemd/user"),
        })
    }

    /// Writes the file of `service` into `folder`, and returns its path.
    pub fn write_file(self, service: &Service, folder: &Path) -> Result<PathBuf> {
        let content = match self {
            Self::Launchd => launchd::property_list(service)?,
            Self::Systemd => systemd::unit(service)?.into_bytes(),
        };
        let path = folder.join(self.file_name(service.daemon));
        files::replace(&path, &content, 0o644)?;
        Ok(path)
    }

    /// Whether the file of any of `daemons` is there.
    pub fn is_installed(self, scope: Scope, daemons: &[Daemon]) -> bool {
        self.files(scope, daemons)
            .is_ok_and(|files| files.iter().any(|file| file.exists()))
    }

    /// Starts the services afresh, now and at every login or boot.
    pub fn start(self, scope: Scope, daemons: &[Daemon]) -> Result<()> {
        match self {
            Self::Launchd => launchd::start(scope, daemons, &self.folder(scope)?),
            Self::Systemd => systemd::start(scope, daemons),
        }
    }

    /// Stops the services and deletes their files.
    pub fn remove(self, scope: Scope, daemons: &[Daemon]) -> Result<()> {
        match self {
            Self::Launchd => launchd::stop(scope, daemons),
            Self::Systemd => systemd::stop(scope, daemons),
        }
        for file in self.files(scope, daemons)? {
            if file.exists() {
                fs::remove_file(&file)
                    .with_context(|| format!("can't delete {}", file.display()))?;
            }
        }
        if self == Self::Systemd {
            // This fails only where `stop` has already warned that systemd can't be reached.
            let _ = systemd::reload(scope);
        }
        Ok(())
    }

    /// The accounts' names in the style of the manager's system.
    pub fn default_accounts(self) -> Accounts {
        Accounts::with_prefix(match self {
            Self::Launchd => "_broker_",
            Self::Systemd => "broker-",
        })
    }

    /// Creates those that don't exist, each with a group of its own and no way to log in.
    pub fn create_accounts(self, accounts: &Accounts) -> Result<()> {
        match self {
            Self::Launchd => launchd::create_accounts(accounts),
            Self::Systemd => systemd::create_accounts(accounts),
        }
    }

    fn file_name(self, daemon: Daemon) -> String {
        match self {
            Self::Launchd => launchd::file_name(daemon),
            Self::Systemd => systemd::file_name(daemon),
        }
    }

    fn files(self, scope: Scope, daemons: &[Daemon]) -> Result<Vec<PathBuf>> {
        let folder = self.folder(scope)?;
        let file = |&daemon: &Daemon| folder.join(self.file_name(daemon));
        Ok(daemons.iter().map(file).collect())
    }
}
