//! One request-signing key, and everything that is bound to it.
//!
//! A new key voids every token that was issued for the old one, so they live and die together here.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::identity::Identity;
use super::jwt::{Claims, Confirmation, Jwt};
use super::keys::{PrivateKey, PublicKey, random};
use super::root::{AGENT_DOCUMENT, RootKey};
use crate::web::now;

pub struct Session {
    pub key: PrivateKey,
    identity: Arc<Identity>,
    root: RootKey,
    agent_token: Mutex<Arc<Jwt>>,
    /// By resource.
    grants: Mutex<HashMap<String, Grant>>,
}

/// What is shown to one resource, beyond the agent's own token.
#[derive(Clone, Default)]
pub struct Grant {
    /// A person token, until an auth token takes its place.
    pub token: Option<Arc<Jwt>>,
    /// The resource's own `AAuth-Access` value.
    pub access: Option<String>,
}

impl Session {
    pub fn new(identity: Arc<Identity>, root: RootKey) -> Self {
        let key = PrivateKey::generate(root.key.public().algorithm);
        let agent_token = Mutex::new(fresh_token(&identity, &root, &key));
        Self {
            key,
            identity,
            root,
            agent_token,
            grants: Mutex::default(),
        }
    }

    /// Whether 80% of the agent token's life has passed.
    pub fn is_due(&self) -> bool {
        is_due(&self.agent_token.lock().unwrap())
    }

    /// A flow keeps one key to its end, so a token that runs out meanwhile is renewed for the same key.
    pub fn agent_token(&self) -> Arc<Jwt> {
        let mut token = self.agent_token.lock().unwrap();
        if is_due(&token) {
            *token = fresh_token(&self.identity, &self.root, &self.key);
        }
        token.clone()
    }

    pub fn grant(&self, resource: &str) -> Grant {
        let mut grant = self
            .grants
            .lock()
            .unwrap()
            .get(resource)
            .cloned()
            .unwrap_or_default();
        grant.token.take_if(|token| {
            let Claims { iat, exp, .. } = token.claims;
            now() + (exp.saturating_sub(iat) / 5).min(60) >= exp
        });
        grant
    }

    pub fn change(&self, resource: &str, change: impl FnOnce(&mut Grant)) {
        change(
            self.grants
                .lock()
                .unwrap()
                .entry(resource.into())
                .or_default(),
        );
    }

    /// Drops what was refused, but not what another call has obtained since.
    pub fn forget(&self, resource: &str, refused: &Grant) {
        self.change(resource, |grant| {
            grant.token.take_if(|token| {
                refused
                    .token
                    .as_ref()
                    .is_some_and(|old| Arc::ptr_eq(old, token))
            });
            grant
                .access
                .take_if(|access| refused.access.as_ref() == Some(access));
        });
    }
}

fn is_due(token: &Jwt) -> bool {
    let Claims { iat, exp, .. } = token.claims;
    !(iat..iat + (exp - iat) * 4 / 5).contains(&now())
}

fn fresh_token(identity: &Identity, root: &RootKey, key: &PrivateKey) -> Arc<Jwt> {
    let jti = uuid::Builder::from_random_bytes(random())
        .into_uuid()
        .to_string();
    Arc::new(mint(identity, root, &key.public(), jti, now()))
}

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
