//! One connection to the backend, from our hello to its end.

use std::cell::Cell;
use std::future::pending;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use broker_dial::login::hostname;
use broker_disk::Values;
use broker_disk::state::{ConnectionState, Identity};
use broker_ipc::{Request, VERSION};
use broker_link::{InMemory, Link, SharedLink};
use broker_liveness::{Beat, Heartbeat, Traffic};
use broker_schema::{
    Control, Extensions, Frame, KnownServers, PROTOCOL_VERSION, Server, TunnelError,
};
use broker_text::{head, printable};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::SplitStream;
use tokio::sync::Notify;
use tokio::time::sleep_until;
use tokio_tungstenite::tungstenite::{Error, Message};
use tracing::{info, warn};

use super::alarm;
use super::disconnect::Disconnect;
use super::upgrade::{self, ShutdownHandle};
use super::values;
use crate::hub::Event;
use crate::pump::{Pipes, Pump};
use crate::target::Target;
use crate::uplink::Socket;

/// How one attempt to connect came to its end.
pub struct Ended {
    pub why: Disconnect,
    /// The time since the backend's hello, if there was one.
    pub greeted_for: Option<Duration>,
}

/// Dials, and serves the connection until it ends. With an `address`, no name is resolved.
pub async fn run(pump: &Rc<Pump>, target: &Target, address: Option<SocketAddr>) -> Ended {
    let traffic = Traffic::default();
    let (socket, shutdown) = match upgrade::open(target, address, &traffic).await {
        Ok(opened) => opened,
        Err(why) => {
            let greeted_for = None;
            return Ended { why, greeted_for };
        }
    };
    let connection = Connection::new(pump, &target.login.identity, Some(traffic));
    let why = connection.serve(socket, shutdown).await;
    Ended {
        why,
        greeted_for: connection.greeted_at.get().map(|at| at.elapsed()),
    }
}

pub async fn run_in_memory(pump: &Rc<Pump>, identity: &Identity, gateway: InMemory) -> Disconnect {
    let connection = Connection::new(pump, identity, None);
    connection
        .serve(Box::new(gateway), ShutdownHandle::default())
        .await
}

struct Connection<'a> {
    pump: &'a Rc<Pump>,
    identity: &'a Identity,
    /// Absent if no network lies between the two ends. The connection then can't go silent, and gains
    /// nothing from compression.
    traffic: Option<Traffic>,
    greeted_at: Cell<Option<Instant>>,
    has_greeted: Notify,
}

impl<'a> Connection<'a> {
    fn new(pump: &'a Rc<Pump>, identity: &'a Identity, traffic: Option<Traffic>) -> Self {
        Self {
            pump,
            identity,
            traffic,
            greeted_at: Cell::new(None),
            has_greeted: Notify::new(),
        }
    }

    async fn serve(&self, socket: Socket, shutdown: ShutdownHandle) -> Disconnect {
        let (sink, stream) = socket.split();
        let uplink = &self.pump.uplink;
        if uplink.link().is_none() {
            self.pump.use_extensions(Extensions::default());
        }
        uplink.plain.connect(sink, &self.hello()).await;
        let why = tokio::select! {
            biased;
            why = self.read(stream) => why,
            why = self.keep_alive() => why,
            why = self.carry_link() => why,
            never = uplink.plain.send_posted() => match never {},
        };
        shutdown.shut_down();
        uplink.disconnect().await;
        why
    }

    fn hello(&self) -> Control {
        let identity = self.identity;
        Control::ClientHello {
            protocol_version: PROTOCOL_VERSION,
            device_id: identity.device_id.clone(),
            hostname: hostname(),
            label: identity.device_label.clone(),
            os: std::env::consts::OS.into(),
            client_version: VERSION.into(),
            currently_running: self.pump.currently_running(),
            extensions: Extensions {
                deflate: self.traffic.is_some(),
                ..Extensions::OURS
            },
            link: self.pump.uplink.link_id(),
        }
    }

    /// The link that this connection carries. There is none before the backend's hello.
    fn link(&self) -> Option<Rc<SharedLink>> {
        self.greeted_at.get().and_then(|_| self.pump.uplink.link())
    }

