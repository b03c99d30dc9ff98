//! Static tokens, devices' keys and OAuth grants.

use std::time::{Duration, SystemTime};

use broker_text::Secret;

use super::{Actor, Allow, EditError, Editor, Result};
use crate::ids::{HolderId, UserId};
use crate::limits::Limits;
use crate::store::{Grant, NewGrant, NewToken, Subject, User};

/// Who the audit trail says ended a grant through the OAuth endpoints.
const CLIENT: &str = "(client)";

/// Why a client's own request ends its grant.
pub enum GrantEnd {
    /// It asked for that.
    Disconnected,
    /// It sent a code or refresh token that was spent, so someone else may have a copy.
    Replayed,
}

fn describe_limits(token: &NewToken) -> String {
    let limits = &token.limits;
    match token.expires_at {
        Some(at) => {
            let end = SystemTime::UNIX_EPOCH + Duration::from_secs(at.unsigned_abs());
            format!("{limits}, until {}", humantime::format_rfc3339(end))
        }
        None => limits.to_string(),
    }
}

impl Editor {
    /// Returns the token itself, which can't be had again.
    pub async fn create_token(&self, actor: Actor<'_>, new: NewToken<'_>) -> Result<Secret> {
        let mut change = self.begin(actor).await?;
        let owner = change.authorize(Allow::Owner, new.user).await?;
        let mut entry = change.entry("token.create", &owner).named(new.label);
        match new.device {
            Some(device) => entry = entry.on_device(device),
            None => entry.limits = describe_limits(&new),
        }
        let token = change.edit.create_token(new).await?;
        self.commit(change, entry).await?;
        Ok(token)
    }

    /// Changes what a token or a grant may use.
    pub async fn set_limits(&self, actor: Actor<'_>, id: &HolderId, limits: &Limits) -> Result<()> {
        let mut change = self.begin(actor).await?;
        let owner = change.edit.owner_of(id).await?.ok_or(EditError::NotFound)?;
        change.authorize(Allow::Owner, &owner.id).await?;
        let label = change.edit.set_limits(&owner.id, id, limits).await?;
        let label = label.ok_or(EditError::NotFound)?;
        let mut entry = change.entry("token.change", &owner).named(&label);
        entry.limits = limits.to_string();
        self.commit(change, entry).await
    }

    /// Revokes a token, a device's key or a grant. Returns whose it was.
    pub async fn revoke(&self, actor: Actor<'_>, id: &HolderId) -> Result<User> {
        let mut change = self.begin(actor).await?;
        let owner = change.edit.owner_of(id).await?.ok_or(EditError::NotFound)?;
        change.authorize(Allow::OwnerOrAdmin, &owner.id).await?;
        let label = change.edit.revoke(&owner.id, id).await?.unwrap_or_default();
        let entry = change.entry("token.revoke", &owner).named(&label);
        self.commit(change, entry).await?;
        Ok(owner)
    }

    /// Records a user's consent to a client. Returns the authorization code.
    pub async fn begin_grant(&self, new: NewGrant<'_>) -> Result<Secret> {
        let (mut change, owner) = self.begin_own(new.user).await?;
        let mut entry = change
            .entry("client.connect", &owner)
            .named(&new.limits.to_string());
        entry.token = new.client_name.into();
        for earlier in new.replaces {
            if let Some(label) = change.edit.revoke(&owner.id, earlier).await? {
                let revocation = change.entry("token.revoke", &owner).named(&label);
                change.edit.record(revocation).await?;
            }
        }
        let code = change.edit.begin_grant(&new).await?;
        self.commit(change, entry).await?;
        Ok(code)
    }

    /// Changes nothing but the audit trail.
    pub async fn deny_consent(&self, user: &UserId, client_name: &str) -> Result<()> {
        let (change, owner) = self.begin_own(user).await?;
        let mut entry = change.entry("client.connect", &owner);
        entry.token = client_name.into();
        entry.outcome = "denied".into();
        self.commit(change, entry).await
    }

    /// For a client that has shown a secret of `grant`. A grant that is gone already is no error.
    pub async fn end_grant(&self, grant: &Grant, why: GrantEnd) -> Result<()> {
        let mut edit = self.store.edit().await?;
        let Some(client_name) = edit.revoke(&grant.user, &grant.id).await? else {
            return Ok(());
        };
        let action = match why {
            GrantEnd::Disconnected => "client.disconnect",
            GrantEnd::Replayed => "client.replay",
        };
        let mut entry = Subject::change(CLIENT, action, edit.user(&grant.user).await?.as_ref());
        entry.token = client_name;
        edit.commit(entry).await?;
        self.apply().await
    }
}
