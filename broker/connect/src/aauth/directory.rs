//! Other parties' metadata and keys.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde::Deserialize;
use url::Url;

use super::jwt::Jwt;
use super::keys::{Jwk, PublicKey};
use crate::Result;
use crate::error::{excerpt, invalid};
use crate::web::{Web, named_by, now};

const KEEP_FOR: u64 = 24 * 3600;
const REFETCH_AFTER: u64 = 60;

#[derive(Deserialize)]
pub struct Metadata {
    issuer: String,
    jwks_uri: Option<String>,
    pub person_token_endpoint: Option<String>,
    pub auth_token_endpoint: Option<String>,
}

/// The document `name` of the server whose identifier is `issuer`.
pub async fn metadata(web: &Web, issuer: &str, name: &str) -> Result<(Url, Metadata)> {
    let place = format!("{issuer}/.well-known/{name}");
    let url = Url::parse(&place)
        .map_err(|_| invalid!("{} is not a server's identifier", excerpt(issuer)))?;
    match web.document::<Metadata>(url.clone()).await? {
        Some(metadata) if metadata.issuer == issuer => Ok((url, metadata)),
        Some(other) => Err(invalid!(
            "{url} names another issuer, {}",
            excerpt(&other.issuer)
        )),
        None => Err(invalid!("there is no document at {url}")),
    }
}

/// The usable keys that `issuer` publishes, with their ids.
pub async fn published_keys(
    web: &Web,
    issuer: &str,
    name: &str,
) -> Result<Vec<(String, PublicKey)>> {
    #[derive(Deserialize)]
    struct KeySet {
        keys: Vec<serde_json::Value>,
    }
    let (source, metadata) = metadata(web, issuer, name).await?;
    let url = named_by(
        &source,
        &metadata
            .jwks_uri
            .ok_or_else(|| invalid!("{source} has no jwks_uri"))?,
    )?;
    let set: KeySet = web
        .document(url.clone())
        .await?
        .ok_or_else(|| invalid!("there are no keys at {url}"))?;
    let usable = |key| {
        let jwk: Jwk = serde_json::from_value(key).ok()?;
        Some((jwk.kid.clone()?, jwk.public()?))
    };
    Ok(set.keys.into_iter().filter_map(usable).collect())
}

/// Issuers' keys, by issuer and document.
#[derive(Default)]
pub struct Directory(Mutex<HashMap<(String, String), Arc<Entry>>>);

struct Entry {
    keys: Vec<(String, PublicKey)>,
    expires: u64,
    /// Until then, an unknown key id is no reason to ask again.
    settled_until: u64,
}

impl Directory {
    /// Checks the signature of a token whose `iss` and `dwk` are already known to be the right ones.
    pub async fn verify(&self, web: &Web, token: &Jwt) -> Result<()> {
        let (issuer, name) = (&token.claims.iss, &token.claims.dwk);
        let find = |entry: &Entry| {
            entry
                .keys
                .iter()
                .find(|(kid, _)| *kid == token.header.kid)
                .cloned()
        };
        let id = (issuer.clone(), name.clone());
        let known = self
            .0
            .lock()
            .unwrap()
            .get(&id)
            .filter(|entry| now() < entry.expires)
            .cloned();
        let entry = match known {
            Some(entry) if find(&entry).is_some() || now() < entry.settled_until => entry,
            known => {
                let keys = published_keys(web, issuer, name).await?;
                let settled_until = if known.is_some() {
                    now() + REFETCH_AFTER
                } else {
                    0
                };
                let entry = Arc::new(Entry {
                    keys,
                    expires: now() + KEEP_FOR,
                    settled_until,
                });
                self.0.lock().unwrap().insert(id, entry.clone());
                entry
            }
        };
        match find(&entry).is_some_and(|(_, key)| token.is_signed_by(&key)) {
            true => Ok(()),
            false => Err(invalid!(
                "a token's signature is not by any key that {issuer} publishes"
            )),
        }
    }
}
