//! The connection to NATS, which is made again for as long as it takes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use async_nats::{Client, ConnectOptions, Event, ServerAddr};
use broker_text::printable;
use percent_encoding::percent_decode_str;
use tokio::sync::watch;

/// Waits only a moment, so that a replica can start during an outage. The receiver is marked
/// whenever messages may have been lost.
pub async fn connect(urls: &str) -> anyhow::Result<(Client, watch::Receiver<()>)> {
    let servers = urls
        .split(',')
        .map(|url| url.trim().parse::<ServerAddr>().ok());
    let servers: Arc<[_]> = servers
        .collect::<Option<_>>()
        .context("--nats takes URLs like nats://HOST:4222")?;
    let (gap, mut gaps) = watch::channel(());
    // An outage is explained once, and not at each retry.
    let explained = AtomicBool::new(false);
    let tried = servers.clone();
    let on_event = move |event| {
        if matches!(
            event,
            Event::Connected | Event::Disconnected | Event::SlowConsumer(_)
        ) {
            gap.send_replace(());
        }
        match event {
            Event::Connected if explained.swap(false, Ordering::Relaxed) => {
                tracing::info!("NATS is back")
            }
            Event::ClientError(_) | Event::ServerError(_)
                if !explained.swap(true, Ordering::Relaxed) =>
            {
                tokio::spawn(explain(tried.clone(), event));
            }
            _ => {}
        }
        std::future::ready(())
    };
    let options = login(&servers[0])
        .no_echo()
        .retry_on_initial_connect()
        .ping_interval(Duration::from_secs(2))
        .reconnect_delay_callback(|attempts| Duration::from_millis(100 * attempts.min(10) as u64))
        .event_callback(on_event);
    let client = options.connect(&*servers).await.context("NATS")?;
    let _ = tokio::time::timeout(Duration::from_secs(3), gaps.changed()).await;
    Ok((client, gaps))
}

/// The event of a retry says only "IO error", even of a bad certificate. A single attempt gives the
/// cause.
async fn explain(servers: Arc<[ServerAddr]>, event: Event) {
    let cause = match login(&servers[0]).connect(&*servers).await {
        Err(error) => error.to_string(),
        Ok(_) => event.to_string(),
    };
    let fix = "Check --nats, and with a private CA also SSL_CERT_FILE";
    tracing::error!("NATS can't be used: {}. {fix}", printable(&cause));
}

fn login(server: &ServerAddr) -> ConnectOptions {
    let decoded = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
    let options = match (server.username(), server.password()) {
        (Some(user), Some(password)) => {
            ConnectOptions::with_user_and_password(decoded(user), decoded(password))
        }
        (Some(token), None) => ConnectOptions::with_token(decoded(token)),
        _ => ConnectOptions::new(),
    };
    options.name(format!("broker {}", broker_mcp::instance()))
}
