//! tunneld's work inside the gateway of `broker up`.
//!
//! That gateway parses all that servers say, and chooses all that tunneld would ask of the spawner. So a
//! process between the two would keep nothing from it, and would cost each call two wake-ups.

use std::net::Shutdown;

use broker_disk::state::Identity;
use broker_ipc::{Channel, Event, Request};
use broker_link::InMemory;
use futures_util::future::LocalBoxFuture;

use crate::pump::Pump;
use crate::spawner::Spawner;
use crate::startup::{Error, receive_welcome};
use crate::{backend, tasks};

/// The socket to the spawner, after its welcome.
pub struct InProcess(Channel<Request, Event>);

impl InProcess {
    /// Waits for the spawner, which is at the other end of our standard input.
    pub fn meet_spawner() -> Result<Self, Error> {
        let mut channel = Channel::from_stdin()?;
        // The gateway has a log of its own, so the pipe to the daemon's is not used.
        receive_welcome(&mut channel)?;
        Ok(Self(channel))
    }

    /// Runs on the calling thread, which must be confined and able to run local tasks. Returns `Ok` when the
    /// spawner has gone. The process must end after this, since servers' pipes may still be open in it.
    pub fn serve(
        self,
        identity: Identity,
        gateway: InMemory,
    ) -> LocalBoxFuture<'static, Result<(), Error>> {
        // An unboxed future would be compiled in the caller's crate, which is not optimized.
        Box::pin(self.serve_unboxed(identity, gateway))
    }

    async fn serve_unboxed(self, identity: Identity, gateway: InMemory) -> Result<(), Error> {
        let socket = self.0.socket().try_clone()?;
        let pump = Pump::new(Spawner::new(self.0)?);
        let connected = backend::serve_in_memory(pump.clone(), identity.clone(), gateway);
        let outcome = tasks::serve(pump.clone(), Some(identity), connected).await;
        pump.uplink.leave().await;
        // The spawner waits for this before it stops the servers.
        let _ = socket.shutdown(Shutdown::Both);
        Ok(tasks::unless_spawner_left(outcome)?)
    }
}
