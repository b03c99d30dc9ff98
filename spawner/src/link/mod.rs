//! The link to one tunneld at a time. This is the privilege boundary: whoever controls the network
//! may control the other end.

mod budget;
mod source;

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::time::{Duration, Instant};

use broker_ipc::signals::{readable, wait};
use broker_ipc::{Channel, Event, Request, VERSION};
use broker_sandbox::Account;
use broker_scrubber::StreamId;
use nix::poll::PollFd;
use nix::unistd::Pid;

pub use self::budget::{Budget, Cost};
use self::source::{Arrival, Launcher, Listener};
use crate::Error;
use crate::journal::Journal;
use crate::options::Options;
use crate::scrubber::{self, Scrubber, Stream};

/// A tunneld with this many events unread has stopped reading.
const MAX_BACKLOG: usize = 2048;
/// A tunneld that lasted this long was not failing at its start, so the next one starts at once.
const STEADY: Duration = Duration::from_secs(2);

/// How long a tunneld that we end has, to tell the backend that it won't be back.
const GOODBYE_LIMIT: Duration = Duration::from_millis(300);

/// Why a link ends. The servers go on, and another tunneld takes its place.
#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("broker-tunneld could not be started: {0}")]
    Start(io::Error),
    #[error("can't pass it a descriptor: {0}")]
    Descriptor(io::Error),
    #[error(transparent)]
    Channel(#[from] broker_ipc::Error),
    #[error("it spoke out of turn")]
    OutOfTurn,
    #[error("it stopped reading")]
    NotReading,
}

enum Source {
    Child(Box<Launcher>),
    Service(Listener),
    /// The gateway of `broker up` does tunneld's work, and has no successor. This is its socket, until
    /// it has been welcomed.
    Gateway(Option<UnixStream>),
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    AwaitingHello,
    Established,
}

struct Tunneld {
    channel: Channel<Event, Request>,
    phase: Phase,
    stderr: StreamId,
    child: Option<Child>,
    since: Instant,
}

pub struct Link {
    /// It outlasts each tunneld, so that none can refill it by reconnecting.
    pub budget: Budget,
    source: Source,
    tunneld: Option<Tunneld>,
    journal: Journal,
}

impl Link {
    pub fn new(account: &Account, options: &Options, journal: Journal) -> Result<Self, Error> {
        let source = match &options.socket {
            Some(path) => Source::Service(Listener::bind(path, options.peer.as_deref())?),
            None if options.under_up => {
                let socket = io::stdin().as_fd().try_clone_to_owned();
                Source::Gateway(Some(socket.map_err(Error::Stdio)?.into()))
            }
            None => Source::Child(Launcher::new(account, options)?.into()),
        };
        Ok(Self {
            budget: Budget::full(Instant::now()),
            source,
            tunneld: None,
            journal,
        })
    }

    /// tunneld's process id, if it is our child.
    pub fn child(&self) -> Option<Pid> {
        let child = self.tunneld.as_ref()?.child.as_ref()?;
        Some(Pid::from_raw(child.id() as i32))
    }

    /// Whether the other end reads the credential and the network settings when it starts.
    pub fn dials(&self) -> bool {
        !matches!(self.source, Source::Gateway(_))
    }

    /// Whether there is no tunneld, and none can come.
    pub fn is_over(&self) -> bool {
        self.tunneld.is_none() && matches!(self.source, Source::Gateway(None))
    }

