//! Adding, changing, approving, disabling and removing servers.

use broker_schema::runners::{self, Role};
use broker_text::withheld;

use super::{Actor, Allow, Change, DeviceActor, EditError, Editor, Result};
use crate::ids::{DeviceId, UserId};
use crate::store::{NewServer, StoredServer, User};

/// A server as its owner or its device describes it.
pub struct ServerSpec<'a> {
    pub name: &'a str,
    pub display_name: Option<&'a str>,
    pub command: &'a str,
    pub args: &'a [String],
}

impl<'a> ServerSpec<'a> {
    /// Whether this is the command that an admin last approved for `server`.
    fn is_approved_for(&self, server: &StoredServer) -> bool {
        let (command, args) = if server.approved {
            (Some(&server.command), &server.args)
        } else {
            (server.earlier_command.as_ref(), &server.earlier_args)
        };
        // A marker in place of the package could hide any other.
        let roles = runners::roles(self.command, args);
        let mut pairs = self.args.iter().zip(args).zip(roles);
        let hides_code = pairs.any(|((now, then), role)| {
            now != then && matches!(role, Role::Target | Role::Dependency)
        });
        command.is_some_and(|command| command == self.command)
            && withheld::all_stand_for(self.args, args)
            && !hides_code
            && server.working_dir.is_none()
    }

    fn on(&self, user: &'a UserId, device: &'a DeviceId, approved: bool) -> NewServer<'a> {
        NewServer {
            user,
            device,
            name: self.name,
            display_name: self.display_name,
            command: self.command,
            args: self.args,
            working_dir: None,
            approved,
        }
    }
}

impl Change {
    /// Returns the server and its owner, if the actor may make this change to it.
    pub(super) async fn authorize_on_server(
        &mut self,
        allow: Allow,
        id: i64,
    ) -> Result<(StoredServer, User)> {
        let server = self.edit.server(id).await?.ok_or(EditError::NotFound)?;
        let owner = self.authorize(allow, &server.user).await?;
        Ok((server, owner))
    }
}

impl Editor {
    /// A user adds a server to a device of their own. An admin's needs no further approval.
    pub async fn add_server(
        &self,
        user: &UserId,
        device: &DeviceId,
        spec: ServerSpec<'_>,
    ) -> Result<StoredServer> {
        let (mut change, owner) = self.begin_own(user).await?;
        change.check_editable(&owner, device).await?;
        if change
            .edit
            .server_named(user, device, spec.name)
            .await?
            .is_some()
        {
            let why = format!("{device} has a server named {} already.", spec.name);
            return Err(EditError::Invalid(why));
        }
        let new = spec.on(user, device, owner.admin || self.auto_approve);
        let server = change.edit.put_server(new).await?;
        let entry = change.entry("server.add", &owner).on_server(&server);
        self.commit(change, entry).await?;
        Ok(server)
    }

    /// A user changes the command of a server of their own, which is then approved as a new one is.
    pub async fn change_server(
        &self,
        user: &UserId,
        id: i64,
        command: &str,
        args: &[String],
    ) -> Result<()> {
        let mut change = self.begin(Actor::User(user)).await?;
        let (old, owner) = change.authorize_on_server(Allow::Owner, id).await?;
        change.check_editable(&owner, &old.device).await?;
        let spec = ServerSpec {
            name: &old.name,
            display_name: old.display_name.as_deref(),
            command,
            args,
        };
        let approved = spec.is_approved_for(&old) || owner.admin || self.auto_approve;
        let new = spec.on(user, &old.device, approved);
        let server = change.edit.put_server(new).await?;
        let entry = change.entry("server.change", &owner).on_server(&server);
        self.commit(change, entry).await
    }

    /// A device asks for a server, or for a change to one. An approval holds while the command is
    /// the same, even if the device now withholds values that it had sent, other than the package or script.
    pub async fn request_server(
        &self,
        actor: DeviceActor<'_>,
        spec: ServerSpec<'_>,
    ) -> Result<StoredServer> {
        let (mut change, owner) = self.begin_own(actor.owner).await?;
        let old = change
            .edit
            .server_named(actor.owner, actor.device, spec.name)
            .await?;
        let still_approved = old.is_some_and(|old| spec.is_approved_for(&old));
        let new = spec.on(
            actor.owner,
            actor.device,
            still_approved || self.auto_approve,
        );
        let server = change.edit.put_server(new).await?;
        let entry = change.entry("server.request", &owner).on_server(&server);
        self.commit(change, entry).await?;
        Ok(server)
    }

