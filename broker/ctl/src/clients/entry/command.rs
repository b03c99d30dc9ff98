//! An entry that starts a program.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::ServerEntry;
use super::fields::text_list;
use crate::clients::variables::Expander;
use crate::rules::ServerSpec;

impl ServerEntry<'_> {
    pub(super) fn command_spec(&self, expander: &mut Expander) -> Result<ServerSpec> {
        let env = self.environment(expander)?;
        expander.servers_variables = env.keys().cloned().collect();
        let mut command = Vec::new();
        for word in self.words(expander)? {
            command.push(expander.expand_argument(&word)?);
        }
        let is_broker = |program: &String| Path::new(program).ends_with("broker");
        ensure!(
            !command.first().is_some_and(is_broker),
            "it is broker itself"
        );

        let base = self.base_folder();
        let cwd = self.fields.text("cwd")?;
        if self.project.is_none() {
            let values = env.values().map(|value| value.expose().as_str());
            let words = command.iter().map(String::as_str).chain(values);
            let mut relative = cwd.into_iter().chain(words.filter(|_| cwd.is_none()));
            ensure!(
                !relative.any(means_current_folder),
                "its `.` means whichever project the client has open. In that folder, add it with: broker ctl server add"
            );
        }
        // A client starts a project's servers in the project.
        let working_dir = match cwd {
            Some(folder) => Some(base.join(expander.expand(folder)?)),
            None => self.project.clone(),
        };
        Ok(ServerSpec {
            command,
            env,
            working_dir,
            base_dir: Some(base.into()),
            ..ServerSpec::default()
        })
    }

    /// The program and its arguments, as they are written.
    fn words(&self, expander: &mut Expander) -> Result<Vec<String>> {
        let fields = &self.fields;
        let key = if fields.has("cmd") { "cmd" } else { "command" };
        let command = fields.get(key);
        let mut words = if command.is_array() {
            fields.list(key)?.unwrap_or_default()
        } else if let Some(program) = command["path"].as_str() {
            // Zed's earlier form.
            let args = text_list(&command["args"], "args")?.unwrap_or_default();
            [vec![program.to_owned()], args].concat()
        } else if let Some(line) = fields.text(key)? {
            let line = line.trim();
            // A path that exists is one word, even with spaces in it.
            if self.base_folder().join(expander.expand(line)?).exists() {
                vec![line.to_owned()]
            } else {
                split_command_line(line)?
            }
        } else if fields.body["settings"].is_object() {
            bail!("an extension of the client starts it");
        } else {
            bail!("it has no `command` or `url`");
        };
        words.extend(fields.list("args")?.unwrap_or_default());
        Ok(words)
    }
}

/// Whether `word`, or its part after a `=`, is `.` or leads up from there.
fn means_current_folder(word: &str) -> bool {
    let value = word.rsplit('=').next().unwrap_or(word);
    value.starts_with('.')
        && Path::new(value)
            .iter()
            .all(|part| part == "." || part == "..")
}

/// Cursor takes a whole command line in `command`.
fn split_command_line(line: &str) -> Result<Vec<String>> {
    let needs_shell =
        line.contains(['|', ';', '<', '>', '`', '&', '\\']) || line.replace("${", "").contains('$');
    let sets_variable = |words: &[String]| words.first().is_some_and(|word| word.contains('='));
    shlex::split(line).filter(|words| !needs_shell && !sets_variable(words)).context(
        "its `command` is shell text, and no shell is run. Put the program there, and the rest in `args`",
    )
}
