//! One server's rule: its shape, and what makes it valid.

use std::collections::BTreeMap;

use broker_ipc::DesiredServer;
use broker_text::name::{InvalidServerName, ServerName, is_variable_name};
use serde::{Deserialize, Serialize};

/// Paths are absolute or begin with `~`. docs/policy.md describes each key.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    pub command: String,
    pub args: Vec<String>,
    /// Where `command` and its interpreter are looked for. Without it, on the daemon's own PATH.
    pub path: Vec<String>,
    pub placeholders: BTreeMap<String, Placeholder>,
    pub working_dir: Option<String>,
    pub env: BTreeMap<String, String>,
    pub remote_env: Vec<String>,
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub network: bool,
    pub sockets: Vec<String>,
    pub sandbox: bool,
    pub tools: Option<Tools>,
}

impl Default for Rule {
    fn default() -> Self {
        Self {
            command: String::new(),
            args: Vec::new(),
            path: Vec::new(),
            placeholders: BTreeMap::new(),
            working_dir: None,
            env: BTreeMap::new(),
            remote_env: Vec::new(),
            read: Vec::new(),
            write: Vec::new(),
            network: true,
            sockets: Vec::new(),
            sandbox: true,
            tools: None,
        }
    }
}

/// What may stand for `{NAME}` in an argument.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Placeholder {
    /// A path in this folder, once links and `..` are resolved.
    Under(String),
    OneOf(Vec<String>),
    /// Anything. TOML has no bare variants, so this and the next are written `= true`.
    Any(bool),
    /// Only the owner's secret of that name, never a value from the backend.
    Secret(bool),
}

/// The settings of a server's tool filter. `allow` and `deny` hold globs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tools {
    pub allow: Option<Vec<String>>,
    pub deny: Vec<String>,
    pub pin: bool,
}

/// What is wrong with a rule, and how to mend it.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum RuleError {
    #[error(transparent)]
    Name(#[from] InvalidServerName),
    #[error("add `command`, the program to run")]
    NoCommand,
    #[error("the path {0:?} must begin with / or ~/")]
    RelativePath(String),
    #[error("{0:?} is no name for a variable or placeholder: use letters, digits and `_`")]
    VariableName(String),
    #[error("placeholder {0} admits nothing: write `true`, or remove it")]
    EmptyPlaceholder(String),
    #[error("placeholder {0} is in no argument: write {{{0}}} in `args`, or remove it")]
    UnusedPlaceholder(String),
    #[error("`network = false` needs the sandbox: remove `sandbox = false`")]
    NetworkWithoutSandbox,
}

impl Rule {
    /// What a backend has to ask for to get this rule.
    pub fn as_desired(&self, name: &str) -> DesiredServer {
        DesiredServer {
            id: name.into(),
            name: name.into(),
            command: self.command.clone(),
            args: self.args.clone(),
            ..DesiredServer::default()
        }
    }

    pub(crate) fn has_secret_argument(&self) -> bool {
        self.placeholders
            .values()
            .any(|kind| matches!(kind, Placeholder::Any(_) | Placeholder::Secret(_)))
    }

    /// Fails with the first thing that is wrong with this rule, or with its name.
    pub fn check(&self, name: &str) -> Result<(), RuleError> {
        name.parse::<ServerName>()?;
        if self.command.is_empty() {
            return Err(RuleError::NoCommand);
        }
        let is_anchored =
            |path: &str| path.starts_with('/') || path == "~" || path.starts_with("~/");
        if let Some(path) = self.paths().find(|path| !is_anchored(path)) {
            return Err(RuleError::RelativePath(path.clone()));
        }
        let mut names = self
            .env
            .keys()
            .chain(&self.remote_env)
            .chain(self.placeholders.keys());
        if let Some(name) = names.find(|name| !is_variable_name(name)) {
            return Err(RuleError::VariableName(name.clone()));
        }
        for (key, kind) in &self.placeholders {
            if matches!(kind, Placeholder::Any(false) | Placeholder::Secret(false)) {
                return Err(RuleError::EmptyPlaceholder(key.clone()));
            }
            if !self
                .args
                .iter()
                .any(|arg| arg.contains(&format!("{{{key}}}")))
            {
                return Err(RuleError::UnusedPlaceholder(key.clone()));
            }
        }
        if !self.sandbox && !self.network {
            return Err(RuleError::NetworkWithoutSandbox);
        }
        Ok(())
    }

    /// Every value of the rule that must be a path.
    fn paths(&self) -> impl Iterator<Item = &String> {
        let folders = self.placeholders.values().filter_map(|kind| match kind {
            Placeholder::Under(folder) => Some(folder),
            _ => None,
        });
        let lists = [&self.path, &self.read, &self.write, &self.sockets];
        lists
            .into_iter()
            .flatten()
            .chain(&self.working_dir)
            .chain(folders)
    }
}
