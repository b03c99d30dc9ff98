//! `server secret`: values that go from this device's disk to a server, and never through tunneld.

use anyhow::{Result, ensure};
use broker_text::Secret;
use broker_text::name::{ServerName, is_variable_name};
use serde_json::json;

use crate::installation::Installation;
use crate::rules::store;
use crate::terminal::{read_secret, say, warn};

#[derive(clap::Subcommand)]
pub enum SecretCommand {
    /// Read a value from a prompt or stdin. It fills the rule's {KEY}, or else becomes the variable KEY
    Set(SecretName),
    /// Delete a value
    Unset(SecretName),
}

#[derive(clap::Args)]
pub struct SecretName {
    name: ServerName,
    key: String,
    // A value typed here by mistake is accepted and then refused, since clap's error would print it.
    #[arg(hide = true, allow_hyphen_values = true)]
    value: Vec<Secret>,
}

impl SecretCommand {
    pub fn run(self, installation: &Installation) -> Result<()> {
        let (Self::Set(SecretName { name, key, value })
        | Self::Unset(SecretName { name, key, value })) = &self;
        ensure!(
            is_variable_name(key) && value.is_empty(),
            "give only a KEY of letters, digits and `_`. The value is read from a prompt or stdin"
        );
        match self {
            Self::Set(_) => set(name, key, installation),
            Self::Unset(_) => unset(name, key, installation),
        }
    }
}

pub(super) fn set(name: &str, key: &str, installation: &Installation) -> Result<()> {
    let value = read_secret(key)?;
    store::edit_secrets(name, installation, |secrets| {
        secrets.insert(key.into(), value)
    })?;
    installation.audit("secret", name, json!({"key": key, "set": true}))?;
    say(format_args!("Saved {key} for {name}."));
    if let Ok(policy) = installation.policy()
        && !policy.servers.contains_key(name)
    {
        warn(format_args!("there is no rule named {name} yet"));
    }
    Ok(())
}

fn unset(name: &str, key: &str, installation: &Installation) -> Result<()> {
    let old = store::edit_secrets(name, installation, |secrets| secrets.remove(key))?;
    ensure!(old.is_some(), "{name} has no secret named {key}");
    installation.audit("secret", name, json!({"key": key, "set": false}))?;
    say(format_args!("Deleted {key} for {name}."));
    Ok(())
}
