//! One request-signing key, and everything that is bound to it.
//!
//! A new key voids every token that was issued for the old one, so they live and die together here.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use broker_text::Secret;

use super::identity::Identity;
use super::jwt::{Claims, Confirmation, Jwt};
use super::keys::{PrivateKey, PublicKey, random};
use super::root::{AGENT_DOCUMENT, RootKey};
use crate::web::now;

pub struct SigningSession {
    pub key: PrivateKey,
    identity: Arc<Identity>,
    pub root: RootKey,
    agent_token: Mutex<Arc<Jwt>>,
    by_resource: Mutex<HashMap<String, ResourceTokens>>,
}

/// What is presented to one resource, beyond the agent's own token.
#[derive(Clone, Default)]
pub struct ResourceTokens {
    /// A person token, until an auth token takes its place.
    pub token: Option<Arc<Jwt>>,
    /// The resource's own `AAuth-Access` value.
    pub access: Option<Secret>,
}

impl SigningSession {
    pub fn new(identity: Arc<Identity>, root: RootKey) -> Self {
        let key = PrivateKey::generate(root.key.public().algorithm);
        let agent_token = Mutex::new(fresh_token(&identity, &root, &key));
        Self {
            key,
            identity,
            root,
            agent_token,
            by_resource: Mutex::default(),
        }
    }

    /// Whether 80% of the agent token's life has passed.
    pub fn is_due(&self) -> bool {
        is_due(&self.agent_token.lock().unwrap())
    }

    /// A flow keeps one key to its end, so a token that runs out meanwhile is renewed for the same
    /// key.
    pub fn agent_token(&self) -> Arc<Jwt> {
        let mut token = self.agent_token.lock().unwrap();
        if is_due(&token) {
            *token = fresh_token(&self.identity, &self.root, &self.key);
        }
        token.clone()
    }

    /// The tokens to present to `resource`, without one that is about to expire.
    pub fn tokens_for(&self, resource: &str) -> ResourceTokens {
        let mut tokens = self
            .by_resource
            .lock()
            .unwrap()
            .get(resource)
            .cloned()
            .unwrap_or_default();
        if tokens.token.as_deref().is_some_and(is_about_to_expire) {
            tokens.token = None;
        }
        tokens
    }

    pub fn update_tokens(&self, resource: &str, update: impl FnOnce(&mut ResourceTokens)) {
        let mut by_resource = self.by_resource.lock().unwrap();
        update(by_resource.entry(resource.into()).or_default());
    }

    /// Drops what was refused, but not what another call has obtained since.
    pub fn forget(&self, resource: &str, refused: &ResourceTokens) {
        self.update_tokens(resource, |tokens| {
            if let (Some(current), Some(refused)) = (&tokens.token, &refused.token)
                && Arc::ptr_eq(current, refused)
            {
                tokens.token = None;
            }
            if tokens.access == refused.access {
                tokens.access = None;
            }
        });
    }
}

/// Whether the token is in the last fifth of its life, and in its last five minutes. An auth token
/// expires with the token that was presented for it, and consent may take a while.
fn is_about_to_expire(token: &Jwt) -> bool {
    let Claims { iat, exp, .. } = token.claims;
    let margin = (exp.saturating_sub(iat) / 5).min(300);
    now() + margin >= exp
}

fn is_due(token: &Jwt) -> bool {
    let Claims { iat, exp, .. } = token.claims;
    let now = now();
    // After the clock has been set back, peers would take the token for one from the future.
    now < iat || now >= iat + (exp - iat) * 4 / 5
}

fn fresh_token(identity: &Identity, root: &RootKey, key: &PrivateKey) -> Arc<Jwt> {
    let jti = uuid::Builder::from_random_bytes(random())
        .into_uuid()
        .to_string();
    Arc::new(mint(identity, root, &key.public(), jti, now()))
}

/// An agent token, in which the `root` key vouches for the request-signing `key`.
pub fn mint(identity: &Identity, root: &RootKey, key: &PublicKey, jti: String, iat: u64) -> Jwt {
    let claims = Claims {
        iss: identity.issuer.clone(),
        dwk: AGENT_DOCUMENT.into(),
        sub: identity.id.clone(),
        jti,
        cnf: Some(Confirmation { jwk: key.to_jwk() }),
        iat,
        exp: iat + identity.token_lifetime,
        ps: identity.person_server.clone(),
        ..Claims::default()
    };
    Jwt::sign("aa-agent+jwt", &root.kid, claims, &root.key)
}
