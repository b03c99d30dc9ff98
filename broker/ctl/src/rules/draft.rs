//! Turning a command line into a rule: its secrets move to the secret store, its paths become
//! absolute, and the files and hosts that it names are proposed as grants.

mod remote;
mod secrets;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use broker_disk::SecretVariables;
use broker_policy::{Exclusions, Machine, Placeholder, Program, Rule, Sandbox, nests_browser};
use broker_sandbox::{Host, linked_repository};
use broker_schema::runners::{self, Role};
use broker_text::name::is_variable_name;
use broker_text::{Secret, printable, shell_word};

use self::secrets::split_assignment;
use super::grant_options::{add_host, host_arguments};
use super::named_hosts::{is_link_local, lacks_host, named_hosts};
use super::named_paths::{
    browser_folder, imported_folder, is_for_writing, is_session_variable, path_in_url,
};
use super::secrecy::{
    attached_password, has_secret_option, is_path, is_secret_after, is_secret_setting,
};
use super::spec::ServerSpec;
use super::validate::locate_program;
use crate::user_paths::{absolute, expand_tilde};

/// A grant that the command line seems to call for.
#[derive(Debug, Clone, PartialEq)]
pub struct ProposedGrant {
    pub path: String,
    pub write: bool,
}

/// A rule that isn't saved yet.
#[derive(Debug, Default)]
pub struct RuleDraft {
    /// Secrets stand in it as placeholders.
    pub rule: Rule,
    /// For the secret store, under the server's name.
    pub secrets: SecretVariables,
    is_new_url: bool,
    /// Keys that no new secret may take, because they mean something else to this server.
    reserved_keys: Vec<String>,
    /// Not part of `rule` until they are accepted.
    proposals: Vec<ProposedGrant>,
    /// Likewise.
    proposed_hosts: Vec<Host>,
    /// What the owner should be told about how the command line was read.
    pub notes: Vec<String>,
}

impl RuleDraft {
    pub fn new(spec: &ServerSpec, machine: &Machine) -> Result<Self> {
        ensure!(
            !spec.command.is_empty() || spec.url.is_some(),
            "no command was given"
        );
        Self::default().applying(spec, machine)
    }

    /// The `old` rule, which has these `secrets`, with what `spec` gives in place of its own.
    pub fn updating(
        old: &Rule,
        secrets: &SecretVariables,
        spec: &ServerSpec,
        machine: &Machine,
    ) -> Result<Self> {
        let mut reserved_keys: Vec<_> = secrets.keys().cloned().collect();
        reserved_keys.retain(|key| !old.secret_keys().contains(key));
        // The old program may be in a folder that is no longer on our own PATH.
        let mut machine = machine.clone();
        let folders: Vec<_> = old.path.iter().map(|it| machine.expand(it)).collect();
        machine.path.extend(folders);
        let draft = Self {
            rule: old.clone(),
            reserved_keys,
            ..Self::default()
        };
        draft.applying(spec, &machine)
    }

    fn applying(mut self, spec: &ServerSpec, machine: &Machine) -> Result<Self> {
        check_passable(spec)?;
        let base = spec.working_dir.as_deref().or(spec.base_dir.as_deref());
        let base = PathBuf::from(absolute(base.unwrap_or(Path::new(".")))?);
        if spec.working_dir.is_some() {
            let path = absolute(&base)?;
            self.rule.working_dir = Some(path.clone());
            self.propose(ProposedGrant { path, write: false });
        }
        self.add_variables(spec, &base)?;
        let args = spec.command.get(1..).unwrap_or_default();
        let variables = spec.env.iter().map(|(name, value)| (name, value.expose()));
        self.proposed_hosts = named_hosts(args, variables);

        // A PATH among the variables is searched for the program before our own.
        let mut machine = machine.clone();
        if let Some(path) = self
            .rule
            .env
            .get("PATH")
            .or(spec.env.get("PATH").map(Secret::expose))
        {
            let folders = std::env::split_paths(path).filter(|folder| folder.is_absolute());
            machine.path.splice(..0, folders);
        }
        if let Some(url) = &spec.url {
            self.set_url(url, spec)?;
        } else if !spec.command.is_empty() {
            self.set_command(spec, &base)?;
        }
        for (name, value) in &spec.headers {
            self.set_header(name, value.expose(), spec)?;
        }
        let program = locate_program(&mut self.rule, &machine)?;
        if let Some(folder) = imported_folder(&program) {
            let path = absolute(folder)?;
            self.propose(ProposedGrant { path, write: false });
        }
        self.narrow_proposals(program, &machine);
        Ok(self)
    }

