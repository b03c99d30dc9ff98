//! The gateway's command-line options.

use std::fs::{File, TryLockError};
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, bail};
use broker_disk::{Places, files};
use broker_text::Secret;

use crate::oidc;
use crate::store::Store;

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
    pub database: Option<Secret>,
}

impl Storage {
    pub fn folder(&self) -> std::io::Result<PathBuf> {
        self.data
            .as_ref()
            .map_or_else(|| Ok(Places::from_env()?.gateway()), std::path::absolute)
    }

    /// The lock that makes this the only gateway on its SQLite folder. Two would each see only
    /// their own devices, and report the other's as offline.
    pub fn claim(&self) -> anyhow::Result<Option<File>> {
        if self.database.is_some() {
            return Ok(None);
        }
        let folder = self.folder()?;
        let lock = files::open_lock(&folder.join("serve"))?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(lock)),
            Err(TryLockError::WouldBlock) => bail!(
                "another gateway is serving from {}: stop it, or give `broker gateway serve` another --data. \
                 Replicas need --database and --nats",
                folder.display()
            ),
            Err(error) => Err(error).with_context(|| format!("can't lock {}", folder.display())),
        }
    }

    pub async fn open(&self) -> anyhow::Result<Store> {
        let database = self.database.as_ref().map(|url| url.expose().as_str());
        Ok(Store::open(&self.folder()?, database).await?)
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
    /// Get and renew the certificate for --public-url, and agree to its authority's terms of service
    #[arg(long, requires = "public_url", conflicts_with_all = ["tls_cert", "behind_proxy"])]
    pub acme: bool,
    /// The certificate authority's ACME directory
    #[arg(long, default_value = instant_acme::LetsEncrypt::Production.url(), value_name = "URL", requires = "acme")]
    pub acme_directory: url::Url,
    /// Serve https with this PEM certificate chain, which is read again when it changes
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// A reverse proxy in front does the TLS, and is trusted for X-Forwarded-For
    #[arg(long, requires = "public_url")]
    pub behind_proxy: bool,
    /// How many proxies in front add to X-Forwarded-For
    #[arg(long, default_value_t = 1, value_name = "COUNT", requires = "behind_proxy", value_parser = clap::value_parser!(u8).range(1..))]
    pub proxy_hops: u8,
    /// Let the pages of this origin use the MCP and OAuth endpoints. May be repeated
    #[arg(long, value_name = "URL")]
    pub allow_origin: Vec<url::Url>,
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
    pub metrics_token: Option<Secret>,
    /// When told to stop, first fail the probes and go on serving for this long
    #[arg(long, default_value_t = 0, value_name = "SECONDS")]
    pub stop_delay: u64,
    /// When told to stop, wait this long for the calls in flight
    #[arg(long, default_value_t = 25, value_name = "SECONDS")]
    pub drain_timeout: u64,
    /// End a call after this long without an answer or progress
    #[arg(long, default_value_t = 3600, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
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
    pub nats: Option<Secret>,
    /// Sign in to NATS with the JWT and seed in this credentials file
    #[arg(long, value_name = "FILE", env = "BROKER_NATS_CREDS")]
    pub nats_creds: Option<PathBuf>,
    #[command(flatten)]
    pub oidc: oidc::Options,
}

impl Options {
    /// For a gateway that serves its own machine, and can open no connection.
    pub fn on(listen: SocketAddr) -> Self {
        // The variables for a gateway that serves others may be set in this shell too.
        let command = <Self as clap::CommandFactory>::command().mut_args(|arg| {
            if arg.get_id() == "metrics_token" {
                arg
            } else {
                arg.env(None)
            }
        });
        let defaults = clap::FromArgMatches::from_arg_matches(&command.get_matches_from(["serve"]));
        Self {
            listen,
            no_client_documents: true,
            ..defaults.expect("every option has a default")
        }
    }
}
