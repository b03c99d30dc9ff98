//! What an import would add. Each part is printed as it is found, and nothing is saved before `save`.

mod naming;
mod saving;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use broker_disk::stored::{OwnerSecrets, VersionedFile};
use broker_disk::{Config, SecretVariables};
use broker_policy::{Machine, Policy, Tools};
use broker_text::{printable, shell_word};

use self::naming::valid_name;
use crate::backend::Credential;
use crate::clients::{self, Client, INPUT_MARKER, ServerEntry, ServerLocation, Source};
use crate::installation::Installation;
use crate::local::Local;
use crate::rules::{RuleDraft, describe, labelled_line, lacks_containers, validate};
use crate::terminal::{GOOD, WARNING, command_line, paint, say, warn};

pub struct Plan<'a> {
    installation: &'a Installation,
    machine: Machine,
    home: &'a Path,
    /// The saved rules and those of `drafts`, so that each new one is checked against both.
    policy: Policy,
    /// Likewise, by server.
    secrets: BTreeMap<String, SecretVariables>,
    drafts: Vec<(String, RuleDraft)>,
    /// The limits that clients have on servers whose rules lack them.
    new_limits: Vec<(String, Tools)>,
    /// The rules that an entry read so far has made, or was found to have, with that entry's secrets.
    matched: BTreeMap<String, SecretVariables>,
    login: Option<Config>,
    pub found: Vec<FoundServer>,
}

/// An entry in the settings of a client that we know.
pub struct FoundServer {
    pub client: Client,
    /// The client's name for it.
    pub name: String,
    pub location: ServerLocation,
    pub is_in_account_file: bool,
    pub outcome: Outcome,
}

