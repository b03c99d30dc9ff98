//! `broker gateway`.

mod audit;
mod backup;
mod catalog;
mod devices;
mod listing;
mod migrate;
mod servers;
mod tokens;
mod users;

use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::Subcommand;
use listing::Listing;

use crate::edits::{EditError, Editor};
use crate::serve::{self, Storage};
use crate::store::{Store, User};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    storage: Storage,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve devices and MCP clients
    Serve(Box<serve::Options>),
    #[command(flatten)]
    Admin(Admin),
}

#[derive(Subcommand)]
enum Admin {
    /// Manage users
    #[command(subcommand)]
    User(users::Command),
    /// Manage clients' tokens and devices' keys
    #[command(subcommand)]
    Token(tokens::Command),
    /// Confirm, list and remove devices
    #[command(subcommand)]
    Device(devices::Command),
    /// Approve, list, share and remove servers
    #[command(subcommand)]
    Server(servers::Command),
    /// Manage the servers that members may add without approval
    #[command(subcommand)]
    Catalog(catalog::Command),
    /// Print the audit trail as JSON Lines, oldest first
    Audit(audit::Args),
    /// Copy the database to a new file, even while the gateway runs
    Backup(backup::Args),
    /// Copy a stopped SQLite gateway into the empty PostgreSQL database given by --database
    Migrate,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.command {
        Command::Serve(options) => {
            serve::serve(&args.storage, *options, None, &|_| Ok(()))?;
        }
        Command::Admin(command) => {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?;
            runtime.block_on(administer(&args.storage, command))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn administer(storage: &Storage, command: Admin) -> anyhow::Result<()> {
    match command {
        Admin::User(command) => users::run(&storage.open().await?, command).await,
        Admin::Token(command) => tokens::run(&storage.open().await?, command).await,
        Admin::Device(command) => devices::run(&storage.open().await?, command).await,
        Admin::Server(command) => servers::run(&storage.open().await?, command).await,
        Admin::Catalog(command) => catalog::run(&storage.open().await?, command).await,
        Admin::Audit(args) => audit::run(&storage.open().await?, args).await,
        Admin::Migrate => migrate::run(storage, &storage.open().await?).await,
        Admin::Backup(args) => backup::run(storage, args).await,
    }
}

fn editor(store: &Store) -> Editor {
    Editor::outside_gateway(store.clone())
}

/// The error of a failed edit, with `text` to say what was not found.
fn explain(error: EditError, text: &'static str) -> anyhow::Error {
    match error {
        EditError::NotFound => anyhow::anyhow!(text),
        other => other.into(),
    }
}

#[derive(clap::Args)]
pub struct Owner {
    /// Only this user's
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
}

impl Owner {
    async fn users(&self, store: &Store) -> anyhow::Result<Vec<User>> {
        match &self.user {
            Some(name) => Ok(vec![user_named(store, name).await?]),
            None => Ok(store.users().await?),
        }
    }
}

async fn user_named(store: &Store, name: &str) -> anyhow::Result<User> {
    let user = store.user_named(name).await?;
    user.with_context(|| format!("no user is named {name:?}: see `broker gateway user add`"))
}

/// The one thing of this `kind` that `name` stood for.
fn only<T>(mut found: Vec<T>, kind: &str, name: &str, flags: &str) -> anyhow::Result<T> {
    ensure!(
        found.len() < 2,
        "{} {kind}s are named {name:?}: choose one with {flags}",
        found.len()
    );
    found
        .pop()
        .with_context(|| format!("no {kind} is named {name:?}: see `broker gateway {kind} list`"))
}
