//! The system's keychain, under the names that the AAuth reference tools use: service `aauth`, and
//! the agent URL as the account.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod system;

use std::fmt::Display;

use crate::error::invalid;
use crate::{Error, Result};

const SERVICE: &str = "aauth";

pub async fn read(account: &str) -> Result<Option<Vec<u8>>> {
    system::read(account).await.map_err(unusable)
}

pub async fn create(account: &str, secret: &[u8]) -> Result<()> {
    system::create(account, secret).await.map_err(unusable)
}

pub async fn first_account() -> Result<Option<String>> {
    system::first_account().await.map_err(unusable)
}

fn unusable(cause: impl Display) -> Error {
    invalid!("can't use the keychain ({cause}). Where there is none, pass --key-file")
}
