//! The link to one tunneld at a time: a child of ours, or a service that connects to our socket.

use std::fs::{self, Permissions};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io};

use broker_disk::{network, sibling};
use broker_ipc::signals::readable;
use broker_ipc::{Channel, Event, Request, VERSION, peer_uid};
use broker_policy::Machine;
use broker_sandbox::Account;
use nix::poll::{PollFd, PollFlags};
use nix::unistd::{Pid, geteuid};

use crate::journal::Journal;
use crate::reconcile::backoff;
use crate::stderr::Stderr;
use crate::{Options, Result};

/// A tunneld with this many events unread has stopped reading.
const MAX_BACKLOG: usize = 2048;
/// Work is paid for in credit: a request costs 1, and a start or a write to disk [`HEAVY`]. The burst
/// covers a full device's servers. Without credit we stop reading, and tunneld waits.
const BURST: f64 = 8192.0;
const PER_SECOND: f64 = 400.0;
pub const HEAVY: u32 = 20;

enum Source {
    Child {
        command: Box<Command>,
        sealed: Option<OwnedFd>,
        due: Instant,
        failures: u32,
    },
    Service {
        listener: UnixListener,
        peer: u32,
    },
}

struct Peer {
    channel: Channel<Event, Request>,
    log: Stderr,
    child: Option<Child>,
    since: Instant,
    greeted: bool,
}

pub struct Link {
    source: Source,
    peer: Option<Peer>,
    credit: f64,
    counted_at: Instant,
    journal: Journal,
}

impl Link {
    pub fn new(machine: &Machine, options: &Options, journal: Journal) -> Result<Self> {
        let source = if let Some(path) = &options.socket {
            let peer = Account::uid_of_peer(options.peer.as_deref())?;
            let _ = fs::remove_file(path);
            let listener = UnixListener::bind(path)
                .map_err(|error| format!("can't listen on {}: {error}", path.display()))?;
            // Who may speak is decided by the kernel's word on the peer, not by a mode.
            fs::set_permissions(path, Permissions::from_mode(0o666))?;
            listener.set_nonblocking(true)?;
            Source::Service { listener, peer }
        } else {
            let ours = ["HOME", "BROKER_HOME", "BROKER_LOG", "BROKER_LANDLOCK_ABI"];
            let mut command = Command::new(sibling("broker-tunneld")?);
            command
                .env_clear()
                .envs(env::vars_os().filter(|(name, _)| ours.iter().any(|ours| name == ours)))
                .envs(network::from_env());
            command.args(
                geteuid()
                    .is_root()
                    .then_some(["--user", &machine.account.name])
                    .into_iter()
                    .flatten(),
            );
            command.stdout(Stdio::null()).stderr(Stdio::null());
            let sealed = options
                .sealed
                .then(|| io::stdin().as_fd().try_clone_to_owned())
                .transpose()?;
            Source::Child {
                command: command.into(),
                sealed,
                due: Instant::now(),
                failures: 0,
            }
        };
        Ok(Self {
            source,
            peer: None,
            credit: BURST,
            counted_at: Instant::now(),
            journal,
        })
    }

    pub fn child(&self) -> Option<Pid> {
        Some(Pid::from_raw(
            self.peer.as_ref()?.child.as_ref()?.id() as i32
        ))
    }

