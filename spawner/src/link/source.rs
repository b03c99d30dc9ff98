//! Where the next tunneld comes from: we start it, or a service manager does and it connects.

use std::fs::{self, Permissions};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Instant;
use std::{env, io};

use broker_disk::{network, sibling};
use broker_ipc::peer_uid;
use broker_sandbox::Account;
use nix::unistd::geteuid;

use crate::Error;
use crate::journal::Journal;
use crate::options::Options;
use crate::reconcile::backoff;

/// Besides the network's and the sandbox's settings, tunneld gets only these of our variables.
const INHERITED: [&str; 3] = ["HOME", "BROKER_HOME", "BROKER_LOG"];

/// A tunneld that has yet to be welcomed.
pub struct Arrival {
    pub socket: UnixStream,
    /// Absent if we have not started it.
    pub child: Option<Child>,
    /// The sealed file with the settings from `broker run`'s flags.
    pub sealed: Option<OwnedFd>,
}

/// Starts tunneld as our child, with a backoff if it keeps dying.
pub struct Launcher {
    command: Command,
    sealed: Option<OwnedFd>,
    pub next_start: Instant,
    failures: u32,
}

impl Launcher {
    pub fn new(account: &Account, options: &Options) -> Result<Self, Error> {
        let mut command = Command::new(sibling("broker-tunneld").map_err(Error::NoTunneld)?);
        command
            .env_clear()
            .envs(
                env::vars_os()
                    .filter(|(name, _)| INHERITED.iter().any(|inherited| name == inherited)),
            )
            .envs(network::from_env())
            .envs(broker_sandbox::variables())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        if geteuid().is_root() {
            command.args(["--user", &account.name]);
        }
        let sealed = options
            .sealed
            .then(|| io::stdin().as_fd().try_clone_to_owned());
        let sealed = sealed.transpose().map_err(Error::Stdio)?;
        Ok(Self {
            command,
            sealed,
            next_start: Instant::now(),
            failures: 0,
        })
    }

    pub fn start(&mut self, now: Instant) -> io::Result<Arrival> {
        // Every start counts as a failure until `reset_backoff` says otherwise.
        self.next_start = now + backoff(self.failures);
        self.failures += 1;
        let sealed = self.sealed.as_ref().map(OwnedFd::try_clone).transpose()?;
        let (ours, theirs) = UnixStream::pair()?;
        let child = self.command.stdin(OwnedFd::from(theirs)).spawn();
        // The command would keep tunneld's end of the socket open, and we would never see it close.
        self.command.stdin(Stdio::null());
        Ok(Arrival {
            socket: ours,
            child: Some(child?),
            sealed,
        })
    }

    pub fn reset_backoff(&mut self) {
        self.next_start = Instant::now();
        self.failures = 0;
    }
}

/// Waits on a Unix socket for a tunneld that runs as a service of its own.
pub struct Listener {
    pub socket: UnixListener,
    tunneld_uid: u32,
}

impl Listener {
    pub fn bind(path: &Path, peer: Option<&str>) -> Result<Self, Error> {
        let tunneld_uid = Account::uid_of_peer(peer)?;
        let listen = || {
            let _ = fs::remove_file(path);
            let socket = UnixListener::bind(path)?;
            // Any account may connect. Who may speak is decided by the peer's uid, in `accept`.
            fs::set_permissions(path, Permissions::from_mode(0o666))?;
            socket.set_nonblocking(true)?;
            Ok(socket)
        };
        let socket = listen().map_err(|cause| Error::Listen {
            path: path.into(),
            cause,
        })?;
        Ok(Self {
            socket,
            tunneld_uid,
        })
    }

    /// Takes one waiting connection, and admits it if it is tunneld's account and `is_free`. It
    /// never fails, since no stranger's connection may disturb the link that we have.
    pub fn accept(&self, is_free: bool, journal: &Journal) -> Option<Arrival> {
        let (socket, _) = self.socket.accept().ok()?;
        let uid = peer_uid(&socket).ok()?;
        let why = if uid != self.tunneld_uid {
            "that is not tunneld's account"
        } else if !is_free {
            "a tunneld is already connected"
        } else {
            return Some(Arrival {
                socket,
                child: None,
                sealed: None,
            });
        };
        journal.say(format!("refused a connection from uid {uid}: {why}"));
        None
    }
}
