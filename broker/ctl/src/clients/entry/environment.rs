//! The variables of an entry: those that its server gets, and those that its client fills in.

use std::env;

use anyhow::{Context, Result};
use broker_disk::SecretVariables;

use super::ServerEntry;
use super::fields::Fields;
use crate::clients::client::Client;
use crate::clients::document::Document;
use crate::clients::env_file;
use crate::clients::source::members;
use crate::clients::variables::Expander;

impl ServerEntry<'_> {
    /// What the client's own environment would be: ours, over what it loads from a file.
    pub(super) fn client_variables(&self) -> Result<SecretVariables> {
        let mut variables = SecretVariables::new();
        let has_reference = || self.fields.body.to_string().contains('$');
        match self.source.client {
            Some(Client::Gemini) if has_reference() => {
                let folders = self.base_folder().ancestors().chain([&*self.source.home]);
                let mut files = folders.flat_map(|it| [it.join(".gemini/.env"), it.join(".env")]);
                if let Some(file) = files.find(|file| file.is_file()) {
                    variables = env_file::read(&file)?;
                }
            }
            // goose has this file only where there is no keyring.
            Some(Client::Goose) => {
                let secrets = Document::read(&self.source.path.with_file_name("secrets.yaml"))?;
                for (name, value) in members(&secrets.value) {
                    variables.extend(value.as_str().map(|value| (name.clone(), value.into())));
                }
            }
            _ => {}
        }
        for (name, value) in env::vars_os() {
            if let (Ok(name), Ok(value)) = (name.into_string(), value.into_string()) {
                variables.insert(name, value.into());
            }
        }
        Ok(variables)
    }

    /// The variables of `envFile`, then those that the client passes on by name, then those that are
    /// written out. A later one overrides an earlier one.
    pub(super) fn environment(&self, expander: &mut Expander) -> Result<SecretVariables> {
        let fields = &self.fields;
        let mut variables = match fields.text("envFile")? {
            Some(file) => env_file::read(&self.base_folder().join(expander.expand(file)?))?,
            None => SecretVariables::new(),
        };
        for name in self.forwarded_names()? {
            match expander.lookup(&name) {
                Some(value) => {
                    variables.insert(name, value.into());
                }
                None => {
                    let note = format!("The client passes on {name}, which is not set here");
                    expander.notes.insert(note);
                }
            }
        }
        // goose keeps these in the system's keyring, so they are secrets however they look.
        for name in fields.list("env_keys")?.unwrap_or_default() {
            let value = expander.secret_or_input(&name);
            variables.insert(name, value.into());
        }
        let mut written = Fields::new(&fields.body["command"]).table("env")?;
        for key in ["env", "envs", "environment"] {
            written.extend(fields.table(key)?);
        }
        for (name, value) in written {
            variables.insert(name, expander.expand(&value)?.into());
        }
        Ok(variables)
    }

    /// Codex's `env_vars`. Each is a name, or a table that has one.
    fn forwarded_names(&self) -> Result<Vec<String>> {
        let list = self.fields.get("env_vars");
        if list.is_null() {
            return Ok(Vec::new());
        }
        let name =
            |item: &serde_json::Value| Some(item.as_str().or(item["name"].as_str())?.to_owned());
        let names = list
            .as_array()
            .and_then(|items| items.iter().map(name).collect());
        names.context("its `env_vars` is not a list of names")
    }
}
