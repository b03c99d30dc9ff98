//! Turning a command line into a rule.

mod caveat;
mod name;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use broker_policy::reach::Fence;
use broker_policy::text::{printable, shell_word};
use broker_policy::{
    Placeholder, Planner, Policy, Program, Rule, Site, Variables, is_variable_name, route, sandbox,
};

pub use name::name_for;

use crate::secrecy::{is_secret, is_secret_name, is_secret_value};

/// A server as its owner describes it.
#[derive(Default)]
pub struct Wish {
    /// The program, then its arguments.
    pub command: Vec<String>,
    pub env: Variables,
    pub working_dir: Option<PathBuf>,
    /// What relative paths start from if there is no `working_dir`, in place of our own folder.
    pub typed_in: Option<PathBuf>,
    /// Keys that the owner wrote as `{KEY}` in the arguments, for secrets that they will set later.
    pub placeholders: Vec<String>,
    /// Values known to be secrets, however they look.
    pub secrets: Vec<String>,
}

/// A grant that the command line seems to call for.
#[derive(Debug, Clone, PartialEq)]
pub struct Proposal {
    pub path: String,
    pub write: bool,
}

/// A rule that isn't saved yet. It holds secrets, so it has no `Debug`.
pub struct Draft {
    /// Its `command` and `args` are what the backend is told: secrets stand there as placeholders.
    pub rule: Rule,
    /// For the secret store, under the server's name.
    pub secrets: Variables,
    /// Not part of `rule` until they are accepted.
    pub proposals: Vec<Proposal>,
    /// What the owner should hear.
    pub notes: Vec<String>,
}

impl Draft {
    pub fn new(wish: &Wish, site: &Site) -> Result<Self> {
        let (command, args) = wish.command.split_first().context("no command was given")?;
        let has_nul = wish.command.iter().chain(wish.env.values()).any(|text| text.contains('\0'));
        ensure!(!has_nul, "an argument or variable holds a NUL byte, which no program can be given");
        let (secrets, proposals, notes) = Default::default();
        let mut draft = Self { rule: Rule::default(), secrets, proposals, notes };
        let base =
            absolute(wish.working_dir.as_deref().or(wish.typed_in.as_deref()).unwrap_or(Path::new(".")))?;
        let base = Path::new(&base);

        draft.rule.command =
            if command.contains('/') { absolute(&base.join(expand(command)))? } else { command.clone() };
        if wish.working_dir.is_some() {
            draft.rule.working_dir = Some(absolute(base)?);
            draft.propose(absolute(base)?, false);
        }
        draft
            .rule
            .placeholders
            .extend(wish.placeholders.iter().map(|key| (key.clone(), Placeholder::Secret(true))));
        let mut site = site.clone();
        for (name, value) in &wish.env {
            if name == "PATH" {
                site.path.splice(..0, std::env::split_paths(value).filter(|folder| folder.is_absolute()));
            }
            match is_secret(name, value) || wish.reveals(value) {
                true => draft.secrets.insert(name.clone(), value.clone()),
                false => draft.rule.env.insert(name.clone(), value.clone()),
            };
        }
        for (before, arg) in wish.command.iter().zip(args) {
            let arg = draft.argument(before, arg, wish, base)?;
            draft.rule.args.push(arg);
        }

        let program = find(&mut draft.rule, &site)?;
        let is_covered = |path: &str| {
            program.code.iter().any(|code| Path::new(path).starts_with(code))
                || sandbox::system_folders(true).iter().any(|system| Path::new(system) == Path::new(path))
        };
        draft.proposals.retain(|proposal| !is_covered(&proposal.path));
        draft.fit_proposals(&Fence::new(&site, program.code));
        Ok(draft)
    }

