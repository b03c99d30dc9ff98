//! `broker gateway catalog`.

use serde_json::json;

use super::{Listing, editor, explain};
use crate::edits::Actor;
use crate::store::{CatalogEntry, Store};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List a server that any member may add without approval
    Add(Add),
    /// Show the entries
    List(Listing),
    /// Remove an entry. The servers that were added from it stay
    Remove { name: String },
}

#[derive(clap::Args)]
pub struct Add {
    name: String,
    /// What it is for
    #[arg(long, value_name = "TEXT", default_value = "")]
    description: String,
    /// The name of a value that each member gives it. It fills {KEY} in the arguments, or else becomes
    /// the variable KEY (repeatable)
    #[arg(long, value_name = "KEY")]
    secret: Vec<String>,
    /// Suggest that it may read this. Quote a ~, so that it is each member's own home (repeatable)
    #[arg(long, value_name = "PATH")]
    read: Vec<String>,
    /// Suggest that it may read and change this (repeatable)
    #[arg(long, value_name = "PATH")]
    write: Vec<String>,
    /// Suggest that it may connect to this, and to no host that isn't named (repeatable)
    #[arg(long, value_name = "HOST")]
    host: Vec<String>,
    /// Replace the entry of this name. Members are offered the change
    #[arg(long)]
    replace: bool,
    /// The program and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    words: Vec<String>,
}

pub async fn run(store: &Store, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Add(mut add) => {
            let entry = CatalogEntry {
                name: add.name,
                description: add.description,
                command: add.words.remove(0),
                args: add.words,
                secrets: add.secret,
                read: add.read,
                write: add.write,
                hosts: add.host,
            };
            editor(store)
                .put_catalog_entry(Actor::Operator, &entry, add.replace)
                .await?;
            println!("Members add it with: broker ctl catalog add {}", entry.name);
        }
        Command::List(listing) => {
            let mut rows = Vec::new();
            for entry in store.catalog().await? {
                rows.push(json!({
                    "name": entry.name,
                    "description": entry.description,
                    "secrets": entry.secrets,
                    "read": entry.read,
                    "write": entry.write,
                    "hosts": entry.hosts,
                    "command": entry.command_line(),
                }));
            }
            listing.print(&["name", "description", "command"], &rows)?;
        }
        Command::Remove { name } => {
            let removed = editor(store)
                .remove_catalog_entry(Actor::Operator, &name)
                .await;
            removed.map_err(|error| {
                explain(
                    error,
                    "no entry has that name: see `broker gateway catalog list`",
                )
            })?;
        }
    }
    Ok(())
}
