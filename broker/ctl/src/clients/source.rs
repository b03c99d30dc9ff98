//! One settings file: whose it is, and which servers it has.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use broker_disk::paths;
use serde_json::Value;

use super::client::Client;
use super::document::Document;
use super::entry::ServerEntry;

/// Where the servers may stand in a file. `mcp` is opencode's, and `mcp.servers` VS Code's.
const SERVER_TABLES: [&[&str]; 8] = [
    &["mcpServers"],
    &["servers"],
    &["mcp", "servers"],
    &["mcp.servers"],
    &["mcp_servers"],
    &["mcp"],
    &["context_servers"],
    &["extensions"],
];
/// An entry has one of these.
const LOCATING_KEYS: [&str; 6] = ["command", "cmd", "url", "httpUrl", "serverUrl", "uri"];

pub struct Source {
    pub path: PathBuf,
    pub settings: Value,
    /// `None` if neither its path nor its content tells.
    pub client: Option<Client>,
    /// Whether the client reads this very file, in every project.
    pub is_account_file: bool,
    /// The folder of the project that the whole file belongs to.
    project: Option<PathBuf>,
    pub home: PathBuf,
    neighbours: RefCell<BTreeMap<PathBuf, Rc<Value>>>,
}

/// The settings files that exist for this account and for the project in the working directory.
pub fn discover(home: &Path) -> Vec<PathBuf> {
    let mut candidates: Vec<_> = Client::all()
        .flat_map(|client| client.account_files(home))
        .collect();
    candidates.extend(stdiod_settings(home));
    if let Some(project) = current_project(home) {
        let names = Client::all().flat_map(Client::project_files);
        candidates.extend(names.map(|name| project.join(name)));
    }
    let mut found = Vec::new();
    for file in candidates {
        if file.is_file() && !found.contains(&file) {
            found.push(file);
        }
    }
    found
}

/// The working directory, unless that is the home folder.
pub fn current_project(home: &Path) -> Option<PathBuf> {
    env::current_dir()
        .ok()
        .filter(|folder| *folder != paths::real(home))
}

/// stdiod's `config.toml`. Its folder's name begins with that of its maker, which differs between
/// releases, so there may be several.
pub fn stdiod_settings(home: &Path) -> Vec<PathBuf> {
    paths::children(&home.join(".config"))
        .into_iter()
        .filter(|folder| folder.to_string_lossy().ends_with("stdiod"))
        .map(|folder| folder.join("config.toml"))
        .filter(|file| file.is_file())
        .collect()
}

impl Source {
    pub fn read(path: &Path, home: &Path) -> Result<Self> {
        ensure!(path.exists(), "{} doesn't exist", path.display());
        let settings = Document::read(path)?.value;
        let mut source = Self {
            path: path.into(),
            client: client_by_content(path, &settings),
            settings,
            is_account_file: false,
            project: None,
            home: home.into(),
            neighbours: RefCell::default(),
        };
        let real = paths::real(path);
        for client in Client::all() {
            let mut files = client.account_files(home).into_iter();
            if let Some(file) = files.find(|file| paths::real(file) == real) {
                source.path = file;
                source.client = Some(client);
                source.is_account_file = true;
                return Ok(source);
            }
        }
        // A client that we don't know has its project's file in a hidden folder too.
        let hidden_folder = path.parent().filter(|folder| {
            let name = folder.file_name().unwrap_or_default();
            name.as_encoded_bytes().starts_with(b".")
        });
        let mut project = hidden_folder.and_then(Path::parent);
        for client in Client::all() {
            if let Some(name) = client
                .project_files()
                .iter()
                .find(|name| path.ends_with(name))
            {
                source.client = Some(client);
                project = path.ancestors().nth(Path::new(name).iter().count());
            }
        }
        source.project = project.map(Path::to_owned);
        Ok(source)
    }

    /// Another file of the client's, which may limit this one's servers. It is read once for all of
    /// them, and is null if it doesn't exist.
    pub fn neighbour(&self, path: &Path) -> Result<Rc<Value>> {
        if let Some(known) = self.neighbours.borrow().get(path) {
            return Ok(known.clone());
        }
        let value = if path == self.path {
            self.settings.clone()
        } else if path.is_file() {
            Document::read(path)
                .context("its limits can't be read")?
                .value
        } else {
            Value::Null
        };
        let value = Rc::new(value);
        self.neighbours
            .borrow_mut()
            .insert(path.into(), value.clone());
        Ok(value)
    }

