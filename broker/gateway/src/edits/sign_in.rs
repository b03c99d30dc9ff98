//! Browsers' sessions and passwords. The caller checks and hashes passwords, which is too slow to
//! do while other edits wait for their turn.

use std::net::IpAddr;

use broker_text::Secret;

use super::{EditError, Editor, Result};
use crate::ids::UserId;
use crate::store::{Edit, OneTimeLink, Purpose, Subject, User};

/// The browser that is signing in.
pub struct SignIn<'a> {
    /// Its present cookie, which is replaced, so that one planted by someone else is of no use to
    /// them.
    pub cookie: &'a Secret,
    pub address: IpAddr,
}

impl SignIn<'_> {
    /// Commits `edit` with a new session, and returns that session's cookie.
    pub(super) async fn finish(
        self,
        mut edit: Edit,
        user: &User,
        action: &str,
        may_reset: bool,
    ) -> Result<Secret> {
        edit.end_session(self.cookie).await?;
        let cookie = edit.begin_session(&user.id, may_reset).await?;
        let entry = Subject::change(&user.name, action, Some(user));
        edit.commit(entry.named(&self.address.to_string())).await?;
        Ok(cookie)
    }
}

impl Editor {
    /// For a user whose password has been checked. Returns the new cookie, as the next two do.
    pub async fn sign_in(&self, browser: SignIn<'_>, id: &UserId) -> Result<Secret> {
        let (change, user) = self.begin_own(id).await?;
        browser
            .finish(change.edit, &user, "user.sign_in", false)
            .await
    }

    /// With a `password_hash`, it also does what [`Self::set_password`] does.
    pub async fn sign_in_by_link(
        &self,
        browser: SignIn<'_>,
        link: &OneTimeLink,
        password_hash: Option<&str>,
    ) -> Result<Secret> {
        let mut edit = self.store.edit().await?;
        let Some(OneTimeLink {
            purpose: Purpose::SignIn,
            user: Some(id),
            ..
        }) = edit.spend_link(&link.hash).await?
        else {
            return Err(EditError::NotFound);
        };
        let user = edit.user(&id).await?.ok_or(EditError::NotFound)?;
        if let Some(hash) = password_hash {
            edit.set_password(&id, hash).await?;
            let entry = Subject::change(&user.name, "user.password", Some(&user));
            edit.record(entry).await?;
        }
        let may_reset = password_hash.is_none();
        browser.finish(edit, &user, "user.sign_in", may_reset).await
    }

    /// Makes the account that `link` invites, and signs it in.
    pub async fn join(
        &self,
        browser: SignIn<'_>,
        link: &OneTimeLink,
        name: &str,
        password_hash: &str,
    ) -> Result<Secret> {
        let mut edit = self.store.edit().await?;
        let admin = match edit.spend_link(&link.hash).await?.map(|link| link.purpose) {
            Some(Purpose::FirstAdmin | Purpose::Admin) => true,
            Some(Purpose::Member) => false,
            Some(Purpose::SignIn) | None => return Err(EditError::NotFound),
        };
        let user = edit.add_user(name, admin, Some(password_hash)).await?;
        browser.finish(edit, &user, "user.join", false).await
    }

    pub async fn sign_out(&self, cookie: &Secret) -> Result<()> {
        let mut edit = self.store.edit().await?;
        edit.end_session(cookie).await?;
        // It only gives up access, so nobody needs a record of it.
        Ok(edit.commit_unaudited().await?)
    }

    /// Signs all the user's browsers out. Returns a new cookie for the one that asked.
    pub async fn set_password(&self, id: &UserId, password_hash: &str) -> Result<Secret> {
        let (mut change, user) = self.begin_own(id).await?;
        change.edit.set_password(id, password_hash).await?;
        let cookie = change.edit.begin_session(id, false).await?;
        let entry = change.entry("user.password", &user);
        self.commit(change, entry).await?;
        Ok(cookie)
    }
}