    fn set_command(&mut self, spec: &ServerSpec, base: &Path) -> Result<()> {
        let (command, args) = spec.command.split_first().context("no command was given")?;
        self.rule.command = if command.contains('/') {
            absolute(&base.join(expand_tilde(command)))?
        } else {
            command.clone()
        };
        self.rule.url = None;
        self.rule.headers.clear();
        self.rule.args.clear();
        self.rule.path.clear();
        let placeholders = &mut self.rule.placeholders;
        placeholders.retain(|key, _| spec.placeholders.contains(key));
        for key in &spec.placeholders {
            placeholders
                .entry(key.clone())
                .or_insert(Placeholder::Secret(true));
        }
        for (arg, role) in args.iter().zip(runners::roles(command, args)) {
            // The word before is taken as it was rewritten, so that a secret never names a key.
            let previous = self.rule.args.last().cloned().unwrap_or_default();
            let arg = self.rewrite_argument(&previous, arg, role, spec, base)?;
            self.rule.args.push(arg);
        }
        Ok(())
    }

    /// The notes, and what else the server is known to need.
    pub fn advice(&self, name: &str) -> Vec<String> {
        let mut advice = self.notes.clone();
        if lacks_containers(&self.rule) {
            advice.push(format!(
                "The sandbox closes the way to containers. To do without it: broker ctl server grant {name} --no-sandbox"
            ));
        }
        if self.is_new_url && self.rule.headers.is_empty() {
            advice.push(format!(
                "If it needs a login: broker ctl server login {name}"
            ));
        }
        if nests_browser(&self.rule) {
            advice.push(format!(
                "Chromium's own sandbox can't start inside broker's, so Playwright and recent versions of Puppeteer are told to run it without. If it fails with \"No usable sandbox\", have the server pass Chromium --no-sandbox. A page that breaks out of the browser gets what {name} is granted, and no more."
            ));
        }
        advice
    }

    /// Takes the proposals that are still open. One is settled if the rule has a grant of its path,
    /// or has no sandbox.
    pub fn take_proposals(&mut self) -> Vec<ProposedGrant> {
        self.propose_repositories();
        let rule = &self.rule;
        let is_granted = |path: &str| {
            let mut granted = rule.read.iter().chain(&rule.write);
            granted.any(|folder| Path::new(path).starts_with(folder))
        };
        self.proposals
            .drain(..)
            .filter(|proposal| rule.sandbox != Sandbox::Off && !is_granted(&proposal.path))
            // Only a supervisor lets a server make the very path that it is granted.
            .filter(|proposal| rule.is_supervised() || Path::new(&proposal.path).exists())
            .collect()
    }

    /// git can do nothing in a linked worktree or a submodule without the repository behind it.
    fn propose_repositories(&mut self) {
        let read = self.rule.read.iter().map(|path| (path, false));
        let written = self.rule.write.iter().map(|path| (path, true));
        let proposed = self.proposals.iter().map(|it| (&it.path, it.write));
        let mut repositories = Vec::new();
        for (checkout, write) in read.chain(written).chain(proposed) {
            let is_only_read = self
                .rule
                .read
                .iter()
                .any(|it| Path::new(checkout).starts_with(it))
                && !self.rule.write.contains(checkout);
            if let Some(Ok(path)) = linked_repository(Path::new(checkout))
                .as_deref()
                .map(absolute)
            {
                let write = write && !is_only_read;
                repositories.push(ProposedGrant { path, write });
            }
        }
        for repository in repositories {
            self.propose(repository);
        }
    }

    /// Takes the hosts that the server seems to need and lacks. Those that only the owner's own
    /// `--host` may grant become a note instead.
    pub fn take_proposed_hosts(&mut self) -> Vec<Host> {
        let mut hosts = std::mem::take(&mut self.proposed_hosts);
        hosts.retain(|host| lacks_host(&self.rule, host));
        let has_exact_list = self.rule.hosts.is_some();
        if has_exact_list
            && self.rule.url.is_none()
            && !self.rule.listed_hosts().contains(&Host::PUBLIC)
        {
            let note =
                "It may connect only to the hosts that you named. --host public adds the internet";
            self.notes.push(note.into());
        }
        let withheld: Vec<_> = hosts
            .extract_if(.., |host| has_exact_list || is_link_local(host))
            .collect();
        if !withheld.is_empty() {
            self.notes.push(format!(
                "Its arguments or variables name hosts that are not granted unasked. To grant them, use{}",
                host_arguments(&withheld)
            ));
        }
        hosts
    }

    pub fn accept_host(&mut self, host: &Host) {
        add_host(&mut self.rule, host);
    }

