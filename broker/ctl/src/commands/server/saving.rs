//! The last step of `server add` and `server update`.

use anyhow::{Result, ensure};
use broker_policy::Rule;

use super::submit::{self, ServerRequest};
use crate::installation::Installation;
use crate::rules::{PolicyFile, RuleDraft, describe, store, validate};
use crate::terminal::{say, warn};

/// A rule that the owner has agreed to.
pub struct Change<'a> {
    pub name: &'a str,
    /// How the report begins.
    pub verb: &'a str,
    /// The server's rule as it was when they were asked.
    pub old: Option<&'a Rule>,
    pub draft: RuleDraft,
    /// Whether to ask the backend for the server.
    pub is_for_backend: bool,
    pub display_name: Option<String>,
}

impl Change<'_> {
    /// Saves it, shows it, and tells the backend.
    pub fn save(self, installation: &Installation) -> Result<()> {
        let Self { name, draft, .. } = &self;
        // The policy is locked only now, since the questions may have taken any time.
        let mut file = PolicyFile::open(&installation.places.policy())?;
        let current = file.policy().servers.get(*name);
        ensure!(
            current == self.old || current == Some(&draft.rule),
            "the rule of {name} has changed meanwhile, so nothing was saved. Run this again"
        );
        let warnings = validate(name, &draft.rule, file.policy(), &installation.machine()?)?;
        store::save_draft(&mut file, name, draft, installation)?;
        drop(file);

        let secret_names = store::secret_names(name, installation)?;
        say(format_args!(
            "{} {name}:\n{}",
            self.verb,
            describe(&draft.rule, &secret_names)
        ));
        for key in draft.rule.secret_keys() {
            if !secret_names.contains(&key) {
                warn(format_args!(
                    "Give {{{key}}} its value with: broker ctl server secret set {name} {key}"
                ));
            }
        }
        draft.advice(name).iter().chain(&warnings).for_each(warn);
        if !self.is_for_backend {
            return Ok(());
        }
        let request = ServerRequest {
            name,
            display_name: self.display_name.as_deref(),
            rule: &draft.rule,
        };
        submit::send_if_logged_in(&[request], installation)
    }
}
