//! Staying connected to the backend: dial, serve the connection, and decide what its end calls for.

mod alarm;
mod backoff;
mod connection;
mod disconnect;
mod resolver;
mod schedule;
mod upgrade;
mod values;

use std::future::pending;
use std::rc::Rc;
use std::time::Instant;

use broker_disk::state::{ConnectionState, Identity};
use broker_ipc::Request;
use broker_link::InMemory;
use broker_text::printable;
use tokio::time::sleep;
use tracing::{info, warn};

use crate::pump::Pump;
use crate::target::{Target, TargetError};
use disconnect::Recovery;
pub use resolver::ResolverFiles;
use schedule::Schedule;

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
    let mut schedule = Schedule::new(Instant::now());
    loop {
        // A new tunneld could resolve names again, but could not resume our link. So while that has
        // calls in flight, we dial the address that the name last had.
        let address = if resolver.are_unchanged() {
            None
        } else if pump.uplink.has_calls() {
            target.last_address.get()
        } else {
            break;
        };
        let ended = connection::run(&pump, &target, address).await;
        let now = Instant::now();
        if ended.greeted_for.is_some() {
            schedule.dropped(now);
        }
        if ended.why.ends_link() || schedule.is_too_late_to_resume(now) {
            pump.uplink.replace_link(None);
        }
        let recovery = ended.why.recovery(ended.greeted_for);
        let state = match recovery {
            Recovery::Refused(state) => state,
            _ => ConnectionState::Reconnecting,
        };
        publish(&pump, state, ended.why.to_string());
        let has_link = pump.uplink.link().is_some();
        sleep(schedule.next_wait(&recovery, has_link, now, fastrand::f64())).await;
    }
    info!("the resolver's files have changed; starting afresh");
}

/// Returns when the gateway has ended the connection, which can't be dialled again.
pub async fn serve_in_memory(pump: Rc<Pump>, identity: Identity, gateway: InMemory) {
    let why = connection::run_in_memory(&pump, &identity, gateway).await;
    publish(&pump, ConnectionState::Reconnecting, why.to_string());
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
