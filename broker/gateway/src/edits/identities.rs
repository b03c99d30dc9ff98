//! Accounts that belong to an OpenID Connect provider. The caller has asked the provider, and these
//! functions store its answer.

use broker_text::Secret;

use super::{Actor, Allow, EditError, Editor, Result, SignIn};
use crate::ids::UserId;
use crate::store::{Edit, Identity, Subject, User, now};

/// Who the audit trail says made a change that follows from the provider's answer.
const PROVIDER: &str = "(single sign-on)";

/// Someone whom the provider has vouched for, and whom the gateway's rules let in.
pub struct Admitted {
    pub issuer: String,
    pub subject: String,
    /// What to call a new account. It never selects an account.
    pub name: String,
    /// `None` if roles don't come from claims.
    pub admin: Option<bool>,
    /// Encrypted, or empty if the provider gave none.
    pub refresh_token: String,
    pub check_at: i64,
    pub confirmed_until: i64,
}

async fn follow_role(edit: &mut Edit, user: &mut User, admin: Option<bool>) -> Result<()> {
    if let Some(admin) = admin
        && admin != user.admin
    {
        edit.set_admin(&user.id, admin).await?;
        user.admin = admin;
        let entry = Subject::change(PROVIDER, "user.role", Some(user));
        edit.record(entry.named(user.role())).await?;
    }
    Ok(())
}

impl Editor {
    /// Signs in the account that has this issuer and subject, or else a new one. With `connects`,
    /// that account gets the identity in place of its password. Returns the browser's new cookie.
    pub async fn sign_in_by_provider(
        &self,
        browser: SignIn<'_>,
        person: Admitted,
        connects: Option<&UserId>,
    ) -> Result<Secret> {
        let mut edit = self.store.edit().await?;
        let known = edit.identity(&person.issuer, &person.subject).await?;
        let (id, action) = match (&known, connects) {
            (Some(known), Some(id)) if known.user != *id => {
                let why = "That identity already has another account here. An admin can remove \
                           that account, and then you can connect this one.";
                return Err(EditError::Invalid(why.into()));
            }
            (Some(known), _) => (known.user.clone(), "user.sign_in"),
            (None, Some(id)) => {
                if edit.identity_of(id).await?.is_some() {
                    let why = "This account is already connected to another identity.";
                    return Err(EditError::Invalid(why.into()));
                }
                edit.remove_password(id).await?;
                edit.end_sessions_and_links(id).await?;
                (id.clone(), "user.connect")
            }
            (None, None) => (
                edit.add_user_named_like(&person.name).await?.id,
                "user.join",
            ),
        };
        let mut user = edit.user(&id).await?.ok_or(EditError::NotFound)?;
        let identity = Identity {
            issuer: person.issuer,
            subject: person.subject,
            user: id,
            refresh_token: person.refresh_token,
            check_at: person.check_at,
            confirmed_until: person.confirmed_until,
            suspended: false,
        };
        edit.save_identity(&identity).await?;
        if known.is_some_and(|known| known.suspended) {
            edit.record(Subject::change(PROVIDER, "user.resume", Some(&user)))
                .await?;
        }
        follow_role(&mut edit, &mut user, person.admin).await?;
        browser.finish(edit, &user, action, false).await
    }

    /// The provider has confirmed the account again.
    pub async fn confirm_identity(
        &self,
        id: &UserId,
        admin: Option<bool>,
        until: i64,
    ) -> Result<()> {
        self.store.confirm_identity(id, until).await?;
        let identity = self.store.identity_of(id).await?;
        let suspended = identity.ok_or(EditError::NotFound)?.suspended;
        let user = self.store.user(id).await?.ok_or(EditError::NotFound)?;
        // Nearly always nothing has changed, and then other edits need not wait for this one.
        if !suspended && admin.is_none_or(|admin| admin == user.admin) {
            return Ok(());
        }
        let mut edit = self.store.edit().await?;
        let mut user = edit.user(id).await?.ok_or(EditError::NotFound)?;
        if suspended {
            edit.set_suspended(id, false).await?;
            edit.record(Subject::change(PROVIDER, "user.resume", Some(&user)))
                .await?;
        }
        follow_role(&mut edit, &mut user, admin).await?;
        // Each change above has recorded its own entry.
        edit.commit_unaudited().await?;
        self.apply().await
    }

    /// Suspends an account, unless its user has signed in again or it has been confirmed since `seen`
    /// was read.
    pub async fn suspend_identity(&self, seen: &Identity, why: &str) -> Result<()> {
        if seen.suspended {
            return Ok(());
        }
        let mut edit = self.store.edit().await?;
        let Some(current) = edit.identity_of(&seen.user).await? else {
            return Ok(());
        };
        let is_renewed = current.confirmed_until != seen.confirmed_until
            || current.refresh_token != seen.refresh_token;
        if current.suspended || (is_renewed && current.confirmed_until > now()) {
            return Ok(());
        }
        edit.set_suspended(&seen.user, true).await?;
        edit.end_sessions_and_links(&seen.user).await?;
        let user = edit.user(&seen.user).await?;
        let entry = Subject::change(PROVIDER, "user.suspend", user.as_ref());
        edit.commit(entry.named(why)).await?;
        self.apply().await
    }

    /// Makes the account an ordinary one, without a password. That puts it beyond the provider's
    /// reach, so only the operator can.
    pub async fn disconnect_identity(&self, id: &UserId) -> Result<()> {
        let mut change = self.begin(Actor::Operator).await?;
        let user = change.authorize(Allow::Owner, id).await?;
        if !change.edit.remove_identity(id).await? {
            let why = format!("{:?} doesn't use single sign-on", user.name);
            return Err(EditError::Invalid(why));
        }
        let entry = change.entry("user.disconnect", &user);
        self.commit(change, entry).await
    }
}
