//! Ed25519 and P-256 keys, and their JWK form.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use broker_text::Secret;
use ring::digest::{SHA256, digest};
use ring::rand::{SecureRandom, SystemRandom};
use ring::signature::{
    ECDSA_P256_SHA256_FIXED, ECDSA_P256_SHA256_FIXED_SIGNING as P256, ED25519, EcdsaKeyPair,
    Ed25519KeyPair, KeyPair, UnparsedPublicKey,
};
use serde::{Deserialize, Serialize};

use crate::error::{Result, invalid};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Algorithm {
    Ed25519,
    Es256,
}

impl Algorithm {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ed25519 => "Ed25519",
            Self::Es256 => "ES256",
        }
    }
}

/// A JWK as it is written, unchecked. A private one has `d`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Jwk {
    crv: String,
    x: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    y: Option<String>,
    kty: String,
    alg: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    d: Option<Secret>,
}

impl Jwk {
    /// A new private Ed25519 key.
    pub fn generate() -> Self {
        let seed = random::<32>();
        Self {
            d: Some(Secret::new(BASE64.encode(seed))),
            ..PrivateKey::from_seed(seed).public().to_jwk()
        }
    }

    /// The public key, whatever `alg` says. The user's own keys may date from before AAuth required
    /// `alg`.
    pub fn point(&self) -> Option<PublicKey> {
        let coordinate = |text: &str| BASE64.decode(text).ok().filter(|bytes| bytes.len() == 32);
        let x = coordinate(&self.x)?;
        match (self.kty.as_str(), self.crv.as_str()) {
            ("OKP", "Ed25519") => Some(PublicKey {
                algorithm: Algorithm::Ed25519,
                bytes: x,
            }),
            ("EC", "P-256") => {
                // 4 marks an uncompressed point (SEC 1).
                let bytes = [vec![4], x, coordinate(self.y.as_ref()?)?].concat();
                Some(PublicKey {
                    algorithm: Algorithm::Es256,
                    bytes,
                })
            }
            _ => None,
        }
    }

    /// A peer's key. Its `alg` must be there, and agree with the curve.
    pub fn public(&self) -> Option<PublicKey> {
        self.point().filter(|key| key.algorithm.name() == self.alg)
    }

    pub fn private(&self) -> Result<PrivateKey> {
        let public = self
            .point()
            .ok_or_else(|| invalid!("it is not an Ed25519 or P-256 JWK"))?;
        let d = self.d.as_ref().and_then(|d| BASE64.decode(d.expose()).ok());
        let d = d.ok_or_else(|| invalid!("it has no private part (`d`)"))?;
        let pair = match public.algorithm {
            Algorithm::Ed25519 => {
                Ed25519KeyPair::from_seed_and_public_key(&d, &public.bytes).map(Pair::Ed25519)
            }
            Algorithm::Es256 => EcdsaKeyPair::from_private_key_and_public_key(
                &P256,
                &d,
                &public.bytes,
                &SystemRandom::new(),
            )
            .map(Pair::Es256),
        };
        pair.map(PrivateKey)
            .map_err(|_| invalid!("its private and public parts don't belong together"))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct PublicKey {
    pub algorithm: Algorithm,
    /// For P-256, an uncompressed point.
    bytes: Vec<u8>,
}

impl PublicKey {
    pub fn to_jwk(&self) -> Jwk {
        let (kty, crv, x, y) = match self.algorithm {
            Algorithm::Ed25519 => ("OKP", "Ed25519", &self.bytes[..], None),
            Algorithm::Es256 => (
                "EC",
                "P-256",
                &self.bytes[1..33],
                Some(BASE64.encode(&self.bytes[33..])),
            ),
        };
        let alg = self.algorithm.name().into();
        Jwk {
            crv: crv.into(),
            x: BASE64.encode(x),
            y,
            kty: kty.into(),
            alg,
            kid: None,
            d: None,
        }
    }

    /// The SHA-256 thumbprint of RFC 7638.
    pub fn thumbprint(&self) -> String {
        let Jwk { crv, kty, x, y, .. } = self.to_jwk();
        let y = y.map(|y| format!(r#","y":"{y}""#)).unwrap_or_default();
        BASE64.encode(digest(
            &SHA256,
            format!(r#"{{"crv":"{crv}","kty":"{kty}","x":"{x}"{y}}}"#).as_bytes(),
        ))
    }

    pub fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        let key = match self.algorithm {
            Algorithm::Ed25519 => UnparsedPublicKey::new(&ED25519, &self.bytes),
            Algorithm::Es256 => UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, &self.bytes),
        };
        key.verify(message, signature).is_ok()
    }
}

pub struct PrivateKey(Pair);

enum Pair {
    Ed25519(Ed25519KeyPair),
    Es256(EcdsaKeyPair),
}

impl PrivateKey {
    /// A key that can't be exported.
    pub fn generate(algorithm: Algorithm) -> Self {
        if algorithm == Algorithm::Ed25519 {
            return Self::from_seed(random());
        }
        let source = SystemRandom::new();
        let document = EcdsaKeyPair::generate_pkcs8(&P256, &source).expect(RANDOMNESS);
        Self(Pair::Es256(
            EcdsaKeyPair::from_pkcs8(&P256, document.as_ref(), &source).expect("ring's own key"),
        ))
    }

    fn from_seed(seed: [u8; 32]) -> Self {
        Self(Pair::Ed25519(
            Ed25519KeyPair::from_seed_unchecked(&seed).expect("any 32 bytes are a seed"),
        ))
    }

    pub fn public(&self) -> PublicKey {
        let (algorithm, bytes) = match &self.0 {
            Pair::Ed25519(pair) => (Algorithm::Ed25519, pair.public_key().as_ref()),
            Pair::Es256(pair) => (Algorithm::Es256, pair.public_key().as_ref()),
        };
        PublicKey {
            algorithm,
            bytes: bytes.into(),
        }
    }

    /// 64 bytes. For P-256 they are r and s.
    pub fn sign(&self, message: &[u8]) -> Vec<u8> {
        let signature = match &self.0 {
            Pair::Ed25519(pair) => pair.sign(message),
            Pair::Es256(pair) => pair.sign(&SystemRandom::new(), message).expect(RANDOMNESS),
        };
        signature.as_ref().to_vec()
    }
}

const RANDOMNESS: &str = "the system has randomness";

pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect(RANDOMNESS);
    bytes
}
