//! `broker gateway device`.

use anyhow::Context;
use broker_text::printable;
use serde_json::json;

use super::{Listing, Owner, change, only, user_named};
use crate::ids::DeviceId;
use crate::store::Store;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Confirm the code that a device's login shows
    Approve {
        user_code: String,
        /// Whose device it becomes
        #[arg(long, value_name = "NAME")]
        user: String,
    },
    /// List devices
    List {
        #[command(flatten)]
        owner: Owner,
        #[command(flatten)]
        listing: Listing,
    },
    /// Remove a device, with its keys and servers
    Remove {
        id: DeviceId,
        #[command(flatten)]
        owner: Owner,
    },
}

pub async fn run(store: &Store, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Approve { user_code, user } => {
            let user = user_named(store, &user).await?;
            let label = store.decide_login(&user_code, &user.id, true).await?;
            let label =
                label.context("no login waits with that code: run `broker ctl login` again")?;
            store
                .note(change("device.confirm", &user).named(&label))
                .await?;
            println!(
                "Confirmed \"{}\" as a device of {}.",
                printable(&label),
                printable(&user.name)
            );
        }
        Command::List { owner, listing } => {
            let mut rows = Vec::new();
            for user in owner.users(store).await? {
                rows.extend(store.devices(&user.id).await?.into_iter().map(|device| {
                    json!({
                        "user": user.name,
                        "id": device.id,
                        "label": device.label,
                        "os": device.os,
                        "version": device.client_version,
                        "logged_in": device.has_key,
                    })
                }));
            }
            listing.print(
                &["user", "id", "label", "os", "version", "logged_in"],
                &rows,
            )?;
        }
        Command::Remove { id, owner } => {
            let mut owners = Vec::new();
            for user in owner.users(store).await? {
                if store
                    .devices(&user.id)
                    .await?
                    .iter()
                    .any(|device| device.id == id)
                {
                    owners.push(user);
                }
            }
            let user = only(owners, "device", &id, "--user")?;
            store.remove_device(&user.id, &id).await?;
            store
                .note(change("device.remove", &user).on_device(&id))
                .await?;
        }
    }
    Ok(())
}
