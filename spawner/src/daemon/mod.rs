//! The spawner's loop. It sleeps in `poll` until a process, a file, a signal or a deadline wakes it.

mod requests;

use std::collections::HashSet;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{fs, io};

use broker_ipc::ConnectionState;
use broker_policy::{Site, files, route, sandbox};
use nix::poll::{PollFd, PollFlags};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::fleet::{Fleet, Server};
use crate::inputs::{Inputs, Marks};
use crate::link::{HEAVY, Link};
use crate::log::Journal;
use crate::platform::Watcher;
use crate::signals::{self, Signals, readable, wait};
use crate::state::{Publisher, State};
use crate::stored::{Pending, Stored};
use crate::{Options, Result};

/// An editor may empty or move a file before it writes it, and no rule must be lost in between.
const QUIET: Duration = Duration::from_millis(100);
/// How soon a write that failed, as on a full disk, is tried again.
const RETRY_WRITE: Duration = Duration::from_secs(2);

struct Daemon {
    inputs: Inputs,
    fleet: Fleet,
    link: Link,
    journal: Journal,
    watcher: Watcher,
    /// The files that the spawner acts on, and those that tunneld reads when it starts.
    ours: Marks,
    tunnelds: Marks,
    look_at: Option<Instant>,
    state: State,
    publisher: Publisher,
    pending: Option<Pending>,
    store_unsaved: bool,
    write_at: Option<Instant>,
}

pub fn run(site: Site, options: &Options) -> Result<ExitCode> {
    let stop = Signals::catch(&signals::STOP)?;
    let mut daemon = Daemon::new(site, options)?;
    let (stdout, mut ready) = (io::stdout(), HashSet::new());
    while !(stop.arrived() || options.supervised && ready.contains(&stdout.as_raw_fd())) {
        daemon.turn(&ready);
        let mut descriptors = daemon.link.descriptors();
        descriptors.extend([readable(&stop), readable(&daemon.watcher)]);
        descriptors.extend(options.supervised.then(|| PollFd::new(stdout.as_fd(), PollFlags::POLLHUP)));
        let deadline = [daemon.link.deadline(), daemon.look_at, daemon.write_at].into_iter().flatten().min();
        ready = daemon.sleep(descriptors, deadline)?;
    }

    daemon.end_link(true, "the daemon was stopped");
    daemon.fleet.servers.values_mut().for_each(Server::dismiss);
    while !daemon.fleet.servers.is_empty() {
        daemon.fleet.listen(&ready, Instant::now(), None);
        daemon.fleet.step(&daemon.inputs, Instant::now());
        if daemon.fleet.processes().next().is_some() {
            ready = daemon.sleep(Vec::new(), None)?;
        }
    }
    let _ = daemon.try_write();
    Ok(ExitCode::SUCCESS)
}

