//! Where the relay reports each finished call. Reporting never waits.

use std::sync::Arc;
use std::time::Duration;

use crate::auth::Principal;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Ok,
    /// The tool ran and reported a failure.
    ToolError,
    /// The server or its device answered with a JSON-RPC error.
    Error,
    /// The token's limits forbid it.
    Denied,
    /// The device or server was down, went down, or ran out of time.
    Unavailable,
    Cancelled,
}

/// A call, without its arguments or result.
pub struct Call {
    pub principal: Arc<Principal>,
    /// The name that the client gave itself.
    pub client: String,
    pub device: String,
    /// The server's slug.
    pub server: String,
    pub method: String,
    /// The tool or prompt, as its server names it. Empty for other methods.
    pub name: String,
    pub outcome: Outcome,
    pub duration: Duration,
}

#[derive(Default)]
pub struct Audit;

impl Audit {
    pub fn record(&self, call: Call) {
        tracing::debug!(call.server, call.method, call.name, ?call.outcome, ?call.duration, "call");
    }
}
