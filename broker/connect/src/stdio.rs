//! The bridge on this process's own stdin and stdout.

use std::sync::Arc;

use anyhow::Context;
use tokio::io::{stdin, stdout};
use tokio::signal::unix::{SignalKind, signal};

use crate::bridge::bridge;
use crate::client::Client;
use crate::remote::HttpTransport;

/// Returns at the end of the input, or on SIGTERM or SIGINT.
pub async fn serve(client: Client) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let client = Arc::new(client);
    let outcome = bridge(stdin(), stdout(), HttpTransport::new(client.clone()), stop).await;
    client.finish_refreshing().await;
    outcome.context("can't read stdin")
}
