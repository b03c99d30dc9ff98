//! `broker gateway server`.

use std::io::{self, IsTerminal};

use broker_text::printable;
use serde_json::json;

use super::{Listing, Owner, editor, explain, only, user_named};
use crate::edits::{Actor, With};
use crate::ids::{DeviceId, UserId};
use crate::store::{Store, StoredServer};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Approve a server that a device has asked for
    Approve {
        #[command(flatten)]
        choice: Choice,
        /// Approve only if the command is this one, as `list` shows it. Without this, a terminal is asked
        #[arg(long, value_name = "LINE")]
        command: Option<String>,
    },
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
    /// Let another user call a server whose rule is shareable. It is in their clients at once
    Share {
        #[command(flatten)]
        share: ShareChoice,
        /// Share only this tool (repeatable)
        #[arg(long, value_name = "TOOL")]
        tool: Vec<String>,
    },
    /// End a share, with its calls and instances
    Unshare(ShareChoice),
}

#[derive(clap::Args)]
pub struct ShareChoice {
    #[command(flatten)]
    server: Choice,
    /// A user's name, or `everyone`
    #[arg(long, value_name = "USER|everyone")]
    with: String,
}

impl ShareChoice {
    /// `None` for everyone.
    async fn colleague(&self, store: &Store) -> anyhow::Result<Option<UserId>> {
        if store.means_everyone(&self.with).await? {
            return Ok(None);
        }
        Ok(Some(user_named(store, &self.with).await?.id))
    }

    async fn share(&self, store: &Store, tools: Vec<String>) -> anyhow::Result<()> {
        let server = self.server.find(store).await?;
        let colleague = self.colleague(store).await?;
        let with = colleague.as_ref().map_or(With::Everyone, With::User);
        let tools = (!tools.is_empty()).then(|| tools.into_iter().collect());
        for (user, slug) in editor(store)
            .share_server(Actor::Operator, server.id, with, tools)
            .await?
        {
            println!("{} has it at /mcp/{slug}", user.name);
        }
        eprintln!(
            "Note: its device must allow that, with: broker ctl server grant {} --shareable",
            server.name
        );
        Ok(())
    }

    async fn unshare(&self, store: &Store) -> anyhow::Result<()> {
        let server = self.server.find(store).await?;
        let colleague = self.colleague(store).await?;
        let with = colleague.as_ref().map_or(With::Everyone, With::User);
        let ended = editor(store)
            .unshare_server(Actor::Operator, server.id, with)
            .await;
        ended.map_err(|error| {
            explain(
                error,
                "there is no such share: see `broker gateway server list`",
            )
        })?;
        let left = shared_with(store, &server).await?;
        if !left.is_empty() {
            eprintln!("Note: it is still shared with {}.", printable(&left));
        }
        Ok(())
    }
}

/// Such as `everyone (read, search), bob`.
async fn shared_with(store: &Store, server: &StoredServer) -> anyhow::Result<String> {
    let mut all = Vec::new();
    for share in store.shares_of(server.id).await? {
        let name = share.user_name.unwrap_or(With::EVERYONE.into());
        all.push(match share.tools {
            Some(tools) => format!("{name} ({})", Vec::from_iter(tools).join(", ")),
            None => name,
        });
    }
    Ok(all.join(", "))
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

/// The device may have changed its request since the operator last saw it.
fn confirm(server: &StoredServer, expected: Option<&str>) -> anyhow::Result<()> {
    let line = server.command_line();
    if let Some(expected) = expected {
        anyhow::ensure!(
            line == expected,
            "nothing was approved, since the request is now for: {line}"
        );
    } else if io::stdin().is_terminal() {
        eprint!("Approve {} with the command {line}? [y/N] ", server.name);
        let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
        let is_yes = ["y", "yes"].contains(&&*answer.trim().to_lowercase());
        anyhow::ensure!(is_yes, "nothing was approved");
    }
    Ok(())
}

pub async fn run(store: &Store, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Approve { choice, command } => {
            let server = choice.find(store).await?;
            confirm(&server, command.as_deref())?;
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
                for server in store.servers(&user.id, None).await? {
                    let state = match (server.approved, server.enabled) {
                        (false, _) => "pending",
                        (true, true) => "approved",
                        (true, false) => "disabled",
                    };
                    rows.push(json!({
                        "user": user.name,
                        "device": server.device,
                        "name": server.name,
                        "path": format!("/mcp/{}", server.slug),
                        "state": state,
                        "shared": shared_with(store, &server).await?,
                        "command": server.command_line(),
                    }));
                }
            }
            listing.print(
                &[
                    "user", "device", "name", "path", "state", "shared", "command",
                ],
                &rows,
            )?;
        }
        Command::Share { share, tool } => share.share(store, tool).await?,
        Command::Unshare(share) => share.unshare(store).await?,
        Command::Remove(choice) => {
            let server = choice.find(store).await?;
            editor(store)
                .remove_server(Actor::Operator, server.id)
                .await?;
        }
    }
    Ok(())
}
