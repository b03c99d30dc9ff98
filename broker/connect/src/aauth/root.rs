//! Choosing the agent's long-lived key, which signs agent tokens and nothing else.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::identity::{Identity, read_json};
use super::keys::{Jwk, PrivateKey};
use super::{directory, keychain};
use crate::error::{Result, invalid};
use crate::web::{Web, describe_json_error};

pub const AGENT_DOCUMENT: &str = "aauth-agent.json";

pub struct RootKey {
    pub kid: String,
    pub key: PrivateKey,
    /// The same key, as it was stored.
    jwk: Jwk,
}

/// An agent's secret in the keychain.
#[derive(Serialize, Deserialize)]
pub struct KeychainEntry {
    pub current: String,
    pub keys: BTreeMap<String, Jwk>,
}

impl RootKey {
    /// Without a `kid`, the key goes by its thumbprint.
    pub fn new(kid: Option<String>, jwk: Jwk) -> Result<Self> {
        let key = jwk.private()?;
        let kid = kid.unwrap_or_else(|| key.public().thumbprint());
        Ok(Self { kid, key, jwk })
    }

    /// With its private part.
    pub fn to_jwk(&self) -> Jwk {
        let mut jwk = self.jwk.clone();
        jwk.kid = Some(self.kid.clone());
        jwk
    }

    /// A key that the agent publishes, under its published id; else one that the config names; else
    /// any.
    pub async fn choose(identity: &Identity, web: &Web) -> Result<Self> {
        if let Some(jwk) = &identity.saved_key {
            return Self::new(jwk.kid.clone(), jwk.clone());
        }
        let mut keys = local_keys(identity).await?;
        // The sorts are stable, so the later one decides and the earlier one breaks its ties.
        keys.sort_by_key(|root| !identity.configured_keys.contains_key(&root.kid));
        // We can sign without the published keys, so a site that is down or slow is no error.
        let published = directory::published_keys(web, &identity.issuer, AGENT_DOCUMENT);
        let published = tokio::time::timeout(Duration::from_secs(5), published).await;
        let published = published.ok().and_then(Result::ok).unwrap_or_default();
        let published_as =
            |root: &Self| published.iter().find(|(_, key)| *key == root.key.public());
        keys.sort_by_key(|root| published_as(root).is_none());
        let mut root = keys.into_iter().next().ok_or_else(|| {
            let agent = &identity.account;
            invalid!(
                "the keychain has no key for {agent}: pass --key-file, or run `broker connect init`"
            )
        })?;
        match published_as(&root) {
            Some((kid, _)) => root.kid.clone_from(kid),
            // The agent publishes keys, but none of ours, so no verifier would accept this one. If
            // the config names a hardware key, that is the likely cause, and the user is told so.
            None if !published.is_empty() && identity.key_file.is_none() => {
                refuse_hardware(identity)?
            }
            None => {}
        }
        Ok(root)
    }

    /// `None` if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let Some(jwk) = read_json::<Jwk>(path)? else {
            return Ok(None);
        };
        let root = Self::new(jwk.kid.clone(), jwk)
            .map_err(|cause| invalid!("can't use the key in {}: {cause}", path.display()))?;
        Ok(Some(root))
    }
}

async fn local_keys(identity: &Identity) -> Result<Vec<RootKey>> {
    if let Some(path) = &identity.key_file {
        let missing = || {
            invalid!(
                "{} is missing or empty: make a key with `broker connect init`",
                path.display()
            )
        };
        return Ok(vec![RootKey::read(path)?.ok_or_else(missing)?]);
    }
    let keys = in_keychain(&identity.account).await;
    if !keys.as_ref().is_ok_and(|keys| !keys.is_empty()) {
        refuse_hardware(identity)?;
    }
    keys
}

/// The agent's keys, with the current one first.
pub async fn in_keychain(account: &str) -> Result<Vec<RootKey>> {
    let Some(secret) = keychain::read(account).await? else {
        return Ok(Vec::new());
    };
    let damaged = |cause| invalid!("can't use the keychain's entry for {account}: {cause}");
    let entry: KeychainEntry = serde_json::from_slice(secret.expose())
        .map_err(|error| damaged(describe_json_error(&error)))?;
    let usable = |(kid, jwk): (String, Jwk)| RootKey::new(Some(kid), jwk).ok();
    let mut keys: Vec<_> = entry.keys.into_iter().filter_map(usable).collect();
    keys.sort_by_key(|root| root.kid != entry.current);
    if keys.is_empty() {
        Err(damaged("it has no Ed25519 or P-256 key".into()))
    } else {
        Ok(keys)
    }
}

/// Fails if the config names a key of this agent that is held in hardware.
fn refuse_hardware(identity: &Identity) -> Result<()> {
    match identity
        .configured_keys
        .values()
        .find(|key| key.backend != "software")
    {
        None => Ok(()),
        Some(key) => Err(invalid!(
            "the key of {} is held in hardware ({}), which is not supported. Make a software key with \
             `broker connect init`, and publish it beside that one",
            identity.account,
            key.backend
        )),
    }
}
