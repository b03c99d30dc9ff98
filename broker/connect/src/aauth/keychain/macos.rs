//! Generic passwords in the login keychain.

use security_framework::base::Result;
use security_framework::item::{ItemClass, ItemSearchOptions};
use security_framework::passwords::{get_generic_password, set_generic_password};

use super::SERVICE;

/// `errSecItemNotFound`.
const NOT_FOUND: i32 = -25300;

pub async fn read(account: &str) -> Result<Option<Vec<u8>>> {
    found(get_generic_password(SERVICE, account))
}

pub async fn create(account: &str, secret: &[u8]) -> Result<()> {
    set_generic_password(SERVICE, account, secret)
}

pub async fn first_account() -> Result<Option<String>> {
    let mut query = ItemSearchOptions::new();
    let items = found(
        query
            .class(ItemClass::generic_password())
            .service(SERVICE)
            .load_attributes(true)
            .search(),
    )?;
    Ok(items
        .iter()
        .flatten()
        .find_map(|item| item.simplify_dict()?.remove("acct")))
}

fn found<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.code() == NOT_FOUND => Ok(None),
        outcome => outcome.map(Some),
    }
}
