//! `broker connect init`: a key for a new agent, and the two documents that make it known.

use std::collections::BTreeMap;
use std::path::Path;

use broker_disk::files;
use broker_text::Secret;
use ordermap::OrderMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::identity::{Config, Identity, Options, read_json};
use super::keychain;
use super::keys::Jwk;
use super::root::{self, AGENT_DOCUMENT, KeychainEntry, RootKey};
use crate::error::{Result, invalid};

/// Returns what to tell the user. It can be run again: no key is ever replaced or unpublished.
pub async fn init(options: &Options, site: &Path) -> Result<String> {
    if options.agent_url.is_none() {
        return Err(invalid!(
            "name the site that will publish the agent's key, with --agent-url"
        ));
    }
    let identity = Identity::find(options).await?;
    let folder = site.join(".well-known");
    let metadata_path = folder.join(AGENT_DOCUMENT);
    let keys_path = folder.join("jwks.json");
    let mut metadata = read_object(&metadata_path)?;
    let mut key_set = read_object(&keys_path)?;
    if metadata
        .get("issuer")
        .is_some_and(|issuer| *issuer != identity.issuer)
    {
        return Err(invalid!(
            "{} is another agent's: choose a different --out",
            metadata_path.display()
        ));
    }
    let (root, is_new) = find_or_make_key(&identity).await?;

    let mut published = key_set["keys"].as_array().cloned().unwrap_or_default();
    let is_ours = |key: &Value| {
        Jwk::deserialize(key).is_ok_and(|jwk| jwk.public() == Some(root.key.public()))
    };
    if !published.iter().any(is_ours) {
        let mut public = json!(root.key.public().to_jwk());
        public["kid"] = json!(root.kid);
        public["use"] = json!("sig");
        published.push(public);
    }
    key_set["keys"] = published.into();
    metadata["issuer"] = json!(identity.issuer);
    metadata["jwks_uri"] = json!(format!("{}/.well-known/jwks.json", identity.issuer));
    // Made here with the usual mode, since a web server has to enter it. `write` would make it
    // private.
    std::fs::create_dir_all(&folder).map_err(files::FileError::io(&folder))?;
    write(&keys_path, &key_set, 0o644)?;
    write(&metadata_path, &metadata, 0o644)?;
    add_to_config(&identity, &root)?;

    let place = identity
        .key_file
        .as_ref()
        .map_or("the keychain".into(), |path| path.display().to_string());
    Ok(format!(
        "{} key of {} in {place}.\nPublish these two files at {}/.well-known/:\n  {}\n  {}",
        if is_new { "Put the new" } else { "Kept the" },
        identity.id,
        identity.issuer,
        metadata_path.display(),
        keys_path.display()
    ))
}

/// The agent's key, and whether it had to be made.
async fn find_or_make_key(identity: &Identity) -> Result<(RootKey, bool)> {
    let existing = match &identity.key_file {
        Some(path) => RootKey::read(path)?,
        None => root::in_keychain(&identity.account)
            .await?
            .into_iter()
            .next(),
    };
    if let Some(root) = existing {
        return Ok((root, false));
    }
    let mut jwk = Jwk::generate();
    let root = RootKey::new(None, jwk.clone())?;
    let kid = root.kid.clone();
    jwk.kid = Some(kid.clone());
    match &identity.key_file {
        Some(path) => write(
            &std::path::absolute(path).map_err(files::FileError::io(path))?,
            &jwk,
            0o600,
        )?,
        None => {
            let entry = KeychainEntry {
                current: kid.clone(),
                keys: BTreeMap::from([(kid.clone(), jwk)]),
            };
            let secret = Secret::new(serde_json::to_vec(&entry).expect("plain data"));
            keychain::create(&identity.account, &secret).await?;
        }
    }
    Ok((root, true))
}

/// Adds the agent to `config.json`. The first agent there is the default, so their order is kept.
fn add_to_config(identity: &Identity, root: &RootKey) -> Result<()> {
    #[derive(Default, Serialize, Deserialize)]
    struct Whole {
        #[serde(default)]
        agents: OrderMap<String, Map<String, Value>>,
        #[serde(flatten)]
        rest: Map<String, Value>,
    }
    let path = Config::path();
    let _lock = files::lock(&path)?;
    let mut config: Whole = read_json(&path)?.unwrap_or_default();
    let agent = config.agents.entry(identity.account.clone()).or_default();
    agent.insert("agentId".into(), json!(identity.id));
    if let Some(server) = &identity.person_server {
        agent.insert("personServerUrl".into(), json!(server));
    }
    let keys = agent.entry("keys").or_insert(json!({}));
    if identity.key_file.is_none() && keys[&root.kid].is_null() {
        let algorithm = root.key.public().algorithm.name();
        let kid = &root.kid;
        keys[kid] = json!({
            "backend": "software",
            "algorithm": algorithm,
            "keyId": kid,
            "deviceLabel": "broker",
        });
    }
    write(&path, &config, 0o600)
}

fn read_object(path: &Path) -> Result<Value> {
    Ok(Value::Object(read_json(path)?.unwrap_or_default()))
}

fn write(path: &Path, content: &impl Serialize, mode: u32) -> Result<()> {
    let text = serde_json::to_string_pretty(content).expect("plain data") + "\n";
    Ok(files::replace(path, text.as_bytes(), mode)?)
}
