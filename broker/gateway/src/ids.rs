//! The names of things, each with a type of its own so that one can't be passed for another.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;

use broker_text::name::is_server_name;
use serde::{Deserialize, Serialize};

/// Declares a name that is plain text in JSON and in the database.
macro_rules! text_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, sqlx::Type)]
        #[serde(transparent)]
        #[sqlx(transparent)]
        pub struct $name(String);

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text)
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.to_owned())
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                self.0.fmt(out)
            }
        }
    };
}

text_id! {
    /// A user's random id. Unlike a user's name, it is never used again.
    UserId
}

text_id! {
    /// Who holds a credential: the id of a static token, of a device's key, or of an OAuth grant.
    /// It stays the same when a grant's access token is refreshed.
    HolderId
}

impl HolderId {
    const DASHBOARD: &str = "dashboard-";

    /// Stands for a credential in the calls that a user makes from the dashboard. The store has no such.
    pub fn of_dashboard(user: &UserId) -> Self {
        format!("{}{user}", Self::DASHBOARD).into()
    }

    pub fn is_dashboard(&self) -> bool {
        self.starts_with(Self::DASHBOARD)
    }
}

text_id! {
    /// A device names itself, so its id is unique only among its owner's devices.
    DeviceId
}

text_id! {
    /// What clients call a server, as in `/mcp/SLUG`. It is unique among one user's servers, and a
    /// later server may take the slug of one that was removed.
    Slug
}

impl Slug {
    /// Whether `text` has a slug's form: a server's name, perhaps with a suffix such as `-2`. So a
    /// slug can be longer than any name.
    pub fn is_valid(text: &str) -> bool {
        is_server_name(text)
            || text
                .rsplit_once('-')
                .is_some_and(|(name, suffix)| is_server_name(name) && is_server_name(suffix))
    }
}

/// What an MCP endpoint serves.
#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    /// `/mcp`: all of a user's servers as one.
    Merged,
    /// `/mcp/SLUG`.
    Server(Slug),
}
