//! `/mcp` and `/mcp/{server}`: authenticating the client, and handing its request to the relay.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::request::Parts;

use super::Api;
use crate::ids::{Slug, Target};
pub use crate::relay::intake::post;
pub use crate::relay::legacy::{delete, get};
use crate::relay::{Endpoint, Refusal};
use crate::web::{ClientAuth, Visit};

impl FromRequestParts<Arc<Api>> for Endpoint {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Response> {
        let ClientAuth(principal) = ClientAuth::from_request_parts(parts, api).await?;
        let target = match Option::<Path<Slug>>::from_request_parts(parts, api).await {
            Ok(Some(Path(slug))) if !slug.is_empty() => Target::Server(slug),
            Ok(_) => Target::Merged,
            Err(rejection) => return Err(rejection.into_response()),
        };
        let endpoint = Self::open(api.relay.clone(), principal, target).await;
        endpoint.map_err(IntoResponse::into_response)
    }
}

/// For a client that was given the gateway's URL rather than its endpoint's.
pub async fn misdirected(Visit { origin, .. }: Visit) -> Refusal {
    let why = format!("This is the dashboard. The MCP endpoint is {origin}/mcp");
    Refusal::invalid(StatusCode::NOT_FOUND, why)
}
