//! The connection to NATS, which is made again for as long as it takes.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Context;
use async_nats::{Client, ConnectOptions, Event, ServerAddr, ServerError, connection};
use broker_text::printable;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use tokio::sync::watch;

/// How often our right to use the subjects is tried.
const PROBE_EVERY: Duration = Duration::from_secs(3);
/// NATS never says that a subject is allowed, so a denial counts until a later try has brought none.
const DENIED_FOR: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Nats {
    pub client: Client,
    /// Marked whenever messages may have been lost.
    pub gaps: watch::Receiver<()>,
    last_denial: Arc<Mutex<Option<Instant>>>,
}

fn is_recent(denial: Option<Instant>) -> bool {
    denial.is_some_and(|at| at.elapsed() < DENIED_FOR)
}

impl Nats {
    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == connection::State::Connected
    }

    pub fn is_denied(&self) -> bool {
        is_recent(*self.last_denial.lock())
    }

    /// Publishes an empty message on each of `subjects` for ever, so that a denial shows before a
    /// call meets it.
    pub async fn keep_probing(self, subjects: [String; 2]) {
        loop {
            if self.is_connected() {
                for subject in &subjects {
                    let _ = self.client.publish(subject.clone(), "".into()).await;
                }
            }
            tokio::time::sleep(PROBE_EVERY).await;
            if self.is_denied() {
                // The server has dropped a subscription that it denied. A new connection makes each
                // of them again.
                let _ = self.client.force_reconnect().await;
            }
        }
    }
}

/// Waits only a moment, so that a replica can start during an outage.
pub async fn connect(urls: &str, credentials: Option<&Path>) -> anyhow::Result<Nats> {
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
    let tried_credentials = credentials.map(PathBuf::from);
    let last_denial = Arc::new(Mutex::new(None));
    let denials = last_denial.clone();
    let on_event = move |event| {
        if matches!(
            event,
            Event::Connected | Event::Disconnected | Event::SlowConsumer(_)
        ) {
            gap.send_replace(());
        }
        match event {
            Event::ServerError(ServerError::Other(text))
                if text.starts_with("Permissions Violation") =>
            {
                let last = denials.lock().replace(Instant::now());
                if !is_recent(last) {
                    let fix = "Let this user publish and subscribe to broker.>";
                    tracing::error!("NATS can't be used: {}. {fix}", printable(&text));
                }
            }
            Event::Connected if explained.swap(false, Ordering::Relaxed) => {
                tracing::info!("NATS is back")
            }
            Event::ClientError(_) | Event::ServerError(_)
                if !explained.swap(true, Ordering::Relaxed) =>
            {
                tokio::spawn(explain(tried.clone(), tried_credentials.clone(), event));
            }
            _ => {}
        }
        std::future::ready(())
    };
    let options = login(&servers[0], credentials)
        .await?
        .no_echo()
        .retry_on_initial_connect()
        .ping_interval(Duration::from_secs(2))
        .reconnect_delay_callback(|attempts| Duration::from_millis(100 * attempts.min(10) as u64))
        .event_callback(on_event);
    let client = options.connect(&*servers).await.context("NATS")?;
    let _ = tokio::time::timeout(Duration::from_secs(3), gaps.changed()).await;
    Ok(Nats {
        client,
        gaps,
        last_denial,
    })
}

/// The event of a retry says only "IO error", even of a bad certificate. A single attempt gives the
/// cause.
async fn explain(servers: Arc<[ServerAddr]>, credentials: Option<PathBuf>, event: Event) {
    let attempt = async {
        let options = login(&servers[0], credentials.as_deref()).await?;
        anyhow::Ok(options.connect(&*servers).await?)
    };
    let cause = match attempt.await {
        Err(error) => error.to_string(),
        Ok(_) => event.to_string(),
    };
    let fix = "Check --nats, and with a private CA also SSL_CERT_FILE";
    tracing::error!("NATS can't be used: {}. {fix}", printable(&cause));
}

async fn login(server: &ServerAddr, credentials: Option<&Path>) -> anyhow::Result<ConnectOptions> {
    let decoded = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
    let mut options = match (server.username(), server.password()) {
        (Some(user), Some(password)) => {
            ConnectOptions::with_user_and_password(decoded(user), decoded(password))
        }
        (Some(token), None) => ConnectOptions::with_token(decoded(token)),
        _ => ConnectOptions::new(),
    };
    if let Some(file) = credentials {
        let loaded = options.credentials_file(file).await;
        options = loaded.with_context(|| format!("can't use --nats-creds {}", file.display()))?;
    }
    Ok(options.name(format!("broker {}", broker_mcp::instance())))
}
