//! `broker gateway server`.

use serde_json::json;

use super::{Listing, Owner, editor, only};
use crate::edits::Actor;
use crate::ids::DeviceId;
use crate::store::{Store, StoredServer};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Approve a server that a device has asked for
    Approve(Choice),
    /// Turn down a request. A server that was approved before gets that command back
    Decline(Choice),
    /// List servers, and requests for them
    List {
        #[command(flatten)]
        owner: Owner,
        #[command(flatten)]
        listing: Listing,
    },
    /// Remove a server or a request, with its values
    Remove(Choice),
}

#[derive(clap::Args)]
pub struct Choice {
    /// The server's name on its device
    name: String,
    #[command(flatten)]
    owner: Owner,
    /// Only on this device
    #[arg(long, value_name = "ID")]
    device: Option<DeviceId>,
}

impl Choice {
    async fn find(&self, store: &Store) -> anyhow::Result<StoredServer> {
        let mut found = Vec::new();
        for user in self.owner.users(store).await? {
            let servers = store.servers(&user.id, self.device.as_ref()).await?;
            found.extend(servers.into_iter().filter(|it| it.name == self.name));
        }
        only(found, "server", &self.name, "--user and --device")
    }
}

pub async fn run(store: &Store, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Approve(choice) => {
            let server = choice.find(store).await?;
            editor(store)
                .approve_server(Actor::Operator, server.id, &server.fingerprint())
                .await?;
            println!("Approved {}: {}", server.name, server.command_line());
        }
        Command::Decline(choice) => {
            let server = choice.find(store).await?;
            editor(store)
                .decline_server(Actor::Operator, server.id, &server.fingerprint())
                .await?;
        }
        Command::List { owner, listing } => {
            let mut rows = Vec::new();
            for user in owner.users(store).await? {
                rows.extend(
                    store
                        .servers(&user.id, None)
                        .await?
                        .into_iter()
                        .map(|server| {
                            let state = match (server.approved, server.enabled) {
                                (false, _) => "pending",
                                (true, true) => "approved",
                                (true, false) => "disabled",
                            };
                            json!({
                                "user": user.name,
                                "device": server.device,
                                "name": server.name,
                                "path": format!("/mcp/{}", server.slug),
                                "state": state,
                                "command": server.command_line(),
                            })
                        }),
                );
            }
            listing.print(
                &["user", "device", "name", "path", "state", "command"],
                &rows,
            )?;
        }
        Command::Remove(choice) => {
            let server = choice.find(store).await?;
            editor(store)
                .remove_server(Actor::Operator, server.id)
                .await?;
        }
    }
    Ok(())
}
