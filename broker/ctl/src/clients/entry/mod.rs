//! One server in a client's settings. Each client writes it a little differently.

mod command;
mod environment;
pub(super) mod fields;
mod remote;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use broker_text::shell_word;
use serde_json::Value;

use self::fields::Fields;
use super::client::Client;
use super::limits::Limits;
use super::own_entry;
use super::source::Source;
use super::variables::{Expander, Grammar};
use super::wiring::ServerLocation;
use crate::rules::ServerSpec;

pub struct ServerEntry<'a> {
    pub name: &'a str,
    pub source: &'a Source,
    /// The folder of the project that it belongs to, if any.
    pub project: Option<PathBuf>,
    keys: Vec<String>,
    pub(super) fields: Fields<'a>,
}

/// All that an entry says.
pub struct ReadServer {
    pub spec: ServerSpec,
    pub limits: Limits,
    /// What will differ from the client, apart from its limits.
    pub notes: Vec<String>,
}

impl<'a> ServerEntry<'a> {
    pub(super) fn new(
        source: &'a Source,
        name: &'a str,
        keys: Vec<String>,
        body: &'a Value,
        project: Option<PathBuf>,
    ) -> Self {
        Self {
            name,
            source,
            project,
            keys,
            fields: Fields::new(body),
        }
    }

    pub fn location(&self) -> ServerLocation {
        ServerLocation {
            file: self.source.path.clone(),
            keys: self.keys.clone(),
            body: self.fields.body.clone(),
        }
    }

    /// The server that the client would use. An error says why it is skipped.
    pub fn read(&self) -> Result<ReadServer> {
        let fields = &self.fields;
        ensure!(
            fields.flag("disabled")? != Some(true) && fields.flag("enabled")? != Some(false),
            "it is disabled"
        );
        ensure!(
            own_entry::local_url(fields.body).is_none(),
            "it is broker itself"
        );
        if let Some(project) = &self.project {
            ensure!(
                project.is_dir(),
                "its project {} is gone",
                project.display()
            );
        }
        let mut expander =
            Expander::new(self.grammar(), &self.source.home, self.client_variables()?);
        expander.project = self.project.clone();
        expander.settings_folder = self.source.path.with_file_name("");

        let mut spec = if self.is_remote()? {
            self.remote_spec(&mut expander)?
        } else {
            self.command_spec(&mut expander)?
        };
        let limits = Limits::of(self, &mut expander)?;
        spec.known_secrets = expander.secrets;
        let mut notes = Vec::from_iter(expander.notes);
        let unread: Vec<_> = fields.unread().into_iter().map(shell_word).collect();
        if !unread.is_empty() {
            notes.push(format!("Not carried over: {}", unread.join(", ")));
        }
        Ok(ReadServer {
            spec,
            limits,
            notes,
        })
    }

    fn is_remote(&self) -> Result<bool> {
        let fields = &self.fields;
        let kind = fields.text("type")?.or(fields.text("transportType")?);
        let kind = kind.map(|kind| kind.to_lowercase().replace(['-', '_'], ""));
        let has_url = remote::URL_KEYS.iter().any(|key| fields.has(key));
        let has_command = fields.has("command") || fields.has("cmd");
        match kind.as_deref() {
            // Of an entry that has both, Gemini CLI uses the URL, and the others the command.
            None => Ok(has_url && (!has_command || self.source.client == Some(Client::Gemini))),
            Some("stdio" | "local") => Ok(false),
            Some("http" | "streamablehttp" | "sse" | "remote") => Ok(true),
            Some("builtin" | "platform" | "frontend" | "inlinepython" | "sdk") => {
                bail!("it runs inside the client")
            }
            Some(_) => bail!("its `type` is neither stdio nor HTTP"),
        }
    }

    fn grammar(&self) -> Grammar {
        match self.source.client {
            Some(Client::Gemini) => Grammar::Shell,
            Some(Client::Opencode) => Grammar::Opencode,
            Some(Client::ClaudeDesktop | Client::Codex | Client::Zed | Client::Goose) => {
                Grammar::Literal
            }
            _ => Grammar::Braces,
        }
    }

    /// What its relative paths start from.
    fn base_folder(&self) -> &Path {
        self.project.as_deref().unwrap_or(&self.source.home)
    }
}
