//! What load balancers and Prometheus ask.

use std::sync::Arc;

use axum::Router;
use axum::extract::{RawQuery, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use broker_text::Secret;
use http::{HeaderMap, StatusCode, header};

use crate::devices::LocalDirectory;
use crate::health::Health;
use crate::metrics::Metrics;
use crate::site::Site;
use crate::{secret, web};

pub struct Probes {
    pub site: Arc<Site>,
    pub health: Arc<Health>,
    pub metrics: Arc<Metrics>,
    pub devices: Arc<LocalDirectory>,
    pub metrics_token: Option<Secret>,
    /// Whether the gateway has a `--public-url`.
    pub is_public: bool,
}

pub fn routes(probes: Probes) -> Router {
    Router::new()
        .route("/healthz", get(alive))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .with_state(Arc::new(probes))
}

/// These are asked for by a replica's own address rather than the gateway's name.
pub fn is_probe(path: &str) -> bool {
    matches!(path, "/healthz" | "/readyz" | "/metrics")
}

async fn alive(State(probes): State<Arc<Probes>>) -> (StatusCode, String) {
    verdict(probes.health.stopping())
}

/// NATS fails for all replicas at once, and they can still serve their own devices. So a load
/// balancer asks with `?exclude=nats`, or it would be left with none.
async fn ready(
    State(probes): State<Arc<Probes>>,
    RawQuery(query): RawQuery,
) -> (StatusCode, String) {
    let health = &probes.health;
    verdict(match query.as_deref() {
        Some("exclude=nats") => health.stopping().or_else(|| health.database_outage()),
        _ => health.unready(),
    })
}

fn verdict(fault: Option<&str>) -> (StatusCode, String) {
    match fault {
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
        None => (StatusCode::OK, "ok\n".into()),
    }
}

async fn metrics(State(probes): State<Arc<Probes>>, headers: HeaderMap) -> Response {
    let allowed = match probes
        .metrics_token
        .as_ref()
        .map(Secret::expose)
        .filter(|token| !token.is_empty())
    {
        Some(token) => {
            web::credential(&headers, "bearer").is_some_and(|sent| secret::same(sent, token))
        }
        None => !probes.is_public && probes.site.refusal("/metrics", &headers).is_none(),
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
    let text = probes
        .metrics
        .render(probes.devices.count(), probes.health.unready().is_none());
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text).into_response()
}
