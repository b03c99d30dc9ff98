//! `server update`: another command or URL, with all else as it was.

use anyhow::{Result, ensure};
use broker_text::name::ServerName;
use broker_text::shell_word;

use super::questions::Questions;
use super::saving;
use super::spec_options::SpecOptions;
use crate::backend::Api;
use crate::installation::Installation;
use crate::rules::{GrantOptions, Replacement, RuleDraft, host_arguments, rule_named, store};

#[derive(clap::Args)]
pub struct Update {
    name: ServerName,
    #[command(flatten)]
    spec: SpecOptions,
    /// Stop sending this header
    #[arg(long, value_name = "NAME")]
    no_header: Vec<String>,
    #[command(flatten)]
    grants: GrantOptions,
    /// Ask nothing, and accept what the server would lose
    #[arg(long, short)]
    yes: bool,
}

impl Update {
    pub fn run(self, installation: &Installation) -> Result<()> {
        let name = &*self.name;
        let machine = installation.machine()?;
        let policy = installation.policy()?;
        let old = rule_named(&policy, name)?;
        let secrets = store::secrets(name, installation)?;
        let questions = Questions {
            name,
            yes: self.yes,
        };

        let mut spec = self.spec.to_spec(&self.grants.allow_value)?;
        spec.declare_if_used(old.placeholders.keys());
        let mut draft = RuleDraft::updating(old, &secrets, &spec, &machine)?;
        for header in &self.no_header {
            ensure!(
                draft.remove_header(header),
                "{name} has no header {}. See: broker ctl server grant {name}",
                shell_word(header)
            );
        }
        self.grants.apply(&mut draft.rule)?;
        let is_new_server = !spec.command.is_empty() || spec.url.is_some();
        ensure!(
            is_new_server || draft.rule != *old || !draft.secrets.is_empty(),
            "there is nothing to change. Give the new command after --, or --url, --header or --env"
        );
        if questions.are_asked() {
            questions.settle_proposals(&mut draft)?;
        } else {
            point_out_proposals(name, &mut draft);
        }
        questions.ask_about_others(&mut draft.rule, &policy, &machine)?;

        let home = machine.homes().join(name);
        let mut replacement = Replacement::of(old, &draft, &secrets, &home);
        // All else of the rule is kept, so what differs is what the owner has asked for by name.
        replacement.settings.clear();
        if !is_new_server {
            replacement.secrets.clear();
        }
        questions.confirm_losses(&replacement.losses())?;

        // A backend may want each request approved anew, so none is made without need.
        let is_for_backend = old.program() != draft.rule.program()
            || old.requested_args() != draft.rule.requested_args();
        let change = saving::Change {
            name,
            verb: "Updated",
            old: Some(old),
            draft,
            is_for_backend,
            display_name: is_for_backend
                .then(|| display_name(name, installation))
                .flatten(),
        };
        change.save(installation)
    }
}

/// The owner may have refused or revoked these very grants before, so none is made unasked.
fn point_out_proposals(name: &str, draft: &mut RuleDraft) {
    let mut options = String::new();
    for proposal in draft.take_proposals() {
        let option = if proposal.write { "--write" } else { "--read" };
        options += &format!(" {option} {}", shell_word(&proposal.path));
    }
    options += &host_arguments(&draft.take_proposed_hosts());
    if !options.is_empty() {
        draft.notes.push(format!(
            "It names what it is not granted. To grant that: broker ctl server grant {name}{options}"
        ));
    }
}

/// The name that the backend shows now, which a new request must repeat or else loses. Errors are
/// dropped, since the request that follows reports a backend that can't be reached.
fn display_name(name: &str, installation: &Installation) -> Option<String> {
    let listing = Api::with_saved_login(installation).ok()??.list().ok()?;
    let mut servers = listing.items.into_iter().chain(listing.pending);
    servers.find(|server| server.name == name)?.display_name
}
