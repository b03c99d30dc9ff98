//! One connection to the backend, from our hello to its end.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use broker_dial::login::hostname;
use broker_disk::Values;
use broker_disk::state::ConnectionState;
use broker_ipc::{Request, VERSION};
use broker_liveness::{Beat, Heartbeat, Traffic};
use broker_schema::{Control, Frame, PROTOCOL_VERSION, Server, TunnelError};
use broker_text::{head, printable};
use futures_util::StreamExt;
use futures_util::stream::SplitStream;
use tokio::time::sleep_until;
use tokio_tungstenite::tungstenite::{Error, Message};
use tracing::{info, warn};

use super::disconnect::Disconnect;
use super::upgrade;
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

/// Dials, and serves the connection until it ends.
pub async fn run(pump: &Rc<Pump>, target: &Target) -> Ended {
    let connection = Connection {
        pump,
        target,
        traffic: Traffic::default(),
        greeted_at: Cell::new(None),
    };
    let why = connection.serve().await;
    Ended {
        why,
        greeted_for: connection.greeted_at.get().map(|at| at.elapsed()),
    }
}

struct Connection<'a> {
    pump: &'a Rc<Pump>,
    target: &'a Target,
    traffic: Traffic,
    greeted_at: Cell<Option<Instant>>,
}

impl Connection<'_> {
    async fn serve(&self) -> Disconnect {
        let (socket, shutdown) = match upgrade::open(self.target, &self.traffic).await {
            Ok(opened) => opened,
            Err(why) => return why,
        };
        let (sink, stream) = socket.split();
        let uplink = &self.pump.uplink;
        uplink.connect(sink, &self.hello()).await;
        let why = tokio::select! {
            biased;
            why = self.read(stream) => why,
            why = self.keep_alive() => why,
            never = uplink.send_posted() => match never {},
        };
        shutdown.shut_down();
        uplink.disconnect().await;
        why
    }

    fn hello(&self) -> Control {
        let identity = &self.target.login.identity;
        Control::ClientHello {
            protocol_version: PROTOCOL_VERSION,
            device_id: identity.device_id.clone(),
            hostname: hostname(),
            label: identity.device_label.clone(),
            os: std::env::consts::OS.into(),
            client_version: VERSION.into(),
            currently_running: self.pump.currently_running(),
        }
    }

    async fn keep_alive(&self) -> Disconnect {
        let mut heartbeat = Heartbeat::new(Instant::now(), SystemTime::now());
        loop {
            match heartbeat.beat(Instant::now(), SystemTime::now(), self.traffic.last_life()) {
                Beat::Ping => self.pump.uplink.post(&Control::Ping),
                Beat::SleepUntil(at) => sleep_until(at.into()).await,
                Beat::GiveUp(lost) => return Disconnect::Lost(lost),
            }
        }
    }

    /// Applies the backend's frames in order.
    async fn read(&self, mut stream: SplitStream<Socket>) -> Disconnect {
        loop {
            let text = match stream.next().await {
                Some(Ok(Message::Text(text))) => text,
                Some(Ok(Message::Close(frame))) => {
                    return Disconnect::from_close(self.target.url(), frame);
                }
                // The protocol has no binary messages, and tungstenite answers WebSocket pings.
                Some(Ok(_)) => continue,
                // This error's own message can quote the text, which may hold a secret.
                Some(Err(Error::Utf8(_))) => return Disconnect::NotUtf8,
                Some(Err(error)) => return Disconnect::Broke(error),
                None => return Disconnect::Ended,
            };
            match Frame::parse(&text) {
                Ok(Frame::Mcp { server_id, frame }) => self.pump.deliver(&server_id, frame),
                Ok(Frame::Control(frame)) => {
                    if let Err(why) = self.apply(frame).await {
                        return why;
                    }
                }
                Err(error) => warn!("dropped {} bytes from the backend: {error}", text.len()),
            }
        }
    }

    async fn apply(&self, frame: Control) -> Result<(), Disconnect> {
        match frame {
            Control::ServerHello {
                protocol_version: PROTOCOL_VERSION,
                servers,
            } => self.greeted(servers).await,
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
                for server in removed {
                    self.submit(Event::Remove(server)).await;
                }
                for server in added.into_iter().chain(updated) {
                    self.submit(Event::Describe(server)).await;
                }
            }
            Control::ServerEnvUpdate { server_id, env } => {
                let args = Default::default();
                self.submit(Event::Store(server_id, Values { env, args }))
                    .await;
            }
            Control::ServerSpecUpdate {
                server_id,
                env,
                templated_args: args,
            } => {
                self.submit(Event::Store(server_id, Values { env, args }))
                    .await;
            }
            Control::TunnelError(error) => log_or_disconnect(&error)?,
            Control::Ping => self.pump.uplink.post(&Control::Pong),
            // Its bytes have already counted as life.
            Control::Pong => {}
            // Only a device sends these.
            Control::ClientHello { .. } | Control::ServerSpawnResult { .. } => {}
        }
        Ok(())
    }

    async fn greeted(&self, servers: Vec<Server>) {
        info!("connected to {}", self.target.url());
        self.greeted_at.set(Some(Instant::now()));
        self.pump.spawner.ask(&Request::Connection {
            state: ConnectionState::Connected,
            error: None,
        });
        let ids = servers.iter().map(|server| server.server_id.clone());
        self.submit(Event::KeepOnly(ids.collect())).await;
        for server in servers {
            self.submit(Event::Describe(server)).await;
        }
    }

    /// One frame can make thousands of requests to the spawner, so we keep pace with it after each.
    async fn submit(&self, event: Event<Pipes>) {
        self.pump.handle(event);
        self.pump.spawner.wait_for_room().await;
    }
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
