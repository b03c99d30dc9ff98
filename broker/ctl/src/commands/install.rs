//! `install`: the spawner and tunneld as two services.

mod hardened;
mod launchd;
mod manager;
mod pair;
mod systemd;
mod uninstall;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use broker_disk::network::{self, Settings};
use broker_disk::{Places, files, sibling, state};
use broker_policy::Policy;
pub use hardened::{Accounts, layout};
pub use manager::Manager;
use nix::unistd::geteuid;
use pair::Pair;
pub use uninstall::Uninstall;

use crate::device::names_home;
use crate::terminal::{say, warn};

#[derive(clap::Args)]
pub struct Install {
    /// System services under two accounts of their own, with a root-owned policy. Needs sudo
    #[arg(long)]
    hardened: bool,
    /// The service manager to write for [default: this machine's]
    #[arg(long, value_enum)]
    target: Option<Manager>,
    /// Write the service files into this folder, and load nothing
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// With --hardened and --output: also lay out the services' folder, for accounts that exist
    #[arg(long, requires = "hardened", requires = "output")]
    prepare: bool,
    /// The account of the spawner and the servers [default: broker-spawner]
    #[arg(long, value_name = "NAME", requires = "hardened")]
    spawner_account: Option<String>,
    /// The account of tunneld [default: broker-tunneld]
    #[arg(long, value_name = "NAME", requires = "hardened")]
    tunneld_account: Option<String>,
}

impl Install {
    pub fn run(self) -> Result<()> {
        let manager = self.target.unwrap_or(Manager::NATIVE);
        let loads = self.output.is_none();
        ensure!(
            !loads || manager == Manager::NATIVE,
            "this machine has no {manager}: add --output DIR"
        );
        let needs_root = self.hardened && (loads || self.prepare);
        ensure!(
            !needs_root || geteuid().is_root(),
            "--hardened needs root: run it with sudo"
        );
        let places = if self.hardened && !names_home() {
            Places::system()
        } else {
            Places::from_env()?
        };
        let programs = sibling("broker-spawner")
            .and(sibling("broker-tunneld"))?
            .with_file_name("");
        if loads {
            // Either would have the spawner end as soon as it is started, over and over.
            let is_taken = state::is_running(&places) && !manager.is_installed(self.hardened);
            ensure!(
                !is_taken,
                "a daemon is running with these files already: stop it first"
            );
            Policy::parse(&places.policy(), &files::read_text(&places.policy())?)?;
        }
        let mut pair = Pair {
            places,
            programs,
            accounts: None,
        };
        match self.hardened {
            true => self.harden(&mut pair, manager)?,
            false => {
                ensure!(
                    !loads || !geteuid().is_root(),
                    "run this as yourself, or as root with --hardened"
                );
                files::private_dir(&pair.places.state)?;
                save_network(&pair.places, &network_settings(&pair.places)?, 0o600)?;
            }
        }

        let folder = self.output.map_or_else(
            || manager.folder(self.hardened),
            |to| Ok(std::path::absolute(to)?),
        )?;
        fs::create_dir_all(&folder)
            .with_context(|| format!("can't create {}", folder.display()))?;
        for service in pair.services()? {
            let path = folder.join(manager.file_name(service.role));
            files::replace(&path, manager.describe(&service)?.as_bytes(), 0o644)?;
            say(format_args!("Wrote {}", path.display()));
        }
        if loads {
            manager.load(self.hardened)?;
            let sudo = if self.hardened { "sudo " } else { "" };
            say(format_args!(
                "Both services are started. See: {sudo}broker ctl doctor"
            ));
        } else if self.hardened && !self.prepare {
            say(
                "To run, they need their two accounts, and the folder that this command lays out with sudo and --prepare.",
            );
        }
        Ok(())
    }

    fn harden(&self, pair: &mut Pair, manager: Manager) -> Result<()> {
        let (loads, lays_out) = (self.output.is_none(), self.output.is_none() || self.prepare);
        let mut accounts =
            Accounts::load(&pair.places)?.unwrap_or_else(|| Accounts::default_for(manager));
        accounts.spawner = self.spawner_account.clone().unwrap_or(accounts.spawner);
        accounts.tunneld = self.tunneld_account.clone().unwrap_or(accounts.tunneld);
        accounts.check()?;

        let mut settings = if lays_out {
            network_settings(&pair.places)?
        } else {
            Settings::new()
        };
        if loads {
            let above = pair.places.config.parent().unwrap_or(Path::new("/"));
            ensure!(
                hardened::is_roots(above),
                "others can change {}: unset BROKER_HOME",
                above.display()
            );
            manager.create_accounts(&accounts)?;
            pair.programs = hardened::secure_programs(&pair.programs)?;
            hardened::secure_certificates(&mut settings)?;
        } else if !hardened::is_roots(&pair.programs.join("broker-tunneld")) {
            warn(format_args!(
                "other accounts could replace the programs in {}. Copy all three to /usr/local/bin as root, and run this from there",
                pair.programs.display()
            ));
        }
        accounts.programs = pair.programs.clone();
        if lays_out {
            hardened::lay_out(&pair.places, &accounts)?;
            save_network(&pair.places, &settings, 0o640)?;
        }
        pair.accounts = Some(accounts);
        Ok(())
    }
}

/// What is saved already and what our environment adds, with files named so that a service finds them.
fn network_settings(places: &Places) -> Result<Settings> {
    let mut settings = network::load(places)?;
    for (_, file) in settings
        .iter_mut()
        .filter(|(name, _)| network::TRUST.contains(&name.as_str()))
    {
        *file = crate::typed::absolute(Path::new(file))?;
    }
    Ok(settings)
}

/// A proxy's URL may hold a password, which is why this is a file of its own and no part of a unit.
fn save_network(places: &Places, settings: &Settings, mode: u32) -> Result<()> {
    if settings.is_empty() {
        return Ok(());
    }
    crate::settings::edit(&places.network(), mode, |saved| {
        settings
            .iter()
            .for_each(|(name, value)| crate::settings::set(saved, name, value));
    })?;
    let names: Vec<_> = settings.keys().map(String::as_str).collect();
    say(format_args!(
        "Saved {} in {}",
        names.join(", "),
        places.network().display()
    ));
    Ok(())
}
