//! One server's rule: its shape, and what makes it valid.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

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
    Under(String),
    OneOf(Vec<String>),
    Any(bool),
    /// Only the owner's secret of that name, never a value from the backend.
    Secret(bool),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tools {
    pub allow: Option<Vec<String>>,
    pub deny: Vec<String>,
    pub pin: bool,
}

impl Tools {
    /// `deny` ignores case, since some servers do.
    pub fn permits(&self, tool: &str) -> bool {
        self.allow
            .as_ref()
            .is_none_or(|allow| allow.iter().any(|glob| WildMatch::new(glob).matches(tool)))
            && !self
                .deny
                .iter()
                .any(|glob| WildMatch::new_case_insensitive(glob).matches(tool))
    }

    /// Whether a method outside `tools/` is open. A glob must spell its family out, as `prompts/*` does.
    pub fn opens(&self, method: &str) -> bool {
        let family = |name: &str| name.split('/').next() == method.split('/').next();
        let names = |glob: &String| family(glob) && WildMatch::new(glob).matches(method);
        self.allow
            .as_ref()
            .is_none_or(|allow| allow.iter().any(names))
            && !self.deny.iter().any(names)
    }
}

pub fn is_server_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

pub fn is_variable_name(name: &str) -> bool {
    (1..=128).contains(&name.len())
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
}

impl Rule {
    pub(crate) fn has_secret_argument(&self) -> bool {
        self.placeholders
            .values()
            .any(|kind| matches!(kind, Placeholder::Any(_) | Placeholder::Secret(_)))
    }

    /// The first thing wrong with this rule, with its fix.
    pub fn check(&self, name: &str) -> Result<(), String> {
        if !is_server_name(name) {
            return Err("a name is 1 to 64 letters, digits and `-`".into());
        }
        if self.command.is_empty() {
            return Err("add `command`, the program to run".into());
        }
        let under = self.placeholders.values().filter_map(|kind| match kind {
            Placeholder::Under(folder) => Some(folder),
            _ => None,
        });
        let lists = [&self.path, &self.read, &self.write, &self.sockets];
        let mut paths = lists
            .into_iter()
            .flatten()
            .chain(&self.working_dir)
            .chain(under);
        if let Some(path) =
            paths.find(|path| !(path.starts_with('/') || *path == "~" || path.starts_with("~/")))
        {
            return Err(format!("the path {path:?} must begin with / or ~/"));
        }
        let mut names = self
            .env
            .keys()
            .chain(&self.remote_env)
            .chain(self.placeholders.keys());
        if let Some(name) = names.find(|name| !is_variable_name(name)) {
            return Err(format!(
                "{name:?} is no name for a variable or placeholder: use letters, digits and `_`"
            ));
        }
        for (key, kind) in &self.placeholders {
            if matches!(kind, Placeholder::Any(false) | Placeholder::Secret(false)) {
                return Err(format!(
                    "placeholder {key} admits nothing: write `true`, or remove it"
                ));
            }
            if !self
                .args
                .iter()
                .any(|arg| arg.contains(&format!("{{{key}}}")))
            {
                return Err(format!(
                    "placeholder {key} is in no argument: write {{{key}}} in `args`, or remove it"
                ));
            }
        }
        if !self.sandbox && !self.network {
            return Err("`network = false` needs the sandbox: remove `sandbox = false`".into());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allow_closes_other_families_unless_it_spells_them_out() {
        let tools = Tools {
            allow: Some(vec!["*".into(), "prompts/*".into()]),
            deny: vec!["write_*".into()],
            pin: false,
        };
        assert!(tools.permits("read_file") && !tools.permits("Write_File"));
        assert!(tools.opens("prompts/get") && !tools.opens("resources/read"));
    }
}
