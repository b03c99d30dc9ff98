//! `broker gateway user`.

use serde_json::json;

use super::{Listing, OPERATOR, change, user_named};
use crate::ids::UserId;
use crate::store::{Purpose, Store, Subject};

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
    },
    /// Print a one-time link that signs a user in and lets them set a password
    Link { name: String },
    /// Make a user an admin or a member
    Role {
        name: String,
        #[arg(value_parser = ["admin", "member"])]
        role: String,
    },
    /// List users
    List(Listing),
    /// Remove a user, with their devices, servers and tokens
    Remove { name: String },
}

pub async fn run(store: &Store, command: Command) -> anyhow::Result<()> {
    let done = match command {
        Command::Add { name, admin } => {
            let user = store.add_user(&name, admin).await?;
            change("user.add", &user).named(user.role())
        }
        Command::Invite { admin } => {
            let purpose = Purpose::invitation(admin);
            print_link(store, purpose, None).await?;
            Subject::change(OPERATOR, "user.invite", None).named(purpose.name())
        }
        Command::Link { name } => {
            let user = user_named(store, &name).await?;
            print_link(store, Purpose::SignIn, Some(&user.id)).await?;
            change("user.link", &user)
        }
        Command::Role { name, role } => {
            let user = user_named(store, &name).await?;
            store.set_admin(&user.id, role == "admin").await?;
            change("user.role", &user).named(&role)
        }
        Command::List(listing) => {
            let users = store.users().await?;
            let rows: Vec<_> = users
                .iter()
                .map(|user| json!({"name": user.name, "role": user.role()}))
                .collect();
            return Ok(listing.print(&["name", "role"], &rows)?);
        }
        Command::Remove { name } => {
            let user = user_named(store, &name).await?;
            store.remove_user(&user.id).await?;
            change("user.remove", &user)
        }
    };
    Ok(store.note(done).await?)
}

async fn print_link(store: &Store, purpose: Purpose, user: Option<&UserId>) -> anyhow::Result<()> {
    let origin = store.origin().await?.unwrap_or_else(|| {
        eprintln!("This gateway has not run yet, so put its URL in front of this:");
        String::new()
    });
    println!("{origin}{}", store.create_link(purpose, user).await?);
    Ok(())
}
