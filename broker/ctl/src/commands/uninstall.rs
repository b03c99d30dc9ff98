//! `uninstall`.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use broker_disk::{Places, paths};

use super::{client, login};
use crate::installation::Installation;
use crate::local::Local;
use crate::service::{Accounts, Daemon, Manager, Scope, layout, root_copies};
use crate::terminal::{say, warn};

#[derive(clap::Args)]
pub struct Uninstall {
    /// Also take broker out of your clients, revoke the login, and delete the policy, secrets, servers' homes and logs
    #[arg(long)]
    purge: bool,
    /// Remove only the service of `install --local`
    #[arg(long, conflicts_with = "purge")]
    local: bool,
}

impl Uninstall {
    pub fn run(self, installation: &Installation) -> Result<()> {
        let has_local = Local::of(installation).has_service();
        if has_local {
            Manager::NATIVE.remove(Scope::User, Daemon::LOCAL)?;
            say("The local service is stopped and removed.");
        }
        if installation.has_services() && !self.local {
            Manager::NATIVE.remove(installation.scope(), Daemon::PAIR)?;
            say("Both services are stopped and removed.");
        } else if self.local && !has_local {
            say("No local service is installed.");
        } else if !has_local {
            say("No services are installed.");
        }
        let mut clients = paths::children(&installation.places.clients()).into_iter();
        if has_local && !self.purge && clients.any(|path| path.is_dir()) {
            warn(
                "your clients still have broker. To give them their own servers back: broker ctl client remove",
            );
        }
        if self.purge {
            purge(installation)?;
            say("The login, policy, secrets, servers' homes and logs are deleted.");
        }
        if let Some(Accounts {
            spawner, tunneld, ..
        }) = &installation.hardened
        {
            say(format_args!("The accounts {spawner} and {tunneld} remain."));
        }
        Ok(())
    }
}

fn purge(installation: &Installation) -> Result<()> {
    let places = &installation.places;
    ensure!(
        installation.running_daemons().is_empty(),
        "a daemon is still using these files: stop it first"
    );
    // The backups of the clients' settings are about to go, and with them the last copy of their servers.
    client::remove_all(installation)?;
    if let Err(error) = login::logout(installation) {
        warn(format_args!("{error:#}"));
    }
    for path in paths_to_purge(installation) {
        delete(&path).with_context(|| format!("can't delete {}", path.display()))?;
    }
    for folder in [&places.state, &places.config] {
        // A folder that still holds something stays.
        let _ = fs::remove_dir(folder);
    }
    Ok(())
}

/// They are named one by one, since `BROKER_HOME` may be a folder that holds other things too.
fn paths_to_purge(installation: &Installation) -> Vec<PathBuf> {
    let places = &installation.places;
    let mut purged = Vec::new();
    for file in [
        places.credential(),
        places.policy(),
        places.network(),
        places.live_state(),
    ] {
        purged.push(file.with_added_extension("lock"));
        purged.extend(unfinished_copies(&file, &places.config));
        purged.push(file);
    }
    purged.push(places.logs.clone());
    purged.push(places.live_state().with_added_extension("alive"));
    if installation.hardened.is_some() {
        purged.extend([
            places.state.clone(),
            layout::socket_folder(places),
            Accounts::file(places),
        ]);
        if *places == Places::system() {
            purged.extend([root_copies::FOLDER, root_copies::FORMER_FOLDER].map(PathBuf::from));
        }
    } else {
        // A gateway's database is about other people's devices too, and a kept backup is the last
        // copy of a server that was in a client's settings.
        let spared = [places.gateway(), places.kept_backups()];
        let state_files = paths::children(&places.state).into_iter();
        purged.extend(state_files.filter(|path| !spared.contains(path)));
    }
    // Under root, the servers' homes may be outside the state folder.
    if let Ok(machine) = installation.machine()
        && !machine.homes().starts_with(&places.state)
    {
        purged.push(machine.homes());
    }
    purged
}

/// The temporary copies of `file` that a killed writer has left in `folder`. They may hold the
/// token, or a proxy's password.
fn unfinished_copies(file: &Path, folder: &Path) -> Vec<PathBuf> {
    let prefix = format!(".{}.draft-", file.file_name().unwrap_or_default().display());
    let mut copies = paths::children(folder);
    copies.retain(|path| {
        path.file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .starts_with(&prefix)
    });
    copies
}

/// Deletes a file, or a folder with all in it. It is no error if there is neither.
fn delete(path: &Path) -> std::io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            fs::remove_file(path).map_err(|_| error)
        }
        _ => Ok(()),
    }
}