    async fn carry_link(&self) -> Disconnect {
        let link = loop {
            self.has_greeted.notified().await;
            if let Some(link) = self.link() {
                break link;
            }
        };
        tokio::select! {
            error = self.pump.uplink.carry(&link) => Disconnect::Broke(error),
            () = link.lost(self.traffic.as_ref(), || 0) => Disconnect::SilentInUse,
        }
    }

    async fn keep_alive(&self) -> Disconnect {
        let Some(traffic) = &self.traffic else {
            return pending().await;
        };
        let mut heartbeat = Heartbeat::new(Instant::now(), SystemTime::now());
        loop {
            match heartbeat.beat(Instant::now(), SystemTime::now(), traffic.last_life()) {
                // A probe and its answer are two packets. A ping and a pong on a link are four, since each
                // is acknowledged.
                Beat::Ping => match self.link() {
                    Some(link) => link.with(Link::probe),
                    None => self.pump.uplink.post(&Control::Ping),
                },
                Beat::SleepUntil(at) => {
                    // The alarm needs a descriptor. If none is free, tokio's timer is used instead.
                    if alarm::sleep_until(at).await.is_err() {
                        sleep_until(at.into()).await;
                    }
                }
                Beat::GiveUp(lost) => return Disconnect::Lost(lost),
            }
        }
    }

    /// Applies the backend's frames in order.
    async fn read(&self, mut stream: SplitStream<Socket>) -> Disconnect {
        let mut frames = Vec::new();
        loop {
            let applied = match stream.next().await {
                Some(Ok(Message::Text(text))) => self.apply_text(&text).await,
                Some(Ok(Message::Binary(packet))) => self.apply_packet(packet, &mut frames).await,
                Some(Ok(Message::Close(frame))) => {
                    return Disconnect::from_close(&self.identity.backend_url, frame);
                }
                // tungstenite answers WebSocket pings.
                Some(Ok(_)) => continue,
                // This error's own message can quote the text, which may hold a secret.
                Some(Err(Error::Utf8(_))) => return Disconnect::NotUtf8,
                Some(Err(error)) => return Disconnect::Broke(error),
                None => return Disconnect::Ended,
            };
            if let Err(why) = applied {
                return why;
            }
        }
    }

    /// The link counts a packet's frames as delivered, so nothing here may wait between two of them: the
    /// connection could end meanwhile.
    async fn apply_packet(&self, packet: Bytes, frames: &mut Vec<Bytes>) -> Result<(), Disconnect> {
        // Without the extension, the protocol has binary messages ignored.
        let Some(link) = self.link() else {
            return Ok(());
        };
        link.receive(packet, frames)
            .map_err(Disconnect::BadPacket)?;
        let mut events = Vec::new();
        for frame in frames.drain(..) {
            let text = simdutf8::basic::from_utf8(&frame).map_err(|_| Disconnect::NotUtf8)?;
            self.apply(text, &mut events)?;
            for event in events.drain(..) {
                self.pump.handle(event);
            }
        }
        self.pump.spawner.wait_for_room().await;
        Ok(())
    }

    /// One frame can make thousands of requests to the spawner, so we keep pace with it after each.
    async fn apply_text(&self, text: &str) -> Result<(), Disconnect> {
        let mut events = Vec::new();
        self.apply(text, &mut events)?;
        for event in events {
            self.pump.handle(event);
            self.pump.spawner.wait_for_room().await;
        }
        self.pump.spawner.wait_for_room().await;
        Ok(())
    }

    /// Acts on one frame, and appends to `events` what the hub must hear of it.
    fn apply(&self, text: &str, events: &mut Vec<Event<Pipes>>) -> Result<(), Disconnect> {
        match Frame::parse(text) {
            Ok(Frame::Mcp {
                server_id,
                process,
                frame,
            }) => self.pump.deliver(&server_id, process, frame),
            Ok(Frame::Control(frame)) => return self.apply_control(frame, events),
            Err(error) => warn!("dropped {} bytes from the backend: {error}", text.len()),
        }
        Ok(())
    }

