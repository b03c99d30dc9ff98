//! `--acme`: getting the listener's certificate from a certificate authority, and renewing it.
//!
//! The authority checks the name by TLS-ALPN-01 (RFC 8737): it connects to port 443 and expects a
//! special certificate in the handshake. So the gateway needs no second port.

mod certificate;
mod files;
mod order;
mod resolver;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail, ensure};
use certificate::Certificate;
use files::Files;
use resolver::Resolver;
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;
use url::Url;

use super::{Options, Storage, tls};
use crate::fetch::Fetcher;

/// A timer stands still while the machine is suspended, so a long wait looks at the clock this often.
const LONGEST_SLEEP: Duration = Duration::from_hours(1);

pub struct Acme {
    /// The host of `--public-url`.
    name: String,
    directory: Url,
    listen: SocketAddr,
    files: Files,
    http: Fetcher,
    resolver: Arc<Resolver>,
}

impl Acme {
    /// `None` without `--acme`.
    pub fn new(options: &Options, storage: &Storage) -> anyhow::Result<Option<Self>> {
        if !options.acme {
            return Ok(None);
        }
        ensure!(
            options.nats.is_none(),
            "--acme is for a single gateway, since the certificate authority's check could reach any \
             replica: let the load balancer hold the certificate and give --behind-proxy, or give \
             each replica --tls-cert and --tls-key"
        );
        let public_url = options.public_url.as_ref();
        let https_url = public_url.filter(|url| url.scheme() == "https");
        let Some(name) = https_url.and_then(Url::domain) else {
            bail!(
                "--acme needs an https --public-url with a DNS name, such as https://mcp.example.com"
            );
        };
        let directory = options.acme_directory.clone();
        ensure!(
            directory.scheme() == "https",
            "--acme-directory must be an https URL"
        );
        Ok(Some(Self {
            name: name.into(),
            files: Files::new(&storage.folder()?, &directory, name),
            directory,
            listen: options.listen,
            http: Fetcher::from_env(),
            resolver: Arc::default(),
        }))
    }

    pub fn acceptor(&self) -> anyhow::Result<TlsAcceptor> {
        tls::acceptor(self.resolver.clone(), &[resolver::CHALLENGE_PROTOCOL])
    }

    /// Completes once there is a certificate to serve, and from then on renews it in the background.
    /// The listener must be accepting meanwhile.
    pub async fn start(self) -> anyhow::Result<()> {
        let stored = self.files.certificate().unwrap_or_else(|error| {
            tracing::warn!("ordering a new certificate: {error:#}");
            None
        });
        let is_new = stored.is_none();
        let certificate = match stored {
            Some(certificate) => certificate,
            None => {
                let obtained = self.obtain().await;
                obtained.with_context(|| format!("can't get a certificate for {}", self.name))?
            }
        };
        self.resolver.serve(&certificate);
        tokio::spawn(self.keep_renewing(certificate, is_new));
        Ok(())
    }

    async fn keep_renewing(self, mut certificate: Certificate, is_new: bool) {
        if is_new {
            sleep(certificate.shortest_use()).await;
        }
        loop {
            while let Ok(left) = certificate.renewal_time().duration_since(SystemTime::now()) {
                sleep(left.min(LONGEST_SLEEP)).await;
            }
            match self.obtain().await {
                Ok(renewed) => {
                    certificate = renewed;
                    self.resolver.serve(&certificate);
                    sleep(certificate.shortest_use()).await;
                }
                Err(error) => {
                    tracing::warn!(
                        "keeping the old certificate for {}, which is good until {}: {error:#}",
                        self.name,
                        certificate.expiry()
                    );
                    sleep(certificate.retry_interval()).await;
                }
            }
        }
    }

    /// Orders a certificate and stores it.
    async fn obtain(&self) -> anyhow::Result<Certificate> {
        let ordered = self.order(self.files.account_key()?).await;
        self.resolver.end_challenge();
        let pem = ordered?;
        let certificate = Certificate::parse(&pem)
            .context("the certificate authority sent an unusable certificate")?;
        // Authorities limit how many they issue, so one that can't be stored is still served.
        if let Err(error) = self.files.save_certificate(&pem) {
            tracing::error!("the next start will have to order the certificate again: {error}");
        }
        tracing::info!(
            "got a certificate for {}, which is good until {}",
            self.name,
            certificate.expiry()
        );
        Ok(certificate)
    }
}
