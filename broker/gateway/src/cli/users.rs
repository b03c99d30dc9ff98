//! `broker gateway user`.

use broker_text::Secret;
use serde_json::json;

use super::{Listing, editor, user_named};
use crate::edits::Actor;

use crate::store::Store;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a user, who has no password until they follow a `user link`
    Add {
        name: String,
        /// Let the user approve servers and manage others
        #[arg(long)]
        admin: bool,
    },
    /// Print a one-time link with which someone makes their own account
    Invite {
        /// Make them an admin
        #[arg(long)]
        admin: bool,
        /// Whom it is for, as the People page and the audit trail show it
        #[arg(long, value_name = "TEXT")]
        label: Option<String>,
    },
    /// Print a one-time link that signs a user in and lets them set a password
    Link { name: String },
    /// Make a user an admin or a member
    Role {
        name: String,
        #[arg(value_parser = ["admin", "member"])]
        role: String,
    },
    /// Detach an account from single sign-on, so that its provider no longer governs it
    Disconnect { name: String },
    /// List users
    List(Listing),
    /// Remove a user, with their devices, servers and tokens
    Remove { name: String },
}

pub async fn run(store: &Store, command: Command) -> anyhow::Result<()> {
    let editor = editor(store);
    match command {
        Command::Add { name, admin } => {
            editor.add_user(Actor::Operator, &name, admin).await?;
        }
        Command::Invite { admin, label } => {
            let label = label.unwrap_or_default();
            let link = editor.invite(Actor::Operator, admin, &label).await?;
            print_link(store, &link).await?;
        }
        Command::Link { name } => {
            let user = user_named(store, &name).await?;
            let link = editor.create_sign_in_link(&user.id).await?;
            print_link(store, &link).await?;
        }
        Command::Role { name, role } => {
            let user = user_named(store, &name).await?;
            editor
                .set_role(Actor::Operator, &user.id, role == "admin")
                .await?;
        }
        Command::Disconnect { name } => {
            let user = user_named(store, &name).await?;
            editor.disconnect_identity(&user.id).await?;
        }
        Command::List(listing) => {
            let users = store.users().await?;
            let rows: Vec<_> = users
                .iter()
                .map(|user| json!({"name": user.name, "role": user.role()}))
                .collect();
            listing.print(&["name", "role"], &rows)?;
        }
        Command::Remove { name } => {
            let user = user_named(store, &name).await?;
            editor.remove_user(Actor::Operator, &user.id).await?;
        }
    }
    Ok(())
}

async fn print_link(store: &Store, link: &Secret) -> anyhow::Result<()> {
    let origin = store.origin().await?.unwrap_or_else(|| {
        eprintln!("This gateway has not run yet, so put its URL in front of this:");
        String::new()
    });
    println!("{origin}{}", link.expose());
    Ok(())
}
