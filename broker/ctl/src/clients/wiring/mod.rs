//! Putting broker into a client's settings, in place of servers or beside them, and going back.

mod history;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use broker_disk::{Places, files};
use broker_gateway::local as gateway;
use broker_text::Secret;
use serde_json::Value;

use self::history::History;
use super::client::Client;
use super::document::Document;
use super::own_entry::{self, Transport};

/// Where a server stands in a client's settings, and what stood there when it was read.
#[derive(Clone)]
pub struct ServerLocation {
    pub file: PathBuf,
    pub keys: Vec<String>,
    pub body: Value,
}

/// Whether a client has our entry.
pub enum Presence {
    Absent,
    /// An entry of that name is for something else.
    NameTaken,
    /// It is for this other URL.
    Elsewhere(String),
    Revoked,
    Present,
}

/// One client's settings, with its token and the history of our changes to them.
pub struct Wiring {
    pub client: Client,
    pub file: PathBuf,
    gateway_data: PathBuf,
    kept_backups: PathBuf,
    /// Holds the token, the history and the backups.
    pub folder: PathBuf,
}

impl Wiring {
    pub fn new(client: Client, home: &Path, places: &Places) -> Self {
        Self {
            client,
            file: client.main_file(home),
            gateway_data: places.gateway(),
            kept_backups: places.kept_backups(),
            folder: places.clients().join(client.id()),
        }
    }

    /// One for each client whose settings we can write.
    pub fn all(home: &Path, places: &Places) -> Vec<Self> {
        Client::writable()
            .map(|client| Self::new(client, home, places))
            .collect()
    }

    pub fn settings(&self) -> Result<Document> {
        Document::read(&self.file)
    }

    /// `url` is where we serve.
    pub fn presence(&self, url: &str) -> Result<Presence> {
        let settings = self.settings()?;
        let Some(entry) = settings.get(&own_entry::keys(self.client)) else {
            return Ok(Presence::Absent);
        };
        Ok(match own_entry::local_url(entry) {
            None => Presence::NameTaken,
            Some(other) if other != url => Presence::Elsewhere(other.into()),
            Some(_) if self.token_file().exists() && self.valid_token()?.is_none() => {
                Presence::Revoked
            }
            Some(_) => Presence::Present,
        })
    }

    /// Whether we have changed its settings, and not gone back since.
    pub fn has_history(&self) -> bool {
        self.folder.exists()
    }

    /// Whether we have changed its settings, or they have an entry for us that its user has pasted.
    pub fn has_anything_to_undo(&self) -> bool {
        let has_entry = |settings: Document| {
            let entry = settings.get(&own_entry::keys(self.client));
            entry.and_then(own_entry::local_url).is_some()
        };
        self.has_history() || self.settings().is_ok_and(has_entry)
    }

    /// The names of the servers that going back would put back.
    pub fn servers_taken_out(&self) -> Result<Vec<String>> {
        let history = History::open(&self.folder)?;
        let own_keys = own_entry::keys(self.client);
        let members = history.changed_members().filter(|keys| **keys != own_keys);
        Ok(members.filter_map(|keys| keys.last().cloned()).collect())
    }

    /// Writes our entry for `url`, and takes out the `replaced` servers. Returns whether a file changed.
    pub fn add(&self, url: &str, replaced: &[ServerLocation]) -> Result<bool> {
        let _lock = self.lock()?;
        ensure!(
            !matches!(self.presence(url)?, Presence::NameTaken),
            "{} has another server named broker. Rename that one",
            self.file.display()
        );
        let is_first = !self.has_history();
        let outcome = self.write(url, replaced);
        // A token that is in no client must not stay valid.
        if outcome.is_err() && is_first && History::open(&self.folder)?.is_empty() {
            self.forget()?;
        }
        outcome
    }

