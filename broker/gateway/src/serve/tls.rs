//! The listener's TLS, and a certificate that follows its files.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

/// A handshake reads the files again when they were last read this long ago.
const FRESH: Duration = Duration::from_secs(1);

struct Files {
    certificate: PathBuf,
    key: PathBuf,
    provider: Arc<CryptoProvider>,
}

impl Files {
    fn load(&self) -> anyhow::Result<Arc<CertifiedKey>> {
        let certificate = self.certificate.display();
        let key = self.key.display();
        let chain = CertificateDer::pem_file_iter(&self.certificate)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .with_context(|| format!("can't read the certificate {certificate}"))?;
        ensure!(!chain.is_empty(), "{certificate} holds no PEM certificate");
        let pem = std::fs::read(&self.key).with_context(|| format!("can't read the key {key}"))?;
        // The parser's own error is dropped, because it may quote the key.
        let private = PrivateKeyDer::from_pem_slice(&pem).ok();
        let private =
            private.with_context(|| format!("{key} holds no unencrypted PEM private key"))?;
        let pair = CertifiedKey::from_der(chain, private, &self.provider);
        Ok(pair
            .with_context(|| format!("{key} is not a usable key for {certificate}"))?
            .into())
    }
}

struct Reloading {
    files: Files,
    current: Mutex<Current>,
}

struct Current {
    pair: Arc<CertifiedKey>,
    read_at: Instant,
    failing: bool,
}

impl ResolvesServerCert for Reloading {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        let mut current = self.current.lock();
        if current.read_at.elapsed() > FRESH {
            current.read_at = Instant::now();
            let loaded = self.files.load();
            let was_failing = std::mem::replace(&mut current.failing, loaded.is_err());
            match loaded {
                Ok(pair) => current.pair = pair,
                // A renewal writes the two files one after the other, so for a moment they may not
                // match.
                Err(error) if !was_failing => {
                    tracing::warn!("keeping the old certificate: {error:#}")
                }
                Err(_) => {}
            }
        }
        Some(current.pair.clone())
    }
}

impl fmt::Debug for Reloading {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.files.certificate.fmt(out)
    }
}

pub fn acceptor_from_files(certificate: PathBuf, key: PathBuf) -> anyhow::Result<TlsAcceptor> {
    let files = Files {
        certificate,
        key,
        provider: broker_dial::crypto(),
    };
    let current = Current {
        pair: files.load()?,
        read_at: Instant::now(),
        failing: false,
    };
    let current = current.into();
    acceptor(Arc::new(Reloading { files, current }), &[])
}

/// It negotiates HTTP/1.1, or one of `other_protocols` with a client that doesn't offer that.
pub fn acceptor(
    resolver: Arc<dyn ResolvesServerCert>,
    other_protocols: &[&[u8]],
) -> anyhow::Result<TlsAcceptor> {
    let mut config = ServerConfig::builder_with_provider(broker_dial::crypto())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(resolver);
    config.alpn_protocols = vec![b"http/1.1".into()];
    let others = other_protocols.iter().map(|name| name.to_vec());
    config.alpn_protocols.extend(others);
    Ok(Arc::new(config).into())
}
