//! `broker gateway device`.

use broker_text::printable;
use serde_json::json;

use super::listing::time;
use super::{Listing, Owner, editor, explain, only, user_named};
use crate::edits::Actor;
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
            let label = editor(store)
                .decide_login(Actor::Operator, &user.id, &user_code, true)
                .await;
            let hint = "no login waits with that code: run `broker ctl login` again";
            let label = label.map_err(|error| explain(error, hint))?;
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
                        "seen": device.seen_at.map(time),
                    })
                }));
            }
            listing.print(
                &["user", "id", "label", "os", "version", "logged_in", "seen"],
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
            editor(store)
                .remove_device(Actor::Operator, &user.id, &id)
                .await?;
        }
    }
    Ok(())
}
