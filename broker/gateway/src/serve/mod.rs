//! Listening and serving until told to stop.

mod connections;
mod health;
mod in_place;
mod listener;
mod tls;

use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::middleware::from_fn;
use broker_disk::Places;
use connections::Connections;
use tokio::signal::unix::{SignalKind, signal};

use crate::app::App;
use crate::site::Site;
use crate::store::{Purpose, Store};
use crate::{api, dashboard, fields, oauth, relay};

/// Where the gateway's state is.
#[derive(Clone, clap::Args)]
pub struct Storage {
    /// The folder for the gateway's data [default: the platform's state folder]
    #[arg(long, global = true, value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// Keep state in PostgreSQL rather than SQLite
    #[arg(
        long,
        global = true,
        value_name = "URL",
        env = "BROKER_DATABASE_URL",
        hide_env_values = true
    )]
    pub database: Option<String>,
}

impl Storage {
    pub fn folder(&self) -> std::io::Result<PathBuf> {
        self.data
            .as_ref()
            .map_or_else(|| Ok(Places::from_env()?.gateway()), std::path::absolute)
    }

    pub async fn open(&self) -> anyhow::Result<Store> {
        Ok(Store::open(&self.folder()?, self.database.as_deref()).await?)
    }
}

#[derive(clap::Parser)]
pub struct Options {
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1:7878", value_name = "ADDRESS:PORT")]
    pub listen: SocketAddr,
    /// The https URL at which people and devices reach this gateway
    #[arg(long, value_name = "URL", env = "BROKER_PUBLIC_URL")]
    pub public_url: Option<url::Url>,
    /// Serve https with this PEM certificate chain, which is read again when it changes
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// A reverse proxy in front does the TLS, and is trusted for X-Forwarded-For
    #[arg(long, requires = "public_url")]
    pub behind_proxy: bool,
    /// Start the servers that devices ask for without waiting for an admin
    #[arg(long)]
    pub auto_approve: bool,
    /// Never fetch OAuth clients' metadata documents, so that clients register instead
    #[arg(long)]
    pub no_client_documents: bool,
    /// Delete audit entries after this many days, or with 0 never
    #[arg(long, default_value_t = 90, value_name = "DAYS")]
    pub audit_days: u16,
    /// The bearer token for /metrics, which is otherwise served only when there is no --public-url
    #[arg(
        long,
        value_name = "TOKEN",
        env = "BROKER_METRICS_TOKEN",
        hide_env_values = true
    )]
    pub metrics_token: Option<String>,
    /// When told to stop, wait this long for the calls in flight
    #[arg(long, default_value_t = 25, value_name = "SECONDS")]
    pub drain_timeout: u64,
    #[command(flatten)]
    pub relay: relay::Options,
}

impl Options {
    /// For a gateway that serves its own machine, and can open no connection.
    pub fn on(listen: SocketAddr) -> Self {
        Self {
            listen,
            public_url: None,
            no_client_documents: true,
            ..clap::Parser::parse_from(["serve"])
        }
    }
}

/// Runs the gateway. `bound` is called once it listens, before any thread starts or the store is opened.
pub fn serve(
    storage: &Storage,
    options: Options,
    bound: impl FnOnce(SocketAddr) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let site = Site::new(&options)?;
    let files = options.tls_cert.clone().zip(options.tls_key.clone());
    let tls = files
        .map(|(certificate, key)| tls::acceptor(certificate, key))
        .transpose()?;
    let listener = listener::bind(options.listen).with_context(|| {
        format!(
            "can't listen on {} (choose another with --listen)",
            options.listen
        )
    })?;
    let address = listener.local_addr()?;
    bound(address)?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(async {
        let (mut terminate, mut interrupt) = (
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        );
        let mut told_to_stop =
            async || tokio::select!(_ = terminate.recv() => (), _ = interrupt.recv() => ());
        let app = App::start(storage.open().await?, site, options).await?;
        announce(&app, address).await?;
        let connections = Connections::new(app.clone(), routes(app.clone()), tls);
        let accepting = tokio::spawn(
            connections
                .clone()
                .accept(tokio::net::TcpListener::from_std(listener)?),
        );

        told_to_stop().await;
        tracing::info!("stopping once the calls in flight have ended");
        app.stopping.cancel();
        accepting.await?;
        let drained = async { tokio::join!(relay::drain(&app), connections.close()) };
        tokio::select! {
            _ = drained => {}
            () = tokio::time::sleep(Duration::from_secs(app.options.drain_timeout)) => {
                tracing::warn!("some calls were cut off: --drain-timeout has passed");
            }
            () = told_to_stop() => {}
        }
        app.audit
            .flush(&app.store)
            .await
            .context("the last calls are missing from the audit trail")
    });
    runtime.shutdown_timeout(Duration::from_secs(1));
    outcome
}

fn routes(app: Arc<App>) -> Router {
    let small = api::routes()
        .merge(oauth::routes())
        .merge(dashboard::routes(&app));
    relay::routes()
        .merge(health::routes())
        .merge(small.layer(from_fn(fields::bound_body)))
        .with_state(app)
}

async fn announce(app: &App, address: SocketAddr) -> anyhow::Result<()> {
    let origin = app.site.origin_on(address);
    app.store.set_origin(&origin).await?;
    tracing::info!("listening on {address}, as {origin}");
    if !app.store.users().await?.iter().any(|user| user.admin) {
        let link = app.store.create_link(Purpose::FirstAdmin, None).await?;
        // Not in the log, since it is a secret. A closed stdout is no reason not to serve.
        let _ = writeln!(
            std::io::stdout(),
            "Open this link to make the first admin's account:\n{origin}{link}"
        );
    }
    Ok(())
}
