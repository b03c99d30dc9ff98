//! What load balancers and Prometheus ask.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::{HeaderMap, StatusCode, header};

use crate::app::App;
use crate::{auth, secret};

pub fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
}

/// These are asked for by a replica's own address rather than the gateway's name.
pub fn is_probe(path: &str) -> bool {
    matches!(path, "/healthz" | "/readyz" | "/metrics")
}

async fn ready(State(app): State<Arc<App>>) -> (StatusCode, String) {
    match app.unready() {
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
        None => (StatusCode::OK, "ok\n".into()),
    }
}

async fn metrics(State(app): State<Arc<App>>, headers: HeaderMap) -> Response {
    let allowed = match app
        .options
        .metrics_token
        .as_deref()
        .filter(|token| !token.is_empty())
    {
        Some(token) => {
            auth::credential(&headers, "bearer").is_some_and(|sent| secret::same(sent, token))
        }
        None => app.options.public_url.is_none() && app.site.refusal(&headers).is_none(),
    };
    if !allowed {
        let why = "Set BROKER_METRICS_TOKEN for the gateway, and send it as a bearer token.\n";
        return (
            StatusCode::UNAUTHORIZED,
            [(header::WWW_AUTHENTICATE, "Bearer")],
            why,
        )
            .into_response();
    }
    let text = app
        .audit
        .metrics
        .render(app.devices.count(), app.unready().is_none());
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text).into_response()
}
