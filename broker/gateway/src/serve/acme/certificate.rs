//! An issued certificate, and when to replace it. The times follow from its lifetime, which is 90
//! days at some authorities and one day at others.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use broker_text::Secret;
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_cert::der::Decode;

/// On the curve P-256, which an account's key needs, and which signs handshakes faster than the
/// library's default.
pub fn new_key() -> anyhow::Result<KeyPair> {
    Ok(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)
}

pub struct Certificate {
    pub pair: Arc<CertifiedKey>,
    not_after: SystemTime,
    lifetime: Duration,
}

impl Certificate {
    /// `pem` holds the chain and its key.
    pub fn parse(pem: &Secret) -> anyhow::Result<Self> {
        let pem = pem.expose().as_bytes();
        // The parser's own errors are dropped, because they may quote the key.
        let chain = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
        let chain = chain.ok().context("it is not PEM")?;
        let key = PrivateKeyDer::from_pem_slice(pem).ok();
        let key = key.context("it has no private key")?;
        let leaf = chain.first().context("it has no certificate")?;
        let leaf = x509_cert::Certificate::from_der(leaf)?;
        let validity = leaf.tbs_certificate().validity();
        let not_after = validity.not_after.to_system_time();
        let lifetime = not_after.duration_since(validity.not_before.to_system_time());
        Ok(Self {
            pair: CertifiedKey::from_der(chain, key, &broker_dial::crypto())?.into(),
            not_after,
            lifetime: lifetime.context("it ends before it begins")?,
        })
    }

    pub fn expiry(&self) -> impl Display {
        humantime::format_rfc3339_seconds(self.not_after)
    }

    /// The last third of its life is left for renewals that fail.
    pub fn renewal_time(&self) -> SystemTime {
        self.not_after - self.lifetime / 3
    }

    /// How long a new certificate is kept, whatever the clock says. With a clock that is far ahead,
    /// each would be due for renewal as it arrives.
    pub fn shortest_use(&self) -> Duration {
        (self.lifetime / 3).max(Duration::from_secs(1))
    }

    /// How long to wait after a renewal has failed.
    pub fn retry_interval(&self) -> Duration {
        (self.lifetime / 100).clamp(Duration::from_secs(1), Duration::from_hours(1))
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, date_time_ymd};

    use super::*;

    #[test]
    fn one_of_90_days_is_renewed_after_60_and_then_tried_hourly() {
        let key = new_key().unwrap();
        let mut params = CertificateParams::new(["mcp.example.com".into()]).unwrap();
        params.not_before = date_time_ymd(2030, 1, 1);
        params.not_after = date_time_ymd(2030, 4, 1);
        let chain = params.self_signed(&key).unwrap().pem();
        let certificate = Certificate::parse(&(key.serialize_pem() + &chain).into()).unwrap();
        let day_60 = humantime::parse_rfc3339("2030-03-02T00:00:00Z").unwrap();
        assert_eq!(certificate.renewal_time(), day_60);
        assert_eq!(certificate.retry_interval(), Duration::from_hours(1));

        let other_key = new_key().unwrap().serialize_pem();
        assert!(Certificate::parse(&(other_key + &chain).into()).is_err());
    }
}
