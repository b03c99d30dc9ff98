//! What is stored for a server beside its rule: its secrets and its pinned tools.

use std::path::PathBuf;

use anyhow::Result;
use broker_disk::remote::LOGIN_SECRET;
use broker_disk::stored::{OwnerSecrets, VersionedFile};
use broker_disk::{SecretVariables, stop_marks};
use broker_policy::Rule;
use serde_json::json;

use super::draft::RuleDraft;
use super::logins;
use super::policy_file::PolicyFile;
use crate::installation::Installation;

/// Saves a rule with its secrets. The new secrets are written before the rule, and the old ones
/// deleted after it, so that an interruption never leaves a rule without the secrets it needs.
pub fn save_draft(
    file: &mut PolicyFile,
    name: &str,
    draft: &RuleDraft,
    installation: &Installation,
) -> Result<()> {
    let rule = &draft.rule;
    let is_new = !file.policy().servers.contains_key(name);
    let old_rule = file.policy().servers.get(name).cloned().unwrap_or_default();
    file.set(name, rule)?;
    edit_secrets(name, installation, |secrets| {
        secrets.extend(draft.secrets.clone())
    })?;
    file.save()?;
    edit_secrets(name, installation, |secrets| {
        secrets.retain(|key, _| !is_stale(key, &old_rule, draft))
    })?;
    if !logins::carries_over(&old_rule, rule) {
        logins::delete_tokens(name, installation)?;
    }
    // A mark was left by an earlier server of this name. One that holds this rule disabled must stay.
    if is_new {
        installation.as_spawner(|| Ok(stop_marks::clear(&installation.places, name)?))?;
    }
    installation.audit("rule", name, audit_details(rule))
}

/// Whether the secret `key` must go when `draft` takes the place of `old`.
///
/// A secret that fills no placeholder is passed as a variable. So one must go if it filled a
/// placeholder of the old rule, or would override a plain variable of the new one.
pub(super) fn is_stale(key: &str, old: &Rule, draft: &RuleDraft) -> bool {
    let rule = &draft.rule;
    if key == LOGIN_SECRET {
        return !logins::carries_over(old, rule);
    }
    let is_still_used = draft.secrets.contains_key(key)
        || rule.placeholders.contains_key(key)
        || rule.secret_keys().contains(key);
    (old.secret_keys().contains(key) || rule.env.contains_key(key)) && !is_still_used
}

/// What the audit log records of a rule that the owner has made or changed.
pub fn audit_details(rule: &Rule) -> serde_json::Value {
    json!({
        "command": rule.command,
        "args": rule.args,
        "url": rule.url,
        "remote_env": rule.remote_env,
        "read": rule.read,
        "write": rule.write,
        "sockets": rule.sockets,
        "network": rule.network,
        "hosts": rule.hosts,
        "memory": rule.memory,
        "processes": rule.processes,
        "sandbox": rule.sandbox,
        "instances": rule.instances,
        "shareable": rule.shareable,
    })
}

/// Changes a server's secrets under the store's lock.
pub fn edit_secrets<T>(
    name: &str,
    installation: &Installation,
    change: impl FnOnce(&mut SecretVariables) -> T,
) -> Result<T> {
    installation.as_spawner(|| {
        Ok(OwnerSecrets::edit(&installation.places.secrets(), |all| {
            let outcome = change(all.servers.entry(name.into()).or_default());
            all.servers.retain(|_, secrets| !secrets.is_empty());
            outcome
        })?)
    })
}

pub fn secrets(name: &str, installation: &Installation) -> Result<SecretVariables> {
    let mut all =
        installation.as_spawner(|| Ok(OwnerSecrets::load(&installation.places.secrets())?))?;
    Ok(all.servers.remove(name).unwrap_or_default())
}

pub fn secret_names(name: &str, installation: &Installation) -> Result<Vec<String>> {
    Ok(secrets(name, installation)?.into_keys().collect())
}

pub fn pins_file(name: &str, installation: &Installation) -> PathBuf {
    installation.places.pins().join(format!("{name}.json"))
}
