//! The certificates that outbound TLS trusts.

use std::path::Path;
use std::sync::Arc;

use broker_disk::network::Settings;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::{self, PemObject};
use rustls::{ClientConfig, RootCertStore};

/// Variables that name a PEM file of certificates to trust besides the system's.
const FILE_VARIABLES: [&str; 3] = ["BROKER_CA_FILE", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"];

#[derive(Debug, thiserror::Error)]
pub enum TrustError {
    #[error(
        "{variable} names {path}, which can't be used: {cause}. Point it at a PEM file of CA certificates"
    )]
    BadFile {
        variable: &'static str,
        path: String,
        cause: CaFileError,
    },
    #[error(
        "no trusted certificates were found: install ca-certificates, unset SSL_CERT_FILE if it is empty, \
         or set BROKER_CA_FILE"
    )]
    Empty,
}

/// Why a file of certificates can't be used.
#[derive(Debug, thiserror::Error)]
pub enum CaFileError {
    #[error(transparent)]
    Unreadable(#[from] std::io::Error),
    #[error(transparent)]
    NotPem(#[from] pem::Error),
    #[error("it holds no certificate")]
    NoCertificate,
}

/// Trusts the system's store, plus the folders and files that `settings` name.
pub fn tls_config(settings: &Settings) -> Result<ClientConfig, TrustError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    // That call sees `SSL_CERT_DIR` only in the environment, and a service has it from network.toml.
    if let Some(folders) = settings.get("SSL_CERT_DIR") {
        for folder in std::env::split_paths(folders) {
            let found = rustls_native_certs::load_certs_from_paths(None, Some(&folder));
            roots.add_parsable_certificates(found.certs);
        }
    }
    for variable in FILE_VARIABLES {
        if let Some(path) = settings.get(variable) {
            add_file(&mut roots, Path::new(path)).map_err(|cause| TrustError::BadFile {
                variable,
                path: path.clone(),
                cause,
            })?;
        }
    }
    if roots.is_empty() {
        return Err(TrustError::Empty);
    }
    // Those sources overlap, often wholly, and the roots stay in memory for as long as the process runs.
    let anchors = &mut roots.roots;
    anchors.sort_by(|a, b| a.subject.as_ref().cmp(b.subject.as_ref()));
    anchors.dedup();
    Ok(ClientConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions")
        .with_root_certificates(roots)
        .with_no_client_auth())
}

/// The cryptography for all of broker's TLS. ring needs no C toolchain beyond `cc`, and builds in seconds.
#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange; docs/security.md says so"
)]
pub fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn add_file(roots: &mut RootCertStore, path: &Path) -> Result<(), CaFileError> {
    let pem = std::fs::read(path)?;
    // A byte order mark would hide the first certificate.
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem);
    let certificates = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>()?;
    let (added, _unparsable) = roots.add_parsable_certificates(certificates);
    if added == 0 {
        return Err(CaFileError::NoCertificate);
    }
    Ok(())
}
