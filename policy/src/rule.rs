//! One server's rule: its shape, and what makes it valid.

pub mod remote;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;

use broker_disk::SecretVariables;
use broker_disk::remote::LOGIN_SECRET;
use broker_ipc::{DesiredServer, Instances};
use broker_sandbox::{Host, MemorySize};
use broker_text::name::{InvalidServerName, ServerName, is_variable_name};
use broker_text::withheld;
use serde::{Deserialize, Serialize};

use self::remote::RemoteError;
use crate::Idle;

/// Paths are absolute or begin with `~`. docs/policy.md describes each key.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    pub command: String,
    pub args: Vec<String>,
    /// An HTTP server, in place of `command`. Here and in `headers`, `{NAME}` is a secret of the owner's.
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
    /// Where `command` and its interpreter are looked for. Without it, on the daemon's own PATH.
    pub path: Vec<String>,
    pub placeholders: BTreeMap<String, Placeholder>,
    pub working_dir: Option<String>,
    pub env: BTreeMap<String, String>,
    pub remote_env: Vec<String>,
    pub read: Vec<String>,
    pub write: Vec<String>,
    /// Other rules' write grants may cover its script and its project.
    pub editable: bool,
    /// `true` is anywhere and `false` is nowhere. Without it, `hosts` decides.
    pub network: Option<bool>,
    /// Without it, the public internet. A rule with a `url` has that host, and by default no other.
    pub hosts: Option<Vec<Host>>,
    pub sockets: Vec<String>,
    pub memory: Option<MemorySize>,
    pub processes: Option<NonZeroU32>,
    pub sandbox: Sandbox,
    pub tools: Option<Tools>,
    pub instances: Option<Instances>,
    pub idle: Option<Idle>,
    /// The backend may start it for users other than the owner, each in a home of their own.
    pub shareable: bool,
    /// Without it, true. A disabled rule's program is still kept from the other servers.
    pub enabled: Option<bool>,
}

/// Written as `true`, `"basic"` or `false`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "toml::Value", into = "toml::Value")]
pub enum Sandbox {
    #[default]
    Full,
    /// Without the supervisor, for a system that can't have one.
    Basic,
    Off,
}

impl TryFrom<toml::Value> for Sandbox {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        match value {
            toml::Value::Boolean(true) => Ok(Self::Full),
            toml::Value::Boolean(false) => Ok(Self::Off),
            toml::Value::String(word) if word == "basic" => Ok(Self::Basic),
            _ => Err("`sandbox` is true, \"basic\" or false"),
        }
    }
}

impl From<Sandbox> for toml::Value {
    fn from(sandbox: Sandbox) -> Self {
        match sandbox {
            Sandbox::Full => true.into(),
            Sandbox::Basic => "basic".into(),
            Sandbox::Off => false.into(),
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
    #[error("add `command`, the program to run, or `url`, the server to connect to")]
    NoCommand,
    #[error(transparent)]
    Remote(#[from] RemoteError),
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
    #[error(
        "`network` means anywhere or nowhere, and leaves nothing for `hosts` to say: remove one of them"
    )]
    NetworkWithHosts,
    #[error("`{0}` needs the full sandbox: remove `sandbox`, or `{0}`")]
    NeedsSupervisor(&'static str),
    #[error(
        "`shareable` gives each colleague a process and a home that the others can't reach, which {0} rules out: do without one of them"
    )]
    NotSeparable(&'static str),
}

impl Rule {
    /// What a backend has to ask for to get this rule.
    pub fn as_desired(&self, name: &str) -> DesiredServer {
        DesiredServer {
            id: name.into(),
            name: name.into(),
            command: self.program().into(),
            args: self.requested_args(),
            ..DesiredServer::default()
        }
    }

    /// Its `command`. A remote server's is our own, which runs the bridge to it.
    pub fn program(&self) -> &str {
        match self.url {
            Some(_) => "broker",
            None => &self.command,
        }
    }