    pub fn descriptors(&self) -> Vec<PollFd<'_>> {
        let mut descriptors = Vec::new();
        if let Source::Service { listener, .. } = &self.source {
            descriptors.push(readable(listener));
        }
        if let Some(peer) = &self.peer {
            let mut interest = PollFlags::POLLIN;
            interest.set(PollFlags::POLLOUT, peer.channel.backlog() > 0);
            descriptors
                .extend((self.credit > 0.0).then(|| PollFd::new(peer.channel.as_fd(), interest)));
            descriptors.extend(
                peer.log
                    .descriptor()
                    .map(|log| PollFd::new(log, PollFlags::POLLIN)),
            );
        }
        descriptors
    }

    pub fn deadline(&self) -> Option<Instant> {
        match (&self.peer, &self.source) {
            (None, Source::Child { due, .. }) => Some(*due),
            (Some(_), _) if self.credit <= 0.0 => {
                Some(self.counted_at + Duration::from_secs_f64((16.0 - self.credit) / PER_SECOND))
            }
            _ => None,
        }
    }

    pub fn refill(&mut self, now: Instant) {
        self.credit = BURST.min(self.credit + (now - self.counted_at).as_secs_f64() * PER_SECOND);
        self.counted_at = now;
    }

    pub fn charge(&mut self, cost: u32) {
        self.credit -= f64::from(cost);
    }

    /// Starts or admits a tunneld if there is none, and copies its log.
    pub fn tend(&mut self, now: Instant) -> Result<()> {
        self.copy_log();
        let (socket, child, sealed) = match &mut self.source {
            Source::Child {
                command,
                sealed,
                due,
                failures,
            } if self.peer.is_none() && *due <= now => {
                (*due, *failures) = (now + backoff(*failures), *failures + 1);
                let (ours, theirs) = UnixStream::pair()?;
                let child = command.stdin(OwnedFd::from(theirs)).spawn();
                command.stdin(Stdio::null());
                let child = child
                    .map_err(|error| format!("broker-tunneld could not be started: {error}"))?;
                (
                    ours,
                    Some(child),
                    sealed.as_ref().map(OwnedFd::try_clone).transpose()?,
                )
            }
            Source::Service { listener, peer } => {
                let Ok((socket, _)) = listener.accept() else {
                    return Ok(());
                };
                // Any account can connect, so no fault of a caller's may end the link that we have.
                let Ok(uid) = peer_uid(&socket) else {
                    return Ok(());
                };
                if uid != *peer || self.peer.is_some() {
                    let why = if uid == *peer {
                        "a tunneld is already connected"
                    } else {
                        "that is not tunneld's account"
                    };
                    self.journal
                        .say(format!("refused a connection from uid {uid}: {why}"));
                    return Ok(());
                }
                (socket, None, None)
            }
            Source::Child { .. } => return Ok(()),
        };
        socket.set_nonblocking(true)?;
        let (log, pipe) = Stderr::new(&[])?;
        self.peer = Some(Peer {
            channel: Channel::new(socket),
            log,
            child,
            since: now,
            greeted: false,
        });
        self.send(
            &Event::Welcome {
                version: VERSION.into(),
            },
            [pipe.into()].into_iter().chain(sealed).collect(),
        )
    }

    fn copy_log(&mut self) {
        if let Some(peer) = &mut self.peer {
            self.journal.say(
                peer.log
                    .read()
                    .iter()
                    .map(|line| format!("tunneld: {line}\n"))
                    .collect::<String>(),
            );
        }
    }

    /// The next request, if there is one and credit for it. `Hello` comes first, and once.
    pub fn receive(&mut self) -> Result<Option<Request>> {
        let Some(peer) = self.peer.as_mut().filter(|_| self.credit > 0.0) else {
            return Ok(None);
        };
        peer.channel.flush()?;
        let Some((request, _)) = peer.channel.receive()? else {
            return Ok(None);
        };
        if std::mem::replace(&mut peer.greeted, true) == matches!(request, Request::Hello(_)) {
            return Err("it spoke out of turn".into());
        }
        self.charge(1);
        Ok(Some(request))
    }

    /// An event that comes before `Hello` is dropped: the answer to that says all there is.
    pub fn send(&mut self, event: &Event, descriptors: Vec<OwnedFd>) -> Result<()> {
        let Some(peer) = self
            .peer
            .as_mut()
            .filter(|peer| peer.greeted || matches!(event, Event::Welcome { .. }))
        else {
            return Ok(());
        };
        peer.channel.send(event, descriptors)?;
        if peer.channel.backlog() > MAX_BACKLOG {
            Err("it stopped reading".into())
        } else {
            Ok(())
        }
    }

    /// Ends the link, and returns tunneld's last words. If `planned`, the next one starts at once.
    pub fn end(&mut self, planned: bool) -> Option<String> {
        if let Some(child) = self.peer.as_mut()?.child.as_mut() {
            let _ = child.kill();
            let _ = child.wait();
        }
        self.copy_log();
        let peer = self.peer.take()?;
        if let Source::Child { due, failures, .. } = &mut self.source
            && (planned || peer.since.elapsed() > Duration::from_secs(2))
        {
            (*due, *failures) = (Instant::now(), 0);
        }
        peer.log.tail().pop().filter(|_| !peer.greeted)
    }
}
