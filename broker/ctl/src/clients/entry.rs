//! The servers in a client's settings. Each client writes them a little differently.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use broker_disk::SecretVariables;
use broker_disk::files::{self, FileError};
use broker_policy::Tools;
use serde::Deserialize;
use serde_json::Value;

use super::variables::Expander;
use crate::rules::ServerSpec;
use crate::user_paths;

/// Where the servers stand in a file, as JSON pointers.
const SERVER_TABLES: [&str; 5] = [
    "/mcpServers",
    "/servers",
    "/mcp/servers",
    "/mcp.servers",
    "/mcp_servers",
];

/// One server in a client's settings.
pub struct ServerEntry<'a> {
    pub name: &'a str,
    body: &'a Value,
    /// The folder of the project that it belongs to, if any.
    project: Option<PathBuf>,
}

/// Every server in the `settings` that were read from `path`.
pub fn entries<'a>(path: &Path, settings: &'a Value) -> Vec<ServerEntry<'a>> {
    // Claude Code keeps each project's own servers in the account's file.
    let projects = settings["projects"].as_object().into_iter().flatten();
    let scopes = std::iter::once((project_of(path), settings))
        .chain(projects.map(|(at, scope)| (Some(Path::new(at)), scope)));
    let mut entries = Vec::new();
    for (project, scope) in scopes {
        let servers = SERVER_TABLES
            .iter()
            .filter_map(|list| scope.pointer(list)?.as_object())
            .flatten();
        entries.extend(servers.map(|(name, body)| ServerEntry {
            name,
            body,
            project: project.map(Path::to_owned),
        }));
    }
    entries
}

/// The project that a settings file belongs to: `PROJECT/.mcp.json`, or `PROJECT/.cursor/mcp.json`
/// and the like. The home folder is no project.
fn project_of(path: &Path) -> Option<&Path> {
    let folder = path.parent()?;
    let is_hidden = folder
        .file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let project = if is_hidden {
        folder.parent()
    } else {
        path.ends_with(".mcp.json").then_some(folder)
    };
    project.filter(|&project| Some(project) != user_paths::home().as_deref())
}

impl ServerEntry<'_> {
    /// The server that the client would start, or why it is skipped.
    pub fn spec(&self, home: &Path) -> Result<ServerSpec> {
        ensure!(
            self.flag("disabled")? != Some(true) && self.flag("enabled")? != Some(false),
            "it is disabled"
        );
        let has = |key| !self.body[key].is_null();
        let is_remote = !has("command") && (has("url") || has("serverUrl"));
        ensure!(
            !is_remote,
            "it is a remote server, which needs no device. For a stdio client, see `broker connect`"
        );

        let mut expander = Expander {
            home,
            project: self.project.as_deref(),
            lookup: &|name| env::var(name).ok(),
            secrets: Vec::new(),
        };
        let base = self.project.as_deref().unwrap_or(home);
        let command = self.command(base, &mut expander)?;
        let env = self.environment(base, &mut expander)?;
        let working_dir = match self.text("cwd")? {
            Some(folder) => Some(base.join(expander.expand(folder)?)),
            None => None,
        };
        let is_in_project = self
            .project
            .as_deref()
            .is_some_and(|it| !home.starts_with(it));
        if !is_in_project {
            let values = env.values().map(|value| value.expose().as_str());
            let cwd = self.text("cwd")?;
            let words = command.iter().map(String::as_str).chain(values);
            let mut relative = cwd.into_iter().chain(words.filter(|_| cwd.is_none()));
            ensure!(
                !relative.any(means_current_folder),
                "its `.` means whichever project the client has open. In that folder, add it with: broker ctl server add"
            );
        }
        Ok(ServerSpec {
            command,
            env,
            working_dir,
            base_dir: Some(base.into()),
            known_secrets: expander.secrets,
            ..ServerSpec::default()
        })
    }

    /// The program and its arguments.
    fn command(&self, base: &Path, expander: &mut Expander) -> Result<Vec<String>> {
        let program = self.text("command")?.context("it has no `command`")?.trim();
        // A path that exists is one word, even with spaces in it.
        let mut words = if base.join(expander.expand(program)?).exists() {
            vec![program.to_owned()]
        } else {
            split_command_line(program)?
        };
        words.extend(self.list("args")?.unwrap_or_default());
        let command: Vec<_> = words
            .iter()
            .map(|word| expander.expand(word))
            .collect::<Result<_>>()?;
        let is_broker = |program: &String| Path::new(program).ends_with("broker");
        ensure!(
            !command.first().is_some_and(is_broker),
            "it is broker itself"
        );
        Ok(command)
    }

    /// The variables of `envFile`, then those that `env_vars` passes on from our own environment,
    /// then those of `env`. A later one overrides an earlier one.
    fn environment(&self, base: &Path, expander: &mut Expander) -> Result<SecretVariables> {
        let mut variables = match self.text("envFile")? {
            Some(file) => env_file(&base.join(expander.expand(file)?))?,
            None => SecretVariables::new(),
        };
        for name in self.list("env_vars")?.unwrap_or_default() {
            if let Ok(value) = env::var(&name) {
                variables.insert(name, value.into());
            }
        }
        let table = &self.body["env"];
        ensure!(
            table.is_null() || table.is_object(),
            "its `env` is not a table of names and values"
        );
        for (name, value) in table.as_object().into_iter().flatten() {
            if !value.is_null() {
                let value = scalar(value).context("a value in its `env` is not text")?;
                variables.insert(name.clone(), expander.expand(&value)?.into());
            }
        }
        Ok(variables)
    }

    /// The client's limits on the server's tools, for the rule to keep.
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

/// Whether `word`, or its part after a `=`, is `.` or leads up from there.
fn means_current_folder(word: &str) -> bool {
    let value = word.rsplit('=').next().unwrap_or(word);
    value.starts_with('.')
        && Path::new(value)
            .iter()
            .all(|part| part == "." || part == "..")
}

/// A string, number or boolean as text.
fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// Cursor takes a whole command line in `command`.
fn split_command_line(line: &str) -> Result<Vec<String>> {
    let needs_shell =
        line.contains(['|', ';', '<', '>', '`', '&', '\\']) || line.replace("${", "").contains('$');
    let sets_variable = |words: &[String]| words.first().is_some_and(|word| word.contains('='));
    shlex::split(line).filter(|words| !needs_shell && !sets_variable(words)).context(
        "its `command` is shell text, and no shell is run. Put the program there, and the rest in `args`",
    )
}

fn env_file(path: &Path) -> Result<SecretVariables> {
    ensure!(
        path.is_file(),
        "its envFile {} doesn't exist",
        path.display()
    );
    // dotenvy would substitute at each `$`, even within a password, and the clients don't. So each
    // is a NUL while dotenvy reads.
    let text = files::read_text(path)?.replace('$', "\0");
    let read = |pair: dotenvy::Result<(String, String)>| match pair {
        Ok((name, value)) => Ok((name, value.replace('\0', "$").into())),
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
