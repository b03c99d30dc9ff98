//! `broker up`: a gateway and the daemon pair on one machine. This process only starts and watches
//! them.

mod announce;
mod args;
mod child;
mod enrol;
pub mod gateway;
mod progress;
mod rules;
mod values;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use broker_disk::state::{ConnectionState, DaemonState};
use broker_disk::stored::VersionedFile;
use broker_disk::{Config, Places, Watcher, files, log, network, state};
use broker_gateway::local::DEVICE;
use broker_ipc::signals::{self, Signals, readable, wait};
use broker_policy::{Machine, Policy, TemporaryRule};
use broker_sandbox::Account;
use broker_text::{Secret, printable};
use nix::sys::signal::Signal;

pub use self::args::Args;
use self::child::Child;
use self::enrol::enrol;
use self::progress::{CommandServer, Progress};

/// The pause before the gateway is asked again whether the servers are ready is a tenth of the time so
/// far, within these bounds. With stored lists they are ready within milliseconds.
const SHORTEST_POLL: Duration = Duration::from_millis(2);
const LONGEST_POLL: Duration = Duration::from_millis(30);
/// Connecting on loopback takes milliseconds. After this long, an error is not a passing one.
const CONNECT_LIMIT: Duration = Duration::from_secs(2);
/// The pause before acting on a change. An editor may need several steps to save the policy, and a
/// child that dies at once must not be restarted in a tight loop.
const SETTLE_TIME: Duration = Duration::from_millis(250);

struct Supervisor {
    places: Places,
    /// The policy as it was last written to the gateway's database.
    policy: Policy,
    /// The rule of the server that was given on the command line.
    command_rule: Option<TemporaryRule>,
    gateway_address: SocketAddr,
    call_timeout: Option<u32>,
    stop: Signals,
    child_ended: Signals,
    // Fields are dropped in order, so the servers end before their gateway does.
    daemon: Child,
    gateway: Child,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let shared_places = Places::from_env()?;
    let outcome = start_and_serve(&args, &shared_places);
    // Under launchd nobody sees our stderr.
    if let (Err(error), true) = (&outcome, args.service) {
        let line = printable(&format!("broker up: {error:#}"));
        log::append(&shared_places.daemon_log(), [line]);
    }
    outcome.map(|()| ExitCode::SUCCESS)
}

fn start_and_serve(args: &Args, shared_places: &Places) -> Result<()> {
    ensure!(
        args.listen.ip().is_loopback(),
        "broker up serves only on loopback. For other machines, run `broker gateway serve`"
    );
    ensure!(
        args.grants.is_empty() || !args.command.is_empty(),
        "grants and limits are for a COMMAND after `--`. For a rule in policy.toml, use: broker ctl server grant"
    );
    let places = shared_places.of_local_daemon();
    if state::is_running(&places) {
        bail!(
            "another broker is running with the files in {}: see `broker ctl status` for its URL. For a second one, set BROKER_HOME to another folder",
            places.config.display()
        );
    }
    // A folder that doesn't exist can't be watched for a first rule.
    files::private_dir(&places.config)
        .with_context(|| format!("can't create {}", places.config.display()))?;
    // tunneld reads this file too. If it is damaged, tunneld waits for it to be mended, and we
    // would wait for tunneld with nothing to tell the user. So the error is raised here.
    broker_dial::login::load(&places.credential())?;
    let account = Account::choose(args.user.as_deref())?;
    let machine = Machine::new(places.clone(), account, network::load(&places)?);
    let (policy, command_rule) = rules::gather(args, &machine)?;
    let enrolment = enrol(&places, &policy, command_rule.as_ref())?;
    values::copy_from_shared_file(shared_places)?;

    let stop = Signals::catch(&signals::STOP)?;
    let child_ended = Signals::catch(&[Signal::SIGCHLD])?;
    let (gateway, gateway_address) = gateway::start(args.listen, args.call_timeout, &places)?;
    let origin = format!("http://{gateway_address}");
    let settings = Config {
        backend_url: Some(origin.clone()),
        api_key: Some(enrolment.device_key),
        device_id: Some(DEVICE.into()),
        ..Config::default()
    };
    let mut command = crate::run::spawner_command(&settings, args.user.as_deref())?;
    command.arg("--under-up");
    if let Some(rule) = &command_rule {
        files::replace(&places.temporary_rule(), &rule.to_bytes(), 0o600)?;
        command.arg("--temporary-rule");
    }
    let daemon = Child::start("the daemon", command, None)?;

    let supervisor = Supervisor {
        places: places.clone(),
        policy,
        command_rule,
        gateway_address,
        call_timeout: args.call_timeout,
        stop,
        child_ended,
        daemon,
        gateway,
    };
    let outcome = supervisor.serve(&origin, &enrolment.client_token, args);
    let _ = std::fs::remove_file(places.temporary_rule());
    outcome
}

