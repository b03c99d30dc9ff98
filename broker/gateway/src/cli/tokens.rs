//! `broker gateway token`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Context;
use serde_json::json;

use super::listing::time;
use super::{Listing, Owner, editor, explain, user_named};
use crate::edits::Actor;
use crate::ids::{DeviceId, HolderId, Slug};
use crate::limits::Limits;
use crate::store::{NewToken, Store, now};

const LONGEST_LIFE: Duration = Duration::from_hours(24 * 365 * 100);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a new token for an MCP client, or with --device a device's API key
    Create(Create),
    /// List tokens, devices' keys and OAuth clients
    List {
        #[command(flatten)]
        owner: Owner,
        #[command(flatten)]
        listing: Listing,
    },
    /// Revoke a token, key or OAuth client, by its id in the list
    Revoke { id: HolderId },
}

#[derive(clap::Args)]
pub struct Create {
    /// Whose it is
    #[arg(long, value_name = "NAME")]
    user: String,
    /// Make an API key for this device, and enrol the device if it is new
    #[arg(long, value_name = "ID", conflicts_with_all = ["server", "tool"])]
    device: Option<DeviceId>,
    /// What lists and the audit trail call it
    #[arg(long, default_value = "token")]
    label: String,
    /// Allow only this server, by its name in /mcp/NAME (repeatable)
    #[arg(long, value_name = "NAME")]
    server: Vec<Slug>,
    /// Allow only this tool of a server (repeatable)
    #[arg(long, value_name = "SERVER/TOOL")]
    tool: Vec<String>,
    /// End it after a time such as 12h or 30d
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    expires: Option<Duration>,
}

impl Create {
    /// A server that is given with some of its tools is limited to those.
    fn limits(&self) -> anyhow::Result<Limits> {
        let mut servers: BTreeMap<_, Option<BTreeSet<_>>> =
            self.server.iter().map(|it| (it.clone(), None)).collect();
        for tool in &self.tool {
            let (server, tool) = tool
                .split_once('/')
                .context("write --tool as SERVER/TOOL")?;
            servers
                .entry(server.into())
                .or_default()
                .get_or_insert_default()
                .insert(tool.into());
        }
        Ok(Limits(Some(servers).filter(|servers| !servers.is_empty())))
    }
}

pub async fn run(store: &Store, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Create(create) => {
            let user = user_named(store, &create.user).await?;
            let new = NewToken {
                user: &user.id,
                device: create.device.as_ref(),
                grant: None,
                is_for_owner: false,
                label: &create.label,
                limits: create.limits()?,
                expires_at: create
                    .expires
                    .map(|life| now() + life.min(LONGEST_LIFE).as_secs() as i64),
            };
            let servers = store.servers(&user.id, None).await?;
            let shares = store.shares_offered_to(&user.id).await?;
            for slug in new.limits.0.iter().flat_map(BTreeMap::keys) {
                let is_shared = shares
                    .iter()
                    .any(|it| it.accepted_as.as_ref() == Some(slug));
                if !is_shared && servers.iter().all(|server| server.slug != *slug) {
                    eprintln!(
                        "Note: {} has no server named {:?} yet. The token is for the first that gets that name.",
                        user.name, &**slug
                    );
                }
            }
            let token = editor(store).create_token(Actor::Operator, new).await?;
            println!("{}", token.expose());
        }
        Command::List { owner, listing } => {
            let mut rows = Vec::new();
            for user in owner.users(store).await? {
                let mut row = |id, kind, label, reach, expires: Option<i64>, used: Option<i64>| {
                    rows.push(json!({
                        "id": id,
                        "user": user.name,
                        "kind": kind,
                        "label": label,
                        "reach": reach,
                        "expires": expires.map(time),
                        "used": used.map(time),
                    }));
                };
                for token in store.tokens(&user.id).await? {
                    let kind = if token.device.is_some() {
                        "device"
                    } else {
                        "token"
                    };
                    let reach = match token.device {
                        Some(device) => device.to_string(),
                        None => token.limits.to_string(),
                    };
                    row(
                        token.id,
                        kind,
                        token.label,
                        reach,
                        token.expires_at,
                        token.used_at,
                    );
                }
                for grant in store.grants(&user.id).await? {
                    row(
                        grant.id,
                        "oauth",
                        grant.client_name,
                        grant.limits.to_string(),
                        None,
                        grant.used_at,
                    );
                }
            }
            listing.print(
                &["id", "user", "kind", "label", "reach", "expires", "used"],
                &rows,
            )?;
        }
        Command::Revoke { id } => {
            let revoked = editor(store).revoke(Actor::Operator, &id).await;
            let hint = "no token has that id: see `broker gateway token list`";
            revoked.map_err(|error| explain(error, hint))?;
        }
    }
    Ok(())
}
