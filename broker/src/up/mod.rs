//! `broker up`: a gateway and the spawner on one machine. This process only starts and watches
//! them.

mod announce;
mod args;
mod child;
mod enrol;
pub mod gateway;
mod pair;
mod progress;
mod rules;
mod values;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use broker_ctl::system;
use broker_disk::stored::VersionedFile;
use broker_disk::{Places, Watcher, files, log, network, state};
use broker_ipc::signals::{self, Signals, readable, wait};
use broker_policy::{Machine, Policy, TemporaryRule};
use broker_sandbox::Account;
use broker_text::{Secret, printable};
use nix::sys::signal::Signal;

pub use self::args::Args;
use self::enrol::enrol;
use self::pair::Pair;
use self::progress::{CommandServer, Progress};

/// The pause before the gateway is asked again whether the servers are ready is a tenth of the time so
/// far, within these bounds. With stored lists they are ready within milliseconds.
const SHORTEST_POLL: Duration = Duration::from_millis(2);
const LONGEST_POLL: Duration = Duration::from_millis(30);
/// The pause before acting on a change. An editor may need several steps to save the policy, and a
/// child that dies at once must not be restarted in a tight loop.
const SETTLE_TIME: Duration = Duration::from_millis(250);

struct Supervisor {
    places: Places,
    /// The policy as it was last written to the gateway's database.
    policy: Policy,
    /// The rule of the server that was given on the command line.
    command_rule: Option<TemporaryRule>,
    stop: Signals,
    child_ended: Signals,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let shared_places = Places::from_env()?;
    let outcome = start_and_serve(&args, &shared_places);
    // Under launchd nobody sees our stderr.
    if args.service
        && let Err(error) = &outcome
    {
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
    system::check_own_processes()?;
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
    let account = Account::choose(args.user.as_deref())?;
    let machine = Machine::new(places.clone(), account, network::load(&places)?);
    let (policy, command_rule) = rules::gather(args, &machine)?;
    let client_token = enrol(&places, &policy, command_rule.as_ref())?;
    values::copy_from_shared_file(shared_places)?;

    let stop = Signals::catch(&signals::STOP)?;
    let child_ended = Signals::catch(&[Signal::SIGCHLD])?;
    if let Some(rule) = &command_rule {
        files::replace(&places.temporary_rule(), &rule.to_bytes(), 0o600)?;
    }
    let supervisor = Supervisor {
        places: places.clone(),
        policy,
        command_rule,
        stop,
        child_ended,
    };
    let outcome = supervisor.serve(&client_token, args);
    let _ = std::fs::remove_file(places.temporary_rule());
    outcome
}

impl Supervisor {
    /// Serves until a signal says to stop. Both children have ended by the time that it returns.
    fn serve(mut self, token: &Secret, args: &Args) -> Result<()> {
        let mut pair = Pair::start(args.listen, args, &self.places)?;
        let origin = &format!("http://{}", pair.address);
        let command_server = self
            .command_rule
            .as_ref()
            .map(|rule| CommandServer::new(rule, args));
        let mut progress = Progress::new(origin, token, command_server)?;
        let began = Instant::now();
        while !progress.poll()? {
            pair.check_running()?;
            let pause = (began.elapsed() / 10).clamp(SHORTEST_POLL, LONGEST_POLL);
            self.sleep_unless_stopped(pause)?;
            if self.stop.arrived() {
                return Ok(());
            }
        }
        // It holds a runtime and a connection, which are of no use from here on.
        drop(progress);
        announce::ready(origin, token, &self.places, args)?;
        self.supervise(pair, args)
    }

    /// Follows the policy, and restarts the children if one has ended.
    fn supervise(&mut self, mut pair: Pair, args: &Args) -> Result<()> {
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
            if let Err(ended) = pair.check_running() {
                eprintln!("{ended}; starting again");
                // The gateway also stops when this machine's key is revoked, which this replaces.
                enrol(&self.places, &self.policy, self.command_rule.as_ref())?;
                // On the address that it had, which the clients know, even if the user asked for any
                // free port.
                let address = pair.address;
                drop(pair);
                pair = Pair::start(address, args, &self.places)?;
            }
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