pub enum Outcome {
    /// The rule of this name does all that the entry does.
    Served(String),
    /// It has a rule, and the client must keep it all the same, for this reason.
    Incomplete(&'static str),
    Skipped,
}

impl<'a> Plan<'a> {
    pub fn new(home: &'a Path, installation: &'a Installation) -> Result<Self> {
        let secrets =
            installation.as_spawner(|| Ok(OwnerSecrets::load(&installation.places.secrets())?))?;
        Ok(Self {
            installation,
            machine: installation.machine()?,
            home,
            policy: installation.policy()?,
            secrets: secrets.servers,
            drafts: Vec::new(),
            new_limits: Vec::new(),
            matched: BTreeMap::new(),
            login: None,
            found: Vec::new(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.drafts.is_empty() && self.new_limits.is_empty() && self.login.is_none()
    }

    /// The rule that a client would get under what it calls `name`, if there is one.
    pub fn rule_called(&self, name: &str) -> Option<&String> {
        let name = valid_name(name)?;
        let mut rules = self
            .policy
            .servers
            .iter()
            .filter(|(_, rule)| rule.is_enabled());
        let (name, _) = rules.find(|(taken, _)| taken.eq_ignore_ascii_case(&name))?;
        Some(name)
    }

    pub fn read(&mut self, file: &Path) -> Result<()> {
        let source = Source::read(file, self.home)?;
        let entries = source.entries()?;
        let owner = source
            .client
            .map_or(String::new(), |client| format!(" ({client})"));
        say(printable(&format!("{}{owner}", file.display())));
        // Only stdiod's config.toml has this key. In a client's file, which may have come with a cloned
        // project, it must not log this device in to somebody's backend.
        if source.client.is_none() && source.settings.get("backend_url").is_some() {
            return self.add_login(broker_dial::login::load(file)?);
        }
        if entries.is_empty() {
            say("It has no servers.");
        } else if let Some(client) = source.client.filter(|client| client.has_hidden_switches()) {
            say(format_args!(
                "What you have turned off in the window of {client} is not in this file, and is not carried over."
            ));
        }
        for entry in entries {
            let outcome = self.add_server(&entry).unwrap_or_else(|why| {
                skip(entry.name, &format!("{why:#}"));
                Outcome::Skipped
            });
            self.found.extend(source.client.map(|client| FoundServer {
                client,
                name: entry.name.into(),
                location: entry.location(),
                is_in_account_file: source.is_account_file,
                outcome,
            }));
        }
        Ok(())
    }

    fn add_login(&mut self, config: Config) -> Result<()> {
        let is_logged_in =
            self.login.is_some() || Credential::saved(&self.machine.places)?.is_some();
        match Credential::of(&config)? {
            Some(credential) if !is_logged_in => {
                let origin = credential.backend();
                say(format_args!(
                    "{} the login to {origin} as {}",
                    paint(GOOD, "Add"),
                    printable(&credential.device_id)
                ));
                warn("stop stdiod before you start broker: a device has one connection");
                warn(
                    "the values that stdiod has stored for servers are not carried over. Enter them again at the backend, or with `broker ctl server secret set`",
                );
                self.login = Some(config);
            }
            Some(_) => say(format_args!(
                "{} its login: this device has one already",
                paint(WARNING, "Skip")
            )),
            None => say(format_args!(
                "{} it: it holds no credential",
                paint(WARNING, "Skip")
            )),
        }
        Ok(())
    }

    /// An error says why the server is skipped.
    fn add_server(&mut self, entry: &ServerEntry) -> Result<Outcome> {
        let read = entry.read()?;
        let own_url = Local::of(self.installation).url().ok();
        ensure!(
            read.spec.url.is_none() || read.spec.url != own_url,
            "it is broker itself"
        );
        let mut draft = RuleDraft::new(&read.spec, &self.machine)?;
        draft.accept_proposals();
        read.limits.apply_to(&mut draft.rule)?;
        let inputs: SecretVariables = draft
            .secrets
            .extract_if(.., |_, value| value.expose().contains(INPUT_MARKER))
            .collect();

        let name = self.choose_name(entry, &draft, read.limits.has_sandbox())?;
        self.matched.insert(name.clone(), draft.secrets.clone());
        if self.policy.servers.contains_key(&name) {
            self.keep_limits(&name, entry.name, draft.rule.tools);
            show_notes(&read.limits.notes());
        } else {
            let mut notes = read.notes;
            notes.extend(read.limits.notes());
            if let Some(project) = &entry.project {
                notes.push(format!(
                    "It belongs to {}. Through broker, it can be used from every project",
                    project.display()
                ));
            }
            notes.extend(
                inputs
                    .iter()
                    .map(|(key, value)| ask_for(&name, key, value.expose())),
            );
            self.add_draft(&name, entry.name, draft, notes)?;
        }

        let rule = &self.policy.servers[&name];
        let is_set = |key| {
            self.secrets
                .get(&name)
                .is_some_and(|it| it.contains_key(key))
        };
        Ok(if !inputs.keys().all(is_set) {
            Outcome::Incomplete("its rule lacks a secret")
        } else if read.limits.is_amended {
            Outcome::Incomplete("a project's settings build on its entry")
        } else if !rule.is_enabled() {
            Outcome::Incomplete("its rule is disabled")
        } else if lacks_containers(rule) {
            Outcome::Incomplete("its sandbox closes the way to containers")
        } else {
            Outcome::Served(name)
        })
    }

    /// One rule serves every client, so it has to keep the limits of each.
    fn keep_limits(&mut self, name: &str, client_name: &str, limit: Option<Tools>) {
        let Some(rule) = self.policy.servers.get_mut(name) else {
            return;
        };
        let old = rule.tools.clone().unwrap_or_default();
        let limit = limit.unwrap_or_default();
        let mut tools = old.clone();
        clients::narrow(&mut tools, &limit);
        if tools == old {
            return skip(client_name, &format!("it has a rule already, {name}"));
        }
        say(format_args!(
            "{} {name}, which has a rule already, for every client:",
            paint(GOOD, "Limit")
        ));
        if let Some(allowed) = &tools.allow {
            say(labelled_line("tools allowed", &command_line(allowed)));
        }
        if !tools.deny.is_empty() {
            say(labelled_line("tools denied", &command_line(&tools.deny)));
        }
        rule.tools = Some(tools);
        match self.drafts.iter_mut().find(|(drafted, _)| drafted == name) {
            Some((_, draft)) => draft.rule.tools = rule.tools.clone(),
            None => self.new_limits.push((name.into(), limit)),
        }
    }

    fn add_draft(
        &mut self,
        name: &str,
        client_name: &str,
        draft: RuleDraft,
        notes: Vec<String>,
    ) -> Result<()> {
        let warnings = validate(name, &draft.rule, &self.policy, &self.machine)?;
        let was = if name == client_name {
            String::new()
        } else {
            format!(" (was {})", shell_word(client_name))
        };
        say(format_args!(
            "{} {name}{was}:\n{}",
            paint(GOOD, "Add"),
            describe(&draft.rule, draft.secrets.keys())
        ));
        show_notes(&[warnings, draft.advice(name), notes].concat());
        self.policy.servers.insert(name.into(), draft.rule.clone());
        self.secrets
            .entry(name.into())
            .or_default()
            .extend(draft.secrets.clone());
        self.drafts.push((name.into(), draft));
        Ok(())
    }
}

fn skip(name: &str, why: &str) {
    say(format_args!(
        "{} {}: {}",
        paint(WARNING, "Skip"),
        shell_word(name),
        printable(why)
    ));
}

fn show_notes(notes: &[String]) {
    for note in notes {
        say(labelled_line("note", &printable(note)));
    }
}

/// `written` is the secret `key` as the client has it, with the marker of what it asks for.
fn ask_for(server: &str, key: &str, written: &str) -> String {
    let is_whole =
        written.starts_with(INPUT_MARKER) && written.find('}') == Some(written.len() - 1);
    let what = if is_whole {
        "it"
    } else {
        "the whole value, of which the client asks you for a part,"
    };
    format!(
        "{key} is not in the client's file. Give {what} with: broker ctl server secret set {server} {key}"
    )
}
