//! The HTTP request with which a device opens its WebSocket.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use broker_schema::DEVICE_ID_HEADERS;
use http::{StatusCode, header};
use hyper_util::rt::TokioIo;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use super::Api;
use crate::devices::DeviceKey;
use crate::web::DeviceAuth;

pub async fn connect(
    State(api): State<Arc<Api>>,
    DeviceAuth { principal, device }: DeviceAuth,
    mut request: Request,
) -> Response {
    let key = DeviceKey::new(&principal.user, &device);
    let headers = request.headers();
    if DEVICE_ID_HEADERS
        .iter()
        .find_map(|name| headers.get(*name))
        .is_none_or(|id| id.as_bytes() != key.device.as_bytes())
    {
        return (
            StatusCode::FORBIDDEN,
            format!("This key is for the device id {:?}.\n", &*key.device),
        )
            .into_response();
    }
    let upgrade = headers
        .get(header::UPGRADE)
        .is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"));
    let Some(nonce) = headers.get(header::SEC_WEBSOCKET_KEY).filter(|_| upgrade) else {
        let hint = "This is a WebSocket. A proxy in front must pass on the Upgrade header.\n";
        return (StatusCode::UPGRADE_REQUIRED, hint).into_response();
    };
    if let Some(why) = api.health.unready() {
        return (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("The gateway takes no devices now: {why}.\n"),
        )
            .into_response();
    }
    let accept = derive_accept_key(nonce.as_bytes());
    let upgraded = hyper::upgrade::on(&mut request);
    let socket = async { upgraded.await.ok().map(TokioIo::new) };
    api.devices.local().accept(principal, key, socket);
    let headers = [
        (header::CONNECTION, "upgrade"),
        (header::UPGRADE, "websocket"),
        (header::SEC_WEBSOCKET_ACCEPT, &accept),
    ];
    (StatusCode::SWITCHING_PROTOCOLS, headers).into_response()
}
