//! Devices' logins, and removing devices.

use broker_text::Secret;

use super::{Actor, Allow, DeviceActor, EditError, Editor, Result};
use crate::ids::{DeviceId, HolderId, UserId};
use crate::store::EnrolledDevice;

pub enum LoginPoll {
    Pending,
    Denied,
    /// Also one that never was, or is asked for without its verifier.
    Expired,
    Done(EnrolledDevice),
}

impl Editor {
    /// Confirms or denies the login that shows `user_code`, as a device of `owner`. Returns its
    /// label.
    pub async fn decide_login(
        &self,
        actor: Actor<'_>,
        owner: &UserId,
        user_code: &str,
        confirm: bool,
    ) -> Result<String> {
        let mut change = self.begin(actor).await?;
        let owner = change.authorize(Allow::Owner, owner).await?;
        let label = change
            .edit
            .decide_login(user_code, &owner.id, confirm)
            .await?;
        let label = label.ok_or(EditError::NotFound)?;
        let action = if confirm {
            "device.confirm"
        } else {
            "device.deny"
        };
        let entry = change.entry(action, &owner).named(&label);
        self.commit(change, entry).await?;
        Ok(label)
    }

    /// Enrols the device if its login has been confirmed. That works once.
    pub async fn poll_login(&self, device_code: &Secret, verifier: &Secret) -> Result<LoginPoll> {
        // Anyone may poll, so this is read outside an edit, where it holds up nobody.
        let Some(login) = self.store.login_state(device_code, verifier).await? else {
            return Ok(LoginPoll::Expired);
        };
        let Some(user) = &login.user else {
            return Ok(LoginPoll::Pending);
        };
        if login.denied {
            return Ok(LoginPoll::Denied);
        }
        let mut edit = self.store.edit().await?;
        let Some(device) = edit.enrol_device(user, &login).await? else {
            return Ok(LoginPoll::Expired);
        };
        // It carries out a decision that is in the trail already, as `device.confirm`.
        edit.commit_unaudited().await?;
        self.apply().await?;
        Ok(LoginPoll::Done(device))
    }

    /// Revokes the key that the device has shown.
    pub async fn log_out(&self, actor: DeviceActor<'_>, key: &HolderId) -> Result<()> {
        let (mut change, owner) = self.begin_own(actor.owner).await?;
        change.edit.revoke(&owner.id, key).await?;
        let entry = change
            .entry("device.logout", &owner)
            .on_device(actor.device);
        self.commit(change, entry).await
    }

    pub async fn remove_device(
        &self,
        actor: Actor<'_>,
        owner: &UserId,
        device: &DeviceId,
    ) -> Result<()> {
        let mut change = self.begin(actor).await?;
        let owner = change.authorize(Allow::OwnerOrAdmin, owner).await?;
        change.check_editable(&owner, device).await?;
        change.edit.remove_device(&owner.id, device).await?;
        let entry = change.entry("device.remove", &owner).on_device(device);
        self.commit(change, entry).await
    }
}