impl Supervisor {
    /// Serves until a signal says to stop. Both children have ended by the time that it returns.
    fn serve(mut self, origin: &str, token: &Secret, args: &Args) -> Result<()> {
        let command_server = self
            .command_rule
            .as_ref()
            .map(|rule| CommandServer::new(rule, args));
        let mut progress = Progress::new(origin, token, command_server)?;
        let began = Instant::now();
        while !progress.poll()? {
            self.daemon.check_running()?;
            self.gateway.check_running()?;
            if !progress.has_seen_device() && began.elapsed() > CONNECT_LIMIT {
                self.check_tunneld()?;
            }
            let pause = (began.elapsed() / 10).clamp(SHORTEST_POLL, LONGEST_POLL);
            self.sleep_unless_stopped(pause)?;
            if self.stop.arrived() {
                return Ok(());
            }
        }
        // It holds a runtime and a connection, which are of no use from here on.
        drop(progress);
        announce::ready(origin, token, &self.places, args)?;
        self.supervise()
    }

    /// Fails with the reason if tunneld has tried to reach the gateway and can't.
    fn check_tunneld(&self) -> Result<()> {
        let state = DaemonState::load(&self.places).unwrap_or_default();
        match state.last_error {
            Some(error) if state.connection_state != ConnectionState::Connected => bail!(
                "the daemon can't connect to the gateway: {}\nSee also {}, and: broker ctl doctor",
                printable(&error),
                self.places.daemon_log().display()
            ),
            _ => Ok(()),
        }
    }

    /// Follows the policy, and restarts a child that has ended.
    fn supervise(&mut self) -> Result<()> {
        let mut watcher = Watcher::new().context("can't watch the policy for changes")?;
        while !self.stop.arrived() {
            // Watched anew each time, because an editor may have replaced the file.
            watcher.watch(&[self.places.config.clone(), self.places.policy()]);
            let load = || Policy::load(&self.places.policy()).ok();
            let policy = load();
            // Asking the watcher uses up its events, so a change since the first look would wake nobody.
            let is_changing = watcher.is_being_written() || load() != policy;
            if let Some(policy) = policy
                && !is_changing
            {
                self.follow_policy(policy);
            }
            // Cleared before the children are checked, so that one that ends just after wakes us
            // again.
            self.child_ended.arrived();
            self.restart_ended_children()?;
            let mut events = [
                readable(&self.stop),
                readable(&self.child_ended),
                readable(&watcher),
            ];
            wait(&mut events, is_changing.then(Instant::now))?;
            self.sleep_unless_stopped(SETTLE_TIME)?;
            // The next round reads the policy once for all the changes so far.
            while watcher.fired() {}
        }
        Ok(())
    }

    fn restart_ended_children(&mut self) -> Result<()> {
        if let Err(ended) = self.gateway.check_running() {
            eprintln!("{ended}; starting it again");
            // On the address that it had, which the clients know, even if the user asked for any
            // free port.
            let (gateway, _) =
                gateway::start(self.gateway_address, self.call_timeout, &self.places)?;
            self.gateway = gateway;
        }
        if let Err(ended) = self.daemon.check_running() {
            eprintln!("{ended}; starting it again");
            self.daemon.restart()?;
        }
        Ok(())
    }

    /// Tells the gateway of a changed policy. The spawner follows the file by itself, and it is the
    /// one that reports a file that doesn't parse.
    fn follow_policy(&mut self, policy: Policy) {
        if policy != self.policy {
            match enrol(&self.places, &policy, self.command_rule.as_ref()) {
                Ok(_) => self.policy = policy,
                Err(error) => eprintln!("the gateway doesn't have the new policy: {error:#}"),
            }
        }
    }

    fn sleep_unless_stopped(&self, time: Duration) -> Result<()> {
        wait(&mut [readable(&self.stop)], Some(Instant::now() + time))?;
        Ok(())
    }
}
