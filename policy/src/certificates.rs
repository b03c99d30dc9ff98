//! Having every runtime trust the CAs of `BROKER_CA_FILE` besides those that it trusts anyway.
//!
//! Only Node and Deno take a file of further CAs. The variables of OpenSSL, Python and Go name the
//! whole list, so a server gets a file that joins the two.

use std::path::{Path, PathBuf};

use broker_disk::Variables;

use crate::{Content, GeneratedFile};

const ADDING: [&str; 2] = ["NODE_EXTRA_CA_CERTS", "DENO_CERT"];
const REPLACING: [&str; 6] = [
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "AWS_CA_BUNDLE",
];
/// Those of Debian, Fedora and openSUSE, and that of Alpine and macOS.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// Points `variables` to the files that are returned, which are to be made in `folder`.
pub fn add_extra(variables: &mut Variables, folder: &Path) -> Vec<GeneratedFile> {
    let Some(extra) = variables.get("BROKER_CA_FILE").cloned() else {
        return Vec::new();
    };
    let system = SYSTEM_BUNDLES.iter().find(|file| Path::new(file).is_file());
    let usual = variables.get("SSL_CERT_FILE").cloned();
    let usual = usual.or(system.map(ToString::to_string));

    let mut files: Vec<GeneratedFile> = Vec::new();
    for variable in ADDING.into_iter().chain(REPLACING) {
        let trusted = match (variables.get(variable), &usual) {
            (Some(own), _) => own,
            (None, _) if ADDING.contains(&variable) => {
                variables.insert(variable.into(), extra.clone());
                continue;
            }
            (None, Some(usual)) => usual,
            // The extra CAs alone would cut the server off from every other site.
            (None, None) => continue,
        };
        // Some of the variables may name a folder.
        if !Path::new(trusted).is_file() {
            continue;
        }
        let content = Content::Joined(vec![PathBuf::from(trusted), PathBuf::from(&extra)]);
        let known = files.iter().position(|file| file.content == content);
        let name = format!("ca-{}.pem", known.unwrap_or(files.len()));
        variables.insert(variable.into(), folder.join(&name).display().to_string());
        if known.is_none() {
            files.push(GeneratedFile { name, content });
        }
    }
    files
}
