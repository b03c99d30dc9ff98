//! `install`: the spawner and tunneld as two services, or `broker up` as one.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use broker_disk::network::{self, Settings};
use broker_disk::stored::VersionedFile;
use broker_disk::{Places, files, sibling, state};
use broker_gateway::serve::Storage;
use broker_policy::Policy;
use nix::unistd::geteuid;

use crate::installation::Installation;
use crate::local::{DEFAULT_ADDRESS, Local, ServiceSettings};
use crate::service::{Accounts, Daemon, Manager, Scope, Service, ServicePair, layout, root_copies};
use crate::terminal::{say, warn};
use crate::user_paths::{absolute, is_broker_home_set};
use crate::{settings_file, system};

#[derive(clap::Args)]
pub struct Install {
    /// Keep `broker up` running, for the clients on this machine. It needs no login
    #[arg(long, conflicts_with = "hardened")]
    local: bool,
    /// With --local: the loopback address to serve on [default: the last one, or 127.0.0.1:7878]
    #[arg(long, value_name = "ADDRESS:PORT", requires = "local")]
    listen: Option<SocketAddr>,
    /// With --local: how long a call may go without its answer or progress [default: the last one, or an hour]
    #[arg(long, value_name = "SECONDS", requires = "local", value_parser = clap::value_parser!(u32).range(1..))]
    call_timeout: Option<u32>,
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
        let scope = if self.hardened {
            Scope::System
        } else {
            Scope::User
        };
        ensure!(
            !self.starts_services() || manager == Manager::NATIVE,
            "this machine has no {manager}: add --output DIR"
        );
        ensure!(
            !self.creates_layout() || geteuid().is_root(),
            "--hardened needs root: run it with sudo"
        );
        let places = if self.hardened && !is_broker_home_set() {
            Places::system()
        } else {
            Places::from_env()?
        };
        sibling("broker-spawner")?;
        let programs = sibling("broker-tunneld")?.with_file_name("");
        if self.starts_services() {
            system::check_own_processes()?;
            // Rules that choose a weaker sandbox run all the same.
            system::check_sandbox().unwrap_or_else(warn);
        }
        if self.local {
            return self.install_local(places, manager);
        }
        if self.starts_services() {
            check_spawner_can_start(&places, manager.is_installed(scope, Daemon::PAIR))?;
        }

        let mut pair = ServicePair {
            places,
            programs,
            accounts: None,
        };
        match scope {
            Scope::System => self.prepare_hardened(&mut pair, manager)?,
            Scope::User => self.prepare_own(&pair.places)?,
        }
        self.write_files(&pair.services()?, manager, scope)?;

