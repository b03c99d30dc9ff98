//! From exec to confinement. The order here is the security argument: read what is needed, give up
//! everything else, and only then touch the network.

use std::error::Error;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use broker_dial::Route;
use broker_dial::login::{self, Login};
use broker_disk::{Config, Places, network};
use broker_ipc::{Channel, Event, Request, VERSION, peer_uid};
use broker_sandbox::{Account, Role};
use lexopt::prelude::*;
use nix::unistd::{dup2_stderr, setsid};
use tracing::{Level, warn};

use crate::connection::{self, Resolver};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "this program is started by broker-spawner, or by a service as: broker-tunneld --socket PATH [--peer ACCOUNT]";

#[derive(Default)]
struct Options {
    user: Option<String>,
    socket: Option<PathBuf>,
    peer: Option<String>,
}

/// Exits with 0 when it needs a fresh start, which whoever started it provides.
pub fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run() -> Result<()> {
    let options = Options::parse().map_err(|error| format!("{error}; {USAGE}"))?;
    broker_sandbox::hide_memory()?;
    // Gives up the terminal. A service is already a session's leader, and has none.
    let _ = setsid();
    let mut spawner = match &options.socket {
        Some(path) => Channel::new(meet(path, options.peer.as_deref())?),
        None => Channel::<Request, Event>::from_stdin()?,
    };
    let sealed = welcome(&mut spawner)?;
    let level = std::env::var("BROKER_LOG")
        .ok()
        .and_then(|level| level.parse().ok())
        .unwrap_or(Level::INFO);
    tracing_subscriber::fmt()
        .without_time()
        .with_target(false)
        .with_max_level(level)
        .with_writer(std::io::stderr)
        .init();

    let target = target(sealed).map_err(|error| error.to_string());
    let resolver = Resolver::now();
    Account::choose(options.user.as_deref())?.assume_alone()?;

    broker_sandbox::confine(&Role::Tunnel {
        port: target.as_ref().map_or(0, |(_, route)| route.port()),
    })?;

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .enable_time()
        .build()?;
    let outcome =
        tokio::task::LocalSet::new().block_on(&runtime, connection::run(spawner, target, resolver));
    // A name lookup may be under way.
    runtime.shutdown_background();
    Ok(outcome?)
}

impl Options {
    fn parse() -> std::result::Result<Self, lexopt::Error> {
        let (mut parser, mut options) = (lexopt::Parser::from_env(), Self::default());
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

/// Waits for the spawner's service, which may start after ours.
fn meet(path: &Path, peer: Option<&str>) -> Result<UnixStream> {
    let expected = Account::uid_of_peer(peer)?;
    let mut pause = Duration::from_millis(20);
    let socket = loop {
        match UnixStream::connect(path) {
            Ok(socket) => break socket,
            Err(error) if pause == Duration::from_millis(640) => {
                eprintln!("waiting for the spawner at {}: {error}", path.display())
            }
            Err(_) => {}
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_secs(1));
    };
    match peer_uid(&socket)? {
        uid if uid == expected => Ok(socket),
        uid => Err(format!(
            "{} is served by uid {uid}, not by the spawner's account: check --peer",
            path.display()
        )
        .into()),
    }
}

/// Takes the log pipe for our stderr, and returns the sealed settings if there are any.
fn welcome(spawner: &mut Channel<Request, Event>) -> Result<Option<OwnedFd>> {
    let first = spawner
        .receive()
        .map_err(|error| format!("no welcome from the spawner ({error}); {USAGE}"))?;
    let Some((Event::Welcome { version }, descriptors)) = first else {
        return Err(USAGE.into());
    };
    let mut descriptors = descriptors.into_iter();
    dup2_stderr(descriptors.next().ok_or(USAGE)?)?;
    if version != VERSION {
        return Err(format!(
            "broker-tunneld is {VERSION} and the spawner is {version}: restart the daemon"
        )
        .into());
    }
    Ok(descriptors.next())
}

fn target(sealed: Option<OwnedFd>) -> Result<(Login, Route)> {
    let mut flags = Config::default();
    if let Some(file) = sealed.map(File::from) {
        // Every tunneld shares the descriptor's offset.
        let mut text = vec![0; file.metadata()?.len() as usize];
        file.read_exact_at(&mut text, 0)?;
        flags = serde_json::from_slice(&text)?;
    }
    let places = Places::from_env()?;
    let login = Login::new(login::load(&places.credential())?, flags)?;
    let settings = network::load(&places)?;
    broker_dial::ignored_proxies(&settings).for_each(|fault| warn!("{fault}"));
    let route = Route::new(login.origin.clone(), &settings)?;
    Ok((login, route))
}
