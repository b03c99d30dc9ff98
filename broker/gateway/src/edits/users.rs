//! Accounts, roles and invitations.

use broker_text::Secret;

use super::{Actor, Allow, Change, EditError, Editor, Result};
use crate::ids::UserId;
use crate::store::{Purpose, Subject, User};

fn describe_invitation(purpose: Purpose, label: &str) -> String {
    match label {
        "" => purpose.name().into(),
        label => format!("{}: {label}", purpose.name()),
    }
}

impl Change {
    /// As `authorize`, for an admin's change to another account. Nobody demotes or removes
    /// themselves, so that an admin always remains.
    async fn authorize_on_other(&mut self, id: &UserId) -> Result<User> {
        let other = self.authorize(Allow::Admin, id).await?;
        if self.user.as_ref().is_some_and(|user| user.id == other.id) {
            let why = "Another admin has to do that to your own account.";
            return Err(EditError::Invalid(why.into()));
        }
        Ok(other)
    }
}

impl Editor {
    /// Adds a user who has no password yet.
    pub async fn add_user(&self, actor: Actor<'_>, name: &str, admin: bool) -> Result<User> {
        let mut change = self.begin(actor).await?;
        change.require_admin()?;
        let user = change.edit.add_user(name, admin, None).await?;
        let entry = change.entry("user.add", &user).named(user.role());
        self.commit(change, entry).await?;
        Ok(user)
    }

    pub async fn set_role(&self, actor: Actor<'_>, id: &UserId, admin: bool) -> Result<()> {
        let mut change = self.begin(actor).await?;
        let mut user = change.authorize_on_other(id).await?;
        change.edit.set_admin(id, admin).await?;
        user.admin = admin;
        let entry = change.entry("user.role", &user).named(user.role());
        self.commit(change, entry).await
    }

    pub async fn remove_user(&self, actor: Actor<'_>, id: &UserId) -> Result<()> {
        let mut change = self.begin(actor).await?;
        let user = change.authorize_on_other(id).await?;
        change.edit.remove_user(id).await?;
        let entry = change.entry("user.remove", &user);
        self.commit(change, entry).await
    }

    /// `label` says whom it is for. Returns the path and query of the invitation's link.
    pub async fn invite(&self, actor: Actor<'_>, admin: bool, label: &str) -> Result<Secret> {
        let mut change = self.begin(actor).await?;
        change.require_admin()?;
        let purpose = Purpose::invitation(admin);
        let inviter = change.user.as_ref().map(|user| &user.id);
        let link = change.edit.create_link(purpose, inviter, label).await?;
        let entry = Subject::change(change.actor_name(), "user.invite", None);
        let name = describe_invitation(purpose, label);
        self.commit(change, entry.named(&name)).await?;
        Ok(link)
    }

    pub async fn cancel_invitation(&self, actor: Actor<'_>, hash: &str) -> Result<()> {
        let mut change = self.begin(actor).await?;
        change.require_admin()?;
        let link = change.edit.spend_link(hash).await?;
        let link = link
            .filter(|link| link.purpose.is_invitation())
            .ok_or(EditError::NotFound)?;
        let entry = Subject::change(change.actor_name(), "user.uninvite", None);
        let name = describe_invitation(link.purpose, &link.label);
        self.commit(change, entry.named(&name)).await
    }

    /// Returns the path and query of a link that signs the user in. It lets its holder become that
    /// user, so only the operator can make one.
    pub async fn create_sign_in_link(&self, id: &UserId) -> Result<Secret> {
        let mut change = self.begin(Actor::Operator).await?;
        let user = change.authorize(Allow::Owner, id).await?;
        let link = change
            .edit
            .create_link(Purpose::SignIn, Some(id), "")
            .await?;
        let entry = change.entry("user.link", &user);
        self.commit(change, entry).await?;
        Ok(link)
    }

    /// Returns the path and query of a link that makes the first admin's account.
    pub async fn create_first_admin_link(&self) -> Result<Secret> {
        let mut edit = self.store.edit().await?;
        let link = edit.create_link(Purpose::FirstAdmin, None, "").await?;
        // Nobody has asked for it: a gateway without an admin makes one at each start. Its use is
        // audited.
        edit.commit_unaudited().await?;
        Ok(link)
    }
}
