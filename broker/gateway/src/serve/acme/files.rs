//! The account's key and the certificate on disk. They are not in the database, so that a backup or
//! a copy of that can't be used to pose as the gateway.

use std::path::{Path, PathBuf};

use anyhow::Context;
use broker_disk::files;
use broker_text::Secret;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;
use url::Url;

use super::certificate::{Certificate, new_key};
use crate::secret;

const PRIVATE: u32 = 0o600;

pub struct Files {
    account_key: PathBuf,
    /// The chain and its key are one file, so that they are replaced together.
    certificate: PathBuf,
}

impl Files {
    /// Each directory has a folder, so that a certificate from a trial with a staging authority is
    /// not served afterwards.
    pub fn new(data: &Path, directory: &Url, name: &str) -> Self {
        let host = directory.host_str().unwrap_or_default();
        let hash = secret::hash(directory.as_str());
        let folder = data.join("acme").join(format!("{host}-{}", &hash[..8]));
        Self {
            account_key: folder.join("account.key"),
            certificate: folder.join(format!("{name}.pem")),
        }
    }

    /// Makes the key if there is none.
    pub fn account_key(&self) -> anyhow::Result<PrivatePkcs8KeyDer<'static>> {
        let path = &self.account_key;
        if !path.exists() {
            let pem = new_key()?.serialize_pem();
            files::replace(path, pem.as_bytes(), PRIVATE)?;
        }
        // The parser's own error is dropped, because it may quote the key.
        let key = PrivatePkcs8KeyDer::from_pem_slice(files::read_text(path)?.as_bytes()).ok();
        key.with_context(|| {
            let path = path.display();
            format!("{path} holds no key: restore it, or delete it to get a new account")
        })
    }

    pub fn certificate(&self) -> anyhow::Result<Option<Certificate>> {
        let path = &self.certificate;
        if !path.exists() {
            return Ok(None);
        }
        let parsed = Certificate::parse(&files::read_text(path)?.into());
        let certificate = parsed.with_context(|| format!("{} is damaged", path.display()))?;
        Ok(Some(certificate))
    }

    pub fn save_certificate(&self, pem: &Secret) -> anyhow::Result<()> {
        Ok(files::replace(
            &self.certificate,
            pem.expose().as_bytes(),
            PRIVATE,
        )?)
    }
}
