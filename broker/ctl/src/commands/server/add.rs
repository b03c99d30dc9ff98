//! `server add`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use broker_policy::{Placeholder, Rule};
use broker_text::shell_word;
use serde_json::json;

use super::grant::{Grants, describe};
use super::secret;
use crate::backend::Session;
use crate::device::Device;
use crate::draft::{Draft, Proposal, Wish};
use crate::policy_file::PolicyFile;
use crate::terminal::{ask, say, warn};
use crate::vet::vet;

#[derive(clap::Args)]
pub struct Add {
    #[arg(value_parser = super::name)]
    name: String,
    /// The program
    #[arg(
        long,
        value_name = "EXE",
        required_unless_present = "words",
        conflicts_with = "words"
    )]
    command: Option<String>,
    /// One argument for --command. It may begin with a dash
    #[arg(
        long = "arg",
        value_name = "ARG",
        allow_hyphen_values = true,
        conflicts_with = "words"
    )]
    args: Vec<String>,
    /// How the backend shows the server
    #[arg(long, value_name = "TEXT")]
    display_name: Option<String>,
    /// Set a variable. KEY alone takes its value from your environment and keeps it as a secret
    #[arg(long, short, value_name = "KEY[=VALUE]")]
    env: Vec<String>,
    /// Have {KEY} in the arguments stand for a secret, to be given with `server secret set`
    #[arg(long, value_name = "KEY")]
    secret: Vec<String>,
    /// The folder to run in [default: the server's private home]
    #[arg(long, value_name = "DIR")]
    working_dir: Option<PathBuf>,
    #[command(flatten)]
    grants: Grants,
    /// Grant the folders named in the arguments without asking
    #[arg(long, short)]
    yes: bool,
    /// Replace the rule of this name, with its grants and limits
    #[arg(long)]
    replace: bool,
    /// The program and its arguments
    #[arg(last = true, value_name = "COMMAND")]
    words: Vec<String>,
}

impl Add {
    pub fn run(self, device: &Device) -> Result<()> {
        let (name, machine) = (&self.name, device.machine()?);
        let mut draft = Draft::new(&self.wish()?, &machine)?;
        self.grants.apply(&mut draft.rule)?;
        for key in &self.secret {
            draft.notes.push(format!(
                "Give {{{key}}} its value with: broker ctl server secret set {name} {key}"
            ));
        }
        for proposal in draft.take_proposals() {
            if let Some(proposal) = self.settle(proposal)? {
                draft.accept(proposal);
            }
        }

        let mut file = PolicyFile::open(&device.places.policy())?;
        let is_free = file
            .policy()
            .servers
            .get(name)
            .is_none_or(|old| self.replace || *old == draft.rule);
        ensure!(
            is_free,
            "{name} has a different rule already. Choose another name, or add --replace"
        );
        let caveats = vet(name, &draft.rule, file.policy(), &machine)?;
        save(&mut file, name, &draft, device)?;
        drop(file);
        say(format_args!(
            "Added {name}:\n{}",
            describe(&draft.rule, draft.secrets.keys())
        ));
        draft.advice(name).iter().chain(&caveats).for_each(warn);
        submit(&[(name, self.display_name.as_deref(), &draft.rule)], device)
    }

    fn wish(&self) -> Result<Wish> {
        let command = self
            .command
            .iter()
            .chain(&self.args)
            .chain(&self.words)
            .cloned()
            .collect();
        let (working_dir, placeholders) = (self.working_dir.clone(), self.secret.clone());
        let mut wish = Wish {
            command,
            working_dir,
            placeholders,
            ..Wish::default()
        };
        wish.set_variables(&self.env)?;
        Ok(wish)
    }

    /// Without a terminal, the owner's own command line is the answer.
    fn settle(&self, proposal: Proposal) -> Result<Option<Proposal>> {
        let path = shell_word(&proposal.path);
        let choices = if proposal.write { "[W/r/n]" } else { "[w/R/n]" };
        let question = format!(
            "May {} write, only read, or not use {path}? {choices}",
            self.name
        );
        let answer = if self.yes { None } else { ask(&question)? };
        Ok(match answer.as_deref() {
            None | Some("") => Some(proposal),
            Some("w" | "write") => Some(Proposal {
                write: true,
                ..proposal
            }),
            Some("r" | "read") => Some(Proposal {
                write: false,
                ..proposal
            }),
            Some("n" | "no" | "not") => None,
            Some(_) => bail!("the answer was not w, r or n, so nothing was changed"),
        })
    }
}

/// Secrets go first, so that however this ends, no rule is left without the secrets that it needs.
pub fn save(file: &mut PolicyFile, name: &str, draft: &Draft, device: &Device) -> Result<()> {
    let old = file.policy().servers.get(name).cloned().unwrap_or_default();
    file.set(name, &draft.rule)?;
    secret::edit(name, device, |kept| {
        kept.extend(
            draft
                .secrets
                .clone()
                .into_iter()
                .map(|(key, value)| (key, value.into())),
        )
    })?;
    file.save()?;
    // Without its placeholder, the secret of an old argument would become a variable.
    let is_stale = |key: &String| {
        let was_argument = old.placeholders.get(key) == Some(&Placeholder::Secret(true));
        let is_replaced = was_argument || draft.rule.env.contains_key(key);
        is_replaced
            && !draft.secrets.contains_key(key)
            && !draft.rule.placeholders.contains_key(key)
    };
    secret::edit(name, device, |kept| kept.retain(|key, _| !is_stale(key)))?;
    super::audit(
        device,
        "rule",
        name,
        json!({"command": draft.rule.command, "args": draft.rule.args}),
    )
}

/// Asks the backend for servers that have their rules. Each comes with its display name, if any.
pub fn submit(servers: &[(&str, Option<&str>, &Rule)], device: &Device) -> Result<()> {
    let again = |from: usize| {
        let names: Vec<_> = servers[from..].iter().map(|&(name, ..)| name).collect();
        format!("broker ctl server submit {}", names.join(" "))
    };
    let Some(session) = Session::saved(device)? else {
        say(format_args!(
            "No backend has been asked yet. After `broker ctl login`, run: {}",
            again(0)
        ));
        return Ok(());
    };
    for (index, &(name, display_name, rule)) in servers.iter().enumerate() {
        let lacking = || {
            format!(
                "{name} has its rule, but the backend lacks it (later, run `{}`)",
                again(index)
            )
        };
        match session
            .submit(name, display_name, rule)
            .with_context(lacking)?
        {
            true => say(format_args!("The backend has approved {name}.")),
            false => say(format_args!(
                "{name} now waits for the backend's admin to approve it."
            )),
        }
    }
    Ok(())
}
