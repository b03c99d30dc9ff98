//! The two things that a confined tunneld does at once: listen to the spawner, and stay connected to
//! the backend.

use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;

use broker_disk::state::Identity;
use broker_ipc::signals::Signals;
use broker_ipc::{Channel, Error, Event, Request};
use tokio::net::UnixStream;
use tokio::task::spawn_local;

use crate::backend::{self, ResolverFiles};
use crate::pump::Pump;
use crate::spawner::Spawner;
use crate::target::{Target, TargetError};

/// Returns `Ok` when the spawner has gone, at a signal to `stop`, or when a new tunneld has to take our place.
pub async fn run(
    channel: Channel<Request, Event>,
    target: Result<Target, TargetError>,
    resolver: ResolverFiles,
    stop: Signals,
) -> Result<(), Error> {
    let pump = Pump::new(Spawner::new(channel)?);
    let stop = UnixStream::from_std(stop.as_fd().try_clone_to_owned()?.into())?;
    let identity = target.as_ref().ok().map(|to| to.login.identity.clone());
    let connected = backend::stay_connected(pump.clone(), target, resolver);
    let outcome = tokio::select! {
        outcome = serve(pump.clone(), identity, connected) => outcome,
        _ = stop.readable() => Ok(()),
    };
    pump.uplink.leave().await;
    unless_spawner_left(outcome)
}

/// A spawner that closes the socket is stopping, or wants another tunneld. Neither is a failure.
pub fn unless_spawner_left(outcome: Result<(), Error>) -> Result<(), Error> {
    match outcome {
        Err(Error::Closed) => Ok(()),
        outcome => outcome,
    }
}

/// Greets the spawner, and then listens to it for as long as `connected` runs.
pub async fn serve(
    pump: Rc<Pump>,
    identity: Option<Identity>,
    connected: impl Future<Output = ()> + 'static,
) -> Result<(), Error> {
    pump.spawner.ask(&Request::Hello(identity));
    // Our hello to the backend names the servers that are running, so we learn of those first.
    loop {
        match pump.spawner.next_event().await? {
            (Event::Ready, _) => break,
            (event, descriptors) => pump.handle_spawner(event, descriptors),
        }
    }
    // As two tasks, so that the listener isn't polled for every frame.
    let listener = spawn_local(listen(pump));
    let dialler = spawn_local(connected);
    tokio::select! {
        outcome = listener => outcome.map_err(io::Error::from)?,
        outcome = dialler => Ok(outcome.map_err(io::Error::from)?),
    }
}

/// Returns only with an error.
async fn listen(pump: Rc<Pump>) -> Result<(), Error> {
    loop {
        let (event, descriptors) = pump.spawner.next_event().await?;
        pump.handle_spawner(event, descriptors);
    }
}
