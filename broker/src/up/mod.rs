//! `broker up`: a gateway and the daemon pair on one machine. This process only starts and watches them.

mod announce;
mod child;
pub mod gateway;
mod rules;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use broker_disk::stored::VersionedFile;
use broker_disk::{Config, Places, Watcher, files, network, state};
use broker_gateway::local::{self, Enrolment};
use broker_ipc::signals::{self, Signals, readable, wait};
use broker_policy::{Machine, Policy, TemporaryRule};
use broker_sandbox::Account;
use nix::sys::signal::Signal;

use self::announce::Progress;
use self::child::Child;

const DEVICE: &str = "local";

#[derive(clap::Args)]
pub struct Args {
    /// The loopback address to serve on; port 0 picks a free one
    #[arg(long, default_value = "127.0.0.1:7878", value_name = "ADDRESS:PORT")]
    listen: SocketAddr,
    /// Print one line of JSON, with `url` and `token`, once it can serve
    #[arg(long)]
    json: bool,
    /// Under root, the account that tunneld and servers run as; by default sudo's caller, else nobody
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// A name for COMMAND's server; by default its package's or program's
    #[arg(long, requires = "command")]
    name: Option<String>,
    /// Let COMMAND read this, and no more than read it
    #[arg(long, value_name = "PATH", requires = "command")]
    read: Vec<PathBuf>,
    /// Let COMMAND write this. A folder named in its arguments is granted without being asked for
    #[arg(long, value_name = "PATH", requires = "command")]
    write: Vec<PathBuf>,
    /// Keep COMMAND off the network
    #[arg(long, requires = "command")]
    no_network: bool,
    /// Set a variable for COMMAND; a bare NAME passes yours on, as a secret
    #[arg(long, value_name = "NAME[=VALUE]", requires = "command")]
    env: Vec<String>,
    /// A stdio MCP server to serve for this run, beside those in policy.toml
    #[arg(last = true)]
    command: Vec<String>,
}

struct Up {
    machine: Machine,
    guest: Option<TemporaryRule>,
    /// What the gateway has been told to want.
    policy: Policy,
    stop: Signals,
    child_ended: Signals,
    // Dropped in this order, so that servers end before their gateway.
    daemon: Child,
    gateway: Child,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let public =
        "broker up serves only on loopback. For other machines, run `broker gateway serve`";
    ensure!(args.listen.ip().is_loopback(), public);
    let places = Places::from_env()?;
    if state::is_running(&places) {
        bail!(
            "another broker is running with the files in {}: stop it, or set BROKER_HOME to another folder",
            places.config.display()
        );
    }
    // tunneld reads this file too, and would wait for it to be mended.
    broker_dial::login::load(&places.credential())?;
    let machine = Machine::new(
        places.clone(),
        Account::choose(args.user.as_deref())?,
        network::load(&places)?,
    );
    let (policy, guest) = rules::gather(&args, &machine)?;
    let enrolment = enrol(&places, &policy, guest.as_ref())?;

    let (stop, child_ended) = (
        Signals::catch(&signals::STOP)?,
        Signals::catch(&[Signal::SIGCHLD])?,
    );
    let (gateway, address) = gateway::start(args.listen, &places)?;
    let origin = format!("http://{address}");
    let flags = Config {
        backend_url: Some(origin.clone()),
        api_key: Some(enrolment.device_key.into()),
        device_id: Some(DEVICE.into()),
        ..Config::default()
    };
    let mut command = crate::run::spawner(&flags, args.user.as_deref())?;
    command.arg("--under-up");
    if let Some(guest) = &guest {
        files::replace(&places.temporary_rule(), &guest.to_bytes(), 0o600)?;
        command.arg("--temporary-rule");
    }
    let daemon = Child::start("the daemon", command, None)?;

    let mut up = Up {
        machine,
        guest,
        policy,
        stop,
        child_ended,
        daemon,
        gateway,
    };
    let outcome = up.serve(&args, &origin, &enrolment.client_token, address);
    drop(up);
    let _ = std::fs::remove_file(places.temporary_rule());
    outcome.map(|()| ExitCode::SUCCESS)
}

fn enrol(places: &Places, policy: &Policy, guest: Option<&TemporaryRule>) -> Result<Enrolment> {
    let rules = policy
        .servers
        .iter()
        .chain(guest.map(|guest| (&guest.name, &guest.rule)));
    let server = |(name, rule): (&String, &broker_policy::Rule)| broker_schema::Server {
        server_id: name.clone().into(),
        name: name.clone(),
        command: rule.command.clone(),
        args: rule.args.clone(),
        env: Default::default(),
        working_dir: None,
        enabled: true,
    };
    local::enrol(
        &places.gateway(),
        DEVICE,
        &rules.map(server).collect::<Vec<_>>(),
    )
}

impl Up {
    fn serve(&mut self, args: &Args, origin: &str, token: &str, address: SocketAddr) -> Result<()> {
        let places = self.machine.places.clone();
        let mut progress = Progress::new(
            origin,
            token,
            self.guest.as_ref().map(|guest| guest.name.clone()),
        )?;
        while !progress.look()? {
            self.daemon.check_running()?;
            self.gateway.check_running()?;
            wait(
                &mut [readable(&self.stop)],
                Some(Instant::now() + Duration::from_millis(30)),
            )?;
            if self.stop.arrived() {
                return Ok(());
            }
        }
        drop(progress);
        announce::ready(origin, token, &places, args.json)?;

        let mut watcher = Watcher::new().context("can't watch the policy for changes")?;
        while !self.stop.arrived() {
            watcher.watch(&[places.config.clone(), places.policy()]);
            self.follow_policy();
            self.child_ended.arrived();
            if let Err(death) = self.gateway.check_running() {
                eprintln!("{death}; starting it again");
                self.gateway = gateway::start(address, &places)?.0;
            }
            if let Err(death) = self.daemon.check_running() {
                eprintln!("{death}; starting it again");
                self.daemon.restart()?;
            }
            wait(
                &mut [
                    readable(&self.stop),
                    readable(&self.child_ended),
                    readable(&watcher),
                ],
                None,
            )?;
            // An editor may need several steps to save, and a child that dies at once must not spin.
            wait(
                &mut [readable(&self.stop)],
                Some(Instant::now() + Duration::from_millis(250)),
            )?;
            while watcher.fired() {}
        }
        Ok(())
    }

    /// The spawner follows the file by itself, and reports one that doesn't parse.
    fn follow_policy(&mut self) {
        if let Ok(policy) = Policy::load(&self.machine.places.policy())
            && policy != self.policy
        {
            match enrol(&self.machine.places, &policy, self.guest.as_ref()) {
                Ok(_) => self.policy = policy,
                Err(error) => eprintln!("the gateway doesn't have the new policy: {error:#}"),
            }
        }
    }
}