    /// The arguments that a backend has to ask for, with their values or without. It is never told a `url`.
    pub fn requested_args(&self) -> Vec<String> {
        match self.url {
            Some(_) => vec!["connect".into(), withheld::marker(1)],
            None => self.args.clone(),
        }
    }

    /// Whether a backend that wants this `command` with these `args` means this rule's.
    pub fn is_requested_by(&self, command: &str, args: &[String]) -> bool {
        command == self.program() && withheld::all_stand_for(args, &self.requested_args())
    }

    /// The keys of the owner's secrets that its arguments, `url` and `headers` need.
    pub fn secret_keys(&self) -> BTreeSet<String> {
        let mut keys = remote::secret_keys(self);
        for (key, kind) in &self.placeholders {
            if matches!(kind, Placeholder::Secret(_)) {
                keys.insert(key.clone());
            }
        }
        keys
    }

    /// Whether colleagues may use it, given its secret `variables`. A login rules that out. It is the
    /// owner's identity, and a provider revokes a refresh token that is used from two homes.
    pub fn is_shareable_with(&self, variables: &SecretVariables) -> bool {
        let has_login = self.url.is_some() && variables.contains_key(LOGIN_SECRET);
        self.shareable && !has_login
    }

    pub fn is_enabled(&self) -> bool {
        self.enabled != Some(false)
    }

    /// macOS has no supervisor, even for the full sandbox.
    pub fn is_supervised(&self) -> bool {
        self.sandbox == Sandbox::Full && cfg!(target_os = "linux")
    }

    /// Its `hosts`, or their default. They count only if it has no `network`.
    pub fn listed_hosts(&self) -> Vec<Host> {
        match (&self.hosts, &self.url) {
            (Some(hosts), _) => hosts.clone(),
            (None, Some(_)) => Vec::new(),
            (None, None) => vec![Host::PUBLIC],
        }
    }

    /// The host of its `url`, and then those that are listed.
    pub fn reachable_hosts(&self) -> Vec<Host> {
        let own = self.url.as_deref().and_then(remote::host_of);
        let mut listed = self.listed_hosts();
        listed.retain(|host| Some(host) != own.as_ref());
        own.into_iter().chain(listed).collect()
    }

    /// Fails with the first thing that is wrong with this rule, or with its name.
    pub fn check(&self, name: &str) -> Result<(), RuleError> {
        name.parse::<ServerName>()?;
        if self.program().is_empty() {
            return Err(RuleError::NoCommand);
        }
        remote::check(self)?;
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
            let mut templates = self
                .args
                .iter()
                .chain(&self.url)
                .chain(self.headers.values());
            if !templates.any(|template| template.contains(&format!("{{{key}}}"))) {
                return Err(RuleError::UnusedPlaceholder(key.clone()));
            }
        }
        self.check_sandbox()?;
        self.check_sharing()
    }

    fn check_sharing(&self) -> Result<(), RuleError> {
        if self.shareable && self.sandbox == Sandbox::Off {
            return Err(RuleError::NotSeparable("`sandbox = false`"));
        }
        if self.shareable && self.instances == Some(Instances::Shared) {
            return Err(RuleError::NotSeparable("`instances = \"shared\"`"));
        }
        Ok(())
    }

    /// A limit that would not be enforced is refused, so that nothing runs weaker than it reads.
    fn check_sandbox(&self) -> Result<(), RuleError> {
        if self.network.is_some() && self.hosts.is_some() {
            return Err(RuleError::NetworkWithHosts);
        }
        if self.sandbox == Sandbox::Off && self.network == Some(false) {
            return Err(RuleError::NetworkWithoutSandbox);
        }
        for (key, is_set) in [
            ("hosts", self.hosts.is_some()),
            ("memory", self.memory.is_some()),
            ("processes", self.processes.is_some()),
        ] {
            if is_set && self.sandbox != Sandbox::Full {
                return Err(RuleError::NeedsSupervisor(key));
            }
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
