//! A device's arrival: its hello, and then either a new link or the one that it had.

use std::sync::Arc;
use std::time::Duration;

use broker_link::{InMemory, SharedLink};
use broker_schema::{Control, Frame, PROTOCOL_VERSION, close};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;

use super::carrier::{self, Carried};
use super::connection::{Connection, closing};
use super::link::{Arrival, DeviceLink, Resume};
use super::plain::PlainQueue;
use super::queue::Queue;
use super::{DeviceKey, LocalDirectory, relayed};
use crate::auth::Principal;
use crate::lanes::{self, Account};
use crate::store::Hello;

const HELLO_LIMIT: Duration = Duration::from_secs(20);

impl LocalDirectory {
    /// Serves a device's WebSocket in a task of its own. `socket` yields the connection once the
    /// HTTP upgrade is done.
    pub fn accept<S>(
        self: &Arc<Self>,
        principal: Arc<Principal>,
        key: DeviceKey,
        socket: impl Future<Output = Option<S>> + Send + 'static,
    ) where
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        let directory = self.clone();
        let account = Account::of(&principal.user);
        let task = async move {
            if let Some(socket) = socket.await {
                directory
                    .serve(&principal, key, Connection::new(socket).await)
                    .await;
            }
        };
        lanes::spawn(self.tunnels.track_future(task), move || account);
    }

    /// The same for a device in this process.
    pub fn accept_in_memory(
        self: &Arc<Self>,
        principal: Arc<Principal>,
        key: DeviceKey,
        end: InMemory,
    ) {
        let directory = self.clone();
        let connection = Connection::in_memory(end);
        self.tunnels
            .spawn(async move { directory.serve(&principal, key, connection).await });
    }

    /// Nothing changes before the hello, so `broker ctl doctor` can try an upgrade beside a daemon.
    async fn serve(
        self: &Arc<Self>,
        principal: &Principal,
        key: DeviceKey,
        mut connection: Connection,
    ) {
        let first = tokio::select! {
            first = timeout(HELLO_LIMIT, connection.first_frame()) => first.ok().flatten(),
            () = principal.revoked() => return connection.close(Some(carrier::revoked())).await,
        };
        let (arrival, link_id) = match first.map(|text| read_hello(&text, &key, principal)) {
            Some(Ok(hello)) => hello,
            Some(Err(why)) => {
                return connection
                    .close(Some(closing(CloseCode::Policy, why)))
                    .await;
            }
            None => return connection.close(None).await,
        };
        if let Some(link_id) = link_id {
            let resume = Resume {
                key: key.clone(),
                holder: principal.holder.clone(),
                link_id,
            };
            if let Some(link) = self.resumable(&resume) {
                return link.attach(connection);
            }
            if let Some(replicas) = &self.replicas
                && let Some(home) = replicas.resume_elsewhere(resume).await
            {
                let close = tokio::select! {
                    close = relayed::relay(&mut connection, home) => close,
                    () = principal.revoked() => Some(carrier::revoked()),
                    // There is nothing to wait for, since the link resumes by way of another replica.
                    () = self.health.stop.cancelled() => Some(carrier::stopping()),
                };
                return connection.close(close).await;
            }
        }
        self.serve_new_link(principal, key, arrival, connection)
            .await;
    }

    async fn serve_new_link(
        self: &Arc<Self>,
        principal: &Principal,
        key: DeviceKey,
        arrival: Arrival,
        connection: Connection,
    ) {
        let (queue, carried) = if arrival.extensions.resume {
            let packets = Arc::new(SharedLink::new(arrival.extensions.deflate));
            (Queue::Link(packets.clone()), Carried::Packets(packets))
        } else {
            let (queue, frames) = PlainQueue::new();
            (Queue::Plain(queue), Carried::Frames(frames))
        };
        // Boxed, so that the link's task doesn't keep room for these queries all its life.
        let refusal: CloseFrame = match Box::pin(DeviceLink::open(self, key, queue, arrival)).await
        {
            Ok(Some(opened)) => {
                return carrier::carry(opened, carried, connection, principal).await;
            }
            Ok(None) => closing(CloseCode::Policy, close::INSTALLATION_REVOKED),
            Err(error) => {
                tracing::warn!("a device could not be let in: {error}");
                closing(CloseCode::Again, "the gateway's database is unavailable")
            }
        };
        connection.close(Some(refusal)).await;
    }
}

/// Also returns the id of the link that the device would resume.
fn read_hello(
    text: &str,
    key: &DeviceKey,
    principal: &Principal,
) -> Result<(Arrival, Option<String>), String> {
    let Ok(Frame::Control(Control::ClientHello {
        protocol_version,
        device_id,
        hostname,
        label,
        os,
        client_version,
        currently_running,
        extensions,
        link,
    })) = Frame::parse(text)
    else {
        return Err("the first frame must be client_hello".into());
    };
    if protocol_version != PROTOCOL_VERSION {
        return Err(format!(
            "{}: this gateway speaks {PROTOCOL_VERSION}",
            close::VERSION_MISMATCH
        ));
    }
    if device_id != *key.device {
        return Err("device_id differs from the header".into());
    }
    let arrival = Arrival {
        hello: Hello {
            label,
            hostname,
            os,
            client_version,
        },
        holder: principal.holder.clone(),
        extensions: extensions.agreed(),
        running: currently_running.into_iter().map(Into::into).collect(),
    };
    Ok((arrival, link.filter(|_| extensions.resume)))
}
