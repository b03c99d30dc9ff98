//! `import`: other programs' settings become rules, secrets and a login.

mod clients;
mod expand;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use broker_disk::Config;
use broker_policy::{Machine, Policy};
use broker_text::{head, printable, shell_word};
use clients::Entry;
pub use clients::stdiod_settings;

use crate::credential::{self, Credential};
use crate::device::Device;
use crate::draft::Draft;
use crate::policy_file::PolicyFile;
use crate::server::{self, describe};
use crate::terminal::{GOOD, ODD, confirm, is_interactive, paint, say, warn};
use crate::typed;
use crate::vet::vet;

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

struct Plan {
    machine: Machine,
    home: PathBuf,
    /// With the drafts' rules in it.
    policy: Policy,
    drafts: Vec<(String, Draft)>,
    login: Option<Config>,
}

impl Import {
    pub fn run(self, device: &Device) -> Result<()> {
        let home = typed::home().context("no home folder is known: set HOME")?;
        let files = match &self.file {
            Some(file) => vec![std::path::absolute(file)?],
            None => clients::discover(&home),
        };
        ensure!(
            !files.is_empty(),
            "no client's settings were found. Name the file: broker ctl import FILE"
        );
        let mut plan = Plan {
            machine: device.machine()?,
            home,
            policy: device.policy()?,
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
            plan.apply(device)?;
        }
        ensure!(unread == 0, "{unread} file(s) could not be read: see above");
        Ok(())
    }
}

impl Plan {
    fn read(&mut self, file: &Path) -> Result<()> {
        let settings = clients::read(file)?;
        say(printable(&file.to_string_lossy()));
        if settings.get("backend_url").is_some() {
            return self.take_login(broker_dial::login::load(file)?);
        }
        let entries = clients::entries(file, &settings);
        if entries.is_empty() {
            say("It has no `mcpServers`, `servers` or `mcp_servers`.");
        }
        for entry in entries {
            if let Err(why) = self.take_server(&entry) {
                say(format_args!(
                    "{} {}: {}",
                    paint(ODD, "Skip"),
                    shell_word(entry.name),
                    printable(&why.to_string())
                ));
            }
        }
        Ok(())
    }

    fn take_login(&mut self, theirs: Config) -> Result<()> {
        let is_logged_in =
            self.login.is_some() || Credential::saved(&self.machine.places)?.is_some();
        match Credential::of(&theirs)? {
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
                self.login = Some(theirs);
            }
            Some(_) => say(format_args!(
                "{} its login: this device has one already",
                paint(ODD, "Skip")
            )),
            None => say(format_args!(
                "{} it: it holds no credential",
                paint(ODD, "Skip")
            )),
        }
        Ok(())
    }

    fn take_server(&mut self, entry: &Entry) -> Result<()> {
        let mut draft = Draft::new(&entry.wish(&self.home)?, &self.machine)?;
        draft.accept_proposals();
        draft.rule.tools = entry.tools()?;
        let words: Vec<_> = entry
            .name
            .split(|c: char| !c.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty())
            .collect();
        let name = match head(&words.join("-"), 64) {
            "" => crate::draft::name_for(
                &[vec![draft.rule.command.clone()], draft.rule.args.clone()].concat(),
            ),
            name => name.to_owned(),
        };
        match self
            .policy
            .servers
            .iter()
            .find(|(taken, _)| taken.eq_ignore_ascii_case(&name))
        {
            Some((_, rule))
                if (&rule.command, &rule.args) == (&draft.rule.command, &draft.rule.args) =>
            {
                bail!("it has a rule already")
            }
            Some((taken, _)) => {
                bail!(
                    "another command has the name {taken}. Add this one with: broker ctl server add"
                )
            }
            None => {}
        }
        let mut notes = vet(&name, &draft.rule, &self.policy, &self.machine)?;
        notes.extend(draft.advice(&name));
        for (key, _) in draft
            .secrets
            .extract_if(.., |_, value| value.contains(expand::INPUT))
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
        notes
            .iter()
            .for_each(|note| say(format_args!("  {:<14}{}", "note", printable(note))));
        self.policy.servers.insert(name.clone(), draft.rule.clone());
        self.drafts.push((name, draft));
        Ok(())
    }

    fn apply(self, device: &Device) -> Result<()> {
        if let Some(login) = &self.login {
            credential::save(login, &device.places)?;
            say(
                "Logged in. Run `broker ctl install`, then `broker ctl server pending`: each server needs your approval once.",
            );
        }
        if self.drafts.is_empty() {
            return Ok(());
        }
        let mut file = PolicyFile::open(&device.places.policy())?;
        for (name, draft) in &self.drafts {
            ensure!(
                !file.policy().servers.contains_key(name),
                "{name} has just been given a rule: import again"
            );
            server::save(&mut file, name, draft, device)?;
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
        let servers = self
            .drafts
            .iter()
            .map(|(name, draft)| (name.as_str(), None, &draft.rule));
        server::submit(&servers.collect::<Vec<_>>(), device)
    }
}
