//! From exec to confinement. The order in [`run`] is the security argument: read what is needed, give
//! up everything else, and only then touch the network.

use std::fs::File;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use broker_ipc::signals::{self, Signals};
use broker_ipc::{Channel, Event, Request, VERSION, peer_uid};
use broker_sandbox::{Account, AccountError, Role};
use lexopt::prelude::*;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{dup2_stderr, setsid};
use tracing::Level;

use crate::backend::ResolverFiles;
use crate::target::Target;
use crate::tasks;

const USAGE: &str = "this program is started by broker-spawner, or by a service as: broker-tunneld --socket PATH [--peer ACCOUNT]";

/// The pause between attempts to reach the spawner's socket doubles from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A short wait is normal at boot, so only the failure of this attempt is logged.
const LOGGED_ATTEMPT: u32 = 6;

/// We hold two pipes for each server's process, and launchd starts a service with a soft limit of 256.
const DESCRIPTORS: u64 = 4096;

/// Why tunneld exits with a failure.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}; {USAGE}")]
    Options(#[from] lexopt::Error),
    #[error("{} is served by uid {uid}, not by the spawner's account: check --peer", .socket.display())]
    WrongPeer { socket: PathBuf, uid: u32 },
    #[error("no welcome from the spawner ({0}); {USAGE}")]
    NoWelcome(broker_ipc::Error),
    #[error("{USAGE}")]
    BadWelcome,
    #[error("broker-tunneld is {VERSION} and the spawner is {0}: restart the daemon")]
    OtherVersion(String),
    #[error(transparent)]
    Account(#[from] AccountError),
    #[error(transparent)]
    Sandbox(#[from] broker_sandbox::Error),
    #[error(transparent)]
    Spawner(#[from] broker_ipc::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Default)]
struct Options {
    /// The account to run as, if we are started as root.
    user: Option<String>,
    /// Where the spawner listens, if it is a service of its own. Otherwise it is our parent, and our
    /// stdin is a socket to it.
    socket: Option<PathBuf>,
    /// The account that must be behind `socket`.
    peer: Option<String>,
}

/// Runs tunneld. It exits with 0 when it needs a fresh start, which whoever started it provides.
pub fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), Error> {
    let options = Options::parse()?;
    // Before the token is read, so that no other process of this account can read it from us.
    broker_sandbox::hide_memory()?;
    // Gives up the terminal. It fails for a service, which leads a session already and has none.
    let _ = setsid();
    let mut spawner = match &options.socket {
        Some(path) => Channel::new(connect_to_spawner(path, options.peer.as_deref())?),
        None => Channel::from_stdin()?,
    };
    let (log, flags) = receive_welcome(&mut spawner)?;
    dup2_stderr(log).map_err(io::Error::from)?;
    start_logging();
    let target = Target::load(flags);
    let resolver = ResolverFiles::current();
    let stop = Signals::catch(&signals::STOP)?;
    raise_descriptor_limit().map_err(io::Error::from)?;

    Account::choose(options.user.as_deref())?.assume_alone()?;
    // Nothing listens on port 0, so without a target we can connect nowhere.
    let port = target.as_ref().map_or(0, |target| target.route.port());
    broker_sandbox::confine(&Role::Tunnel { port })?;

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .enable_time()
        .build_local(Default::default())?;
    let outcome = runtime.block_on(tasks::run(spawner, target, resolver, stop));
    // Dropping the runtime would wait for a name lookup that is under way.
    runtime.shutdown_background();
    Ok(outcome?)
}

fn raise_descriptor_limit() -> nix::Result<()> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(
        Resource::RLIMIT_NOFILE,
        soft.max(hard.min(DESCRIPTORS)),
        hard,
    )
}

impl Options {
    fn parse() -> Result<Self, lexopt::Error> {
        let mut parser = lexopt::Parser::from_env();
        let mut options = Self::default();
        while let Some(argument) = parser.next()? {
            match argument {
                Long("user") => options.user = Some(parser.value()?.string()?),
                Long("socket") => options.socket = Some(parser.value()?.into()),
                Long("peer") => options.peer = Some(parser.value()?.string()?),
                other => return Err(other.unexpected()),
            }
        }
        Ok(options)
    }
}

/// Waits for the spawner's service, which may start after ours, and checks whose it is.
fn connect_to_spawner(path: &Path, peer: Option<&str>) -> Result<UnixStream, Error> {
    let expected_uid = Account::uid_of_peer(peer)?;
    let mut pause = FIRST_PAUSE;
    let mut attempt = 1;
    let socket = loop {
        match UnixStream::connect(path) {
            Ok(socket) => break socket,
            Err(error) if attempt == LOGGED_ATTEMPT => {
                eprintln!("waiting for the spawner at {}: {error}", path.display());
            }
            Err(_) => {}
        }
        std::thread::sleep(pause);
        pause = LONGEST_PAUSE.min(2 * pause);
        attempt += 1;
    };
    let uid = peer_uid(&socket)?;
    if uid != expected_uid {
        let socket = path.into();
        return Err(Error::WrongPeer { socket, uid });
    }
    Ok(socket)
}

/// Takes the spawner's first message. Returns the pipe to the daemon's log, which comes with it, and the
/// sealed file of flags, if that came too.
pub fn receive_welcome(
    spawner: &mut Channel<Request, Event>,
) -> Result<(File, Option<File>), Error> {
    let first = spawner.receive().map_err(Error::NoWelcome)?;
    let Some((Event::Welcome { version }, descriptors)) = first else {
        return Err(Error::BadWelcome);
    };
    let mut files = descriptors.into_iter().map(File::from);
    let log = files.next().ok_or(Error::BadWelcome)?;
    if version != VERSION {
        // Our stderr may lead nowhere, and the spawner shows the last line of this pipe.
        dup2_stderr(log).map_err(io::Error::from)?;
        return Err(Error::OtherVersion(version));
    }
    Ok((log, files.next()))
}

/// Lines have no time, because the spawner adds one as it writes them to the log.
fn start_logging() {
    let level = std::env::var("BROKER_LOG")
        .ok()
        .and_then(|level| level.parse().ok())
        .unwrap_or(Level::INFO);
    tracing_subscriber::fmt()
        .without_time()
        .with_target(false)
        .with_max_level(level)
        .with_writer(io::stderr)
        .init();
}
