//! The agent's side of AAuth (draft-hardt-oauth-aauth-protocol-11).
//!
//! [`Agent`] is the signing client. The public modules do no I/O, and can be used on their own.

mod agent;
mod checks;
mod deferred;
mod directory;
pub mod headers;
mod identity;
pub(crate) mod init;
pub mod jwt;
mod keychain;
pub mod keys;
mod person;
mod root;
mod session;
pub mod signature;
#[cfg(test)]
mod vectors;

use http::HeaderMap;

pub use self::agent::Agent;
pub use self::identity::{Identity, Options, SavedAgent};

/// Whether a refusal comes from a server that speaks AAuth.
pub(crate) fn is_challenge(response: &HeaderMap) -> bool {
    let signs = [
        headers::REQUIREMENT,
        headers::SIGNATURE_ERROR,
        "accept-signature",
        "accept-signature-scheme",
    ];
    signs.into_iter().any(|name| response.contains_key(name))
}
