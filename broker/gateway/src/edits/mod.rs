//! Every change that a person, a device or an OAuth client can make, each as one function.
//!
//! A function checks that its [`Actor`] may make the change, makes it, and writes its entry in the
//! audit trail, all in one transaction. So no change is missing from the trail, and a role that is
//! taken away can't be used by a request that was already under way. The API, the dashboard and the
//! command line only translate to and from these functions.

mod catalog;
mod devices;
mod identities;
mod servers;
mod shares;
mod sign_in;
#[cfg(test)]
mod tests;
mod tokens;
mod users;

use std::sync::Arc;

pub use catalog::check_entry;
pub use devices::LoginPoll;
pub use identities::Admitted;
pub use servers::ServerSpec;
pub use shares::With;
pub use sign_in::SignIn;
pub use tokens::GrantEnd;

use crate::edit_feed::EditFeed;
use crate::ids::{DeviceId, UserId};
use crate::rate_limit::{Rate, RateLimiter, RetryAfter};
use crate::store::{Edit, Store, StoreError, Subject, User};

/// Who the audit trail says ran a command.
const OPERATOR: &str = "(command line)";

/// Who asks for a change.
#[derive(Clone, Copy)]
pub enum Actor<'a> {
    /// Whoever runs `broker gateway`. They hold the database, and so may do anything.
    Operator,
    /// Someone who is signed in to the dashboard.
    User(&'a UserId),
}

/// A device that has shown its key. It can change only itself and its own servers, and never has
/// its owner's rights as an admin. So the functions that it may call take this in place of an
/// [`Actor`].
#[derive(Clone, Copy)]
pub struct DeviceActor<'a> {
    pub owner: &'a UserId,
    pub device: &'a DeviceId,
}

#[derive(Debug, thiserror::Error)]
pub enum EditError {
    /// It doesn't exist or is someone else's. The two look alike, so that ids can't be probed.
    #[error("it doesn't exist, or has just been removed")]
    NotFound,
    #[error("Only an admin can do that.")]
    AdminsOnly,
    #[error("the request has just changed: look again")]
    RequestChanged,
    #[error("too many changes: try again in {} s", .0.0)]
    TooMany(RetryAfter),
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

type Result<T> = std::result::Result<T, EditError>;

/// Who may make a change to something of a user's. The operator always may.
#[derive(Clone, Copy)]
enum Allow {
    /// For whatever gives access to a user's servers, which an admin must not get.
    Owner,
    OwnerOrAdmin,
    Admin,
}

pub struct Editor {
    store: Store,
    /// A running gateway applies an edit before it reports success. Other processes have no feed,
    /// and the gateways notice their edits at the next poll.
    feed: Option<Arc<EditFeed>>,
    /// Whether a new server starts without waiting for an admin.
    auto_approve: bool,
    limiter: RateLimiter,
}

impl Editor {
    pub fn in_gateway(store: Store, feed: Arc<EditFeed>, auto_approve: bool) -> Self {
        Self {
            store,
            feed: Some(feed),
            auto_approve,
            limiter: RateLimiter::default(),
        }
    }

    pub fn outside_gateway(store: Store) -> Self {
        Self {
            store,
            feed: None,
            auto_approve: false,
            limiter: RateLimiter::default(),
        }
    }

    async fn begin(&self, actor: Actor<'_>) -> Result<Change> {
        if let Actor::User(id) = actor {
            self.limiter
                .admit(Rate::EDIT, id)
                .map_err(EditError::TooMany)?;
        }
        let mut edit = self.store.edit().await?;
        let user = match actor {
            Actor::Operator => None,
            Actor::User(id) => Some(edit.user(id).await?.ok_or(EditError::NotFound)?),
        };
        Ok(Change { edit, user })
    }

    /// Begins a change that `id`, or a device of theirs, makes to their own things.
    async fn begin_own(&self, id: &UserId) -> Result<(Change, User)> {
        let mut change = self.begin(Actor::User(id)).await?;
        let owner = change.authorize(Allow::Owner, id).await?;
        Ok((change, owner))
    }

    async fn commit(&self, change: Change, entry: Subject) -> Result<()> {
        change.edit.commit(entry).await?;
        self.apply().await
    }

    async fn apply(&self) -> Result<()> {
        if let Some(feed) = &self.feed {
            feed.catch_up().await?;
        }
        Ok(())
    }
}

/// An open edit, and who is making it.
struct Change {
    edit: Edit,
    /// As this transaction has read them. `None` is the operator.
    user: Option<User>,
}

impl Change {
    fn require_admin(&self) -> Result<()> {
        match &self.user {
            Some(user) if !user.admin => Err(EditError::AdminsOnly),
            _ => Ok(()),
        }
    }

    /// Returns the user `owner`, if the actor may make this change to something of theirs.
    async fn authorize(&mut self, allow: Allow, owner: &UserId) -> Result<User> {
        if let Some(user) = &self.user {
            match allow {
                Allow::Admin => self.require_admin()?,
                Allow::OwnerOrAdmin if user.admin => {}
                Allow::Owner | Allow::OwnerOrAdmin if user.id == *owner => {}
                Allow::Owner | Allow::OwnerOrAdmin => return Err(EditError::NotFound),
            }
        }
        self.edit.user(owner).await?.ok_or(EditError::NotFound)
    }

    /// Checks that `device` exists, and that a change to it or its servers would last. `broker up`
    /// undoes one to its own device at its next start. The operator may still clear such a device away.
    async fn check_editable(&mut self, owner: &User, device: &DeviceId) -> Result<()> {
        let device = self.edit.device(&owner.id, device).await?;
        if device.ok_or(EditError::NotFound)?.follows_policy && self.user.is_some() {
            let why =
                "This device is run by `broker up`. Change its servers with `broker ctl server`.";
            return Err(EditError::Invalid(why.into()));
        }
        Ok(())
    }

    fn actor_name(&self) -> &str {
        self.user.as_ref().map_or(OPERATOR, |user| &user.name)
    }

    /// The audit entry for a change to something of `owner`'s.
    fn entry(&self, action: &str, owner: &User) -> Subject {
        Subject::change(self.actor_name(), action, Some(owner))
    }
}