    pub fn accept_proposals(&mut self) {
        for host in self.take_proposed_hosts() {
            self.accept_host(&host);
        }
        for proposal in self.take_proposals() {
            self.accept(proposal);
        }
    }

    pub fn accept(&mut self, proposal: ProposedGrant) {
        if proposal.write {
            self.rule.write.push(proposal.path);
        } else {
            self.rule.read.push(proposal.path);
        }
    }

    fn add_variables(&mut self, spec: &ServerSpec, base: &Path) -> Result<()> {
        for (name, value) in &spec.env {
            let text = value.expose();
            self.propose_path_in_url(name, text)?;
            self.rule.env.remove(name);
            if is_secret_setting(name, text) || has_secret_option(text) {
                self.secrets.insert(name.clone(), value.clone());
                continue;
            }
            let rewritten = self.rewrite_variable(name, text, base)?;
            if spec.has_known_secret(text) {
                self.secrets.insert(name.clone(), rewritten.into());
            } else {
                self.rule.env.insert(name.clone(), rewritten);
            }
        }
        Ok(())
    }

    /// Proposes the paths that a variable holds, alone or in a list, and makes them absolute.
    fn rewrite_variable(&mut self, name: &str, value: &str, base: &Path) -> Result<String> {
        if is_session_variable(name) {
            return Ok(value.into());
        }
        if !value.split(':').all(is_spelled_as_path) {
            return Ok(value.into());
        }
        let mut rewritten = Vec::new();
        for part in value.split(':') {
            let path = self.propose_path(name, &base.join(expand_tilde(part)))?;
            rewritten.push(path.unwrap_or(part.into()));
        }
        Ok(rewritten.join(":"))
    }

    /// A database's URL is often kept as a secret, and its file is needed all the same.
    fn propose_path_in_url(&mut self, name: &str, value: &str) -> Result<()> {
        if let Some(path) = path_in_url(value) {
            self.propose_path(name, &path)?;
        }
        Ok(())
    }

    /// Proposes what `file` calls for, if anything, and returns its absolute path then.
    fn propose_path(&mut self, name: &str, file: &Path) -> Result<Option<String>> {
        let Some(write) = is_for_writing(name, file) else {
            return file.exists().then(|| absolute(file)).transpose();
        };
        let granted = browser_folder(file).unwrap_or(file.into());
        let path = absolute(&granted)?;
        self.propose(ProposedGrant { path, write });
        absolute(file).map(Some)
    }

    /// `arg` as the rule will hold it. `previous` is the word before it, which may be its option.
    fn rewrite_argument(
        &mut self,
        previous: &str,
        arg: &str,
        role: Role,
        spec: &ServerSpec,
        base: &Path,
    ) -> Result<String> {
        if spec.is_published {
            return Ok(with_own_home(arg));
        }
        // Each word is judged alone in a command line, but not in a connection string or a header.
        if is_shell_line(&self.rule.command, previous)
            && !spec.has_known_secret(arg)
            && let Some(line) = self.hide_secrets_in_line(arg, spec)
        {
            return Ok(line);
        }
        // `run` in `uv run` is no path, even beside a script of that name.
        if spec.has_placeholder(arg) || role == Role::Keyword {
            return Ok(arg.into());
        }
        let follows_option =
            previous.starts_with('-') && !previous.contains('=') && !arg.starts_with('-');
        // A runner's own `-p` names a package, a version or a port.
        let is_for_server = role == Role::Unknown;
        if is_for_server && is_secret_after(previous, arg) {
            self.propose_path_in_url(previous, arg)?;
            return Ok(self.store_secret(previous, arg));
        }
        if is_for_server && let Some(password) = attached_password(arg) {
            return Ok(format!("-p{}", self.store_secret("password", password)));
        }
        let (name, value) = match split_assignment(arg) {
            Some(assignment) => assignment,
            None if follows_option => (previous, arg),
            None => ("", arg),
        };
        // A secret with a `=` in it only looks like an assignment, and is hidden whole.
        if spec.has_known_secret(arg) && !spec.has_known_secret(value) {
            return Ok(self.store_secret("", arg));
        }
        self.propose_path_in_url(name, value)?;
        let is_secret = is_secret_setting(name, value)
            || spec.has_known_secret(value)
            || has_secret_option(value);
        let new_value = if is_secret {
            self.store_secret(name, value)
        } else {
            self.rewrite_path(previous, name, value, base)?
        };
        let prefix = &arg[..arg.len() - value.len()];
        Ok(format!("{prefix}{new_value}"))
    }

