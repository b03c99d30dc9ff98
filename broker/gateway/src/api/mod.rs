//! The REST calls of devices: logging in and out, and asking for servers.

mod login;
mod servers;

use std::sync::Arc;

use axum::Router;
use axum::routing::{delete, get, post};

use crate::app::App;

/// Each call on servers has two paths, for a login and for an API key. Either credential opens both.
pub fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/api/v1/auth/device/code", post(login::code))
        .route("/api/v1/auth/device/token", post(login::token))
        .route("/api/v1/auth/device/revoke", post(login::revoke))
        .route("/api/v1/client/mcp-requests", post(servers::request))
        .route(
            "/api/v1/client/mcp-requests/{name}",
            delete(servers::withdraw),
        )
        .route("/api/v1/client/servers", get(servers::list))
        .route("/api/v1/mcp-requests", post(servers::request))
        .route("/api/v1/servers", get(servers::list))
        .route("/api/v1/servers/{name}", delete(servers::remove))
}
