//! Carrying out a plan.

use anyhow::{Result, ensure};

use super::Plan;
use crate::backend::credential;
use crate::clients;
use crate::commands::server::submit::{self, ServerRequest};
use crate::rules::{PolicyFile, rule_named, store};
use crate::terminal::say;

impl Plan<'_> {
    pub fn save(&self) -> Result<()> {
        let installation = self.installation;
        if let Some(login) = &self.login {
            credential::save(login, &installation.places)?;
            say(
                "Logged in. Run `broker ctl install`, then `broker ctl server pending`: each server needs your approval once.",
            );
        }
        if self.drafts.is_empty() && self.new_limits.is_empty() {
            return Ok(());
        }
        let mut file = PolicyFile::open(&installation.places.policy())?;
        for (name, limit) in &self.new_limits {
            let mut rule = rule_named(file.policy(), name)?.clone();
            clients::narrow(rule.tools.get_or_insert_default(), limit);
            file.set(name, &rule)?;
            file.save()?;
            installation.audit("rule", name, store::audit_details(&rule))?;
            say(format_args!("Limited {name}."));
        }
        for (name, draft) in &self.drafts {
            ensure!(
                !file.policy().servers.contains_key(name),
                "{name} has just been given a rule: import again"
            );
            store::save_draft(&mut file, name, draft, installation)?;
        }
        if !self.drafts.is_empty() {
            let names: Vec<_> = self.drafts.iter().map(|(name, _)| name.as_str()).collect();
            say(format_args!("Added {}.", names.join(" ")));
        }
        Ok(())
    }

    /// Asks the backend for the new servers, if there is a backend.
    pub fn submit(&self) -> Result<()> {
        let requests: Vec<_> = self
            .drafts
            .iter()
            .map(|(name, draft)| ServerRequest {
                name,
                display_name: None,
                rule: &draft.rule,
            })
            .collect();
        if requests.is_empty() {
            return Ok(());
        }
        submit::send_if_logged_in(&requests, self.installation)
    }
}
