//! What an agent must check in the tokens that it is handed, apart from their signatures.

use super::jwt::Jwt;
use super::keys::PublicKey;
use crate::error::{Result, invalid};

pub const PERSON_DOCUMENT: &str = "aauth-person.json";

/// The parties to one flow.
pub struct Parties<'a> {
    pub resource: &'a str,
    pub person_server: &'a str,
    pub key: PublicKey,
    pub now: u64,
}

impl Parties<'_> {
    pub fn person_token(&self, token: &Jwt) -> Result<()> {
        let claims = &token.claims;
        self.require(
            "person",
            token,
            &[
                ("dwk", claims.dwk == PERSON_DOCUMENT),
                ("iss", claims.iss == self.person_server),
                ("aud", claims.aud.as_deref() == Some(self.resource)),
                ("cnf", self.is_bound(token)),
            ],
        )
    }

    /// `presented` is the person or auth token that the resource answered with this one.
    pub fn resource_token(&self, token: &Jwt, presented: &Jwt) -> Result<()> {
        let claims = &token.claims;
        // Resources written for the draft of August 2026 give `presented_jti` another name, or name
        // the person token in it even when they were shown an auth token. So it is checked only if
        // it is there and a person token was shown. Other cases are left to the person server.
        let names_presented = presented.header.typ != "aa-person+jwt"
            || claims
                .presented_jti
                .as_ref()
                .is_none_or(|jti| *jti == presented.claims.jti);
        self.require(
            "resource",
            token,
            &[
                ("dwk", claims.dwk == "aauth-resource.json"),
                ("iss", claims.iss == self.resource),
                ("aud", claims.aud.is_some()),
                ("agent_jkt", claims.agent_jkt == Some(self.key.thumbprint())),
                ("ps", claims.ps.as_deref() == Some(self.person_server)),
                ("sub", claims.sub == presented.claims.sub),
                ("presented_jti", names_presented),
            ],
        )
    }

    pub fn auth_token(&self, token: &Jwt, resource_token: &Jwt) -> Result<()> {
        let claims = &token.claims;
        let document = if claims.iss == self.person_server {
            PERSON_DOCUMENT
        } else {
            "aauth-access.json"
        };
        self.require(
            "auth",
            token,
            &[
                (
                    "iss",
                    resource_token.claims.aud.as_ref() == Some(&claims.iss),
                ),
                ("dwk", claims.dwk == document),
                ("aud", claims.aud.as_deref() == Some(self.resource)),
                ("cnf", self.is_bound(token)),
                ("sub", claims.sub == resource_token.claims.sub),
            ],
        )
    }

    /// Whether the token is bound to our request-signing key.
    fn is_bound(&self, token: &Jwt) -> bool {
        let confirmed = token.claims.cnf.as_ref().and_then(|cnf| cnf.jwk.public());
        confirmed.as_ref() == Some(&self.key)
    }

    /// Checks `exp` and `typ`, then each of `checks`: the name of a claim, and whether it is right.
    fn require(&self, kind: &str, token: &Jwt, checks: &[(&str, bool)]) -> Result<()> {
        if token.claims.exp <= self.now {
            return Err(invalid!(
                "the {kind} token has expired (`exp`). Is this machine's clock right?"
            ));
        }
        let typ = [("typ", token.header.typ == format!("aa-{kind}+jwt"))];
        match typ.iter().chain(checks).find(|(_, holds)| !holds) {
            Some((claim, _)) => Err(invalid!(
                "the {kind} token is not for this flow: its `{claim}` is wrong"
            )),
            None => Ok(()),
        }
    }
}
