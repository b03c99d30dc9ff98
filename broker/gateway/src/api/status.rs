//! `/api/v1/status`: the state of each server that a token may use.

use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::json;

use super::Api;
use crate::web::ClientAuth;

pub async fn get(State(api): State<Arc<Api>>, ClientAuth(principal): ClientAuth) -> Response {
    let catalog = match api.relay.catalog(&principal.user).await {
        Ok(catalog) => catalog,
        Err(error) => return (StatusCode::SERVICE_UNAVAILABLE, error.to_string()).into_response(),
    };
    let visible = catalog
        .servers
        .iter()
        .filter(|server| principal.limits.allows_server(&server.slug));
    let servers = visible.map(|server| {
        let status = server.status.as_ref();
        let tools =
            server.tools().iter().filter(|tool| principal.limits.allows_listed_tool(&server.slug, &tool.name, &tool.definition));
        json!({
            "name": server.slug,
            "device": if server.share.is_some() { "" } else { &*server.key.device },
            "shared_by": server.share.as_ref().map(|share| &share.origin.owner_name),
            "state": status.map_or(json!("offline"), |status| json!(status.state)),
            "error": status.and_then(|status| status.public_error()).filter(|_| principal.limits.allows_all_of(&server.slug)),
            "tools": tools.count(),
        })
    });
    axum::Json(json!({ "servers": servers.collect::<Vec<_>>() })).into_response()
}