    pub fn poll_fds(&self) -> Vec<PollFd<'_>> {
        let mut polled = Vec::new();
        if let Source::Service(listener) = &self.source {
            polled.push(readable(&listener.socket));
        }
        if let Some(tunneld) = &self.tunneld
            && !self.budget.is_empty()
        {
            polled.push(tunneld.channel.poll_fd());
        }
        polled
    }

    pub fn deadline(&self) -> Option<Instant> {
        match (&self.tunneld, &self.source) {
            (Some(_), _) => self.budget.deadline(),
            (None, Source::Child(launcher)) => Some(launcher.next_start),
            (None, Source::Service(_) | Source::Gateway(_)) => None,
        }
    }

    /// Starts or admits a tunneld, if there is none.
    pub fn connect(&mut self, scrubber: &mut Scrubber, now: Instant) -> Result<(), LinkError> {
        let is_free = self.tunneld.is_none();
        let arrival = match &mut self.source {
            Source::Child(launcher) if is_free && launcher.next_start <= now => {
                Some(launcher.start(now).map_err(LinkError::Start)?)
            }
            Source::Child(_) => None,
            Source::Service(listener) => listener.accept(is_free, &self.journal),
            Source::Gateway(socket) => socket.take().map(|socket| Arrival {
                socket,
                child: None,
                sealed: None,
            }),
        };
        arrival.map_or(Ok(()), |arrival| self.welcome(arrival, scrubber, now))
    }

    fn welcome(
        &mut self,
        arrival: Arrival,
        scrubber: &mut Scrubber,
        now: Instant,
    ) -> Result<(), LinkError> {
        let Arrival {
            socket,
            child,
            sealed,
        } = arrival;
        socket
            .set_nonblocking(true)
            .map_err(LinkError::Descriptor)?;
        let (pipe, its_stderr) = scrubber::pipe().map_err(LinkError::Descriptor)?;
        let stderr = scrubber.open(Stream {
            pipe,
            secrets: Vec::new(),
            journal: self.journal.clone(),
            prefix: "tunneld: ",
        });
        let channel = Channel::new(socket);
        let tunneld = self.tunneld.insert(Tunneld {
            channel,
            phase: Phase::AwaitingHello,
            stderr,
            child,
            since: now,
        });
        let descriptors = [its_stderr.into()].into_iter().chain(sealed).collect();
        Ok(tunneld.channel.send(
            &Event::Welcome {
                version: VERSION.into(),
            },
            descriptors,
        )?)
    }

    /// The next request, if there is one and the budget allows it.
    pub fn receive(&mut self) -> Result<Option<Request>, LinkError> {
        let Some(tunneld) = self.tunneld.as_mut().filter(|_| !self.budget.is_empty()) else {
            return Ok(None);
        };
        tunneld.channel.flush()?;
        let Some((request, _)) = tunneld.channel.receive()? else {
            return Ok(None);
        };
        // `Hello` chooses whose stored values are used, so it comes first and only once.
        match (tunneld.phase, &request) {
            (Phase::AwaitingHello, Request::Hello(_)) => tunneld.phase = Phase::Established,
            (Phase::AwaitingHello, _) => return Err(LinkError::OutOfTurn),
            (Phase::Established, Request::Hello(_)) => return Err(LinkError::OutOfTurn),
            (Phase::Established, _) => {}
        }
        self.budget.spend(Cost::Request, 1);
        Ok(Some(request))
    }

    /// Before `Hello` an event is dropped, since the answer to that will describe every server.
    pub fn send(&mut self, event: &Event, descriptors: Vec<OwnedFd>) -> Result<(), LinkError> {
        let Some(tunneld) = self
            .tunneld
            .as_mut()
            .filter(|tunneld| tunneld.phase == Phase::Established)
        else {
            return Ok(());
        };
        tunneld.channel.send(event, descriptors)?;
        if tunneld.channel.backlog() > MAX_BACKLOG {
            return Err(LinkError::NotReading);
        }
        Ok(())
    }

    /// Ends the link. If that `is_planned`, the next tunneld starts at once. For a tunneld that never
    /// got as far as `Hello`, this returns its last line, which says why.
    pub fn end(&mut self, scrubber: &mut Scrubber, is_planned: bool) -> Option<String> {
        let mut tunneld = self.tunneld.take()?;
        if is_planned && tunneld.phase == Phase::Established {
            wait_for_goodbye(tunneld.channel.socket());
        }
        if let Some(child) = &mut tunneld.child {
            let _ = child.kill();
            let _ = child.wait();
        }
        if let Source::Child(launcher) = &mut self.source
            && (is_planned || tunneld.since.elapsed() > STEADY)
        {
            launcher.reset_backoff();
        }
        let last_line = scrubber.close(tunneld.stderr, None).tail.pop();
        last_line.filter(|_| tunneld.phase == Phase::AwaitingHello)
    }
}

/// Tells tunneld to exit, by ending what we send, and waits until it has closed the socket.
fn wait_for_goodbye(mut socket: &UnixStream) {
    let deadline = Instant::now() + GOODBYE_LIMIT;
    let _ = socket.shutdown(Shutdown::Write);
    while Instant::now() < deadline {
        let _ = wait(&mut [readable(socket)], Some(deadline));
        // Its last requests are discarded.
        match socket.read(&mut [0; 4096]) {
            Ok(1..) => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => return,
        }
    }
}
