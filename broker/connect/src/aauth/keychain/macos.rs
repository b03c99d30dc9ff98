//! Generic passwords in the login keychain.

use security_framework::base::Result;
use security_framework::item::{ItemClass, ItemSearchOptions};
use security_framework::passwords::{get_generic_password, set_generic_password};

/// `errSecItemNotFound`.
const NOT_FOUND: i32 = -25300;

pub async fn read(service: &str, account: &str) -> Result<Option<Vec<u8>>> {
    none_if_not_found(get_generic_password(service, account))
}

pub async fn create(service: &str, account: &str, secret: &[u8]) -> Result<()> {
    set_generic_password(service, account, secret)
}

pub async fn first_account(service: &str) -> Result<Option<String>> {
    let outcome = ItemSearchOptions::new()
        .class(ItemClass::generic_password())
        .service(service)
        .load_attributes(true)
        .search();
    let items = none_if_not_found(outcome)?.unwrap_or_default();
    Ok(items
        .iter()
        .find_map(|item| item.simplify_dict()?.remove("acct")))
}

fn none_if_not_found<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.code() == NOT_FOUND => Ok(None),
        outcome => outcome.map(Some),
    }
}
