//! Making unguessable strings, and the form in which they are stored.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use broker_text::Secret;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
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

/// `secret` must be too long to guess, as a token is.
fn key_from(secret: &Secret) -> LessSafeKey {
    let material = format!("key {}", secret.expose());
    let bytes = digest::digest(&digest::SHA256, material.as_bytes());
    LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, bytes.as_ref()).expect("it has 256 bits"))
}

/// Encrypts `data` so that only who has `secret` can read it.
pub fn encrypt(secret: &Secret, mut data: Vec<u8>) -> String {
    let nonce = random::<NONCE_LEN>();
    key_from(secret)
        .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut data)
        .expect("it is far below the cipher's limit");
    BASE64_URL_SAFE_NO_PAD.encode([&nonce[..], &data].concat())
}

pub fn decrypt(secret: &Secret, encrypted: &str) -> Option<Vec<u8>> {
    let mut bytes = BASE64_URL_SAFE_NO_PAD.decode(encrypted).ok()?;
    let (nonce, data) = bytes.split_first_chunk_mut()?;
    let nonce = Nonce::assume_unique_for_key(*nonce);
    let plain = key_from(secret).open_in_place(nonce, Aad::empty(), data);
    Some(plain.ok()?.to_vec())
}
