//! The spawner's loop: one thread, which sleeps in `poll` until a process, a file, a signal or a
//! deadline wakes it.

mod outputs;
mod requests;
mod throttle;
mod traces;
mod values;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::path::PathBuf;
use std::time::Instant;
use std::{fs, io};

use broker_disk::files::{self, FileError};
use broker_disk::state::ConnectionState;
use broker_ipc::signals::{self, Signals, readable, wait};
use broker_policy::Machine;
use broker_sandbox::{Caps, Mode};
use nix::poll::{PollFd, PollFlags};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::geteuid;

use self::outputs::Outputs;
use self::watch::Changes;
pub use self::watch::Watch;
use crate::Error;
use crate::digest::{self, Digest};
use crate::helper::end_orphans;
use crate::journal::Journal;
use crate::link::{Cost, Link, LinkError};
use crate::options::Options;
use crate::process::Process;
use crate::scrubber::Scrubber;
use crate::servers::Servers;
use crate::settings::Settings;

/// Each server costs us up to six descriptors, and the usual soft limit is 1,024 or less.
const DESCRIPTORS: u64 = 10_240;

/// The descriptors that `poll` found ready.
type Ready = BTreeSet<RawFd>;

struct Daemon {
    settings: Settings,
    servers: Servers,
    link: Link,
    scrubber: Scrubber,
    watch: Watch,
    outputs: Outputs,
    journal: Journal,
    /// As the backend last listed them, in `KeepValues`.
    known_servers: BTreeMap<String, u64>,
    /// The owner's requests for a trace that the present tunneld has been given.
    traces: BTreeSet<PathBuf>,
    /// Of the files that tunneld reads when it starts.
    connection_digest: Option<Digest>,
}

pub fn run(machine: Machine, options: &Options) -> Result<(), Error> {
    let stop = Signals::catch(&signals::STOP).map_err(Error::Signals)?;
    let mut daemon = Daemon::new(machine, options)?;
    daemon.serve(&stop, options.under_up).map_err(Error::Wait)?;
    daemon.shut_down().map_err(Error::Wait)
}

/// Deletes the request, and returns the name of the server that it is for.
fn take_restart_request(request: PathBuf) -> Option<String> {
    fs::remove_file(&request).ok()?;
    Some(request.file_name()?.to_str()?.to_owned())
}

impl Daemon {
    fn new(machine: Machine, options: &Options) -> Result<Self, Error> {
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).map_err(Error::DescriptorLimit)?;
        setrlimit(
            Resource::RLIMIT_NOFILE,
            soft.max(hard.min(DESCRIPTORS)),
            hard,
        )
        .map_err(Error::DescriptorLimit)?;
        let places = machine.places.clone();
        let outputs = Outputs::claim(&places)?;
        for folder in [
            places.pins(),
            places.restarts(),
            places.stop_marks(),
            places.traces(),
        ] {
            files::private_dir(&folder).map_err(FileError::io(&folder))?;
        }
        // The watch starts before the files are read, so that no change falls in between.
        let watch = Watch::new(&places).map_err(Error::Watch)?;
        let settings = Settings::load(machine, options.temporary_rule)?;