    /// If `value` names a file or folder, proposes a grant of it and returns its absolute path.
    /// Otherwise returns `value`.
    fn rewrite_path(
        &mut self,
        previous: &str,
        name: &str,
        value: &str,
        base: &Path,
    ) -> Result<String> {
        let word = shell_word(value);
        let file = base.join(expand_tilde(value));
        if value.is_empty() || !file.exists() {
            if is_spelled_as_path(value) {
                // With a colon it is a list, a volume for a container, or an object in a module.
                if !value.contains(':')
                    && let Some(path) = self.propose_path(name, &file)?
                {
                    return Ok(path);
                }
                self.notes.push(format!(
                    "{word} doesn't exist, so it is passed as written and not granted"
                ));
            }
            return Ok(value.into());
        }
        // A bare word that happens to name a folder here may be a subcommand. What follows `-m` is
        // a Python module.
        let is_bare_word = !value.contains('/') && ![".", "..", "~"].contains(&value);
        if (file.is_dir() && is_bare_word) || previous == "-m" {
            self.notes.push(format!(
                "{word} is passed as a plain word. To mean the folder, write ./{word}"
            ));
            return Ok(value.into());
        }
        Ok(self.propose_path(name, &file)?.unwrap_or(value.into()))
    }

    fn propose(&mut self, proposal: ProposedGrant) {
        if proposal.path == "/" {
            self.notes
                .push("/ is not granted unasked: name it with --read or --write".into());
            return;
        }
        match self
            .proposals
            .iter_mut()
            .find(|known| known.path == proposal.path)
        {
            Some(known) => known.write |= proposal.write,
            None => self.proposals.push(proposal),
        }
    }

    /// Drops the proposals of what the server can read anyway or may not be granted at all, and
    /// makes those read-only that may not be granted for writing.
    fn narrow_proposals(&mut self, program: Program, machine: &Machine) {
        let system = broker_sandbox::system_folders();
        self.proposals.retain(|proposal| {
            let path = Path::new(&proposal.path);
            !program.code.iter().any(|code| path.starts_with(code))
                && !system.iter().any(|folder| path == Path::new(folder))
        });
        let exclusions = Exclusions::new(machine, program.code);
        for ProposedGrant { path, write } in std::mem::take(&mut self.proposals) {
            match exclusions.readable(Path::new(&path)) {
                Ok(_) => {
                    let write = write && exclusions.writable(Path::new(&path)).is_ok();
                    if write || Path::new(&path).exists() {
                        self.proposals.push(ProposedGrant { path, write });
                    }
                }
                Err(fault) => self.notes.push(printable(&fault.to_string())),
            }
        }
    }
}

/// Whether `program` takes what follows `option` for a command line. The `c` may come after other
/// options, as in `-lc`.
fn is_shell_line(program: &str, option: &str) -> bool {
    let mut shells = ["sh", "bash", "dash", "zsh", "fish"].iter();
    shells.any(|shell| Path::new(program).ends_with(shell))
        && option.starts_with('-')
        && !option.starts_with("--")
        && option.ends_with('c')
}

/// Expands a `~` at the start of `arg`, or of the value in `--option=VALUE`.
fn with_own_home(arg: &str) -> String {
    let start = match arg.find('=') {
        Some(index) if arg.starts_with('-') => index + 1,
        _ => 0,
    };
    let (option, value) = arg.split_at(start);
    if value != "~" && !value.starts_with("~/") {
        return arg.into();
    }
    format!("{option}{}", expand_tilde(value).display())
}

fn is_spelled_as_path(value: &str) -> bool {
    is_path(value)
        || [".", "..", "~"].contains(&value)
        || value.starts_with("./")
        || value.starts_with("../")
}

/// Whether `rule` runs a container, and its sandbox keeps it from that.
pub fn lacks_containers(rule: &Rule) -> bool {
    let program = Path::new(&rule.command);
    let runs_containers = program.ends_with("docker") || program.ends_with("podman");
    runs_containers && rule.sandbox != Sandbox::Off && rule.sockets.is_empty()
}

/// Refuses what could not be passed to any program.
fn check_passable(spec: &ServerSpec) -> Result<()> {
    let mut texts = spec
        .command
        .iter()
        .chain(spec.env.values().map(Secret::expose));
    ensure!(
        !texts.any(|text| text.contains('\0')),
        "an argument or variable holds a NUL byte, which no program can be given"
    );
    ensure!(
        spec.env.keys().all(|name| is_variable_name(name)),
        "a variable's name may have only letters, digits and `_`"
    );
    Ok(())
}

#[cfg(test)]
mod tests;
