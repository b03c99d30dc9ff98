//! The spawner's loop. It sleeps in `poll` until a process, a file, a signal or a deadline wakes it.

mod outputs;
mod requests;
mod watch;

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::process::ExitCode;
use std::time::Instant;

use broker_disk::files;
use broker_disk::state::{ConnectionState, DaemonState, Publisher};
use broker_disk::stored::Pending;
use broker_ipc::signals::{self, Signals, readable, wait};
use broker_policy::Machine;
use nix::poll::{PollFd, PollFlags};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use self::outputs::Pace;
use self::watch::{Changes, Watch};
use crate::fleet::Fleet;
use crate::inputs::Inputs;
use crate::journal::Journal;
use crate::link::{HEAVY, Link};
use crate::{Options, Result};

struct Daemon {
    inputs: Inputs,
    fleet: Fleet,
    link: Link,
    journal: Journal,
    watch: Watch,
    state: DaemonState,
    publisher: Publisher,
    /// As last written.
    pending: Option<Pending>,
    store_unsaved: bool,
    pace: Pace,
}

pub fn run(machine: Machine, options: &Options) -> Result<ExitCode> {
    let stop = Signals::catch(&signals::STOP)?;
    let mut daemon = Daemon::new(machine, options)?;
    let (stdout, mut ready) = (io::stdout(), BTreeSet::new());
    while !(stop.arrived() || options.supervised && ready.contains(&stdout.as_raw_fd())) {
        daemon.turn(&ready);
        let mut descriptors = daemon.link.descriptors();
        descriptors.extend([readable(&stop), readable(&daemon.watch)]);
        descriptors.extend(
            options
                .supervised
                .then(|| PollFd::new(stdout.as_fd(), PollFlags::POLLHUP)),
        );
        let deadline = [
            daemon.link.deadline(),
            daemon.watch.deadline(),
            daemon.pace.deadline(),
        ]
        .into_iter()
        .flatten()
        .min();
        ready = daemon.sleep(descriptors, deadline)?;
    }

    daemon.end_link(true, "the daemon was stopped");
    daemon.fleet.dismiss_all();
    while !daemon.fleet.servers.is_empty() {
        daemon.fleet.listen(&ready, Instant::now(), None);
        daemon.fleet.step(&daemon.inputs, Instant::now());
        if daemon.fleet.processes().next().is_some() {
            ready = daemon.sleep(Vec::new(), None)?;
        }
    }
    let _ = daemon.write();
    Ok(ExitCode::SUCCESS)
}

impl Daemon {
    fn new(machine: Machine, options: &Options) -> Result<Self> {
        // Each server costs up to five descriptors, and the usual soft limit is 1,024 or less.
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(10_240)), hard)?;
        let places = machine.places.clone();
        let publisher = Publisher::claim(&places)?;
        for folder in [places.pins(), places.restarts()] {
            files::private_dir(&folder).map_err(files::FileError::io(&folder))?;
        }
        let watch = Watch::new(&places)
            .map_err(|error| format!("can't watch the policy for changes: {error}"))?;
        let inputs = Inputs::load(machine, options.guest)?;

        let journal = Journal {
            path: places.daemon_log(),
            quiet: options.supervised,
        };
        let (rules, account) = (inputs.policy.servers.len(), &inputs.machine.account);
        journal.say(format!(
            "{} has {rules} rule(s); the sandbox is {}",
            places.policy().display(),
            broker_sandbox::mechanism()
        ));
        if nix::unistd::geteuid().is_root() {
            journal.say(format!(
                "started as root: tunneld and servers run as {}, and ~ means {}",
                account.name,
                account.home.display()
            ));
        }
        let sandbox_gaps = broker_sandbox::gaps()
            .into_iter()
            .map(String::from)
            .collect();
        Ok(Self {
            link: Link::new(&inputs.machine, options, journal.clone())?,
            fleet: Fleet::new(journal.clone()),
            state: DaemonState {
                pid: std::process::id(),
                sandbox_gaps,
                ..DaemonState::default()
            },
            pending: None,
            store_unsaved: false,
            pace: Pace::default(),
            inputs,
            journal,
            watch,
            publisher,
        })
    }

    /// Returns the descriptors that are ready.
    fn sleep<'a>(
        &'a self,
        mut descriptors: Vec<PollFd<'a>>,
        deadline: Option<Instant>,
    ) -> io::Result<BTreeSet<RawFd>> {
        descriptors.extend(
            self.fleet
                .descriptors()
                .map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN)),
        );
        wait(
            &mut descriptors,
            deadline.into_iter().chain(self.fleet.deadline()).min(),
        )?;
        Ok(descriptors
            .iter()
            .filter(|polled| polled.any() != Some(false))
            .map(|polled| polled.as_fd().as_raw_fd())
            .collect())
    }

    fn turn(&mut self, ready: &BTreeSet<RawFd>) {
        let now = Instant::now();
        self.link.refill(now);
        let changes = self.watch.changes(now, self.fleet.servers.len());
        self.follow(changes);
        self.fleet.listen(ready, now, self.link.child());
        // A tunneld that has gone is noticed before the one that takes its place is admitted.
        let heard = self.flush().and_then(|()| self.hear());
        self.check(heard);
        let tended = self.link.tend(now);
        self.check(tended);
        self.link.charge(HEAVY * self.fleet.step(&self.inputs, now));
        let flushed = self.flush();
        self.check(flushed);
        self.write_when_due(Instant::now());
    }

    fn hear(&mut self) -> Result<()> {
        while let Some(request) = self.link.receive()? {
            self.handle(request)?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.fleet
            .outbox
            .drain(..)
            .try_for_each(|(event, descriptors)| self.link.send(&event, descriptors))
    }

    fn check(&mut self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.end_link(false, &format!("the link to tunneld ended: {error}"));
        }
    }

    fn end_link(&mut self, planned: bool, why: &str) {
        let last_words = self.link.end(planned);
        self.journal.say(why);
        (self.state.connection_state, self.state.last_error) = (
            ConnectionState::Reconnecting,
            last_words.or(Some(why.into())),
        );
        self.fleet.online = false;
        self.fleet.outbox.clear();
        self.fleet
            .servers
            .values_mut()
            .for_each(|server| server.slot.forgive());
    }

    fn follow(&mut self, changes: Changes) {
        if changes.ours {
            let fault = self.inputs.reload().err();
            self.state.policy_error =
                fault.map(|fault| format!("{fault}. The last good settings stay in force"));
            self.journal.say(
                self.state
                    .policy_error
                    .as_deref()
                    .unwrap_or("settings reloaded"),
            );
            self.fleet.review(&self.inputs);
        }
        if changes.tunnelds {
            self.end_link(true, "the credential or the network settings changed");
        }
        for name in changes.restarts {
            if let Some(server) = self.fleet.servers.get_mut(&name) {
                server.restart("its owner asked for a restart");
            }
        }
    }
}
