//! `import`: other programs' settings become rules, secrets and a login.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use broker_disk::Config;
use broker_policy::{Machine, Policy, Rule};
use broker_text::{head, printable, shell_word};

use super::server::submit::{self, ServerRequest};
use crate::backend::{Credential, credential};
use crate::clients::{self, INPUT_MARKER, ServerEntry};
use crate::installation::Installation;
use crate::rules::{
    PolicyFile, RuleDraft, command_words, describe, labelled_line, name_for, store, validate,
};
use crate::terminal::{GOOD, WARNING, confirm, is_interactive, paint, say, warn};
use crate::user_paths;

#[derive(clap::Args)]
pub struct Import {
    /// A client's settings, or stdiod's config.toml [default: all that are found]
    file: Option<PathBuf>,
    /// Add what is shown without asking
    #[arg(long, short)]
    yes: bool,
    /// Only show what would be added
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
}

/// What would be added. Each part is printed as it is found, and nothing is saved before `apply`.
struct Plan {
    machine: Machine,
    home: PathBuf,
    /// The saved rules and those of `drafts`, so that each new one is checked against both.
    policy: Policy,
    drafts: Vec<(String, RuleDraft)>,
    login: Option<Config>,
}

impl Import {
    pub fn run(self, installation: &Installation) -> Result<()> {
        let home = user_paths::home().context("no home folder is known: set HOME")?;
        let files = match &self.file {
            Some(file) => vec![std::path::absolute(file)?],
            None => clients::discover(&home),
        };
        ensure!(
            !files.is_empty(),
            "no client's settings were found. Name the file: broker ctl import FILE"
        );
        let mut plan = Plan {
            machine: installation.machine()?,
            home,
            policy: installation.policy()?,
            drafts: Vec::new(),
            login: None,
        };
        let mut unread = 0;
        for file in &files {
            match plan.read(file) {
                Err(error) if self.file.is_some() => return Err(error),
                Err(error) => {
                    warn(error);
                    unread += 1;
                }
                Ok(()) => {}
            }
        }

        if plan.drafts.is_empty() && plan.login.is_none() {
            say("There is nothing to add.");
        } else if !self.dry_run {
            ensure!(
                self.yes || is_interactive(),
                "nothing was changed. To add what is shown, run this with --yes"
            );
            ensure!(self.yes || confirm("Add these?")?, "nothing was changed");
            plan.apply(installation)?;
        }
        ensure!(unread == 0, "{unread} file(s) could not be read: see above");
        Ok(())
    }
}

impl Plan {
    fn read(&mut self, file: &Path) -> Result<()> {
        let settings = clients::read(file)?;
        say(printable(&file.to_string_lossy()));
        // Only stdiod's config.toml has this key.
        if settings.get("backend_url").is_some() {
            return self.add_login(broker_dial::login::load(file)?);
        }
        let entries = clients::entries(file, &settings);
        if entries.is_empty() {
            say("It has no `mcpServers`, `servers` or `mcp_servers`.");
        }
        for entry in entries {
            if let Err(why) = self.add_server(&entry) {
                say(format_args!(
                    "{} {}: {}",
                    paint(WARNING, "Skip"),
                    shell_word(entry.name),
                    printable(&why.to_string())
                ));
            }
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
    fn add_server(&mut self, entry: &ServerEntry) -> Result<()> {
        let mut draft = RuleDraft::new(&entry.spec(&self.home)?, &self.machine)?;
        draft.accept_proposals();
        draft.rule.tools = entry.tools()?;
        let name = server_name(entry.name, &draft.rule);
        let mut rules = self.policy.servers.iter();
        if let Some((taken, rule)) = rules.find(|(taken, _)| taken.eq_ignore_ascii_case(&name)) {
            if command_words(rule).eq(command_words(&draft.rule)) {
                bail!("it has a rule already");
            }
            bail!("another command has the name {taken}. Add this one with: broker ctl server add");
        }
        let mut notes = validate(&name, &draft.rule, &self.policy, &self.machine)?;
        notes.extend(draft.advice(&name));
        for (key, _) in draft
            .secrets
            .extract_if(.., |_, value| value.expose().contains(INPUT_MARKER))
        {
            notes.push(format!(
                "The client asks you for {key}. Give it with: broker ctl server secret set {name} {key}"
            ));
        }

        let was = if name == entry.name {
            String::new()
        } else {
            format!(" (was {})", shell_word(entry.name))
        };
        say(format_args!(
            "{} {name}{was}:\n{}",
            paint(GOOD, "Add"),
            describe(&draft.rule, draft.secrets.keys())
        ));
        for note in &notes {
            say(labelled_line("note", &printable(note)));
        }
        self.policy.servers.insert(name.clone(), draft.rule.clone());
        self.drafts.push((name, draft));
        Ok(())
    }

    fn apply(self, installation: &Installation) -> Result<()> {
        if let Some(login) = &self.login {
            credential::save(login, &installation.places)?;
            say(
                "Logged in. Run `broker ctl install`, then `broker ctl server pending`: each server needs your approval once.",
            );
        }
        if self.drafts.is_empty() {
            return Ok(());
        }
        let mut file = PolicyFile::open(&installation.places.policy())?;
        for (name, draft) in &self.drafts {
            ensure!(
                !file.policy().servers.contains_key(name),
                "{name} has just been given a rule: import again"
            );
            store::save_draft(&mut file, name, draft, installation)?;
        }
        drop(file);
        let names = self
            .drafts
            .iter()
            .map(|(name, _)| name.as_str())
            .collect::<Vec<_>>()
            .join(" ");
        say(format_args!(
            "Added {names}. The clients' own files are unchanged, with any secrets in them."
        ));
        let requests: Vec<_> = self
            .drafts
            .iter()
            .map(|(name, draft)| ServerRequest {
                name,
                display_name: None,
                rule: &draft.rule,
            })
            .collect();
        submit::send_if_logged_in(&requests, installation)
    }
}

/// A valid name from the one that the client uses, or else from the rule's command.
fn server_name(client_name: &str, rule: &Rule) -> String {
    let words: Vec<_> = client_name
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    if words.is_empty() {
        return name_for(&Vec::from_iter(command_words(rule).cloned()));
    }
    head(&words.join("-"), 64).into()
}