    /// The notes, and what else the server is known to need.
    pub fn advice(&self, name: &str) -> Vec<String> {
        let is_engine =
            ["docker", "podman"].iter().any(|engine| Path::new(&self.rule.command).ends_with(engine));
        let engine = (is_engine && self.rule.sandbox && self.rule.sockets.is_empty()).then(|| {
            format!("The sandbox closes the way to containers. To do without it: broker ctl server grant {name} --no-sandbox")
        });
        self.notes.iter().cloned().chain(engine).collect()
    }

    /// Takes every proposal into the rule.
    pub fn accept_proposals(&mut self) {
        for proposal in std::mem::take(&mut self.proposals) {
            self.accept(proposal);
        }
    }

    pub fn accept(&mut self, Proposal { path, write }: Proposal) {
        if write { &mut self.rule.write } else { &mut self.rule.read }.push(path);
    }

    fn argument(&mut self, before: &str, arg: &str, wish: &Wish, base: &Path) -> Result<String> {
        if wish.is_template(arg) {
            return Ok(arg.into());
        }
        let named = arg.split_once('=').filter(|(name, _)| is_variable_name(name));
        let (name, value) = match named {
            // The other pairs of a connection string, or base64's padding, are no `NAME=value`.
            Some((name, value)) if !value.contains(';') && !value.trim_matches('=').is_empty() => {
                (name, value)
            }
            _ if before.starts_with('-') && !before.contains('=') && !arg.starts_with('-') => (before, arg),
            _ => ("", arg),
        };
        let lead = &arg[..arg.len() - value.len()];
        let follows_secret_option =
            before.starts_with('-') && !before.contains('=') && is_secret_name(before);
        if follows_secret_option && !arg.starts_with('-') && is_secret(before, arg) {
            return Ok(self.hide(before, arg));
        }
        if is_secret(name, value) || wish.reveals(value) {
            return Ok(format!("{lead}{}", self.hide(name, value)));
        }

        let place = base.join(expand(value));
        if value.is_empty() || !place.exists() {
            return Ok(arg.into());
        }
        // A bare word that happens to name a folder here may be a subcommand or a module.
        if place.is_dir() && !value.contains('/') && ![".", "..", "~"].contains(&value) || before == "-m" {
            let word = shell_word(value);
            self.notes.push(format!("{word} is passed as a plain word. To mean the folder, write ./{word}"));
            return Ok(arg.into());
        }
        let path = absolute(&place)?;
        self.propose(path.clone(), place.is_dir());
        Ok(format!("{lead}{path}"))
    }

    /// Keeps `value` as a secret, and returns the placeholder that stands for it.
    fn hide(&mut self, name: &str, value: &str) -> String {
        let name = name.trim_start_matches('-').replace(['-', '.'], "_").to_uppercase();
        let stem = match () {
            () if name.len() > 1 && is_variable_name(&name) && !is_secret_value(&name) => name.as_str(),
            () if value.contains("://") => "URL",
            () => "SECRET",
        };
        let mut keys = std::iter::once(stem.to_owned()).chain((2..).map(|count| format!("{stem}_{count}")));
        let key = keys
            .find(|key| !self.secrets.contains_key(key) && !self.rule.placeholders.contains_key(key))
            .expect("the keys never run out");
        self.secrets.insert(key.clone(), value.into());
        self.rule.placeholders.insert(key.clone(), Placeholder::Secret(true));
        format!("{{{key}}}")
    }

    fn propose(&mut self, path: String, write: bool) {
        if path == "/" {
            return self.notes.push("/ is not granted unasked: name it with --read or --write".into());
        }
        match self.proposals.iter_mut().find(|known| known.path == path) {
            Some(known) => known.write |= write,
            None => self.proposals.push(Proposal { path, write }),
        }
    }

    /// Narrows each proposal to what the sandbox would agree to.
    fn fit_proposals(&mut self, fence: &Fence) {
        for Proposal { path, write } in std::mem::take(&mut self.proposals) {
            match fence.readable(Path::new(&path)) {
                Ok(_) => {
                    let write = write && fence.writable(Path::new(&path)).is_ok();
                    self.proposals.push(Proposal { path, write });
                }
                Err(fault) => self.notes.push(printable(&fault.to_string())),
            }
        }
    }
}

