//! Changing the catalog, which only admins may.

use broker_text::name::{apparent_placeholders, is_server_name, is_variable_name};
use broker_text::withheld;

use super::{Actor, EditError, Editor, Result};
use crate::store::{CatalogEntry, Subject, caption};

/// Together these keep the whole catalog within what a device reads of one reply.
const MAX_ENTRIES: usize = 200;
const MAX_ENTRY_BYTES: usize = 4096;

/// What is wrong with an entry, and with which of its members.
#[derive(Debug)]
pub struct EntryFault {
    pub member: &'static str,
    pub why: String,
}

/// Refuses what would fail on every device, so that the admin hears of it and not each member.
pub fn check_entry(entry: &CatalogEntry) -> std::result::Result<(), EntryFault> {
    let fault = |member, why: &str| {
        Err(EntryFault {
            member,
            why: why.into(),
        })
    };
    if !is_server_name(&entry.name) {
        return fault("name", "A name is 1 to 64 letters, digits and hyphens.");
    }
    let command = &entry.command;
    if command.is_empty()
        || command.contains('\0')
        || command.contains('/') && !command.starts_with('/')
    {
        return fault(
            "command",
            "Give a program's name, such as npx, or its whole path from /.",
        );
    }
    if entry
        .args
        .iter()
        .any(|arg| arg.contains('\0') || withheld::has_marker(arg))
    {
        return fault(
            "args",
            "An argument can't have a NUL, or a placeholder such as {ARG_1}.",
        );
    }
    if !entry.secrets.iter().all(|name| is_variable_name(name)) {
        return fault(
            "secrets",
            "Give only the names of secrets, of letters, digits and `_`. Each member has their own values.",
        );
    }
    let mut placeholders = entry.args.iter().flat_map(|arg| apparent_placeholders(arg));
    if let Some(name) = placeholders.find(|name| entry.secrets.iter().all(|it| it != name)) {
        return fault(
            "secrets",
            &format!("Nothing would fill {{{name}}}: list {name} as a secret."),
        );
    }
    for (member, paths) in [("read", &entry.read), ("write", &entry.write)] {
        if !paths
            .iter()
            .all(|path| path.starts_with('/') || path.starts_with("~/"))
        {
            return fault(member, "A path begins with / or ~/.");
        }
    }
    let is_host = |host: &String| {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "*.-_:/[]".contains(c);
        !host.is_empty() && host.chars().all(is_allowed) && !host.contains("//")
    };
    if !entry.hosts.iter().all(is_host) {
        return fault(
            "hosts",
            "Write a host as public, api.example.com, *.example.com, localhost:5432 or 10.0.0.0/8.",
        );
    }
    if serde_json::json!(entry).to_string().len() > MAX_ENTRY_BYTES {
        return fault(
            "args",
            &format!("An entry has at most {MAX_ENTRY_BYTES} bytes in all."),
        );
    }
    Ok(())
}

impl Editor {
    /// With `may_replace`, it takes the place of an entry with its name. That changes no member's server.
    pub async fn put_catalog_entry(
        &self,
        actor: Actor<'_>,
        entry: &CatalogEntry,
        may_replace: bool,
    ) -> Result<()> {
        let mut change = self.begin(actor).await?;
        change.require_admin()?;
        check_entry(entry).map_err(|fault| EditError::Invalid(fault.why))?;
        let all = change.edit.catalog().await?;
        // A device keeps files by a server's name, on disks that may ignore case.
        let action = match all
            .iter()
            .find(|it| it.name.eq_ignore_ascii_case(&entry.name))
        {
            Some(old) if may_replace && old.name == entry.name => "catalog.change",
            Some(old) => {
                let why = format!(
                    "The catalog has an entry named {} already. Replace that one, or choose another name.",
                    old.name
                );
                return Err(EditError::Invalid(why));
            }
            None if all.len() >= MAX_ENTRIES => {
                let why =
                    format!("The catalog has at most {MAX_ENTRIES} entries: remove one first.");
                return Err(EditError::Invalid(why));
            }
            None => "catalog.add",
        };
        change.edit.put_catalog_entry(entry).await?;
        let mut audited =
            Subject::change(change.actor_name(), action, None).named(&entry.command_line());
        audited.server = entry.name.clone();
        self.commit(change, audited).await
    }

    pub async fn remove_catalog_entry(&self, actor: Actor<'_>, name: &str) -> Result<()> {
        let mut change = self.begin(actor).await?;
        change.require_admin()?;
        let all = change.edit.catalog().await?;
        let entry = all
            .iter()
            .find(|it| it.name == name)
            .ok_or(EditError::NotFound)?;
        change.edit.remove_catalog_entry(entry).await?;
        let mut audited = Subject::change(change.actor_name(), "catalog.remove", None);
        audited.server = caption(name);
        self.commit(change, audited).await
    }
}
