//! Turning a command line into a rule.

mod name;
mod wish;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use broker_disk::Variables;
use broker_policy::{Exclusions, Machine, Placeholder, Rule};
use broker_text::name::is_variable_name;
use broker_text::{printable, shell_word};
pub use name::name_for;
pub use wish::Wish;

use crate::secrecy::{is_path, is_secret, is_secret_name, is_secret_value};
use crate::typed::{absolute, expand};
use crate::vet::find;

/// A grant that the command line seems to call for.
#[derive(Debug, Clone, PartialEq)]
pub struct Proposal {
    pub path: String,
    pub write: bool,
}

/// A rule that isn't saved yet. It holds secrets, so it has no `Debug`.
#[derive(Default)]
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
    pub fn new(wish: &Wish, machine: &Machine) -> Result<Self> {
        let (command, args) = wish.command.split_first().context("no command was given")?;
        let has_nul = wish
            .command
            .iter()
            .chain(wish.env.values())
            .any(|text| text.contains('\0'));
        ensure!(
            !has_nul,
            "an argument or variable holds a NUL byte, which no program can be given"
        );
        ensure!(
            wish.env.keys().all(|name| is_variable_name(name)),
            "a variable's name may have only letters, digits and `_`"
        );
        let mut draft = Self::default();
        let base = absolute(
            wish.working_dir
                .as_deref()
                .or(wish.typed_in.as_deref())
                .unwrap_or(Path::new(".")),
        )?;
        let base = Path::new(&base);

        draft.rule.command = if command.contains('/') {
            absolute(&base.join(expand(command)))?
        } else {
            command.clone()
        };
        if wish.working_dir.is_some() {
            draft.rule.working_dir = Some(absolute(base)?);
            draft.propose(absolute(base)?, false);
        }
        draft.rule.placeholders.extend(
            wish.placeholders
                .iter()
                .map(|key| (key.clone(), Placeholder::Secret(true))),
        );
        let mut machine = machine.clone();
        for (name, value) in &wish.env {
            if name == "PATH" {
                machine.path.splice(
                    ..0,
                    std::env::split_paths(value).filter(|folder| folder.is_absolute()),
                );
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

        let program = find(&mut draft.rule, &machine)?;
        let is_covered = |path: &str| {
            program
                .code
                .iter()
                .any(|code| Path::new(path).starts_with(code))
                || broker_sandbox::system_folders(true)
                    .iter()
                    .any(|system| Path::new(system) == Path::new(path))
        };
        draft
            .proposals
            .retain(|proposal| !is_covered(&proposal.path));
        draft.fit_proposals(&Exclusions::new(&machine, program.code));
        Ok(draft)
    }

    /// The notes, and what else the server is known to need.
    pub fn advice(&self, name: &str) -> Vec<String> {
        let is_engine = ["docker", "podman"]
            .iter()
            .any(|engine| Path::new(&self.rule.command).ends_with(engine));
        let engine = (is_engine && self.rule.sandbox && self.rule.sockets.is_empty()).then(|| {
            format!("The sandbox closes the way to containers. To do without it: broker ctl server grant {name} --no-sandbox")
        });
        self.notes.iter().cloned().chain(engine).collect()
    }

    /// The proposals that the owner has not settled by a grant of their own.
    pub fn take_proposals(&mut self) -> Vec<Proposal> {
        let Rule {
            read,
            write,
            sandbox,
            ..
        } = &self.rule;
        let is_named = |path: &str| {
            read.iter()
                .chain(write)
                .any(|named| Path::new(path).starts_with(named))
        };
        self.proposals
            .drain(..)
            .filter(|proposal| *sandbox && !is_named(&proposal.path))
            .collect()
    }

    pub fn accept_proposals(&mut self) {
        for proposal in self.take_proposals() {
            self.accept(proposal);
        }
    }

    pub fn accept(&mut self, Proposal { path, write }: Proposal) {
        if write {
            &mut self.rule.write
        } else {
            &mut self.rule.read
        }
        .push(path);
    }

    fn argument(&mut self, before: &str, arg: &str, wish: &Wish, base: &Path) -> Result<String> {
        if wish.is_template(arg) {
            return Ok(arg.into());
        }
        let is_options_value =
            before.starts_with('-') && !before.contains('=') && !arg.starts_with('-');
        let named = arg
            .split_once('=')
            .filter(|(name, _)| is_variable_name(name));
        let (name, value) = match named {
            // The other pairs of a connection string, or base64's padding, are no `NAME=value`.
            Some((name, value)) if !value.contains(';') && !value.trim_matches('=').is_empty() => {
                (name, value)
            }
            _ if is_options_value => (before, arg),
            _ => ("", arg),
        };
        let lead = &arg[..arg.len() - value.len()];
        if is_options_value && is_secret_name(before) && is_secret(before, arg) {
            return Ok(self.hide(before, arg));
        }
        // A secret may hold a `=` of its own, and what stands before that is no name.
        if wish.reveals(arg) && !wish.reveals(value) {
            return Ok(self.hide("", arg));
        }
        if is_secret(name, value) || wish.reveals(value) {
            return Ok(format!("{lead}{}", self.hide(name, value)));
        }

        let place = base.join(expand(value));
        if value.is_empty() || !place.exists() {
            if is_path(value) || value.starts_with("./") || value.starts_with("../") {
                let word = shell_word(value);
                self.notes.push(format!(
                    "{word} doesn't exist, so it is passed as written and not granted"
                ));
            }
            return Ok(arg.into());
        }
        // A bare word that happens to name a folder here may be a subcommand or a module.
        if place.is_dir() && !value.contains('/') && ![".", "..", "~"].contains(&value)
            || before == "-m"
        {
            let word = shell_word(value);
            self.notes.push(format!(
                "{word} is passed as a plain word. To mean the folder, write ./{word}"
            ));
            return Ok(arg.into());
        }
        let path = absolute(&place)?;
        self.propose(path.clone(), place.is_dir());
        Ok(format!("{lead}{path}"))
    }

    /// Keeps `value` as a secret, and returns the placeholder that stands for it.
    fn hide(&mut self, name: &str, value: &str) -> String {
        let name = name
            .trim_start_matches('-')
            .replace(['-', '.'], "_")
            .to_uppercase();
        let stem = match () {
            () if name.len() > 1 && is_variable_name(&name) && !is_secret_value(&name) => {
                name.as_str()
            }
            () if value.contains("://") => "URL",
            () => "SECRET",
        };
        let mut keys =
            std::iter::once(stem.to_owned()).chain((2..).map(|count| format!("{stem}_{count}")));
        let key = keys
            .find(|key| {
                !self.secrets.contains_key(key) && !self.rule.placeholders.contains_key(key)
            })
            .expect("the keys never run out");
        self.secrets.insert(key.clone(), value.into());
        self.rule
            .placeholders
            .insert(key.clone(), Placeholder::Secret(true));
        format!("{{{key}}}")
    }

    fn propose(&mut self, path: String, write: bool) {
        if path == "/" {
            return self
                .notes
                .push("/ is not granted unasked: name it with --read or --write".into());
        }
        match self.proposals.iter_mut().find(|known| known.path == path) {
            Some(known) => known.write |= write,
            None => self.proposals.push(Proposal { path, write }),
        }
    }

    /// Narrows each proposal to what the sandbox would agree to.
    fn fit_proposals(&mut self, fence: &Exclusions) {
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

#[cfg(test)]
mod tests;
