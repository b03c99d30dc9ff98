//! AAuth's tokens, as compact JWTs.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use broker_text::Secret;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::keys::{Jwk, PrivateKey, PublicKey};

#[derive(Serialize, Deserialize)]
pub struct Header {
    pub alg: String,
    pub typ: String,
    pub kid: String,
}

/// The claims that an agent writes or checks, of all four kinds of token.
#[derive(Default, Serialize, Deserialize)]
pub struct Claims {
    pub iss: String,
    /// The name of the issuer's metadata document under `/.well-known/`.
    pub dwk: String,
    pub sub: String,
    pub jti: String,
    /// The key that must sign the requests which carry this token.
    pub cnf: Option<Confirmation>,
    pub iat: u64,
    pub exp: u64,
    /// The person server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ps: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aud: Option<String>,
    /// The thumbprint of the agent's request-signing key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_jkt: Option<String>,
    /// In a resource token, the `jti` of the token that the resource was shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub presented_jti: Option<String>,
    /// In a resource token, whom the authorization is for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub login_hint: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Confirmation {
    pub jwk: Jwk,
}

/// A token that has been read, but not verified.
pub struct Jwt {
    pub header: Header,
    pub claims: Claims,
    text: Secret,
    /// The signature covers this many bytes of `text`: the header, a dot, and the claims.
    signed_length: usize,
    signature: Vec<u8>,
}

impl Jwt {
    /// `None` unless `text` is three base64url parts with the members that every AAuth token has.
    pub fn parse(text: &str) -> Option<Self> {
        fn part<T: DeserializeOwned>(text: &str) -> Option<T> {
            serde_json::from_slice(&BASE64.decode(text).ok()?).ok()
        }
        let (signed, signature) = text.rsplit_once('.')?;
        let (header, claims) = signed.split_once('.')?;
        Some(Self {
            header: part(header)?,
            claims: part(claims)?,
            signature: BASE64.decode(signature).ok()?,
            signed_length: signed.len(),
            text: text.into(),
        })
    }

    pub fn sign(typ: &str, kid: &str, claims: Claims, key: &PrivateKey) -> Self {
        fn part(value: &impl Serialize) -> String {
            BASE64.encode(serde_json::to_vec(value).expect("plain data"))
        }
        let header = Header {
            alg: key.public().algorithm.name().into(),
            typ: typ.into(),
            kid: kid.into(),
        };
        let signed = format!("{}.{}", part(&header), part(&claims));
        let signature = key.sign(signed.as_bytes());
        let text = Secret::new(format!("{signed}.{}", BASE64.encode(&signature)));
        Self {
            header,
            claims,
            text,
            signed_length: signed.len(),
            signature,
        }
    }

    /// The algorithm is the key's: the header only has to agree, so `none` and `HS256` never pass.
    pub fn is_signed_by(&self, key: &PublicKey) -> bool {
        self.header.alg == key.algorithm.name()
            && key.verifies(
                &self.text.expose().as_bytes()[..self.signed_length],
                &self.signature,
            )
    }

    /// The token as it is sent. It holds only base64url characters and dots.
    pub fn text(&self) -> &Secret {
        &self.text
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::keys::Algorithm;
    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_changed_token_never_verifies(sub in ".{0,20}", at: prop::sample::Index, other in "[ -~]") {
            let key = PrivateKey::generate(Algorithm::Ed25519);
            let token = Jwt::sign("t", "k", Claims { sub, ..Claims::default() }, &key);
            let mut text = token.text().expose().clone();
            let at = at.index(text.len());
            text.replace_range(at..=at, &other);
            let verifies = Jwt::parse(&text).is_some_and(|read| read.is_signed_by(&key.public()));
            prop_assert_eq!(verifies, text == *token.text().expose());
        }
    }
}
