//! `policy.toml`: its shape, and what makes one valid.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use toml::Spanned;
use wildmatch::WildMatch;

use crate::files::{self, FileError};

/// No rule, no process: the default policy allows nothing.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Policy {
    pub servers: BTreeMap<String, Rule>,
}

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
        let (command, args, path, placeholders, working_dir, env, remote_env, read, write, sockets, tools) =
            Default::default();
        let (network, sandbox) = (true, true);
        Self {
            command,
            args,
            path,
            placeholders,
            working_dir,
            env,
            remote_env,
            read,
            write,
            network,
            sockets,
            sandbox,
            tools,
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
        self.allow.as_ref().is_none_or(|allow| allow.iter().any(|glob| WildMatch::new(glob).matches(tool)))
            && !self.deny.iter().any(|glob| WildMatch::new_case_insensitive(glob).matches(tool))
    }

    /// Whether a method outside `tools/` is open. A glob must spell its family out, as `prompts/*` does.
    pub fn opens(&self, method: &str) -> bool {
        let family = |name: &str| name.split('/').next() == method.split('/').next();
        let names = |glob: &String| family(glob) && WildMatch::new(glob).matches(method);
        self.allow.as_ref().is_none_or(|allow| allow.iter().any(names)) && !self.deny.iter().any(names)
    }
}

pub fn is_server_name(name: &str) -> bool {
    (1..=64).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

pub fn is_variable_name(name: &str) -> bool {
    (1..=128).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
}

impl Policy {
    /// A missing file is an empty policy. One that another account could have written is refused.
    pub fn load(path: &Path) -> Result<Self, FileError> {
        if let Ok(real) = fs::canonicalize(path) {
            for place in [Some(real.as_path()), real.parent(), path.parent()].into_iter().flatten() {
                only_ours(place).map_err(FileError::io(place))?;
            }
        }
        Self::parse(path, &files::read_text(path)?)
    }

    pub fn parse(path: &Path, text: &str) -> Result<Self, FileError> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Document {
            #[serde(default)]
            servers: BTreeMap<Spanned<String>, Rule>,
        }
        let mut servers = BTreeMap::<String, Rule>::new();
        for (name, rule) in files::parse_toml::<Document>(path, text)?.servers {
            let (offset, name) = (name.span().start, name.into_inner());
            let at = |fault| FileError::at(path, text, offset, format!("server {name:?}: {fault}"));
            // Two such names would share one home on a disk that ignores case.
            if servers.keys().any(|other| other.eq_ignore_ascii_case(&name)) {
                return Err(at("another name differs only in case; rename one".into()));
            }
            rule.check(&name).map_err(at)?;
            servers.insert(name, rule);
        }
        Ok(Self { servers })
    }
}

fn only_ours(place: &Path) -> io::Result<()> {
    let about = fs::metadata(place)?;
    let me = nix::unistd::geteuid().as_raw();
    let caller = std::env::var("SUDO_UID").ok().filter(|_| me == 0).and_then(|uid| uid.parse().ok());
    if ![Some(0), Some(me), caller].contains(&Some(about.uid())) {
        return Err(io::Error::other("another account owns it, and could change the policy. Fix: chown it"));
    }
    // Many systems give each user a group of their own, and a umask that lets it write.
    let group = about.mode() & 0o020 != 0 && !crate::account::has_own_group(about.uid(), about.gid());
    let sticky = about.is_dir() && about.mode() & 0o1000 != 0;
    if (group || about.mode() & 0o002 != 0) && !sticky {
        return Err(io::Error::other(
            "other accounts can write it, and so change the policy. Fix: chmod go-w it",
        ));
    }
    Ok(())
}

impl Rule {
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
        let mut paths = lists.into_iter().flatten().chain(&self.working_dir).chain(under);
        if let Some(path) =
            paths.find(|path| !(path.starts_with('/') || *path == "~" || path.starts_with("~/")))
        {
            return Err(format!("the path {path:?} must begin with / or ~/"));
        }
        let mut names = self.env.keys().chain(&self.remote_env).chain(self.placeholders.keys());
        if let Some(name) = names.find(|name| !is_variable_name(name)) {
            return Err(format!(
                "{name:?} is no name for a variable or placeholder: use letters, digits and `_`"
            ));
        }
        for (key, kind) in &self.placeholders {
            if matches!(kind, Placeholder::Any(false) | Placeholder::Secret(false)) {
                return Err(format!("placeholder {key} admits nothing: write `true`, or remove it"));
            }
            if !self.args.iter().any(|arg| arg.contains(&format!("{{{key}}}"))) {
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
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn fault(text: &str) -> String {
        Policy::parse(Path::new("policy.toml"), text).unwrap_err().to_string()
    }

    #[test]
    fn a_fault_names_its_line_and_its_fix() {
        assert!(
            fault("[servers.a]\ncommand = 'x'\nnetwrok = false")
                .starts_with("policy.toml:3: unknown field `netwrok`")
        );
        assert!(
            fault("\n[servers.a]\ncommand = 'x'\nread = ['notes']")
                .starts_with("policy.toml:2: server \"a\": the path")
        );
        assert!(fault("[servers.a_b]\ncommand = 'x'").contains("letters, digits"));
        assert!(fault("[servers.a]\nargs = []").contains("add `command`"));
        assert!(
            fault("[servers.a]\ncommand = 'x'\nsandbox = false\nnetwork = false")
                .contains("needs the sandbox")
        );
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let folder = tempfile::tempdir().unwrap();
        let (path, clean) = (folder.path().join("policy.toml"), "[servers.a]\ncommand = 'é'\n");
        let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in
            [format!("\u{feff}{clean}").into_bytes(), clean.replace('\n', "\r\n").into_bytes(), utf16]
        {
            fs::write(&path, saved).unwrap();
            assert_eq!(Policy::load(&path).unwrap().servers["a"].command, "é");
        }
        fs::write(&path, b"[servers.a]\ncommand = '\xe9'\n").unwrap();
        assert!(
            Policy::load(&path)
                .unwrap_err()
                .to_string()
                .ends_with(":2: not UTF-8 text: save the file as UTF-8")
        );
    }

    #[test]
    fn a_file_that_others_can_write_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("policy.toml");
        fs::write(&path, "").unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o666)).unwrap();
        assert!(Policy::load(&path).unwrap_err().to_string().contains("chmod go-w"));
    }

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
