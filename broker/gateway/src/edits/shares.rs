//! Sharing a server, and accepting one.

use broker_text::head;

use super::{Actor, Allow, Change, EditError, Editor, Result};
use crate::ids::{Slug, UserId};
use crate::limits::Limits;
use crate::store::{SharedTools, User};

const MAX_TOOLS: usize = 1000;
const MAX_TOOL_NAME: usize = 256;
/// Any member can share, and make up the tools' names, so the audit trail takes only this much of them.
const MAX_AUDITED: usize = 2048;

/// Whom a server is shared with.
#[derive(Clone, Copy)]
pub enum With<'a> {
    Everyone,
    User(&'a UserId),
}

impl With<'_> {
    /// The word for [`Self::Everyone`], on the command line and in the audit trail.
    pub const EVERYONE: &'static str = crate::store::EVERYONE;
}

impl Change {
    /// `None` for everyone.
    async fn colleague(&mut self, with: With<'_>) -> Result<Option<User>> {
        match with {
            With::Everyone => Ok(None),
            With::User(id) => Ok(Some(self.edit.user(id).await?.ok_or(EditError::NotFound)?)),
        }
    }
}

fn name_of(colleague: Option<&User>) -> &str {
    colleague.map_or(With::EVERYONE, |user| &user.name)
}

fn check_tools(tools: &SharedTools) -> Result<()> {
    let Some(tools) = tools else { return Ok(()) };
    let is_name = |name: &String| !name.is_empty() && head(name, MAX_TOOL_NAME) == name;
    if !(1..=MAX_TOOLS).contains(&tools.len()) || !tools.iter().all(is_name) {
        return Err(EditError::Invalid(format!(
            "Choose 1 to {MAX_TOOLS} tools by their names, or share the whole server."
        )));
    }
    Ok(())
}

impl Editor {
    /// Offers a server, or changes an earlier offer. The operator also accepts it for those whom it
    /// concerns now, and gets back what each one's clients call it.
    pub async fn share_server(
        &self,
        actor: Actor<'_>,
        id: i64,
        with: With<'_>,
        tools: SharedTools,
    ) -> Result<Vec<(User, Slug)>> {
        let mut change = self.begin(actor).await?;
        let (server, owner) = change.authorize_on_server(Allow::Owner, id).await?;
        check_tools(&tools)?;
        let colleague = change.colleague(with).await?;
        if colleague.as_ref().is_some_and(|it| it.id == owner.id) {
            let why = format!("{} owns this server. Name someone else.", owner.name);
            return Err(EditError::Invalid(why));
        }
        change
            .edit
            .share(&server, colleague.as_ref().map(|it| &it.id), &tools)
            .await?;
        let mut entry = change
            .entry("server.share", &owner)
            .on_server(&server)
            .named(name_of(colleague.as_ref()));
        if tools.is_some() {
            let limits = Limits::only(server.slug.clone(), tools).to_string();
            entry.limits = head(&limits, MAX_AUDITED).into();
        }

        let accepting = match (actor, colleague) {
            (Actor::User(_), _) => Vec::new(),
            (Actor::Operator, Some(colleague)) => vec![colleague],
            (Actor::Operator, None) => change.edit.users().await?,
        };
        let mut accepted = Vec::new();
        for user in accepting {
            if let Some(slug) = change.edit.accept_share(id, &user.id).await? {
                accepted.push((user, slug));
            }
        }
        self.commit(change, entry).await?;
        Ok(accepted)
    }

    pub async fn unshare_server(&self, actor: Actor<'_>, id: i64, with: With<'_>) -> Result<()> {
        let mut change = self.begin(actor).await?;
        let (server, owner) = change.authorize_on_server(Allow::OwnerOrAdmin, id).await?;
        let colleague = change.colleague(with).await?;
        if !change
            .edit
            .unshare(&server, colleague.as_ref().map(|it| &it.id))
            .await?
        {
            return Err(EditError::NotFound);
        }
        let entry = change
            .entry("server.unshare", &owner)
            .on_server(&server)
            .named(name_of(colleague.as_ref()));
        self.commit(change, entry).await
    }

    /// From now on the user's clients have the server, as far as their limits allow.
    pub async fn accept_share(&self, user: &UserId, id: i64) -> Result<()> {
        let (mut change, colleague) = self.begin_own(user).await?;
        let slug = change
            .edit
            .accept_share(id, user)
            .await?
            .ok_or(EditError::NotFound)?;
        let entry = change.entry("share.accept", &colleague).named(&slug);
        self.commit(change, entry).await
    }

    pub async fn leave_share(&self, user: &UserId, id: i64) -> Result<()> {
        let (mut change, colleague) = self.begin_own(user).await?;
        let slug = change
            .edit
            .leave_share(id, user)
            .await?
            .ok_or(EditError::NotFound)?;
        let entry = change.entry("share.leave", &colleague).named(&slug);
        self.commit(change, entry).await
    }
}