    /// A device asks for a server as the catalog's entry `name` had it at `version`, which needs no
    /// approval. `None`, with nothing changed, unless that is the entry now and `spec` is its command.
    pub async fn request_from_catalog(
        &self,
        actor: DeviceActor<'_>,
        spec: &ServerSpec<'_>,
        name: &str,
        version: &str,
    ) -> Result<Option<StoredServer>> {
        let (mut change, owner) = self.begin_own(actor.owner).await?;
        let listed = change.edit.catalog().await?.into_iter().find(|it| {
            it.name == name
                && it.version() == version
                && it.is_requested_by(spec.command, spec.args)
        });
        let Some(listed) = listed else {
            return Ok(None);
        };
        let server = change
            .edit
            .put_server(spec.on(actor.owner, actor.device, true))
            .await?;
        change.edit.record_catalog_use(server.id, &listed).await?;
        let entry = change
            .entry("server.from_catalog", &owner)
            .on_server(&server)
            .named(name);
        self.commit(change, entry).await?;
        Ok(Some(server))
    }

    /// `seen` is the fingerprint of the request that the admin read. The device may have replaced
    /// it since.
    pub async fn approve_server(&self, actor: Actor<'_>, id: i64, seen: &str) -> Result<()> {
        let mut change = self.begin(actor).await?;
        let (server, owner) = change.authorize_on_server(Allow::Admin, id).await?;
        if server.fingerprint() != seen {
            return Err(EditError::RequestChanged);
        }
        change.edit.approve_server(&owner.id, id).await?;
        let entry = change.entry("server.approve", &owner).on_server(&server);
        self.commit(change, entry).await
    }

    /// Turns down the request with the fingerprint `seen`. A server that was approved before gets that
    /// command back, and so keeps its values. Any other is removed.
    pub async fn decline_server(&self, actor: Actor<'_>, id: i64, seen: &str) -> Result<()> {
        let mut change = self.begin(actor).await?;
        let (server, owner) = change.authorize_on_server(Allow::Admin, id).await?;
        if server.approved {
            let why = format!(
                "{} is approved, so there is no request to decline.",
                server.name
            );
            return Err(EditError::Invalid(why));
        }
        if server.fingerprint() != seen {
            return Err(EditError::RequestChanged);
        }
        if !change.edit.restore_server(&owner.id, id).await? {
            change.edit.remove_server(&owner.id, id).await?;
        }
        let entry = change.entry("server.decline", &owner).on_server(&server);
        self.commit(change, entry).await
    }

    pub async fn enable_server(&self, actor: Actor<'_>, id: i64, enabled: bool) -> Result<()> {
        let mut change = self.begin(actor).await?;
        let (server, owner) = change.authorize_on_server(Allow::OwnerOrAdmin, id).await?;
        if !enabled {
            change.check_editable(&owner, &server.device).await?;
        }
        change.edit.enable_server(&owner.id, id, enabled).await?;
        let action = if enabled {
            "server.enable"
        } else {
            "server.disable"
        };
        let entry = change.entry(action, &owner).on_server(&server);
        self.commit(change, entry).await
    }

    pub async fn remove_server(&self, actor: Actor<'_>, id: i64) -> Result<()> {
        let mut change = self.begin(actor).await?;
        let (server, owner) = change.authorize_on_server(Allow::OwnerOrAdmin, id).await?;
        change.check_editable(&owner, &server.device).await?;
        self.finish_removal(change, &server, &owner).await
    }

    /// A device removes a server of its own. With `only_pending`, an approved one counts as not
    /// found.
    pub async fn remove_own_server(
        &self,
        actor: DeviceActor<'_>,
        name: &str,
        only_pending: bool,
    ) -> Result<()> {
        let (mut change, owner) = self.begin_own(actor.owner).await?;
        let server = change
            .edit
            .server_named(actor.owner, actor.device, name)
            .await?;
        let server = server
            .filter(|server| !(only_pending && server.approved))
            .ok_or(EditError::NotFound)?;
        self.finish_removal(change, &server, &owner).await
    }

    async fn finish_removal(
        &self,
        mut change: Change,
        server: &StoredServer,
        owner: &User,
    ) -> Result<()> {
        change.edit.remove_server(&owner.id, server.id).await?;
        let entry = change.entry("server.remove", owner).on_server(server);
        self.commit(change, entry).await
    }

    /// Records that a user has set or unset a value of their server. The value is stored only on the device,
    /// so this entry is all that changes here, and it can't share a transaction with the sending.
    pub async fn record_value_sent(
        &self,
        user: &UserId,
        server: &StoredServer,
        name: &str,
        is_confirmed: bool,
    ) -> Result<()> {
        let mut change = self.begin(Actor::User(user)).await?;
        let owner = change.authorize(Allow::Owner, &server.user).await?;
        let mut entry = change
            .entry("server.value", &owner)
            .on_server(server)
            .named(name);
        if !is_confirmed {
            entry.outcome = "unavailable".into();
        }
        self.commit(change, entry).await
    }
}
