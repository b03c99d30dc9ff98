//! Other parties' metadata and keys.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde::Deserialize;
use url::Url;

use super::jwt::Jwt;
use super::keys::{Jwk, PublicKey};
use crate::error::{Result, excerpt, invalid};
use crate::web::{Web, check_supplied_url, now};

/// For how many seconds an issuer's keys are cached.
const KEEP_FOR: u64 = 24 * 3600;
/// The least number of seconds between fetches that an unknown key id causes.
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
    let url = check_supplied_url(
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
pub struct KeyCache(Mutex<HashMap<(String, String), Arc<CachedKeys>>>);

struct CachedKeys {
    keys: Vec<(String, PublicKey)>,
    expires: u64,
    /// Until then, an unknown key id is no reason to ask again.
    no_refetch_until: u64,
}

impl CachedKeys {
    fn find(&self, kid: &str) -> Option<&PublicKey> {
        let (_, key) = self.keys.iter().find(|(known, _)| known == kid)?;
        Some(key)
    }
}

impl KeyCache {
    /// Checks the signature of a token whose `iss` and `dwk` are already known to be the right
    /// ones.
    pub async fn verify(&self, web: &Web, token: &Jwt) -> Result<()> {
        let issuer = &token.claims.iss;
        let kid = &token.header.kid;
        let keys = self.keys(web, issuer, &token.claims.dwk, kid).await?;
        if keys.find(kid).is_some_and(|key| token.is_signed_by(key)) {
            return Ok(());
        }
        Err(invalid!(
            "a token's signature is not by any key that {issuer} publishes"
        ))
    }

    /// The issuer's keys. They are fetched again if `kid` is not among them, as after a key
    /// rotation.
    async fn keys(
        &self,
        web: &Web,
        issuer: &str,
        document: &str,
        kid: &str,
    ) -> Result<Arc<CachedKeys>> {
        let id = (issuer.to_owned(), document.to_owned());
        let cached = self.0.lock().unwrap().get(&id).cloned();
        let cached = cached.filter(|cached| now() < cached.expires);
        if let Some(cached) = &cached
            && (cached.find(kid).is_some() || now() < cached.no_refetch_until)
        {
            return Ok(cached.clone());
        }
        let keys = published_keys(web, issuer, document).await?;
        let is_refetch = cached.is_some();
        let fetched = Arc::new(CachedKeys {
            keys,
            expires: now() + KEEP_FOR,
            no_refetch_until: if is_refetch { now() + REFETCH_AFTER } else { 0 },
        });
        self.0.lock().unwrap().insert(id, fetched.clone());
        Ok(fetched)
    }
}
