//! `server remove`.

use std::fs;

use anyhow::{Result, ensure};
use broker_disk::remote::LOGIN_SECRET;
use serde_json::json;

use super::stop;
use crate::backend::Api;
use crate::installation::Installation;
use crate::rules::{logins, store};
use crate::terminal::{say, warn};

/// The device comes first, so that the server stops even if the backend can't be reached.
pub fn run(name: &str, installation: &Installation) -> Result<()> {
    let was_here = remove_from_device(name, installation)?;
    match remove_from_backend(name, installation) {
        Ok(true) => say(format_args!("Removed {name} from the backend.")),
        Ok(false) => ensure!(
            was_here,
            "there is no server named {name}. See: broker ctl server list"
        ),
        Err(error) if was_here => warn(format_args!("the backend may still list it: {error:#}")),
        Err(error) => return Err(error),
    }
    // A rule that the owner has just deleted by hand may still have its process.
    stop::wait_until_stopped(name, installation)
}

/// Returns whether there was a rule or a secret.
fn remove_from_device(name: &str, installation: &Installation) -> Result<bool> {
    let had_rule = stop::forbid(name, "remove", |file| Ok(file.remove(name)), installation)?;
    if had_rule {
        installation.audit("removal", name, json!({}))?;
        stop::wait_until_stopped(name, installation)?;
        say(format_args!("Removed {name}: it can no longer run here."));
    }
    installation.as_spawner(|| {
        // Most servers have no pins and no denials.
        let _ = fs::remove_file(store::pins_file(name, installation));
        if let Ok(name) = name.parse() {
            let _ = fs::remove_file(installation.places.server_denials(&name));
        }
        Ok(())
    })?;
    let secrets = store::edit_secrets(name, installation, std::mem::take)?;
    if secrets.contains_key(LOGIN_SECRET) {
        logins::delete_tokens(name, installation)?;
    }
    Ok(had_rule || !secrets.is_empty())
}

/// Returns whether there is a backend that knew the name.
fn remove_from_backend(name: &str, installation: &Installation) -> Result<bool> {
    match Api::with_saved_login(installation)? {
        Some(api) => api.remove(name),
        None => Ok(false),
    }
}
