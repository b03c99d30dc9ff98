//! The certificates that outbound TLS trusts.

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use crate::Settings;

#[derive(Debug, thiserror::Error)]
pub enum TrustError {
    #[error(
        "{variable} names {path}, which can't be used: {cause}. Point it at a PEM file of CA certificates"
    )]
    Extra {
        variable: &'static str,
        path: String,
        cause: String,
    },
    #[error(
        "no trusted certificates were found: install ca-certificates, unset SSL_CERT_FILE if it is empty, \
         or set BROKER_CA_FILE"
    )]
    Empty,
}

/// Trusts the system's store, plus the extra files that `settings` name.
pub fn tls_config(settings: &Settings) -> Result<ClientConfig, TrustError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    // The line above sees this variable only in the environment, and a service has it from network.toml.
    for folder in settings
        .get("SSL_CERT_DIR")
        .into_iter()
        .flat_map(std::env::split_paths)
    {
        roots.add_parsable_certificates(
            rustls_native_certs::load_certs_from_paths(None, Some(&folder)).certs,
        );
    }
    for variable in ["BROKER_CA_FILE", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"] {
        if let Some(path) = settings.get(variable) {
            add_file(&mut roots, Path::new(path)).map_err(|cause| TrustError::Extra {
                variable,
                path: path.clone(),
                cause,
            })?;
        }
    }
    if roots.is_empty() {
        return Err(TrustError::Empty);
    }
    roots
        .roots
        .sort_by(|a, b| a.subject.as_ref().cmp(b.subject.as_ref()));
    roots.roots.dedup();
    Ok(ClientConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions")
        .with_root_certificates(roots)
        .with_no_client_auth())
}

/// ring needs no C toolchain beyond `cc`, and builds in seconds.
#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange; docs/security.md says so"
)]
pub fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn add_file(roots: &mut RootCertStore, path: &Path) -> Result<(), String> {
    let pem = std::fs::read(path).map_err(|error| error.to_string())?;
    // A byte order mark would hide the first certificate.
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem);
    let certificates = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    match roots.add_parsable_certificates(certificates.map_err(|error| error.to_string())?) {
        (0, _) => Err("it holds no certificate".into()),
        _ => Ok(()),
    }
}
