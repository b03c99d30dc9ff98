//! `server add`.

use anyhow::{Result, bail};
use broker_policy::Rule;
use broker_text::name::ServerName;
use clap::ArgGroup;

use super::questions::Questions;
use super::saving;
use super::spec_options::SpecOptions;
use crate::installation::Installation;
use crate::rules::{GrantOptions, Replacement, RuleDraft, store};
use crate::terminal::is_interactive;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("server").args(["command", "url", "words"]).required(true))]
pub struct Add {
    name: ServerName,
    #[command(flatten)]
    spec: SpecOptions,
    /// How the backend shows the server
    #[arg(long, value_name = "TEXT")]
    display_name: Option<String>,
    #[command(flatten)]
    grants: GrantOptions,
    /// Ask nothing: grant the folders and hosts named in the arguments, and accept what --replace loses
    #[arg(long, short)]
    yes: bool,
    /// Replace the rule of this name, with its grants and limits. `server update` keeps them
    #[arg(long)]
    replace: bool,
}

impl Add {
    pub fn run(self, installation: &Installation) -> Result<()> {
        let name = &*self.name;
        let machine = installation.machine()?;
        let policy = installation.policy()?;
        let questions = Questions {
            name,
            yes: self.yes,
        };
        let mut draft = RuleDraft::new(&self.spec.to_spec(&self.grants.allow_value)?, &machine)?;
        self.grants.apply_to_new(&mut draft.rule)?;
        questions.settle_proposals(&mut draft)?;
        questions.ask_about_others(&mut draft.rule, &policy, &machine)?;

        let old = policy.servers.get(name);
        if let Some(old) = old.filter(|old| **old != draft.rule) {
            self.confirm_replacing(old, &draft, &questions, installation)?;
        }
        let change = saving::Change {
            name,
            verb: "Added",
            old,
            draft,
            is_for_backend: true,
            display_name: self.display_name,
        };
        change.save(installation)
    }

    fn confirm_replacing(
        &self,
        old: &Rule,
        draft: &RuleDraft,
        questions: &Questions,
        installation: &Installation,
    ) -> Result<()> {
        let name = &*self.name;
        if !self.replace {
            bail!(
                "{name} has a different rule already. Choose another name, change it with \
                 `broker ctl server update {name}`, or add --replace"
            );
        }
        let secrets = store::secrets(name, installation)?;
        let home = installation.machine()?.homes().join(name);
        let replacement = Replacement::from_scratch(old, draft, &secrets, &home);
        let lost = replacement.losses();
        // A script that replaces a command means to replace the secrets in its arguments too.
        if !is_interactive() && !lost.is_empty() && replacement.loses_only_secrets_of_command() {
            questions.show_losses(&lost);
            return Ok(());
        }
        questions.confirm_losses(&lost)
    }
}
