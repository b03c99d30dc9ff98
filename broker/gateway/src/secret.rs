//! Making unguessable strings, and the form in which they are stored.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use broker_text::Secret;
use ring::digest;
use ring::rand::{SecureRandom, SystemRandom};

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new()
        .fill(&mut bytes)
        .expect("the system provides randomness");
    bytes
}

/// A row's id. It isn't secret, and is safe in a URL and on a command line.
pub fn id() -> String {
    format!("{:016x}", u64::from_be_bytes(random()))
}

/// 256 random bits after a prefix that tells people and secret scanners what they have found.
pub fn token(prefix: &str) -> Secret {
    format!("{prefix}_{}", BASE64_URL_SAFE_NO_PAD.encode(random::<32>())).into()
}

/// A token is too long to guess, so a fast hash protects it as well as a slow one would.
pub fn hash(token: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(digest::digest(&digest::SHA256, token.as_bytes()))
}

/// Whether `text` could have come from [`hash`], which is also PKCE's method S256.
pub fn is_hash(text: &str) -> bool {
    BASE64_URL_SAFE_NO_PAD
        .decode(text)
        .is_ok_and(|bytes| bytes.len() == digest::SHA256_OUTPUT_LEN)
}

/// Compares hashes, so that the time taken says nothing about either secret.
pub fn same(a: &str, b: &str) -> bool {
    hash(a) == hash(b)
}
