//! What a draft is made from.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use broker_disk::Variables;
use broker_text::name::is_variable_name;

/// A server as its owner describes it.
#[derive(Default)]
pub struct Wish {
    /// The program, then its arguments.
    pub command: Vec<String>,
    pub env: Variables,
    pub working_dir: Option<PathBuf>,
    /// What relative paths start from if there is no `working_dir`, in place of our own folder.
    pub typed_in: Option<PathBuf>,
    /// Keys that the owner wrote as `{KEY}` in the arguments, for secrets that they will set later.
    pub placeholders: Vec<String>,
    /// Values known to be secrets, however they look.
    pub secrets: Vec<String>,
}

impl Wish {
    /// Takes the values of `--env`. A bare KEY gets its value from our environment, as a secret.
    pub fn set_variables(&mut self, settings: &[String]) -> Result<()> {
        for setting in settings {
            let (key, value) = setting
                .split_once('=')
                .map_or((&**setting, None), |(key, value)| (key, Some(value)));
            // What was typed is not repeated: it may be a secret that has lost its name.
            ensure!(
                is_variable_name(key),
                "--env takes KEY=VALUE or KEY, with letters, digits and `_` in KEY"
            );
            let value = match value {
                Some(value) => value.to_owned(),
                None => {
                    let value = std::env::var(key)
                        .ok()
                        .context("--env KEY names a variable that is not set")?;
                    self.secrets.push(value.clone());
                    value
                }
            };
            self.env.insert(key.into(), value);
        }
        Ok(())
    }

    pub(super) fn is_template(&self, arg: &str) -> bool {
        self.placeholders
            .iter()
            .any(|key| arg.contains(&format!("{{{key}}}")))
    }

    pub(super) fn reveals(&self, text: &str) -> bool {
        self.secrets
            .iter()
            .any(|secret| !secret.is_empty() && text.contains(secret))
    }
}