    fn apply_control(
        &self,
        frame: Control,
        events: &mut Vec<Event<Pipes>>,
    ) -> Result<(), Disconnect> {
        match frame {
            Control::ServerHello {
                protocol_version: PROTOCOL_VERSION,
                servers,
                extensions,
                link,
                known_servers,
            } => {
                if self.greeted(extensions.agreed(), link) == Greeting::Resumed {
                    // This changes no server, and lets the spawner start processes again.
                    events.push(Event::KeepOnly(self.pump.wanted()));
                } else {
                    self.replace_servers(servers, known_servers, events);
                }
            }
            Control::ServerHello {
                protocol_version, ..
            } => {
                let detail = format!("it speaks version {protocol_version}");
                return Err(Disconnect::OtherProtocol { detail });
            }
            Control::DesiredStateUpdate {
                added,
                updated,
                removed,
            } => {
                events.extend(removed.into_iter().map(Event::Remove));
                events.extend(added.into_iter().chain(updated).map(Event::Describe));
            }
            Control::ServerEnvUpdate { server_id, env } => {
                let args = Default::default();
                events.push(Event::Store(server_id, Values { env, args }));
            }
            Control::ServerSpecUpdate {
                server_id,
                env,
                templated_args: args,
            } => events.push(Event::Store(server_id, Values { env, args })),
            Control::InstanceStart {
                server_id,
                request,
                client,
                colleague,
            } => self
                .pump
                .instances
                .start(&server_id, request, client, colleague),
            Control::InstanceStop {
                process, is_stuck, ..
            } => self.pump.instances.stop(process, is_stuck),
            Control::KnownServers { servers } => values::keep_only(self.pump, servers),
            Control::ValuesEdit {
                request,
                server_id,
                edit,
            } => values::edit(self.pump, request, server_id, edit),
            Control::TunnelError(error) => log_or_disconnect(&error)?,
            Control::Ping => self.pump.uplink.post(&Control::Pong),
            // Its bytes have already counted as life.
            Control::Pong => {}
            // Only a device sends these.
            Control::ClientHello { .. }
            | Control::ServerSpawnResult { .. }
            | Control::ServerOffer { .. }
            | Control::InstanceStarted { .. }
            | Control::InstanceFailed { .. }
            | Control::InstanceStopping { .. }
            | Control::ServerDenials { .. }
            | Control::ValuesResult { .. } => {}
        }
        Ok(())
    }

    /// Takes up the link that the backend's hello names. Only a connection's first hello can do that.
    fn greeted(&self, extensions: Extensions, link: Option<String>) -> Greeting {
        self.pump.spawner.ask(&Request::Connection {
            state: ConnectionState::Connected,
            error: None,
        });
        if self.greeted_at.get().is_some() {
            return Greeting::New;
        }
        self.greeted_at.set(Some(Instant::now()));
        self.has_greeted.notify_one();
        let link = link.filter(|_| extensions.resume);
        if link.is_some() && link == self.pump.uplink.link_id() {
            info!(
                "connected to {} again, and nothing was lost",
                self.identity.backend_url
            );
            return Greeting::Resumed;
        }
        info!("connected to {}", self.identity.backend_url);
        self.pump.use_extensions(extensions);
        self.pump.uplink.replace_link(link);
        Greeting::New
    }

    fn replace_servers(
        &self,
        servers: Vec<Server>,
        known: Option<KnownServers>,
        events: &mut Vec<Event<Pipes>>,
    ) {
        // First, so that no server starts with the values of an earlier one of its name.
        if let Some(known) = known {
            values::keep_only(self.pump, known);
        }
        let ids = servers.iter().map(|server| server.server_id.clone());
        events.push(Event::KeepOnly(ids.collect()));
        events.extend(servers.into_iter().map(Event::Describe));
    }
}

#[derive(PartialEq)]
enum Greeting {
    /// The backend carries on where the last connection ended.
    Resumed,
    /// It has sent the whole set of servers that it wants.
    New,
}

/// An error about one server is only logged. One that names no server ends the connection.
fn log_or_disconnect(error: &TunnelError) -> Result<(), Disconnect> {
    let said = format!(
        "the backend says: {} ({})",
        head(&error.message, 500),
        head(&error.code.to_string(), 100)
    );
    let Some(server) = &error.server_id else {
        return Err(Disconnect::BackendError(said));
    };
    let line = format!("about {}, {said}", head(server, 64));
    warn!("{}", printable(&line));
    Ok(())
}
