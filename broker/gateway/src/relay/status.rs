//! `/api/v1/status`: the state of each server that a token may use.

use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::json;

use crate::app::App;
use crate::auth::ClientAuth;

pub async fn get(State(app): State<Arc<App>>, ClientAuth(principal): ClientAuth) -> Response {
    let catalog = match app
        .relay
        .spaces
        .of(&app, &principal.user)
        .catalog(&app)
        .await
    {
        Ok(catalog) => catalog,
        Err(error) => return (StatusCode::SERVICE_UNAVAILABLE, error.to_string()).into_response(),
    };
    let visible = catalog
        .members
        .iter()
        .filter(|member| principal.limits.allows_server(&member.slug));
    let servers = visible.map(|member| {
        let status = member.status.as_ref();
        let tools =
            member.tools().iter().filter(|tool| principal.limits.allows_tool(&member.slug, &tool.name));
        json!({
            "name": member.slug,
            "device": member.key.device,
            "state": status.map_or(json!("offline"), |status| json!(status.state)),
            "error": status.and_then(|status| status.error.as_ref()).filter(|_| principal.limits.allows_all_of(&member.slug)),
            "tools": tools.count(),
        })
    });
    axum::Json(json!({ "servers": servers.collect::<Vec<_>>() })).into_response()
}