impl Wish {
    /// Takes the values of `--env`. A bare KEY gets its value from our environment, as a secret.
    pub fn set_variables(&mut self, settings: &[String]) -> Result<()> {
        for setting in settings {
            let (key, value) =
                setting.split_once('=').map_or((&**setting, None), |(key, value)| (key, Some(value)));
            // What was typed is not repeated: it may be a secret that has lost its name.
            ensure!(
                is_variable_name(key),
                "--env takes KEY=VALUE or KEY, with letters, digits and `_` in KEY"
            );
            let value = match value {
                Some(value) => value.to_owned(),
                None => {
                    let value =
                        std::env::var(key).ok().context("--env KEY names a variable that is not set")?;
                    self.secrets.push(value.clone());
                    value
                }
            };
            self.env.insert(key.into(), value);
        }
        Ok(())
    }

    fn is_template(&self, arg: &str) -> bool {
        self.placeholders.iter().any(|key| arg.contains(&format!("{{{key}}}")))
    }

    fn reveals(&self, text: &str) -> bool {
        self.secrets.iter().any(|secret| !secret.is_empty() && text.contains(secret))
    }
}

/// Finds the rule's program and records where, since a service has no shell's PATH.
pub fn find(rule: &mut Rule, site: &Site) -> Result<Program> {
    let program = Program::find(rule, site).ok_or_else(|| {
        anyhow!(
            "the program {} was not found, or is not executable. Install it, or give its full path",
            shell_word(&rule.command)
        )
    })?;
    rule.path = program.path.iter().map(|folder| absolute(folder)).collect::<Result<_>>()?;
    Ok(program)
}

/// Refuses a rule that could not start beside the others of `policy`, and returns its grants' caveats.
pub fn vet(name: &str, rule: &Rule, policy: &Policy, site: &Site) -> Result<Vec<String>> {
    rule.check(name).map_err(|fault| anyhow!(fault))?;
    let mut policy = policy.clone();
    policy.servers.insert(name.into(), rule.clone());
    let grant = Planner::new(site, &policy).grant(name, rule)?;
    Ok(grant.map(|grant| caveat::caveats(rule, &grant, site)).unwrap_or_default())
}

/// A warning for each folder that the rule's arguments name and its sandbox doesn't reach.
pub(crate) fn unreached(name: &str, rule: &Rule, planner: &Planner, site: &Site) -> Vec<String> {
    let Ok(Some(grant)) = planner.grant(name, rule) else { return Vec::new() };
    let paths = rule
        .args
        .iter()
        .filter_map(|arg| site.resolve(arg).or(site.resolve(arg.split_once('=').unwrap_or_default().1)));
    let is_unreached = |path: &PathBuf| path.is_dir() && !grant.read.iter().any(|area| area.covers(path));
    let warning = |path: PathBuf| {
        let path = path.to_string_lossy();
        format!(
            "{name} can't reach {}, which its arguments name. Grant it with --read or --write.",
            shell_word(&path)
        )
    };
    paths.filter(is_unreached).map(warning).collect()
}

/// `~` is the home of whoever typed it, which need not be that of the servers' account.
fn expand(path: &str) -> PathBuf {
    crate::device::typists_home().map_or_else(|| path.into(), |home| route::expand(path, &home))
}

/// A typed path as a rule holds it. Links are kept unless `..` would have to pass through one.
pub fn absolute(path: &Path) -> Result<String> {
    let typed = path.to_str().with_context(|| format!("{path:?} is not UTF-8: rename it"))?;
    ensure!(!typed.is_empty(), "a path is empty");
    let mut path: PathBuf = std::path::absolute(expand(typed))?.components().collect();
    if path.iter().any(|part| part == "..") {
        path = route::Route::to(&path).real;
    }
    path.into_os_string().into_string().map_err(|path| anyhow!("{path:?} is not UTF-8: rename it"))
}

#[cfg(test)]
mod tests;
