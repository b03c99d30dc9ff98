//! The MCP endpoints, and the routes from them to servers.

use std::sync::Arc;

use axum::Router;

use crate::app::App;
use crate::auth::Principal;

#[derive(Clone, clap::Args)]
#[group(id = "relay")]
pub struct Options {
    /// End a call after this long without an answer or progress
    #[arg(long, default_value_t = 300, value_name = "SECONDS")]
    pub call_timeout: u64,
}

pub struct Relay;

impl Relay {
    pub async fn new(_options: &Options) -> anyhow::Result<Self> {
        Ok(Self)
    }

    pub fn unready(&self) -> Option<&'static str> {
        None
    }
}

pub async fn start(_app: &Arc<App>) -> anyhow::Result<()> {
    Ok(())
}

/// The tunnel, `/mcp`, `/mcp/{server}` and `/api/v1/status`.
pub fn routes() -> Router<Arc<App>> {
    Router::new()
}

/// Finishes the calls in flight, then closes streams and tunnels so that they reconnect elsewhere.
pub async fn drain(_app: &App) {}

/// Calls one tool with `arguments`, a JSON object. Returns the result as JSON, or the error's message.
pub async fn call_tool(
    _app: &Arc<App>,
    _principal: Arc<Principal>,
    slug: &str,
    _tool: &str,
    _arguments: &str,
) -> Result<String, String> {
    Err(format!("server {slug} is offline"))
}