        if self.starts_services() {
            manager.start(scope, Daemon::PAIR)?;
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

    fn install_local(&self, places: Places, manager: Manager) -> Result<()> {
        ensure!(
            !self.starts_services() || !geteuid().is_root(),
            "run this as yourself, without sudo: it serves your own clients"
        );
        let installation = Installation {
            places,
            hardened: None,
        };
        let local = Local::of(&installation);
        let last = ServiceSettings::load(&local.settings_file())?;
        let mut address = self.listen.or(last.listen).unwrap_or(DEFAULT_ADDRESS);
        ensure!(
            address.ip().is_loopback(),
            "--local serves only on loopback. For other machines, run `broker gateway serve`"
        );
        if self.starts_services() {
            check_spawner_can_start(&local.places, local.has_service())?;
            if !local.is_running() {
                let storage = Storage {
                    data: Some(installation.places.gateway()),
                    database: None,
                };
                drop(storage.claim()?);
            }
        }
        let is_ours = local.is_running() && local.url()? == format!("http://{address}/mcp");
        // Clients must find it at one address, so for port 0 a free one is picked now, and kept.
        if address.port() == 0 || (self.starts_services() && !is_ours) {
            address = TcpListener::bind(address)
                .and_then(|listener| listener.local_addr())
                .with_context(|| format!("can't serve on {address}. Name another with --listen"))?;
        }

        self.prepare_own(&installation.places)?;
        let settings = ServiceSettings {
            listen: Some(address),
            call_timeout: self.call_timeout.or(last.call_timeout),
        };
        files::replace(&local.settings_file(), &settings.to_bytes(), 0o600)?;
        let timeout = settings
            .call_timeout
            .map(|seconds| format!("--call-timeout={seconds}"));
        let service = Service::local(&installation.places, address, timeout.as_slice())?;
        self.write_files(&[service], manager, Scope::User)?;
        if self.starts_services() {
            manager.start(Scope::User, Daemon::LOCAL)?;
            say(format_args!(
                "The service is started, at http://{address}/mcp\n  \
                broker ctl import        moves your clients' servers behind it\n  \
                broker ctl client add    adds it to your clients\n  \
                broker ctl dashboard     opens its dashboard"
            ));
        }
        if last.listen.is_some_and(|last| last != address) {
            warn("its address has changed. To tell your clients, run: broker ctl client add");
        }
        Ok(())
    }

    fn starts_services(&self) -> bool {
        self.output.is_none()
    }

    /// Whether the hardened installation's folder is set up, with its owners and modes.
    fn creates_layout(&self) -> bool {
        self.hardened && (self.starts_services() || self.prepare)
    }

    fn prepare_own(&self, places: &Places) -> Result<()> {
        ensure!(
            !self.starts_services() || !geteuid().is_root(),
            "run this as yourself, or as root with --hardened"
        );
        files::private_dir(&places.state)?;
        save_network(places, &network_settings(places)?, 0o600)
    }

    /// Gives `pair` its accounts, and programs that only root can replace.
    fn prepare_hardened(&self, pair: &mut ServicePair, manager: Manager) -> Result<()> {
        let places = &pair.places;
        let mut accounts = Accounts::load(places)?.unwrap_or_else(|| manager.default_accounts());
        accounts.spawner = self.spawner_account.clone().unwrap_or(accounts.spawner);
        accounts.tunneld = self.tunneld_account.clone().unwrap_or(accounts.tunneld);
        accounts.check()?;

        let mut settings = if self.creates_layout() {
            network_settings(places)?
        } else {
            Settings::new()
        };
        if self.starts_services() {
            let parent = places.config.parent().unwrap_or(Path::new("/"));
            ensure!(
                root_copies::is_safe_for_services(parent),
                "others can change {}: unset BROKER_HOME",
                parent.display()
            );
            manager.create_accounts(&accounts)?;
            pair.programs = root_copies::secure_programs(&pair.programs)?;
            root_copies::secure_certificates(&mut settings)?;
        } else if !root_copies::is_safe_for_services(&pair.programs.join("broker-tunneld")) {
            warn(format_args!(
                "other accounts could replace the programs in {}. Copy all three to /usr/local/bin as root, and run this from there",
                pair.programs.display()
            ));
        }
        accounts.programs = pair.programs.clone();
        if self.creates_layout() {
            layout::create(places, &accounts)?;
            save_network(places, &settings, 0o640)?;
        }
        pair.accounts = Some(accounts);
        Ok(())
    }

    fn write_files(&self, services: &[Service], manager: Manager, scope: Scope) -> Result<()> {
        let folder = match &self.output {
            Some(folder) => std::path::absolute(folder)?,
            None => manager.folder(scope)?,
        };
        fs::create_dir_all(&folder)
            .with_context(|| format!("can't create {}", folder.display()))?;
        for service in services {
            let path = manager.write_file(service, &folder)?;
            say(format_args!("Wrote {}", path.display()));
        }
        Ok(())
    }
}

/// With another daemon running, or a policy that doesn't parse, the spawner would exit at once, and
/// the manager would restart it for ever.
fn check_spawner_can_start(places: &Places, is_installed: bool) -> Result<()> {
    ensure!(
        !state::is_running(places) || is_installed,
        "a daemon is running with these files already: stop it first"
    );
    Policy::parse(&places.policy(), &files::read_settings(&places.policy())?)?;
    Ok(())
}

/// The saved proxy and CA settings with those of our environment. The CA files' paths are made
/// absolute, since a service starts in another folder.
fn network_settings(places: &Places) -> Result<Settings> {
    let mut settings = network::load(places)?;
    for (name, value) in &mut settings {
        if network::TRUST.contains(&name.as_str()) {
            *value = absolute(Path::new(value))?;
        }
    }
    Ok(settings)
}

/// A proxy's URL may hold a password, which is why this is a file of its own and no part of a unit.
fn save_network(places: &Places, settings: &Settings, mode: u32) -> Result<()> {
    if settings.is_empty() {
        return Ok(());
    }
    settings_file::edit(&places.network(), mode, |saved| {
        for (name, value) in settings {
            settings_file::set(saved, name, value);
        }
    })?;
    let names: Vec<_> = settings.keys().map(String::as_str).collect();
    say(format_args!(
        "Saved {} in {}",
        names.join(", "),
        places.network().display()
    ));
    Ok(())
}
