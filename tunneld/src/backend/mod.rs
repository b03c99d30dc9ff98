//! Staying connected to the backend: dial, serve the connection, and decide what its end calls for.

mod backoff;
mod connection;
mod disconnect;
mod resolver;
mod upgrade;

use std::future::pending;
use std::rc::Rc;

use broker_disk::state::ConnectionState;
use broker_ipc::Request;
use broker_text::printable;
use tokio::time::sleep;
use tracing::{info, warn};

use crate::pump::Pump;
use crate::target::{Target, TargetError};
use backoff::Backoff;
use disconnect::Recovery;
pub use resolver::ResolverFiles;

/// Returns when a new tunneld has to take our place.
pub async fn stay_connected(
    pump: Rc<Pump>,
    target: Result<Target, TargetError>,
    resolver: ResolverFiles,
) {
    let target = match target {
        Ok(target) => target,
        Err(error) => return give_up(&pump, error.state(), error.to_string()).await,
    };
    let mut backoff = Backoff::default();
    while resolver.are_unchanged() {
        let ended = connection::run(&pump, &target).await;
        let why = ended.why.to_string();
        match ended.why.recovery(ended.greeted_for) {
            Recovery::GiveUp(state) => return give_up(&pump, state, why).await,
            Recovery::RedialSoon => backoff.reset(),
            Recovery::BackOff => {}
        }
        publish(&pump, ConnectionState::Reconnecting, why);
        sleep(backoff.next_wait(fastrand::f64())).await;
    }
    info!("the resolver's files have changed; starting afresh");
}

/// Never returns. If we exited, we would be started again only to fail in the same way. When the
/// settings change, a new tunneld is started, which can read them.
async fn give_up(pump: &Pump, state: ConnectionState, why: String) {
    publish(pump, state, why);
    pending().await
}

/// Says why we are not connected, in the log and by way of the spawner in `state.json`.
fn publish(pump: &Pump, state: ConnectionState, why: String) {
    // It may quote the backend, whose line breaks would forge entries in the log.
    warn!("{}", printable(&why));
    pump.spawner.ask(&Request::Connection {
        state,
        error: Some(why),
    });
}
