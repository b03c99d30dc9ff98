//! Listening and serving until told to stop.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;

use anyhow::Context;
use axum::serve::ListenerExt;
use broker_policy::Places;
use tokio::signal::unix::{SignalKind, signal};

use crate::app::App;
use crate::site::{self, Site};
use crate::store::Store;
use crate::{api, relay};

/// Where the gateway's state is.
#[derive(Clone, clap::Args)]
pub struct Storage {
    /// The folder for the gateway's data [default: the platform's state folder]
    #[arg(long, global = true, value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// Keep state in PostgreSQL rather than SQLite
    #[arg(long, global = true, value_name = "URL", env = "BROKER_DATABASE_URL", hide_env_values = true)]
    pub database: Option<String>,
}

impl Storage {
    pub fn folder(&self) -> std::io::Result<PathBuf> {
        self.data.as_ref().map_or_else(|| Ok(Places::from_env()?.gateway()), std::path::absolute)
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
    /// A reverse proxy in front does the TLS, and is trusted for X-Forwarded-For
    #[arg(long, requires = "public_url")]
    pub behind_proxy: bool,
    /// Start the servers that devices ask for without waiting for an admin
    #[arg(long)]
    pub auto_approve: bool,
    #[command(flatten)]
    pub relay: relay::Options,
}

impl Options {
    /// The defaults, on another address.
    pub fn on(listen: SocketAddr) -> Self {
        Self { listen, ..clap::Parser::parse_from(["serve"]) }
    }
}

/// Runs the gateway. `bound` is called once it listens, before any thread starts or file is opened.
pub fn serve(
    storage: &Storage,
    options: Options,
    bound: impl FnOnce(SocketAddr) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let site = Site::new(&options)?;
    let listener = TcpListener::bind(options.listen)
        .with_context(|| format!("can't listen on {} (choose another with --listen)", options.listen))?;
    listener.set_nonblocking(true)?;
    bound(listener.local_addr()?)?;
    tokio::runtime::Builder::new_multi_thread().enable_all().build()?.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let app = App::start(storage.open().await?, site, &options).await?;
        let listener =
            tokio::net::TcpListener::from_std(listener)?.tap_io(|stream| drop(stream.set_nodelay(true)));
        let guard = axum::middleware::from_fn_with_state(app.clone(), site::guard);
        let routes = relay::routes().merge(api::routes()).layer(guard).with_state(app.clone());
        let routes = routes.into_make_service_with_connect_info::<SocketAddr>();
        let server = tokio::spawn(axum::serve(listener, routes).into_future());
        tokio::select! {
            ended = server => ended??,
            _ = terminate.recv() => relay::drain(&app).await,
        }
        Ok(())
    })
}