    fn write(&self, url: &str, replaced: &[ServerLocation]) -> Result<bool> {
        let transport = Transport::for_file(self.client, &self.file);
        let token = self.token()?;
        let entry = match transport {
            Transport::Direct => own_entry::direct(self.client, url, &token),
            Transport::Bridged => own_entry::bridged(self.client, url, &self.token_file())?,
        };
        let mut by_file: BTreeMap<&Path, Vec<&ServerLocation>> = BTreeMap::new();
        for server in replaced {
            by_file.entry(&server.file).or_default().push(server);
        }

        // Our entry is written first, so that an interruption leaves the client with its servers.
        let mut history = History::open(&self.folder)?;
        let own_keys = own_entry::keys(self.client);
        let mut has_changed =
            history.edit(&self.file, transport == Transport::Direct, |settings| {
                let mut changed = Vec::new();
                let entry = own_entry::with_users_keys(entry, settings.get(&own_keys));
                if settings.get(&own_keys) != Some(&entry) {
                    settings.remove(&own_keys)?;
                    settings.insert(&own_keys, &entry)?;
                    changed.push(own_keys);
                }
                let servers = by_file.remove(&*self.file).unwrap_or_default();
                changed.extend(take_out(&servers, settings)?);
                Ok(changed)
            })?;
        for (file, servers) in by_file {
            has_changed |= history.edit(file, false, |settings| take_out(&servers, settings))?;
        }
        Ok(has_changed)
    }

    /// Undoes all our changes, and revokes the token. Returns what its user should know.
    pub fn remove(&self) -> Result<Vec<String>> {
        let _lock = self.lock()?;
        let own_keys = own_entry::keys(self.client);
        let mut history = History::open(&self.folder)?;
        if history.is_empty() {
            let mut settings = self.settings()?;
            if settings
                .get(&own_keys)
                .and_then(own_entry::local_url)
                .is_some()
            {
                settings.remove(&own_keys)?;
                let mode = history::mode_of(&self.file).unwrap_or(0o600);
                files::replace(&self.file, &settings.to_bytes(), mode)?;
            }
        }
        // The token goes first, so that it ends even if the settings can't be written.
        self.revoke_token()?;
        let notes = history.undo_all(&own_keys, &self.kept_backups)?;
        self.forget()?;
        Ok(notes)
    }

    /// The lock is not beside the settings, where Claude Code has one of its own by the same name.
    fn lock(&self) -> Result<File> {
        Ok(files::lock(&self.folder)?)
    }

    fn token_file(&self) -> PathBuf {
        self.folder.join("token")
    }

    fn saved_token(&self) -> Result<Option<Secret>> {
        let text = files::read_text(&self.token_file())?;
        Ok((!text.is_empty()).then(|| text.trim().into()))
    }

    fn valid_token(&self) -> Result<Option<Secret>> {
        match self.saved_token()? {
            Some(token) if gateway::is_valid(&self.gateway_data, &token)? => Ok(Some(token)),
            _ => Ok(None),
        }
    }

    /// The one that the client has, or a new one.
    fn token(&self) -> Result<Secret> {
        if let Some(token) = self.valid_token()? {
            return Ok(token);
        }
        let token = gateway::create_token(&self.gateway_data, &self.client.to_string())?;
        files::replace(&self.token_file(), token.expose().as_bytes(), 0o600)?;
        Ok(token)
    }

    fn revoke_token(&self) -> Result<()> {
        match self.saved_token()? {
            Some(token) => gateway::revoke(&self.gateway_data, &token),
            None => Ok(()),
        }
    }

    fn forget(&self) -> Result<()> {
        if !self.has_history() {
            return Ok(());
        }
        self.revoke_token()?;
        fs::remove_dir_all(&self.folder)
            .with_context(|| format!("can't delete {}", self.folder.display()))
    }
}

/// Removes `servers` from `settings`, and returns where they stood.
fn take_out(servers: &[&ServerLocation], settings: &mut Document) -> Result<Vec<Vec<String>>> {
    for server in servers {
        ensure!(
            settings.get(&server.keys) == Some(&server.body),
            "{} has changed since it was read. Import again",
            server.file.display()
        );
        settings.remove(&server.keys)?;
    }
    Ok(servers.iter().map(|server| server.keys.clone()).collect())
}
