//! Checking the owners and modes of broker's files.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use broker_disk::{Places, files};
use broker_text::shell_word;

use super::report::Report;
use crate::installation::Installation;
use crate::rules::looks_secret;
use crate::service::{Accounts, layout};

pub fn check(installation: &Installation, report: &mut Report) {
    let places = &installation.places;
    let faults = match &installation.hardened {
        Some(accounts) => layout_faults(places, accounts),
        None => exposed_secrets(places),
    };
    if faults.is_empty() {
        let folder = quoted(&places.config);
        report.pass(
            "files",
            format_args!("no secret in {folder} is open to other accounts"),
        );
    }
    for fault in faults {
        report.fail("files", fault);
    }
}

/// A hardened installation's files must be exactly as `install` made them.
fn layout_faults(places: &Places, accounts: &Accounts) -> Vec<String> {
    let wanted = match layout::wanted_paths(places, accounts) {
        Ok(wanted) => wanted,
        Err(fault) => return vec![fault.to_string()],
    };
    let fault = |wanted: &layout::WantedPath| {
        format!(
            "{} should have the owner and mode {}:{} {:o}. Fix: sudo broker ctl install --hardened",
            quoted(&wanted.path),
            wanted.uid,
            wanted.gid,
            wanted.mode
        )
    };
    wanted
        .iter()
        .filter(|wanted| !wanted.is_in_place())
        .map(fault)
        .collect()
}

/// An account's own files need only keep their secrets from other accounts.
fn exposed_secrets(places: &Places) -> Vec<String> {
    let mut faults = Vec::new();
    for path in [
        places.credential(),
        places.network(),
        places.secrets(),
        places.values(),
        places.of_local_daemon().values(),
    ] {
        let is_open = fs::metadata(&path).is_ok_and(|metadata| metadata.mode() & 0o077 != 0);
        // The network settings hold a secret only if a proxy's URL has a password.
        let is_harmless = path == places.network()
            && files::read_settings(&path).is_ok_and(|text| !text.lines().any(looks_secret));
        if is_open && !is_harmless {
            let path = quoted(&path);
            faults.push(format!(
                "{path} is open to other accounts. Fix: chmod 600 {path}"
            ));
        }
    }
    faults
}

fn quoted(path: &Path) -> String {
    shell_word(&path.to_string_lossy()).into_owned()
}
