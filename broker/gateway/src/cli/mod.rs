//! `broker gateway`.

mod devices;
mod listing;
mod migrate;
mod servers;

use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::Subcommand;
use listing::Listing;

use crate::serve::{self, Storage};
use crate::store::{NewToken, Store, User};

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
    Serve(serve::Options),
    #[command(flatten)]
    Admin(Admin),
}

#[derive(Subcommand)]
enum Admin {
    /// Manage users
    #[command(subcommand)]
    User(UserCommand),
    /// Manage clients' tokens and devices' keys
    #[command(subcommand)]
    Token(TokenCommand),
    /// Confirm, list and remove devices
    #[command(subcommand)]
    Device(devices::Command),
    /// Approve, list and remove servers
    #[command(subcommand)]
    Server(servers::Command),
    /// Copy a stopped SQLite gateway into the empty PostgreSQL database given by --database
    Migrate,
}

#[derive(Subcommand)]
enum UserCommand {
    /// Add a user
    Add {
        name: String,
        /// Let the user approve servers and manage others
        #[arg(long)]
        admin: bool,
    },
}

#[derive(Subcommand)]
enum TokenCommand {
    /// Print a new token for an MCP client, or with --device a device's API key
    Create {
        #[arg(long, value_name = "NAME")]
        user: String,
        #[arg(long, value_name = "ID")]
        device: Option<String>,
    },
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.command {
        Command::Serve(options) => {
            tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
            serve::serve(&args.storage, options, |address| {
                tracing::info!("listening on http://{address}");
                Ok(())
            })?;
        }
        Command::Admin(command) => {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(administer(&args.storage, command))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn administer(storage: &Storage, command: Admin) -> anyhow::Result<()> {
    let store = storage.open().await?;
    match command {
        Admin::User(UserCommand::Add { name, admin }) => drop(store.add_user(&name, admin).await?),
        Admin::Device(command) => devices::run(&store, command).await?,
        Admin::Server(command) => servers::run(&store, command).await?,
        Admin::Migrate => migrate::run(storage, &store).await?,
        Admin::Token(TokenCommand::Create { user: name, device }) => {
            let user = user_named(&store, &name).await?;
            let new = NewToken { user: &user.id, device: device.as_deref(), ..NewToken::default() };
            println!("{}", store.create_token(new).await?);
        }
    }
    Ok(())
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
    ensure!(found.len() < 2, "{} {kind}s are named {name:?}: choose one with {flags}", found.len());
    found.pop().with_context(|| format!("no {kind} is named {name:?}: see `broker gateway {kind} list`"))
}
