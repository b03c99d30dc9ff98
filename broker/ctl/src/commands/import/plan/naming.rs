//! Which rule an entry is, or what its new rule is called.

use std::path::Path;

use anyhow::{Result, bail};
use broker_policy::Rule;
use broker_text::head;

use super::Plan;
use crate::clients::{Client, ServerEntry};
use crate::rules::{RuleDraft, command_words, name_for};

/// The most that a server's name may have.
const MAX_NAME: usize = 64;

impl Plan<'_> {
    /// The name of the rule that is this very server already, or else a free one. Two clients or projects
    /// may use one name for different servers, and the later one is then named after its own too.
    pub(super) fn choose_name(
        &self,
        entry: &ServerEntry,
        draft: &RuleDraft,
        has_sandbox: bool,
    ) -> Result<String> {
        let command = Vec::from_iter(command_words(&draft.rule).cloned());
        let plain = valid_name(entry.name).unwrap_or_else(|| name_for(&command));
        let project = entry.project.as_deref().and_then(Path::file_name);
        let origin = project.and_then(|name| valid_name(&name.to_string_lossy()));
        let origin = origin
            .or(entry.source.client.map(Client::id))
            .unwrap_or("other".into());
        let qualified = format!(
            "{}-{}",
            head(&plain, MAX_NAME / 2),
            head(&origin, MAX_NAME / 4)
        );
        let numbered = (2..).map(|number| format!("{qualified}-{number}"));

        let mut unexplained = None;
        for name in [plain, qualified.clone()].into_iter().chain(numbered) {
            let mut rules = self.policy.servers.iter();
            let Some((taken, rule)) = rules.find(|(taken, _)| taken.eq_ignore_ascii_case(&name))
            else {
                // A rule that no entry matches may be this server, imported earlier and changed by its
                // owner since. Adding it under another name would bypass those changes.
                if let Some(taken) = unexplained {
                    bail!(
                        "another command, or this one with other settings, has the name {taken}. Add it with: broker ctl server add"
                    );
                }
                return Ok(name);
            };
            if self.is_same_server(taken, rule, draft, has_sandbox) {
                return Ok(taken.clone());
            }
            if !self.matched.contains_key(taken) {
                unexplained.get_or_insert(taken);
            }
        }
        unreachable!("the names never end")
    }

    /// Grants don't count, since the owner changes those, unless the client has a sandbox to keep.
    fn is_same_server(
        &self,
        name: &str,
        rule: &Rule,
        draft: &RuleDraft,
        has_sandbox: bool,
    ) -> bool {
        let new = &draft.rule;
        let has_secret =
            |(key, value)| self.secrets.get(name).and_then(|it| it.get(key)) == Some(value);
        // Of two entries that are read now, the one without a secret is not the one with it.
        let earlier_secrets = self.matched.get(name);
        let has_same_grants =
            rule.write == new.write && rule.hosts == new.hosts && rule.network == new.network;
        command_words(rule).eq(command_words(new))
            && rule.env == new.env
            && rule.headers == new.headers
            && rule.working_dir == new.working_dir
            && draft.secrets.iter().all(has_secret)
            && earlier_secrets.is_none_or(|secrets| *secrets == draft.secrets)
            && (has_same_grants || !has_sandbox)
    }
}

/// A server's name from the one that a client uses. `None` if that has no letter or digit of ASCII.
pub fn valid_name(client_name: &str) -> Option<String> {
    let words: Vec<_> = client_name
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    (!words.is_empty()).then(|| head(&words.join("-"), MAX_NAME).into())
}
