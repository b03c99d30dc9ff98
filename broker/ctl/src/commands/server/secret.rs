//! `server secret`: values that go from this device's disk to a server, and never through tunneld.

use anyhow::{Result, ensure};
use broker_disk::SecretVariables;
use broker_disk::stored::{OwnerSecrets, VersionedFile};
use broker_text::name::is_variable_name;
use serde_json::json;

use crate::device::Device;
use crate::terminal::{read_secret, say, warn};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Read a value from a prompt or stdin. It fills the rule's {KEY}, or else becomes the variable KEY
    Set(Key),
    /// Delete a value
    Unset(Key),
}

#[derive(clap::Args)]
pub struct Key {
    #[arg(value_parser = super::name)]
    name: String,
    key: String,
    /// Taken only so that the usual error doesn't print it.
    #[arg(hide = true, allow_hyphen_values = true)]
    value: Vec<String>,
}

impl Command {
    pub fn run(self, device: &Device) -> Result<()> {
        let (Self::Set(Key { name, key, value }) | Self::Unset(Key { name, key, value })) = &self;
        let is_key = is_variable_name(key) && value.is_empty();
        ensure!(
            is_key,
            "give only a KEY of letters, digits and `_`. The value is read from a prompt or stdin"
        );
        let value = matches!(self, Self::Set(_))
            .then(|| read_secret(key))
            .transpose()?;
        let old = edit(name, device, |kept| match &value {
            Some(value) => kept.insert(key.clone(), value.clone().into()),
            None => kept.remove(key),
        })?;
        ensure!(
            value.is_some() || old.is_some(),
            "{name} has no secret named {key}"
        );
        super::audit(
            device,
            "secret",
            name,
            json!({"key": key, "set": value.is_some()}),
        )?;
        say(format_args!(
            "{} {key} for {name}.",
            if value.is_some() { "Saved" } else { "Deleted" }
        ));
        if value.is_some()
            && device
                .policy()
                .is_ok_and(|policy| !policy.servers.contains_key(name))
        {
            warn(format_args!("there is no rule named {name} yet"));
        }
        Ok(())
    }
}

/// Changes a server's secrets under the store's lock.
pub fn edit<T>(
    name: &str,
    device: &Device,
    change: impl FnOnce(&mut SecretVariables) -> T,
) -> Result<T> {
    device.as_spawner(|| {
        Ok(OwnerSecrets::edit(&device.places.secrets(), |secrets| {
            let outcome = change(secrets.servers.entry(name.into()).or_default());
            secrets.servers.retain(|_, kept| !kept.is_empty());
            outcome
        })?)
    })
}

/// The names of a server's secrets.
pub fn keys(name: &str, device: &Device) -> Result<Vec<String>> {
    let mut secrets = device.as_spawner(|| Ok(OwnerSecrets::load(&device.places.secrets())?))?;
    Ok(secrets
        .servers
        .remove(name)
        .unwrap_or_default()
        .into_keys()
        .collect())
}
