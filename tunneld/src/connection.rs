//! Staying connected: dial, run a session, and decide what its end calls for.

use std::future::pending;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

use broker_dial::Route;
use broker_dial::login::Login;
use broker_disk::state::ConnectionState;
use broker_ipc::{Channel, Error, Event, Request};
use broker_sandbox::RESOLVER_FILES;
use broker_text::printable;
use tracing::{info, warn};

use crate::backoff::Backoff;
use crate::hub::Hub;
use crate::session::{self, End};
use crate::spawner::Spawner;

/// Which files name resolution used when we confined ourselves. A change of network often replaces
/// one, and our right to read it doesn't pass to the new file, so we then make way for a new tunneld.
#[derive(PartialEq)]
pub struct Resolver([Option<(u64, u64)>; RESOLVER_FILES.len()]);

impl Resolver {
    pub fn now() -> Self {
        Self(RESOLVER_FILES.map(|path| {
            std::fs::metadata(path)
                .ok()
                .map(|about| (about.dev(), about.ino()))
        }))
    }
}

/// `target` is whom to connect to, or why there is nobody. Returns when we need a fresh start.
pub async fn run(
    channel: Channel<Request, Event>,
    target: Result<(Login, Route), String>,
    resolver: Resolver,
) -> Result<(), Error> {
    let hub = Hub::new(Spawner::new(channel)?);
    hub.spawner.ask(&Request::Hello(
        target
            .as_ref()
            .ok()
            .map(|(login, _)| login.identity.clone()),
    ));
    let outcome = async {
        listen(&hub).await?;
        // A task of its own, so that it isn't polled for every frame.
        let listener = tokio::task::spawn_local({
            let hub = hub.clone();
            async move { listen(&hub).await }
        });
        let dialler = tokio::task::spawn_local(stay_connected(hub, target, resolver));
        tokio::select! {
            outcome = listener => outcome.map_err(std::io::Error::from)?,
            outcome = dialler => Ok(outcome.map_err(std::io::Error::from)?),
        }
    };
    match outcome.await {
        Err(Error::Closed) => Ok(()),
        other => other,
    }
}

/// Hears the spawner up to its `Ready`, which comes once.
async fn listen(hub: &Rc<Hub>) -> Result<(), Error> {
    loop {
        match hub.spawner.event().await? {
            (Event::Ready, _) => return Ok(()),
            (event, pipes) => hub.hear(event, pipes),
        }
    }
}

async fn stay_connected(hub: Rc<Hub>, target: Result<(Login, Route), String>, resolver: Resolver) {
    let report = |state, why: String| {
        // It may quote the backend, whose line breaks would forge entries in the log.
        warn!("{}", printable(&why));
        hub.spawner.ask(&Request::Connection {
            state,
            error: Some(why),
        });
    };
    let (login, route) = match target {
        Ok(target) => target,
        Err(why) => {
            report(ConnectionState::NeedsReauth, why);
            return pending().await;
        }
    };
    let mut backoff = Backoff::default();
    while Resolver::now() == resolver {
        match session::run(&hub, &login, &route).await {
            End::Final(state, why) => {
                report(state, why);
                // A new credential brings a new tunneld.
                return pending().await;
            }
            End::Retry { why, afresh } => {
                if afresh {
                    backoff = Backoff::default();
                }
                let pause = backoff.next(fastrand::f64());
                report(ConnectionState::Reconnecting, why);
                tokio::time::sleep(pause).await;
            }
        }
    }
    info!("the resolver's files have changed; starting afresh");
}
