//! Where MCP clients keep their settings, and how they write them.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use broker_disk::files::{self, FileError};
use broker_disk::{Variables, paths};
use broker_policy::Tools;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::expand::Expander;
use crate::draft::Wish;

/// Claude Code keeps its history beside its settings.
const MAX_BYTES: u64 = 128 << 20;
const IN_HOME: [&str; 3] = [".claude.json", ".cursor/mcp.json", ".codex/config.toml"];
const IN_APPLICATION_DATA: [&str; 3] = [
    "Claude/claude_desktop_config.json",
    "Code/User/mcp.json",
    "Code/User/settings.json",
];
const IN_PROJECT: [&str; 4] = [
    ".mcp.json",
    ".cursor/mcp.json",
    ".vscode/mcp.json",
    ".codex/config.toml",
];
/// Where the servers stand in a file, as JSON pointers.
const LISTS: [&str; 5] = [
    "/mcpServers",
    "/servers",
    "/mcp/servers",
    "/mcp.servers",
    "/mcp_servers",
];

/// The settings files that exist for this account and for the project in the working directory.
pub fn discover(home: &Path) -> Vec<PathBuf> {
    let data = [".config", "Library/Application Support"].map(|folder| home.join(folder));
    let mut found: Vec<_> = data
        .iter()
        .flat_map(|data| IN_APPLICATION_DATA.map(|file| data.join(file)))
        .collect();
    found.extend(IN_HOME.map(|file| home.join(file)));
    found.extend(stdiod_settings(home));
    found.extend(env::var_os("CODEX_HOME").map(|folder| Path::new(&folder).join("config.toml")));
    if let Some(project) = env::current_dir().ok().filter(|folder| folder != home) {
        found.extend(IN_PROJECT.map(|file| project.join(file)));
    }
    found.retain(|file| file.is_file());
    found
}

/// Its folder carries its maker's name, which has changed.
pub fn stdiod_settings(home: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let is_stdiods = |folder: &PathBuf| folder.to_string_lossy().ends_with("stdiod");
    let folders = paths::children(&home.join(".config"))
        .into_iter()
        .filter(is_stdiods);
    folders
        .map(|folder| folder.join("config.toml"))
        .filter(|file| file.is_file())
}

/// No error quotes the file, which holds secrets.
pub fn read(path: &Path) -> Result<Value> {
    ensure!(path.exists(), "{} doesn't exist", path.display());
    let text = files::read_text_up_to(path, MAX_BYTES)?;
    if path
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
    {
        return Ok(files::parse_toml(path, &text)?);
    }
    let options = jsonc_parser::ParseOptions {
        allow_missing_commas: false,
        ..Default::default()
    };
    let value = jsonc_parser::parse_to_serde_value(&text, &options).map_err(|error| {
        FileError::at(path, &text, error.range().start, error.kind().to_string())
    })?;
    Ok(value)
}

/// One server in a client's settings.
pub struct Entry<'a> {
    pub name: &'a str,
    body: &'a Value,
    project: Option<PathBuf>,
}

pub fn entries<'a>(path: &Path, settings: &'a Value) -> Vec<Entry<'a>> {
    let folder = path.parent().unwrap_or(path);
    let is_hidden = folder
        .file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let project = if is_hidden {
        folder.parent()
    } else {
        path.ends_with(".mcp.json").then_some(folder)
    };
    let project = project.filter(|&project| Some(project) != crate::typed::home().as_deref());

    // Claude Code keeps each project's own servers in the account's file.
    let projects = settings["projects"].as_object().into_iter().flatten();
    let scopes = std::iter::once((project, settings))
        .chain(projects.map(|(at, scope)| (Some(Path::new(at)), scope)));
    let mut entries = Vec::new();
    for (project, scope) in scopes {
        let servers = LISTS
            .iter()
            .filter_map(|list| scope.pointer(list)?.as_object())
            .flatten();
        entries.extend(servers.map(|(name, body)| Entry {
            name,
            body,
            project: project.map(Path::to_owned),
        }));
    }
    entries
}

