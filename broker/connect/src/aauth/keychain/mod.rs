//! The system's keychain, under the names that the AAuth reference tools use: service `aauth`, and
//! the agent URL as the account.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod system;

use std::fmt::Display;

use broker_text::Secret;

use crate::error::{Error, Result, invalid};

const SERVICE: &str = "aauth";

pub async fn read(account: &str) -> Result<Option<Secret<Vec<u8>>>> {
    let secret = system::read(SERVICE, account).await.map_err(unusable)?;
    Ok(secret.map(Secret::new))
}

pub async fn create(account: &str, secret: &Secret<Vec<u8>>) -> Result<()> {
    system::create(SERVICE, account, secret.expose())
        .await
        .map_err(unusable)
}

/// The agent URL of some entry, for a user who has named none.
pub async fn first_account() -> Result<Option<String>> {
    system::first_account(SERVICE).await.map_err(unusable)
}

fn unusable(cause: impl Display) -> Error {
    invalid!("can't use the keychain ({cause}). Where there is none, pass --key-file")
}
