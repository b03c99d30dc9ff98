//! Which certificate a handshake gets: the gateway's own, or the answer to the authority's challenge.

use std::sync::Arc;

use parking_lot::Mutex;
use rcgen::{CertificateParams, CustomExtension};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use super::certificate::{Certificate, new_key};

/// The authority offers this protocol in its handshake, and no other.
pub const CHALLENGE_PROTOCOL: &[u8] = b"acme-tls/1";

#[derive(Debug, Default)]
pub struct Resolver {
    /// `None` until the first has been issued. Ordinary handshakes fail meanwhile.
    current: Mutex<Option<Arc<CertifiedKey>>>,
    /// `Some` while an order is under way.
    challenge: Mutex<Option<Arc<CertifiedKey>>>,
}

impl Resolver {
    pub fn serve(&self, certificate: &Certificate) {
        *self.current.lock() = Some(certificate.pair.clone());
    }

    /// `digest` is the SHA-256 of the challenge's key authorization.
    pub fn begin_challenge(&self, name: &str, digest: &[u8]) -> anyhow::Result<()> {
        let key = new_key()?;
        let mut params = CertificateParams::new([name.into()])?;
        params.custom_extensions = vec![CustomExtension::new_acme_identifier(digest)];
        let chain = vec![params.self_signed(&key)?.into()];
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let key = broker_dial::crypto().key_provider.load_private_key(key)?;
        // Not `from_der`, which refuses a certificate with a critical extension that it doesn't know.
        *self.challenge.lock() = Some(CertifiedKey::new(chain, key).into());
        Ok(())
    }

    pub fn end_challenge(&self) {
        *self.challenge.lock() = None;
    }
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        let offered = hello.alpn();
        if offered.is_some_and(|protocols| protocols.eq([CHALLENGE_PROTOCOL])) {
            self.challenge.lock().clone()
        } else {
            self.current.lock().clone()
        }
    }
}