        let journal = Journal {
            path: places.daemon_log(),
            echo: !options.under_up,
        };
        let account = &settings.machine.account;
        journal.say(format!(
            "{} has {} rule(s); the sandbox is {}",
            places.policy().display(),
            settings.policy.servers.len(),
            broker_sandbox::mechanism(Mode::Supervised(Caps::default()))
        ));
        if geteuid().is_root() {
            journal.say(format!(
                "started as root: tunneld and servers run as {}, and ~ means {}",
                account.name,
                account.home.display()
            ));
        }
        let link = Link::new(account, options, journal.clone())?;
        let connection_digest = link.dials().then(|| digest::of_connection_files(&places));
        Ok(Self {
            link,
            scrubber: Scrubber::start(account.clone(), journal.clone()),
            servers: Servers::new(&settings, journal.clone()),
            settings,
            watch,
            outputs,
            known_servers: BTreeMap::new(),
            traces: BTreeSet::new(),
            connection_digest: connection_digest.flatten(),
            journal,
        })
    }

    /// Returns when we are told to stop. `broker up` tells us by closing our stdout, which also
    /// happens if it is killed.
    fn serve(&mut self, stop: &Signals, under_up: bool) -> io::Result<()> {
        let stdout = io::stdout();
        let mut ready = Ready::new();
        while !stop.arrived() && !ready.contains(&stdout.as_raw_fd()) {
            self.turn(&ready);
            if self.link.is_over() {
                break;
            }
            let mut polled = self.link.poll_fds();
            polled.extend([readable(stop), readable(&self.watch)]);
            if under_up {
                polled.push(PollFd::new(stdout.as_fd(), PollFlags::POLLHUP));
            }
            let deadlines = [
                self.link.deadline(),
                self.watch.deadline(),
                self.outputs.deadline(),
            ];
            ready = self.sleep(polled, deadlines.into_iter().flatten().min())?;
        }
        Ok(())
    }

    fn shut_down(&mut self) -> io::Result<()> {
        self.end_link(true, "the daemon was stopped");
        self.servers.dismiss_all();
        let mut ready = Ready::new();
        loop {
            self.receive_from_helpers(&ready, Instant::now());
            self.servers
                .step(&self.settings, &mut self.scrubber, Instant::now());
            if self.servers.processes().next().is_none() {
                break;
            }
            ready = self.sleep(Vec::new(), None)?;
        }
        let _ = self.outputs.write(&self.settings, &mut self.servers);
        Ok(())
    }

    /// Waits for our helpers, for `polled` and for `deadline`.
    fn sleep<'a>(
        &'a self,
        mut polled: Vec<PollFd<'a>>,
        deadline: Option<Instant>,
    ) -> io::Result<Ready> {
        let helpers = self.servers.processes().flat_map(Process::descriptors);
        polled.extend(helpers.map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN)));
        polled.extend(self.scrubber.poll_fd());
        let deadlines = [deadline, self.servers.deadline(), self.scrubber.deadline()];
        wait(&mut polled, deadlines.into_iter().flatten().min())?;
        polled.retain(|descriptor| descriptor.any() != Some(false));
        Ok(polled
            .iter()
            .map(|descriptor| descriptor.as_fd().as_raw_fd())
            .collect())
    }

    /// Does all that is due after one wake-up.
    fn turn(&mut self, ready: &Ready) {
        let now = Instant::now();
        self.link.budget.refill(now);
        let changes = self.watch.changes(now, self.servers.by_name.len());
        self.follow(changes);
        self.receive_from_helpers(ready, now);

        // A tunneld that has gone is noticed here, before its successor asks to be admitted.
        self.use_link(|daemon| {
            daemon.send_events()?;
            daemon.receive_requests()
        });
        self.use_link(|daemon| daemon.link.connect(&mut daemon.scrubber, now));

        let starts = self
            .servers
            .step(&self.settings, &mut self.scrubber, Instant::now());
        self.link.budget.spend(Cost::Heavy, starts);
        self.use_link(Self::send_events);
        self.servers.acknowledge_denials();

        let saved_values =
            self.outputs
                .write_if_due(&self.settings, &mut self.servers, &self.journal);
        self.link.budget.spend(Cost::Heavy, saved_values.into());
    }

    fn receive_from_helpers(&mut self, ready: &Ready, now: Instant) {
        self.scrubber.tend(now);
        self.servers
            .receive(ready, &self.settings, &mut self.scrubber, now);
        if std::mem::take(&mut self.servers.has_orphans) {
            let helpers = self.servers.processes().flat_map(Process::helpers);
            let known: Vec<_> = helpers
                .chain(self.scrubber.pid())
                .chain(self.link.child())
                .collect();
            end_orphans(&known);
        }
    }

    fn receive_requests(&mut self) -> Result<(), LinkError> {
        while let Some(request) = self.link.receive()? {
            self.handle(request)?;
        }
        Ok(())
    }

    fn send_events(&mut self) -> Result<(), LinkError> {
        for (event, descriptors) in self.servers.outbox.drain(..) {
            self.link.send(&event, descriptors)?;
        }
        Ok(())
    }

    /// Runs `step`, and ends the link if that fails.
    fn use_link(&mut self, step: impl FnOnce(&mut Self) -> Result<(), LinkError>) {
        if let Err(error) = step(self) {
            self.end_link(false, &format!("the link to tunneld ended: {error}"));
        }
    }

    fn end_link(&mut self, is_planned: bool, why: &str) {
        let its_own_reason = self.link.end(&mut self.scrubber, is_planned);
        self.journal.say(why);
        self.outputs.state.connection_state = ConnectionState::Reconnecting;
        self.outputs.state.last_error = its_own_reason.or(Some(why.into()));
        self.servers.go_offline();
        self.servers.outbox.clear();
        for server in self.servers.by_name.values_mut() {
            server.single.slot.clear_pending_acks();
        }
    }

    /// After a file that tunneld reads has been written or touched. A tunneld that has a link keeps it
    /// unless the content differs. Any other is replaced, which makes it try again at once.
    fn needs_new_tunneld(&mut self) -> bool {
        let digest = digest::of_connection_files(&self.settings.machine.places);
        let is_unchanged = digest.is_some() && digest == self.connection_digest;
        self.connection_digest = digest;
        let may_have_link = matches!(
            self.outputs.state.connection_state,
            ConnectionState::Connected | ConnectionState::Reconnecting
        );
        !(is_unchanged && may_have_link)
    }

    /// Acts on what the owner has changed on disk.
    fn follow(&mut self, changes: Changes) {
        if changes.settings {
            let fault = self.settings.reload().err();
            let fault = fault.map(|fault| {
                format!(
                    "{fault}. Until that is mended, a change to that file can at most stop a server"
                )
            });
            self.journal
                .say(fault.as_deref().unwrap_or("settings reloaded"));
            self.outputs.state.policy_error = fault;
            self.servers.replan(&self.settings, &mut self.scrubber);
        }
        if changes.traces {
            self.follow_traces();
        }
        if changes.connection && self.link.dials() && self.needs_new_tunneld() {
            self.end_link(true, "the credential or the network settings changed");
        }
        for name in changes
            .restarts
            .into_iter()
            .filter_map(take_restart_request)
        {
            if let Some(server) = self.servers.by_name.get_mut(name.as_str()) {
                server.restart("its owner asked for a restart");
                self.servers.revisions.renew(&name);
            }
        }
    }
}
