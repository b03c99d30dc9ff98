//! What the API, OAuth and the dashboard share: who is asking, small bodies, and errors.

mod bearer;
mod caller;
mod cors;
pub mod endpoints;
mod forms;
mod problem;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{ConnectInfo, FromRequestParts};
pub use bearer::{ClientAuth, DeviceAuth, credential};
pub use caller::{Caller, CallerState};
pub use cors::with_cors;
pub use forms::{FormData, bound_body, with_query};
use http::StatusCode;
use http::request::Parts;
pub use problem::Problem;

use crate::site::Site;

/// Extracts where a request came from, and the origin by which it knows us.
#[derive(Clone)]
pub struct Visit {
    pub address: IpAddr,
    pub origin: String,
}

impl<S: AsRef<Site> + Send + Sync> FromRequestParts<Arc<S>> for Visit {
    type Rejection = StatusCode;

    async fn from_request_parts(parts: &mut Parts, state: &Arc<S>) -> Result<Self, StatusCode> {
        let site: &Site = (**state).as_ref();
        let peer: &ConnectInfo<SocketAddr> = parts
            .extensions
            .get()
            .ok_or(StatusCode::INTERNAL_SERVER_ERROR)?;
        Ok(Self {
            address: site.address(peer.ip(), &parts.headers),
            origin: site.origin(&parts.headers),
        })
    }
}
