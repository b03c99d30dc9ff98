//! The logins of remote servers' rules.

use std::collections::BTreeMap;
use std::{fs, io};

use anyhow::{Context, Result};
use broker_connect::rule::SavedLogin;
use broker_disk::SecretVariables;
use broker_disk::remote::{LOGIN_SECRET, LOGINS_FOLDER, LoginFolder, Need};
use broker_policy::Rule;

use super::store;
use crate::installation::Installation;

/// `None` if there is none among the rule's `secrets`, or it can't be read.
pub fn saved(name: &str, secrets: &SecretVariables) -> Option<SavedLogin> {
    SavedLogin::parse(secrets.get(LOGIN_SECRET)?, name).ok()
}

/// Whether a login that was made for `old` is of any use to `new`.
pub fn carries_over(old: &Rule, new: &Rule) -> bool {
    let [old, new] = [old, new].map(|rule| rule.url.as_ref()?.split('?').next());
    old == new
}

/// Deletes the tokens that the rule's processes have kept in their home, and their requests for a login.
pub fn delete_tokens(name: &str, installation: &Installation) -> Result<()> {
    let home = installation.machine()?.homes().join(name);
    let folder = home.join(LOGINS_FOLDER);
    // This follows no link that a server may have put there.
    installation.as_spawner(|| match fs::remove_dir_all(&folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome.with_context(|| format!("can't delete {}", folder.display())),
    })
}

/// What the enabled remote servers wait for, by name. It fails for an account that can't read secrets.
pub fn needs(installation: &Installation) -> Result<BTreeMap<String, Need>> {
    let mut rules = installation.policy()?.servers;
    rules.retain(|_, rule| rule.url.is_some() && rule.is_enabled());
    let mut needs = BTreeMap::new();
    if rules.is_empty() {
        return Ok(needs);
    }
    let homes = installation.machine()?.homes();
    for name in rules.into_keys() {
        let login = saved(&name, &store::secrets(&name, installation)?);
        let folder = LoginFolder::new(&homes.join(&name), login.as_ref().map(SavedLogin::id));
        if let Some(need) = folder.need() {
            needs.insert(name, need);
        }
    }
    Ok(needs)
}

/// What the owner can do about `need`.
pub fn advice(name: &str, need: Need) -> String {
    match need {
        Need::Login => format!("{name} needs a login. Run: broker ctl server login {name}"),
        Need::Key => format!(
            "{name} refuses its key. Run: broker ctl server update {name} --header 'Authorization: ...'"
        ),
        Need::Consent => {
            format!("{name} waits for your consent. Its page is in: broker ctl logs {name}")
        }
    }
}
