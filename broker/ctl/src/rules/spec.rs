//! A server as its owner describes it, on the command line or in a client's settings.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use broker_disk::SecretVariables;
use broker_text::Secret;
use broker_text::name::is_variable_name;

/// What a rule is drafted from. Its secrets have not been told from its other values yet.
#[derive(Default)]
pub struct ServerSpec {
    /// The program, then its arguments.
    pub command: Vec<String>,
    /// An HTTP server's endpoint, in place of `command`.
    pub url: Option<String>,
    /// For `url`, by name. Every value is kept as a secret.
    pub headers: SecretVariables,
    /// Whether `url` may be plain http even if its host is not evidently on a local network.
    pub allows_http: bool,
    pub env: SecretVariables,
    pub working_dir: Option<PathBuf>,
    /// What relative paths start from if there is no `working_dir`. The default is our own folder.
    pub base_dir: Option<PathBuf>,
    /// Keys that the owner wrote as `{KEY}` in the arguments, for secrets that they will set later.
    pub placeholders: Vec<String>,
    /// Values that are known to be secrets, however they look.
    pub known_secrets: Vec<Secret>,
    /// The command is a catalog's, which every member sees and an admin has approved word for word. So no
    /// argument is taken for a secret or a relative path, and only a `~` is replaced.
    pub is_published: bool,
}

impl ServerSpec {
    /// Takes the values of `--env`. A bare KEY gets its value from our environment, as a secret.
    pub fn set_variables(&mut self, settings: &[String]) -> Result<()> {
        for setting in settings {
            let (key, typed_value) = match setting.split_once('=') {
                Some((key, value)) => (key, Some(value)),
                None => (setting.as_str(), None),
            };
            // No error quotes the setting: it may be a secret that was typed without its name.
            ensure!(
                is_variable_name(key),
                "--env takes KEY=VALUE or KEY, with letters, digits and `_` in KEY"
            );
            let value = match typed_value {
                Some(value) => Secret::from(value),
                None => {
                    let value = std::env::var(key).ok().map(Secret::new);
                    let value = value.context("--env KEY names a variable that is not set")?;
                    self.known_secrets.push(value.clone());
                    value
                }
            };
            self.env.insert(key.into(), value);
        }
        Ok(())
    }

    /// Takes the values of `--header`.
    pub fn set_headers(&mut self, lines: &[String]) -> Result<()> {
        for line in lines {
            let (name, value) =
                broker_connect::expand_header(line, |name| std::env::var(name).ok())?;
            let mut names = self.headers.keys();
            ensure!(
                !names.any(|known| known.eq_ignore_ascii_case(&name)),
                "--header {name} is given twice. Give it once, with its values joined by commas"
            );
            self.headers.insert(name, value.into());
        }
        Ok(())
    }

    /// Takes each of `keys` for a placeholder, if an argument has it as `{KEY}`.
    pub fn declare_if_used<'a>(&mut self, keys: impl IntoIterator<Item = &'a String>) {
        for key in keys {
            let braced = format!("{{{key}}}");
            if self.command.iter().skip(1).any(|arg| arg.contains(&braced)) {
                self.placeholders.push(key.clone());
            }
        }
    }

    /// Whether `arg` holds one of the owner's own `{KEY}`s.
    pub(super) fn has_placeholder(&self, arg: &str) -> bool {
        self.placeholders
            .iter()
            .any(|key| arg.contains(&format!("{{{key}}}")))
    }

    pub(super) fn has_known_secret(&self, text: &str) -> bool {
        self.known_secrets
            .iter()
            .map(Secret::expose)
            .any(|secret| !secret.is_empty() && text.contains(secret))
    }
}