impl Daemon {
    fn new(site: Site, options: &Options) -> Result<Self> {
        // Each server costs up to five descriptors, and the usual soft limit is 1,024 or less.
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(10_240)), hard)?;
        let places = site.places.clone();
        let publisher = Publisher::claim(&places)?;
        for folder in [places.pins(), places.restarts()] {
            files::private_dir(&folder).map_err(files::FileError::io(&folder))?;
        }
        let ours = Marks::new(vec![places.policy(), places.network(), places.secrets(), places.pins()]);
        let tunnelds = Marks::new(vec![places.credential(), places.network()]);
        let inputs = Inputs::load(site, options.guest)?;

        let journal = Journal { path: places.daemon_log(), quiet: options.supervised };
        let (rules, account) = (inputs.policy.servers.len(), &inputs.site.account);
        journal.say(format!(
            "{} has {rules} rule(s); the sandbox is {}",
            places.policy().display(),
            sandbox::mechanism()
        ));
        if nix::unistd::geteuid().is_root() {
            journal.say(format!(
                "started as root: tunneld and servers run as {}, and ~ means {}",
                account.name,
                account.home.display()
            ));
        }
        let sandbox_gaps = sandbox::gaps().into_iter().map(String::from).collect();
        Ok(Self {
            link: Link::new(&inputs.site, options, journal.clone())?,
            fleet: Fleet {
                servers: Default::default(),
                online: false,
                outbox: Vec::new(),
                journal: journal.clone(),
            },
            watcher: Watcher::new()
                .map_err(|error| format!("can't watch the policy for changes: {error}"))?,
            look_at: Some(Instant::now()),
            state: State { pid: std::process::id(), sandbox_gaps, ..State::default() },
            pending: None,
            store_unsaved: false,
            write_at: None,
            inputs,
            journal,
            ours,
            tunnelds,
            publisher,
        })
    }

    /// Returns the descriptors that are ready.
    fn sleep<'a>(
        &'a self,
        mut descriptors: Vec<PollFd<'a>>,
        deadline: Option<Instant>,
    ) -> io::Result<HashSet<RawFd>> {
        descriptors
            .extend(self.fleet.descriptors().map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN)));
        wait(&mut descriptors, deadline.into_iter().chain(self.fleet.deadline()).min())?;
        Ok(descriptors
            .iter()
            .filter(|polled| polled.any() != Some(false))
            .map(|polled| polled.as_fd().as_raw_fd())
            .collect())
    }

    fn turn(&mut self, ready: &HashSet<RawFd>) {
        let now = Instant::now();
        self.link.refill(now);
        if self.watcher.fired() {
            self.look_at.get_or_insert(now + QUIET);
        }
        if self.look_at.take_if(|at| *at <= now).is_some() {
            self.look();
        }
        self.fleet.listen(ready, now, self.link.child());
        // A tunneld that has gone is noticed before the one that takes its place is admitted.
        let heard = self.flush().and_then(|()| self.hear());
        self.check(heard);
        let tended = self.link.tend(now);
        self.check(tended);
        self.link.charge(HEAVY * self.fleet.step(&self.inputs, now));
        let flushed = self.flush();
        self.check(flushed);
        self.write();
    }

    fn hear(&mut self) -> Result<()> {
        while let Some(request) = self.link.receive()? {
            self.handle(request)?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.fleet.outbox.drain(..).try_for_each(|(event, descriptors)| self.link.send(&event, descriptors))
    }

    fn check(&mut self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.end_link(false, &format!("the link to tunneld ended: {error}"));
        }
    }

    fn end_link(&mut self, planned: bool, why: &str) {
        let last_words = self.link.end(planned);
        self.journal.say(why);
        (self.state.connection_state, self.state.last_error) =
            (ConnectionState::Reconnecting, last_words.or(Some(why.into())));
        self.fleet.online = false;
        self.fleet.outbox.clear();
        self.fleet.servers.values_mut().for_each(|server| server.slot.forgive());
    }

    /// Acts on whatever has changed on disk.
    fn look(&mut self) {
        let places = self.inputs.site.places.clone();
        let folders = [places.config.clone(), places.state.clone(), places.restarts()];
        self.watcher.watch(&[&folders[..], &self.ours.paths, &self.tunnelds.paths].concat());
        if self.ours.changed() {
            self.state.policy_error = self
                .inputs
                .reload()
                .err()
                .map(|error| format!("{error}. The last good settings stay in force"));
            self.journal.say(self.state.policy_error.as_deref().unwrap_or("settings reloaded"));
            self.fleet.review(&self.inputs);
        }
        if self.tunnelds.changed() {
            self.end_link(true, "the credential or the network settings changed");
        }
        for request in
            route::children(&places.restarts()).into_iter().filter(|request| fs::remove_file(request).is_ok())
        {
            if let Some(server) =
                request.file_name().and_then(|name| self.fleet.servers.get_mut(name.to_str()?))
            {
                server.restart("its owner asked for a restart");
            }
        }
    }

    /// Brings the files that we write up to date.
    fn write(&mut self) {
        // An attempt touches a folder that we watch, and so wakes us.
        if self.write_at.is_some_and(|at| at > Instant::now()) {
            return;
        }
        let failed_before = self.write_at.take().is_some();
        if let Err(error) = self.try_write() {
            self.write_at = Some(Instant::now() + RETRY_WRITE);
            if !failed_before {
                self.journal.say(format!("{error}; trying again until it works"));
            }
        }
    }

    fn try_write(&mut self) -> Result<()> {
        let places = &self.inputs.site.places;
        if self.store_unsaved {
            self.link.charge(HEAVY);
            files::replace(&places.values(), &self.inputs.store.to_bytes(), 0o600)?;
            self.store_unsaved = false;
        }
        let pending = self.fleet.pending();
        if self.pending.as_ref() != Some(&pending) {
            files::publish(&places.pending(), &pending.to_bytes(), 0o600)?;
            self.pending = Some(pending);
        }
        let last_error = self.state.last_error.clone().or(self.state.policy_error.clone());
        Ok(self.publisher.publish(State {
            servers: self.fleet.states(),
            last_error,
            ..self.state.clone()
        })?)
    }
}
