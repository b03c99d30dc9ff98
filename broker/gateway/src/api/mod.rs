//! The HTTP interface for programs: the MCP endpoints, the tunnel, and devices' REST calls.

mod login;
mod mcp;
mod servers;
mod status;
mod tunnel;

use std::sync::Arc;

use axum::Router;
use axum::middleware::from_fn;
use axum::routing::{delete, get, post};

use crate::auth::Authenticator;
use crate::devices::Directory;
use crate::edits::Editor;
use crate::health::Health;
use crate::rate_limit::RateLimiter;
use crate::relay::Relay;
use crate::site::Site;
use crate::store::Store;
use crate::web;

pub struct Api {
    pub site: Arc<Site>,
    pub auth: Arc<Authenticator>,
    pub limiter: Arc<RateLimiter>,
    pub health: Arc<Health>,
    pub store: Store,
    pub editor: Arc<Editor>,
    pub devices: Directory,
    pub relay: Arc<Relay>,
}

impl AsRef<Site> for Api {
    fn as_ref(&self) -> &Site {
        &self.site
    }
}

impl AsRef<Authenticator> for Api {
    fn as_ref(&self) -> &Authenticator {
        &self.auth
    }
}

pub fn routes(api: Api) -> Router {
    let mcp = get(mcp::get).post(mcp::post).delete(mcp::delete);
    Router::new()
        .route(broker_schema::TUNNEL_PATH, get(tunnel::connect))
        .route("/mcp", mcp.clone())
        .route("/mcp/", mcp.clone())
        .route("/mcp/{server}", mcp.clone())
        .route("/mcp/{server}/", mcp)
        .route("/", post(mcp::misdirected))
        .route("/api/v1/status", get(status::get))
        .merge(device_routes().layer(from_fn(web::bound_body)))
        .with_state(Arc::new(api))
}

/// Each call on servers has two paths, for a login and for an API key. Either credential opens
/// both.
fn device_routes() -> Router<Arc<Api>> {
    Router::new()
        .route("/api/v1/auth/device/code", post(login::code))
        .route("/api/v1/auth/device/token", post(login::token))
        .route("/api/v1/auth/device/revoke", post(login::revoke))
        .route("/api/v1/client/mcp-requests", post(servers::request))
        .route(
            "/api/v1/client/mcp-requests/{name}",
            delete(servers::withdraw),
        )
        .route("/api/v1/catalog", get(servers::catalog))
        .route("/api/v1/client/servers", get(servers::list))
        .route("/api/v1/mcp-requests", post(servers::request))
        .route("/api/v1/servers", get(servers::list))
        .route("/api/v1/servers/{name}", delete(servers::remove))
}
