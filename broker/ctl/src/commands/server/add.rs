//! `server add`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use broker_policy::{Machine, Policy, Rule};
use broker_sandbox::Host;
use broker_text::name::ServerName;
use broker_text::shell_word;

use super::submit::{self, ServerRequest};
use crate::installation::Installation;
use crate::rules::{
    GrantOptions, PolicyFile, ProposedGrant, RuleDraft, ServerSpec, describe, editable_spares,
    losses, store, validate,
};
use crate::terminal::{ask, is_interactive, say, warn};

#[derive(clap::Args)]
pub struct Add {
    name: ServerName,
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
    grants: GrantOptions,
    /// Grant the folders and hosts named in the arguments without asking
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
    pub fn run(self, installation: &Installation) -> Result<()> {
        let name = &*self.name;
        let machine = installation.machine()?;
        let mut draft = RuleDraft::new(&self.spec()?, &machine)?;
        self.grants.apply_to_new(&mut draft.rule)?;
        for key in &self.secret {
            draft.notes.push(format!(
                "Give {{{key}}} its value with: broker ctl server secret set {name} {key}"
            ));
        }
        for proposal in draft.take_proposals() {
            if let Some(proposal) = self.ask_about(proposal)? {
                draft.accept(proposal);
            }
        }
        for host in draft.take_proposed_hosts() {
            if self.wants_host(&host)? {
                draft.accept_host(&host);
            }
        }

        if is_interactive() && !self.yes {
            self.ask_about_losses(&mut draft.rule, &installation.policy()?, &machine)?;
        }

        // The policy is locked only after the questions, which may take any time.
        let mut file = PolicyFile::open(&installation.places.policy())?;
        let is_free = file
            .policy()
            .servers
            .get(name)
            .is_none_or(|old| self.replace || *old == draft.rule);
        ensure!(
            is_free,
            "{name} has a different rule already. Choose another name, or add --replace"
        );
        let warnings = validate(name, &draft.rule, file.policy(), &machine)?;
        store::save_draft(&mut file, name, &draft, installation)?;
        drop(file);
        say(format_args!(
            "Added {name}:\n{}",
            describe(&draft.rule, draft.secrets.keys())
        ));
        draft.advice(name).iter().chain(&warnings).for_each(warn);
        let request = ServerRequest {
            name,
            display_name: self.display_name.as_deref(),
            rule: &draft.rule,
        };
        submit::send_if_logged_in(&[request], installation)
    }

    fn spec(&self) -> Result<ServerSpec> {
        let command = self
            .command
            .iter()
            .chain(&self.args)
            .chain(&self.words)
            .cloned()
            .collect();

        let mut spec = ServerSpec {
            command,
            working_dir: self.working_dir.clone(),
            placeholders: self.secret.clone(),
            ..ServerSpec::default()
        };
        for key in &self.grants.allow_value {
            let braced = format!("{{{key}}}");
            if spec.command.iter().skip(1).any(|arg| arg.contains(&braced)) {
                spec.placeholders.push(key.clone());
            }
        }
        spec.set_variables(&self.env)?;
        Ok(spec)
    }

    fn ask_about_losses(&self, rule: &mut Rule, policy: &Policy, machine: &Machine) -> Result<()> {
        let name = &*self.name;
        let losses = losses(name, rule, policy, machine);
        if losses.is_empty() {
            return Ok(());
        }
        losses.iter().for_each(warn);
        let can_be_spared = editable_spares(&losses, name, rule, policy, machine);
        let question = if can_be_spared {
            format!(
                "Add {name} so, not at all, or editable by servers that could then use its grants and secrets? [Y/n/e]"
            )
        } else {
            format!("Add {name} all the same? [Y/n]")
        };
        match ask(&question)?.as_deref() {
            None | Some("" | "y" | "yes") => {}
            Some("e" | "editable") if can_be_spared => rule.editable = true,
            Some(_) => bail!("nothing was changed"),
        }
        Ok(())
    }

    fn wants_host(&self, host: &Host) -> Result<bool> {
        let question = format!("May {} connect to {host}? [Y/n]", self.name);
        let answer = if self.yes { None } else { ask(&question)? };
        match answer.as_deref() {
            None | Some("" | "y" | "yes") => Ok(true),
            Some("n" | "no") => Ok(false),
            Some(_) => bail!("the answer was not y or n, so nothing was changed"),
        }
    }

    /// The grant as the owner wants it, if at all. With `--yes` or without a terminal it is accepted as
    /// proposed, since its path came from the owner's own command line.
    fn ask_about(&self, proposal: ProposedGrant) -> Result<Option<ProposedGrant>> {
        let path = shell_word(&proposal.path);
        let choices = if proposal.write { "[W/r/n]" } else { "[w/R/n]" };
        let question = format!(
            "May {} write, only read, or not use {path}? {choices}",
            self.name
        );
        let answer = if self.yes { None } else { ask(&question)? };
        Ok(match answer.as_deref() {
            None | Some("") => Some(proposal),
            Some("w" | "write") => Some(ProposedGrant {
                write: true,
                ..proposal
            }),
            // There is nothing to read at a path that the server was to make.
            Some("r" | "read") if !Path::new(&proposal.path).exists() => None,
            Some("r" | "read") => Some(ProposedGrant {
                write: false,
                ..proposal
            }),
            Some("n" | "no" | "not") => None,
            Some(_) => bail!("the answer was not w, r or n, so nothing was changed"),
        })
    }
}
