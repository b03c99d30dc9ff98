//! The MCP endpoints, and the routes from them to servers.
//!
//! `/mcp/{server}` is a [`Route`], and `/mcp` is [`Merged`] over routes. Every call passes a route, which
//! is where a token's limits are applied and the call is audited.

mod budget;
mod catalog;
mod endpoint;
mod intake;
mod lasting;
mod legacy;
mod merged;
mod modern;
mod names;
pub(crate) mod outbox;
mod record;
mod reply;
mod route;
pub(crate) mod sessions;
mod status;
pub(crate) mod streams;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::{get, post};
use budget::Budgets;
use catalog::Spaces;
use merged::Merged;
pub use route::Route;
use sessions::Sessions;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::app::App;
use crate::cluster::Cluster;
use crate::devices;

#[derive(Clone, clap::Args)]
#[group(id = "relay")]
pub struct Options {
    /// End a call after this long without an answer or progress
    #[arg(long, default_value_t = 300, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    pub call_timeout: u32,
    /// Drop the subscriptions and unread messages of a client that has been gone this long
    #[arg(long, default_value_t = 600, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    pub client_timeout: u32,
    /// Reach the other replicas through these NATS servers, separated by commas
    #[arg(
        long,
        value_name = "URL",
        env = "BROKER_NATS_URL",
        hide_env_values = true
    )]
    pub nats: Option<String>,
}

pub struct Relay {
    pub(crate) call_timeout: Duration,
    client_timeout: Duration,
    pub(crate) cluster: Option<Cluster>,
    /// Cancelled when draining begins.
    pub(crate) stopping: CancellationToken,
    /// The calls that draining waits for.
    pub(crate) calls: TaskTracker,
    pub(crate) sessions: Sessions,
    spaces: Spaces,
    budgets: Arc<Budgets>,
}

impl Relay {
    pub async fn new(options: &Options) -> anyhow::Result<Self> {
        Ok(Self {
            call_timeout: Duration::from_secs(options.call_timeout.into()),
            client_timeout: Duration::from_secs(options.client_timeout.into()),
            cluster: match &options.nats {
                Some(url) => Some(Cluster::connect(url).await?),
                None => None,
            },
            stopping: CancellationToken::new(),
            calls: TaskTracker::new(),
            sessions: Sessions::default(),
            spaces: Spaces::default(),
            budgets: Arc::default(),
        })
    }

    pub fn unready(&self) -> Option<&'static str> {
        self.cluster
            .as_ref()
            .is_some_and(|cluster| !cluster.is_connected())
            .then_some("NATS is unreachable")
    }
}

pub async fn start(app: &Arc<App>) -> anyhow::Result<()> {
    if let Some(cluster) = &app.relay.cluster {
        cluster.start(app).await?;
    }
    let app = app.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(app.relay.client_timeout / 4).await;
            app.relay.spaces.sweep();
            app.relay.budgets.sweep();
            app.relay.cluster.iter().for_each(Cluster::sweep);
            if let Err(error) = app.relay.sessions.sweep(&app).await {
                tracing::debug!("sessions were not expired: {error}");
            }
        }
    });
    Ok(())
}

/// The tunnel, `/mcp`, `/mcp/{server}` and `/api/v1/status`.
pub fn routes() -> Router<Arc<App>> {
    let mcp = get(legacy::get).post(intake::post).delete(legacy::delete);
    Router::new()
        .route(broker_schema::TUNNEL_PATH, get(devices::connect))
        .route("/mcp", mcp.clone())
        .route("/mcp/", mcp.clone())
        .route("/mcp/{server}", mcp.clone())
        .route("/mcp/{server}/", mcp)
        .route("/", post(intake::misdirected))
        .route("/api/v1/status", get(status::get))
}

/// Finishes the calls in flight, and closes streams and tunnels so that they reconnect elsewhere.
pub async fn drain(app: &App) {
    app.relay.stopping.cancel();
    for work in [&app.devices.tunnels, &app.relay.calls] {
        work.close();
        work.wait().await;
    }
    if let Some(cluster) = &app.relay.cluster {
        cluster.flush().await;
    }
}
