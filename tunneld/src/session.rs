//! One connection to the backend, from the upgrade to its end.

use std::cell::Cell;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use broker_dial::Route;
use broker_dial::login::{Login, hostname};
use broker_disk::Values;
use broker_disk::state::ConnectionState;
use broker_ipc::{Request, VERSION};
use broker_liveness::{Beat, Heartbeat, Traffic};
use broker_schema::{
    Control, DEVICE_ID_HEADERS, Frame, PROTOCOL_VERSION, SECRET_KEY_HEADERS, TUNNEL_PATH, close,
    limit,
};
use broker_text::{head, printable};
use futures_util::StreamExt;
use futures_util::stream::SplitStream;
use http::{HeaderValue, StatusCode};
use tokio::time::{sleep_until, timeout};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};
use tracing::{info, warn};

use crate::hub::Hub;
use crate::uplink::Socket;

const DIAL: Duration = Duration::from_secs(20);
/// A connection that was greeted and lasted this long was no failure to connect.
const SOUND: Duration = Duration::from_secs(1);

pub enum End {
    /// Dial again; if `afresh`, after the shortest wait.
    Retry { why: String, afresh: bool },
    /// Dialling again can't help.
    Final(ConnectionState, String),
}

fn retry(why: impl ToString) -> End {
    End::Retry {
        why: why.to_string(),
        afresh: false,
    }
}

struct Session<'a> {
    hub: &'a Rc<Hub>,
    login: &'a Login,
    greeted: Cell<Option<Instant>>,
}

pub async fn run(hub: &Rc<Hub>, login: &Login, route: &Route) -> End {
    let (session, life, mut plug) = (
        Session {
            hub,
            login,
            greeted: None.into(),
        },
        Traffic::default(),
        None,
    );
    let dial = async {
        let meter = |socket: tokio::net::TcpStream| {
            plug = socket
                .as_fd()
                .try_clone_to_owned()
                .ok()
                .map(std::net::TcpStream::from);
            life.watch(socket)
        };
        session
            .upgrade(route.open(meter).await.map_err(retry)?)
            .await
    };
    let (sink, stream) = match timeout(DIAL, dial).await {
        Ok(Ok(socket)) => socket.split(),
        Ok(Err(end)) => return end,
        Err(_) => {
            return retry(format!(
                "{} didn't answer within 20 s",
                login.identity.backend_url
            ));
        }
    };
    hub.uplink.connect(sink, &session.hello()).await;

    let end = tokio::select! {
        biased;
        end = session.read(stream) => end,
        end = session.keep_alive(&life) => end,
        () = hub.uplink.deliver() => retry("the connection ended"),
    };
    // Frees any sender that waits on the socket.
    let _ = plug.map(|plug| plug.shutdown(Shutdown::Both));
    hub.uplink.disconnect().await;
    match end {
        End::Retry { why, afresh } => End::Retry {
            why,
            afresh: afresh || session.greeted.get().is_some_and(|at| at.elapsed() > SOUND),
        },
        end => end,
    }
}

