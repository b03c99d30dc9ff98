//! Moving the secrets of a draft's arguments to the secret store.

use broker_policy::Placeholder;
use broker_text::name::is_variable_name;

use super::RuleDraft;
use crate::rules::secrecy::{
    attached_password, is_secret_after, is_secret_setting, looks_secret, shell_words, unquoted,
};
use crate::rules::spec::ServerSpec;

impl RuleDraft {
    /// `line` is a command line in one argument, as after `bash -c`. Returns it with a placeholder for
    /// each secret, or `None` if no word of it is one.
    pub(super) fn hide_secrets_in_line(&mut self, line: &str, spec: &ServerSpec) -> Option<String> {
        let mut rewritten = String::new();
        let mut copied = 0;
        let mut previous = "";
        for mut range in shell_words(line) {
            let word = &line[range.clone()];
            let mut name = std::mem::replace(&mut previous, word);
            let mut is_secret = is_secret_after(name, word);
            if !is_secret && let Some(password) = attached_password(word) {
                range.start = range.end - password.len();
                is_secret = true;
            }
            if !is_secret {
                name = "";
                if let Some((variable, value)) = split_assignment(word) {
                    name = variable;
                    range = unquoted(line, range.end - value.len()..range.end);
                }
                let value = &line[range.clone()];
                is_secret = is_secret_setting(name, value);
            }
            let value = &line[range.clone()];
            // The shell fills `$NAME` in itself.
            let is_variable = value.strip_prefix('$').is_some_and(is_variable_name);
            if is_secret && !is_variable && !spec.has_placeholder(value) {
                rewritten += &line[copied..range.start];
                rewritten += &self.store_secret(name, value);
                copied = range.end;
                previous = "";
            }
        }
        rewritten += &line[copied..];
        (rewritten != line).then_some(rewritten)
    }

    /// Keeps `value` as a secret for an argument, and returns the `{KEY}` that stands for it.
    pub(super) fn store_secret(&mut self, name: &str, value: &str) -> String {
        let key = self.store_under_new_key(name, value);
        self.rule
            .placeholders
            .insert(key.clone(), Placeholder::Secret(true));
        format!("{{{key}}}")
    }

    /// Returns the key. It is made from `name`, the option, variable or header that the value was
    /// given to, if that is of any use.
    pub(super) fn store_under_new_key(&mut self, name: &str, value: &str) -> String {
        let name = name
            .trim_start_matches('-')
            .replace(['-', '.'], "_")
            .to_uppercase();
        // The key is sent to the backend, so it must not be a secret itself.
        let stem = if name.len() > 1 && is_variable_name(&name) && !looks_secret(&name) {
            &name
        } else if value.contains("://") {
            "URL"
        } else {
            "SECRET"
        };
        let needed = self.rule.secret_keys();
        let is_taken = |key: &String| {
            self.secrets.contains_key(key)
                || self.rule.placeholders.contains_key(key)
                || self.reserved_keys.contains(key)
                || needed.contains(key)
        };
        let mut key = stem.to_owned();
        let mut number = 1;
        while is_taken(&key) {
            number += 1;
            key = format!("{stem}_{number}");
        }
        self.secrets.insert(key.clone(), value.into());
        key
    }
}

/// The two sides of `NAME=value` or `--option=value`. A connection string (`Host=a;Password=b`) is
/// no such assignment, and neither is base64 with its padding (`aGk=`).
pub(super) fn split_assignment(arg: &str) -> Option<(&str, &str)> {
    arg.split_once('=').filter(|(name, value)| {
        is_variable_name(name) && !value.contains(';') && !value.trim_matches('=').is_empty()
    })
}
