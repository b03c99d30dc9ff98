//! Opening the WebSocket: the dial, and the HTTP upgrade that carries the credential.

use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;

use broker_dial::login::Login;
use broker_liveness::Traffic;
use broker_schema::{DEVICE_ID_HEADERS, SECRET_KEY_HEADERS, TUNNEL_PATH, limit};
use http::HeaderValue;
use http::header::{AUTHORIZATION, USER_AGENT};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_tungstenite::client_async_with_config;
use tokio_tungstenite::tungstenite::Error;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::handshake::client::Request;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;

use super::disconnect::Disconnect;
use crate::target::Target;
use crate::uplink::Socket;

/// For the name lookup, TCP, the proxy, TLS and the upgrade together.
const TIME_LIMIT: Duration = Duration::from_secs(20);
/// A larger message ends the connection. Up to this size, one that is over [`limit::FRAME`] fails only
/// its own call.
const MAX_MESSAGE: usize = 2 * limit::FRAME;
const READ_BUFFER: usize = 64 << 10;

/// A second descriptor for the TCP socket, to end the connection while another task is writing to it.
/// It is empty if there is no socket, or its descriptor could not be duplicated.
#[derive(Default)]
pub struct ShutdownHandle(Option<std::net::TcpStream>);

impl ShutdownHandle {
    fn of(socket: &TcpStream) -> Self {
        Self(socket.as_fd().try_clone_to_owned().ok().map(Into::into))
    }

    /// Makes every write fail, including one that is waiting for room.
    pub fn shut_down(self) {
        if let Some(socket) = self.0 {
            // An error means that the connection is down already.
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

/// The socket's bytes are recorded in `traffic`, below TLS.
pub async fn open(
    target: &Target,
    address: Option<SocketAddr>,
    traffic: &Traffic,
) -> Result<(Socket, ShutdownHandle), Disconnect> {
    timeout(TIME_LIMIT, dial_and_upgrade(target, address, traffic))
        .await
        .map_err(|_elapsed| Disconnect::TimedOut {
            url: target.url().into(),
            limit: TIME_LIMIT,
        })?
}

async fn dial_and_upgrade(
    target: &Target,
    address: Option<SocketAddr>,
    traffic: &Traffic,
) -> Result<(Socket, ShutdownHandle), Disconnect> {
    let mut shutdown = ShutdownHandle::default();
    let watch = |socket: TcpStream| {
        target.last_address.set(socket.peer_addr().ok());
        shutdown = ShutdownHandle::of(&socket);
        traffic.watch(socket)
    };
    let stream = target.route.open_at(address, watch).await?;

    let request = request(&target.login).map_err(Disconnect::BadRequest)?;
    let config = WebSocketConfig::default()
        .read_buffer_size(READ_BUFFER)
        .max_message_size(Some(MAX_MESSAGE))
        .max_frame_size(Some(MAX_MESSAGE));
    match client_async_with_config(request, stream, Some(config)).await {
        Ok((socket, _response)) => Ok((Box::new(socket), shutdown)),
        Err(Error::Http(response)) => Err(Disconnect::from_status(target.url(), response.status())),
        Err(cause) => Err(Disconnect::NoWebSocket {
            url: target.url().into(),
            cause,
        }),
    }
}

/// The only place where tunneld uses the token and the secret key.
fn request(login: &Login) -> Result<Request, Error> {
    // `http` becomes `ws`, and `https` becomes `wss`.
    let origin = login.identity.backend_url.replacen("http", "ws", 1);
    let mut request = format!("{origin}{TUNNEL_PATH}").into_client_request()?;
    let headers = request.headers_mut();
    for name in DEVICE_ID_HEADERS {
        headers.insert(name, HeaderValue::try_from(&login.identity.device_id)?);
    }
    if let Some(key) = &login.secret_key {
        for name in SECRET_KEY_HEADERS {
            headers.insert(name, HeaderValue::try_from(key.expose())?);
        }
    }
    // Web application firewalls refuse a request that has none.
    let agent = concat!("broker/", env!("CARGO_PKG_VERSION"));
    headers.insert(USER_AGENT, HeaderValue::from_static(agent));
    let bearer = format!("Bearer {}", login.token.expose());
    headers.insert(AUTHORIZATION, HeaderValue::try_from(bearer)?);
    Ok(request)
}
