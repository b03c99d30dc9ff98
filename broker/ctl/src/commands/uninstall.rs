//! `uninstall`.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use broker_disk::Places;

use super::{Accounts, Manager, hardened};
use crate::device::Device;
use crate::terminal::{say, warn};

#[derive(clap::Args)]
pub struct Uninstall {
    /// Also revoke the login, and delete the policy, secrets, servers' homes and logs
    #[arg(long)]
    purge: bool,
}

impl Uninstall {
    pub fn run(self, device: &Device) -> Result<()> {
        let (manager, hardened) = (Manager::NATIVE, device.hardened.is_some());
        match manager.is_installed(hardened) {
            true => manager
                .unload(hardened)
                .map(|()| say("Both services are stopped and removed."))?,
            false => say("No services are installed."),
        }
        if self.purge {
            purge(device)?;
            say("The login, policy, secrets, servers' homes and logs are deleted.");
        }
        if let Some(Accounts {
            spawner, tunneld, ..
        }) = &device.hardened
        {
            say(format_args!("The accounts {spawner} and {tunneld} remain."));
        }
        Ok(())
    }
}

/// Deletes by name, since `BROKER_HOME` may be a folder that holds other things too.
fn purge(device: &Device) -> Result<()> {
    let places = &device.places;
    ensure!(
        !broker_disk::state::is_running(places),
        "a daemon is still using these files: stop it first"
    );
    if let Err(error) = crate::login::logout(device) {
        warn(format_args!("{error:#}"));
    }
    let files = [
        places.credential(),
        places.policy(),
        places.network(),
        places.live_state(),
    ];
    let mut doomed: Vec<_> = files
        .iter()
        .map(|file| file.with_added_extension("lock"))
        .collect();
    // A writer that was killed may have left a copy of the token, or of a proxy's password.
    let drafts = files
        .each_ref()
        .map(|file| format!(".{}.draft-", file.file_name().unwrap_or_default().display()));
    let is_draft = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        drafts.iter().any(|draft| name.starts_with(draft))
    };
    doomed.extend(
        broker_disk::paths::children(&places.config)
            .into_iter()
            .filter(is_draft),
    );
    doomed.extend(files);
    doomed.extend([
        places.logs.clone(),
        places.live_state().with_added_extension("alive"),
    ]);
    // A gateway's database is about other people's devices too.
    doomed.extend(
        broker_disk::paths::children(&places.state)
            .into_iter()
            .filter(|path| *path != places.gateway()),
    );
    if device.hardened.is_some() {
        doomed.retain(|path| !path.starts_with(&places.state));
        doomed.extend([
            places.state.clone(),
            hardened::socket_folder(places),
            Accounts::file(places),
        ]);
    }
    if device.hardened.is_some() && *places == Places::system() {
        doomed.push(hardened::COPIES.into());
    }
    // Under root, the servers' homes may be outside the state folder.
    doomed.extend(
        device
            .machine()
            .ok()
            .map(|machine| machine.homes())
            .filter(|homes| !homes.starts_with(&places.state)),
    );
    for path in doomed {
        match fs::remove_dir_all(&path).or_else(|first| fs::remove_file(&path).map_err(|_| first)) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(error).with_context(|| format!("can't delete {}", path.display()));
            }
            _ => {}
        }
    }
    for folder in [&places.state, &places.config] {
        let _ = fs::remove_dir(folder);
    }
    Ok(())
}
