//! Letting the pages of the origins that the operator has named read our replies.

use std::time::Duration;

use axum::Router;
use http::{HeaderName, Method, header};
use tower_http::cors::{AllowHeaders, CorsLayer};

use crate::site::Site;

/// For routes that take no cookie. A page must send a token of its own, so it gains nothing from
/// its visitor's being signed in.
pub fn with_cors(routes: Router, site: &Site) -> Router {
    if site.allowed_origins().is_empty() {
        return routes;
    }
    let cors = CorsLayer::new()
        .allow_origin(site.allowed_origins().to_vec())
        .allow_methods([Method::GET, Method::POST, Method::DELETE])
        // A tool chooses the names of its `Mcp-Param-` headers, so they can't be listed.
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers([
            HeaderName::from_static("mcp-session-id"),
            header::WWW_AUTHENTICATE,
            header::RETRY_AFTER,
        ])
        .max_age(Duration::from_hours(2));
    routes.layer(cors)
}