    /// Every server in the file.
    pub fn entries(&self) -> Result<Vec<ServerEntry<'_>>> {
        let mut entries = self.entries_below(&[], self.project.as_deref())?;
        // Claude Code keeps each project's own servers in the account's file.
        for (folder, _) in members(&self.settings["projects"]) {
            entries.extend(self.entries_below(&["projects", folder], Some(Path::new(folder)))?);
        }
        // A `.mcp.json` may have its servers at the top.
        if entries.is_empty() && members(&self.settings).any(|(_, body)| is_server(body)) {
            let servers = members(&self.settings).filter(|(_, body)| body.is_object());
            for (name, body) in servers {
                entries.push(self.entry(&[], name, body, self.project.as_deref()));
            }
        }
        Ok(entries)
    }

    fn entries_below<'a>(
        &'a self,
        scope: &[&str],
        project: Option<&Path>,
    ) -> Result<Vec<ServerEntry<'a>>> {
        let mut entries = Vec::new();
        for table_keys in SERVER_TABLES {
            let keys = [scope, table_keys].concat();
            let table = keys.iter().fold(&self.settings, |value, key| &value[key]);
            // Other clients use these two keys for other settings.
            let owner = match table_keys {
                ["mcp"] => Some(Client::Opencode),
                ["extensions"] => Some(Client::Goose),
                _ => None,
            };
            if is_server(table) || (owner.is_some() && owner != self.client) {
                continue;
            }
            if !table.is_null() && !table.is_object() {
                bail!(
                    "{}: `{}` is not a table of servers by name",
                    self.path.display(),
                    keys.join(".")
                );
            }
            let is_table_itself = |(name, body): &(&String, &Value)| {
                table_keys == ["mcp"] && *name == "servers" && !is_server(body)
            };
            for (name, body) in members(table).filter(|member| !is_table_itself(member)) {
                entries.push(self.entry(&keys, name, body, project));
            }
        }
        Ok(entries)
    }

    fn entry<'a>(
        &'a self,
        table: &[&str],
        name: &'a str,
        body: &'a Value,
        project: Option<&Path>,
    ) -> ServerEntry<'a> {
        let mut keys: Vec<_> = table.iter().copied().map(String::from).collect();
        keys.push(name.into());
        // The home folder is no project, and neither is one above it.
        let home = paths::real(&self.home);
        let project = project.filter(|folder| !home.starts_with(paths::real(folder)));
        ServerEntry::new(self, name, keys, body, project.map(Path::to_owned))
    }
}

/// The members of `value`, if it is an object. Any other value has none.
pub fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn is_server(body: &Value) -> bool {
    LOCATING_KEYS
        .iter()
        .any(|key| body[key].is_string() || body[key].is_array())
}

/// For a file that is not in its client's usual place, such as a copy.
fn client_by_content(path: &Path, settings: &Value) -> Option<Client> {
    let has_servers = |client: &Client| {
        members(&settings[client.server_table()]).any(|(_, body)| is_server(body))
    };
    let has_gemini_key = |(_, body): (_, &Value)| {
        ["httpUrl", "includeTools", "excludeTools", "trust"]
            .iter()
            .any(|key| !body[key].is_null())
    };
    let is_gemini = members(&settings["mcpServers"]).any(has_gemini_key)
        || settings["mcp"]["allowed"].is_array()
        || settings["mcp"]["excluded"].is_array();
    if is_gemini {
        Some(Client::Gemini)
    } else if path.ends_with("claude_desktop_config.json") {
        Some(Client::ClaudeDesktop)
    } else if path.ends_with(".claude.json") {
        Some(Client::ClaudeCode)
    } else if settings["context_servers"].is_object() {
        Some(Client::Zed)
    } else {
        [
            Client::Codex,
            Client::Opencode,
            Client::Goose,
            Client::Vscode,
        ]
        .into_iter()
        .find(has_servers)
    }
}