impl Entry<'_> {
    /// The server that the client would start, or why it is skipped.
    pub fn wish(&self, home: &Path) -> Result<Wish> {
        let body = self.body;
        ensure!(
            self.flag("disabled")? != Some(true) && self.flag("enabled")? != Some(false),
            "it is disabled"
        );
        let is_remote = body["command"].is_null()
            && ["url", "serverUrl"].iter().any(|key| !body[key].is_null());
        ensure!(
            !is_remote,
            "it is a remote server, which needs no device. For a stdio client, see `broker connect`"
        );
        let program = self.text("command")?.context("it has no `command`")?.trim();

        let lookup = |name: &str| env::var(name).ok();
        let mut expander = Expander {
            home,
            project: self.project.as_deref(),
            lookup: &lookup,
            secrets: Vec::new(),
        };
        let base = self.project.as_deref().unwrap_or(home);
        let words = match base.join(expander.expand(program)?).exists() {
            true => vec![program.to_owned()],
            false => split(program)?,
        };
        let words = words
            .into_iter()
            .chain(self.list("args")?.unwrap_or_default());
        let command: Vec<_> = words
            .map(|word| expander.expand(&word))
            .collect::<Result<_>>()?;
        let is_ours = |program: &String| Path::new(program).ends_with("broker");
        ensure!(!command.first().is_some_and(is_ours), "it is broker itself");

        let mut env = match self.text("envFile")? {
            Some(file) => env_file(&base.join(expander.expand(file)?))?,
            None => Variables::new(),
        };
        let passed = self.list("env_vars")?.unwrap_or_default();
        env.extend(
            passed
                .into_iter()
                .filter_map(|name| Some((name.clone(), lookup(&name)?))),
        );
        ensure!(
            body["env"].is_null() || body["env"].is_object(),
            "its `env` is not a table of names and values"
        );
        for (name, value) in body["env"]
            .as_object()
            .unwrap_or(&Map::new())
            .iter()
            .filter(|(_, it)| !it.is_null())
        {
            env.insert(
                name.clone(),
                expander.expand(&scalar(value).context("a value in its `env` is not text")?)?,
            );
        }
        let folder = self.text("cwd")?;
        let working_dir = folder
            .map(|folder| expander.expand(folder))
            .transpose()?
            .map(|to| base.join(to));
        Ok(Wish {
            command,
            env,
            working_dir,
            typed_in: Some(base.into()),
            secrets: expander.secrets,
            ..Wish::default()
        })
    }

    /// A client's limits on tools stay limits.
    pub fn tools(&self) -> Result<Option<Tools>> {
        let deny = [self.list("disabled_tools")?, self.list("disabledTools")?]
            .into_iter()
            .flatten()
            .flatten();
        let tools = Tools {
            allow: self.list("enabled_tools")?,
            deny: deny.collect(),
            pin: false,
        };
        Ok(Some(tools).filter(|tools| *tools != Tools::default()))
    }

    fn flag(&self, key: &str) -> Result<Option<bool>> {
        Option::deserialize(&self.body[key])
            .ok()
            .with_context(|| format!("its `{key}` is not true or false, unquoted"))
    }

    fn text(&self, key: &str) -> Result<Option<&str>> {
        let value = &self.body[key];
        ensure!(
            value.is_null() || value.is_string(),
            "its `{key}` is not text"
        );
        Ok(value.as_str().filter(|text| !text.is_empty()))
    }

    fn list(&self, key: &str) -> Result<Option<Vec<String>>> {
        if self.body[key].is_null() {
            return Ok(None);
        }
        let words = self.body[key]
            .as_array()
            .and_then(|list| list.iter().map(scalar).collect());
        Ok(Some(words.with_context(|| {
            format!("its `{key}` is not a list of text")
        })?))
    }
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// Cursor takes a whole command line in `command`.
fn split(line: &str) -> Result<Vec<String>> {
    let needs_shell =
        line.contains(['|', ';', '<', '>', '`', '&', '\\']) || line.replace("${", "").contains('$');
    match shlex::split(line)
        .filter(|words| !needs_shell && !words.first().is_some_and(|word| word.contains('=')))
    {
        Some(words) => Ok(words),
        None => bail!(
            "its `command` is shell text, and no shell is run. Put the program there, and the rest in `args`"
        ),
    }
}

fn env_file(path: &Path) -> Result<Variables> {
    ensure!(
        path.is_file(),
        "its envFile {} doesn't exist",
        path.display()
    );
    // dotenvy would substitute at each `$`, even within a password, and the clients don't.
    let text = files::read_text(path)?.replace('$', "\0");
    let read = |pair: dotenvy::Result<(String, String)>| match pair {
        Ok((name, value)) => Ok((name, value.replace('\0', "$"))),
        Err(error) => {
            let offset = if let dotenvy::Error::LineParse(part, _) = error {
                text.find(&part)
            } else {
                None
            };
            let fix =
                "this is not NAME=value. Put a value with spaces or backslashes in single quotes";
            Err(FileError::at(path, &text, offset.unwrap_or(0), fix).into())
        }
    };
    dotenvy::from_read_iter(text.as_bytes()).map(read).collect()
}
