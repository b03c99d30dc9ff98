//! What `server add` and `server update` ask before they save a rule.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use broker_policy::{Machine, Policy, Rule};
use broker_sandbox::Host;
use broker_text::shell_word;

use crate::rules::{ProposedGrant, RuleDraft, editable_spares, losses};
use crate::terminal::{WARNING, ask, confirm, is_interactive, paint, say, warn};

/// With `--yes` or without a terminal, nothing is asked.
pub struct Questions<'a> {
    pub name: &'a str,
    pub yes: bool,
}

impl Questions<'_> {
    pub fn are_asked(&self) -> bool {
        is_interactive() && !self.yes
    }

    /// Grants what the draft proposes, as far as the owner agrees. Unasked they agree to all, since the
    /// paths and hosts came from their own command line.
    pub fn settle_proposals(&self, draft: &mut RuleDraft) -> Result<()> {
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
        Ok(())
    }

    /// Shows what the server itself would lose, and fails unless the owner accepts that.
    pub fn confirm_losses(&self, lost: &[String]) -> Result<()> {
        if lost.is_empty() {
            return Ok(());
        }
        self.show_losses(lost);
        ensure!(
            self.yes || is_interactive(),
            "nothing was changed. To go ahead all the same, add --yes"
        );
        ensure!(self.yes || confirm("Go ahead?")?, "nothing was changed");
        Ok(())
    }

    pub fn show_losses(&self, lost: &[String]) {
        let heading = format!("{} would lose:", self.name);
        say(paint(WARNING, heading));
        for loss in lost {
            say(format_args!("  {loss}"));
        }
    }

    /// Asks whether the other rules may lose what they would to this one.
    pub fn ask_about_others(
        &self,
        rule: &mut Rule,
        policy: &Policy,
        machine: &Machine,
    ) -> Result<()> {
        if !self.are_asked() {
            return Ok(());
        }
        let name = self.name;
        let losses = losses(name, rule, policy, machine);
        if losses.is_empty() {
            return Ok(());
        }
        losses.iter().for_each(warn);
        let can_be_spared = editable_spares(&losses, name, rule, policy, machine);
        let question = if can_be_spared {
            format!(
                "Save {name} so, not at all, or editable by servers that could then use its grants and secrets? [Y/n/e]"
            )
        } else {
            format!("Save {name} all the same? [Y/n]")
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

    /// The grant as the owner wants it, if at all.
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