impl Session<'_> {
    async fn upgrade(&self, stream: Box<dyn broker_dial::Stream>) -> Result<Socket, End> {
        let Login {
            identity,
            token,
            secret_key,
            ..
        } = self.login;
        let url = &identity.backend_url;
        let mut request = format!("{}{TUNNEL_PATH}", url.replacen("http", "ws", 1))
            .into_client_request()
            .map_err(retry)?;
        let bearer = format!("Bearer {}", token.expose());
        let secret = secret_key
            .iter()
            .flat_map(|key| SECRET_KEY_HEADERS.map(|name| (name, key.expose())));
        for (name, value) in DEVICE_ID_HEADERS
            .map(|name| (name, &identity.device_id))
            .into_iter()
            .chain(secret)
            .chain([("authorization", &bearer)])
        {
            request
                .headers_mut()
                .insert(name, HeaderValue::try_from(value).map_err(retry)?);
        }
        // Up to twice the limit, an oversized frame costs only its own call.
        let size = Some(2 * limit::FRAME);
        let config = WebSocketConfig::default()
            .read_buffer_size(64 << 10)
            .max_message_size(size)
            .max_frame_size(size);
        match tokio_tungstenite::client_async_with_config(request, stream, Some(config)).await {
            Ok((socket, _)) => Ok(socket),
            Err(Error::Http(response)) => Err(match response.status() {
                status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                    self.rejected(status.as_str())
                }
                status if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                    retry(format!("{url} is not ready ({status})"))
                }
                status => retry(format!(
                    "{url} has no tunnel ({status}). Check that it is the gateway's own URL"
                )),
            }),
            Err(error) => Err(retry(format!(
                "{url} gave no WebSocket ({error}). Check the URL, and whether it is http or https"
            ))),
        }
    }

    fn rejected(&self, how: &str) -> End {
        let url = &self.login.identity.backend_url;
        let why = format!(
            "{url} rejected the credential ({how}). Check the key and the device id, or run: broker ctl login --backend {url}"
        );
        End::Final(ConnectionState::NeedsReauth, why)
    }

    fn hello(&self) -> Control {
        Control::ClientHello {
            protocol_version: PROTOCOL_VERSION,
            device_id: self.login.identity.device_id.clone(),
            hostname: hostname(),
            label: self.login.identity.device_label.clone(),
            os: std::env::consts::OS.into(),
            client_version: VERSION.into(),
            currently_running: self.hub.running(),
        }
    }

    async fn keep_alive(&self, life: &Traffic) -> End {
        let mut heartbeat = Heartbeat::new(Instant::now(), SystemTime::now());
        loop {
            match heartbeat.beat(Instant::now(), SystemTime::now(), life.last_life()) {
                Beat::Ping => self.hub.uplink.post(&Control::Ping),
                Beat::SleepUntil(at) => sleep_until(at.into()).await,
                Beat::GiveUp(why) => return retry(why),
            }
        }
    }

    async fn read(&self, mut stream: SplitStream<Socket>) -> End {
        loop {
            let text = match stream.next().await {
                Some(Ok(Message::Text(text))) => text,
                Some(Ok(Message::Close(frame))) => return self.closed(frame),
                Some(Ok(_)) => continue,
                Some(Err(Error::Utf8(_))) => {
                    return retry("the backend sent text that is not UTF-8");
                }
                Some(Err(error)) => return retry(format!("the connection broke: {error}")),
                None => return retry("the connection ended"),
            };
            match Frame::parse(&text) {
                Ok(Frame::Mcp { server_id, frame }) => self.hub.deliver(&server_id, frame),
                Ok(Frame::Control(frame)) => match self.obey(frame).await {
                    Ok(()) => self.hub.spawner.room().await,
                    Err(end) => return end,
                },
                Err(error) => warn!("dropped {} bytes from the backend: {error}", text.len()),
            }
        }
    }

    async fn obey(&self, frame: Control) -> Result<(), End> {
        let (hub, mut wanted) = (self.hub, Vec::new());
        match frame {
            Control::ServerHello {
                protocol_version: PROTOCOL_VERSION,
                servers,
            } => {
                info!("connected to {}", self.login.identity.backend_url);
                self.greeted.set(Some(Instant::now()));
                hub.spawner.ask(&Request::Connection {
                    state: ConnectionState::Connected,
                    error: None,
                });
                hub.keep_only(
                    &servers
                        .iter()
                        .map(|server| server.server_id.as_str())
                        .collect::<Vec<_>>(),
                );
                wanted = servers;
            }
            Control::ServerHello {
                protocol_version, ..
            } => {
                return Err(outdated(&format!("it speaks version {protocol_version}")));
            }
            Control::DesiredStateUpdate {
                added,
                updated,
                removed,
            } => {
                for server in removed {
                    hub.dismiss(server.into(), true);
                    hub.spawner.room().await;
                }
                wanted.extend(added.into_iter().chain(updated));
            }
            Control::ServerEnvUpdate { server_id, env } => hub.store(
                server_id.into(),
                Values {
                    env,
                    ..Values::default()
                },
            ),
            Control::ServerSpecUpdate {
                server_id,
                env,
                templated_args,
            } => hub.store(
                server_id.into(),
                Values {
                    env,
                    args: templated_args,
                },
            ),
            Control::TunnelError(error) => {
                let said = format!(
                    "the backend says: {} ({})",
                    head(&error.message, 500),
                    head(&error.code.to_string(), 100)
                );
                match error.server_id {
                    Some(server) => warn!(
                        "{}",
                        printable(&format!("about {}, {said}", head(&server, 64)))
                    ),
                    None => return Err(retry(said)),
                }
            }
            Control::Ping => hub.uplink.post(&Control::Pong),
            Control::Pong | Control::ClientHello { .. } | Control::ServerSpawnResult { .. } => {}
        }
        for server in wanted {
            hub.want(server);
            hub.spawner.room().await;
        }
        Ok(())
    }

    fn closed(&self, frame: Option<CloseFrame>) -> End {
        let (code, reason) = frame.as_ref().map_or((CloseCode::Normal, ""), |frame| {
            (frame.code, frame.reason.as_str())
        });
        match (code, reason) {
            (CloseCode::Policy, close::CREDENTIAL_REVOKED | close::INSTALLATION_REVOKED) => {
                self.rejected(reason)
            }
            (CloseCode::Policy, _) if reason.starts_with(close::VERSION_MISMATCH) => {
                outdated(reason)
            }
            (CloseCode::Policy, close::REPLACED) => {
                // It counts as a failure, or two daemons would take the place from each other every second.
                self.greeted.set(None);
                retry(format!(
                    "{reason}: another daemon has this device id. Stop it, or give one of them another --device-id"
                ))
            }
            _ => End::Retry {
                why: format!("the backend closed the connection ({code} {reason:?})"),
                afresh: matches!(
                    code,
                    CloseCode::Normal | CloseCode::Away | CloseCode::Restart
                ),
            },
        }
    }
}

fn outdated(detail: &str) -> End {
    End::Final(
        ConnectionState::NeedsUpgrade,
        format!("the backend needs another protocol ({detail}). Upgrade broker"),
    )
}
