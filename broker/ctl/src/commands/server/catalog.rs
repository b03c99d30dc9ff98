//! `catalog`: rules that are made from the gateway's entries.
//!
//! An entry is the backend's word, unlike a command that the owner typed. So nothing of it is saved until
//! the owner has seen the whole rule and agreed, and no secret is taken from their environment.

use anyhow::{Context, Result, bail, ensure};
use broker_policy::Rule;
use broker_text::name::{ServerName, is_variable_name};
use broker_text::printable;

use super::questions::Questions;
use super::{saving, secret, submit};
use crate::backend::Api;
use crate::backend::catalog::CatalogEntry;
use crate::commands::login;
use crate::installation::Installation;
use crate::rules::{
    GrantOptions, Replacement, RuleDraft, ServerSpec, describe, rule_named, store, validate,
};
use crate::terminal::{confirm, is_interactive, print_json, say, table, warn};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the entries, and which of them this device has
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Allow an entry's server on this device. It needs no admin's approval
    Add {
        entry: ServerName,
        /// Give the server another name than the entry's
        #[arg(long = "as", value_name = "NAME")]
        name: Option<ServerName>,
        #[command(flatten)]
        terms: Terms,
    },
    /// Take the change to the entry that a server was added from, and keep its grants and secrets
    Update {
        name: ServerName,
        #[command(flatten)]
        terms: Terms,
    },
}

#[derive(clap::Args)]
pub struct Terms {
    /// Leave out the grants that the entry suggests
    #[arg(long)]
    no_suggested_grants: bool,
    #[command(flatten)]
    grants: Box<GrantOptions>,
    /// Ask nothing. `add` then takes the suggested grants, and `update` takes none
    #[arg(long, short)]
    yes: bool,
}

impl Command {
    pub fn run(self, installation: &Installation) -> Result<()> {
        let Some(api) = Api::with_saved_login(installation)? else {
            bail!("not logged in. {}", login::advice());
        };
        let entries = api.catalog()?;
        match self {
            Self::List { json: true } => Ok(print_json(&entries)?),
            Self::List { json: false } => {
                list(&entries);
                Ok(())
            }
            Self::Add { entry, name, terms } => {
                let found = entries.iter().find(|it| it.name == *entry);
                let found = found.with_context(|| {
                    format!("the catalog has no {entry}. See: broker ctl catalog list")
                })?;
                let name = name.as_ref().unwrap_or(&entry);
                Adoption {
                    name,
                    entry: found,
                    terms,
                    api,
                    installation,
                }
                .add()
            }
            Self::Update { name, terms } => {
                let found = entries
                    .iter()
                    .find(|it| it.added.iter().any(|added| added.name == *name));
                let entry = found.with_context(|| {
                    format!("{name} was not added from an entry that the catalog has. See: broker ctl catalog list")
                })?;
                Adoption {
                    name: &name,
                    entry,
                    terms,
                    api,
                    installation,
                }
                .update()
            }
        }
    }
}

fn list(entries: &[CatalogEntry]) {
    if entries.is_empty() {
        return say("The catalog is empty. An admin fills it on the gateway's dashboard.");
    }
    let row = |entry: &CatalogEntry| {
        let added = entry.added.iter().map(|added| match added.is_current {
            true => added.name.clone(),
            false => format!("{} (has an update)", added.name),
        });
        [
            entry.name.clone(),
            Vec::from_iter(added).join(", "),
            entry.description.clone(),
        ]
    };
    table(["NAME", "ADDED AS", "DESCRIPTION"], entries.iter().map(row));
}

/// Making the rule `name` from an entry.
struct Adoption<'a> {
    name: &'a str,
    entry: &'a CatalogEntry,
    terms: Terms,
    api: Api,
    installation: &'a Installation,
}

impl Adoption<'_> {
    fn add(&self) -> Result<()> {
        let name = self.name;
        let mut draft = RuleDraft::new(&self.spec()?, &self.installation.machine()?)?;
        // Declining the suggested hosts must not open the whole internet in their place.
        if !self.entry.hosts.is_empty() || self.terms.grants.names_hosts() {
            draft.rule.hosts = Some(Vec::new());
        }
        if !self.terms.no_suggested_grants {
            self.suggested()?.apply(&mut draft.rule)?;
        }
        self.terms.grants.apply(&mut draft.rule)?;
        let policy = self.installation.policy()?;
        let old = policy.servers.get(name);
        ensure!(
            old.is_none_or(|old| *old == draft.rule),
            "{name} has a different rule already. Choose another name with --as, or take a change \
             with `broker ctl catalog update {name}`"
        );
        self.save("Added", old, draft)
    }

    fn update(&self) -> Result<()> {
        let name = self.name;
        let machine = self.installation.machine()?;
        let policy = self.installation.policy()?;
        let old = rule_named(&policy, name)?;
        let secrets = store::secrets(name, self.installation)?;
        let mut draft = RuleDraft::updating(old, &secrets, &self.spec()?, &machine)?;
        say(format_args!(
            "{name} has this rule:\n{}",
            self.describe(old)?
        ));

        // The owner may have declined these very grants before, so none is made unasked.
        let suggested = self.suggested()?;
        let mut widened = draft.rule.clone();
        suggested.apply(&mut widened)?;
        if widened != draft.rule && !self.terms.no_suggested_grants {
            let options = printable(&suggested.to_arguments()?);
            if self.questions().are_asked()
                && confirm(&format!("The entry suggests{options}. Grant that?"))?
            {
                draft.rule = widened;
            } else {
                draft.notes.push(format!(
                    "To grant what the entry suggests: broker ctl server grant {name}{options}"
                ));
            }
        }
        self.terms.grants.apply(&mut draft.rule)?;

        let mut replacement = Replacement::of(old, &draft, &secrets, &machine.homes().join(name));
        // All else of the rule is kept, so what differs is what the owner has asked for by name.
        replacement.settings.clear();
        let lost = replacement.losses();
        if !lost.is_empty() {
            self.questions().show_losses(&lost);
        }
        self.save("Updated", Some(old), draft)
    }

    fn questions(&self) -> Questions<'_> {
        Questions {
            name: self.name,
            yes: self.terms.yes,
        }
    }

    fn spec(&self) -> Result<ServerSpec> {
        let entry = self.entry;
        ensure!(
            entry.secrets.iter().all(|key| is_variable_name(key)),
            "the entry names a secret that can't be one. An admin has to mend it"
        );
        let mut spec = ServerSpec {
            command: std::iter::once(&entry.command)
                .chain(&entry.args)
                .cloned()
                .collect(),
            is_published: true,
            ..ServerSpec::default()
        };
        spec.declare_if_used(&entry.secrets);
        Ok(spec)
    }

    fn suggested(&self) -> Result<GrantOptions> {
        let entry = self.entry;
        let grants = GrantOptions::of(&entry.read, &entry.write, &entry.hosts);
        grants.context("the entry suggests a grant that can't be one. An admin has to mend it")
    }

    fn describe(&self, rule: &Rule) -> Result<String> {
        Ok(describe(
            rule,
            &store::secret_names(self.name, self.installation)?,
        ))
    }

    /// Shows all that the owner would agree to, and fails unless they do.
    fn confirm(&self, rule: &Rule) -> Result<()> {
        let name = self.name;
        say(format_args!("{name} would be:\n{}", self.describe(rule)?));
        if !self.entry.secrets.is_empty() {
            let keys = self.entry.secrets.join(", ");
            say(format_args!("It needs these secrets of yours: {keys}"));
        }
        let policy = self.installation.policy()?;
        let machine = self.installation.machine()?;
        for warning in validate(name, rule, &policy, &machine)? {
            warn(warning);
        }
        ensure!(
            is_interactive(),
            "nothing was changed. To agree to this rule, add --yes"
        );
        ensure!(
            confirm("Save it?")?,
            "nothing was changed. To choose its grants, use --no-suggested-grants, --read, --write and --host"
        );
        Ok(())
    }

    fn save(&self, verb: &str, old: Option<&Rule>, mut draft: RuleDraft) -> Result<()> {
        let Self {
            name, installation, ..
        } = *self;
        let questions = self.questions();
        questions.ask_about_others(
            &mut draft.rule,
            &installation.policy()?,
            &installation.machine()?,
        )?;
        if !self.terms.yes {
            self.confirm(&draft.rule)?;
        }
        let rule = draft.rule.clone();
        let change = saving::Change {
            name,
            verb,
            old,
            draft,
            is_for_backend: false,
            display_name: None,
        };
        change.save(installation)?;

        let submission = self.api.submit_from_catalog(name, &rule, self.entry);
        let submission = submission.with_context(|| {
            format!("{name} has its rule, but the backend lacks it. Run this again later")
        })?;
        submit::report(name, submission);
        self.ask_for_secrets(&rule)
    }

    fn ask_for_secrets(&self, rule: &Rule) -> Result<()> {
        let name = self.name;
        let present = store::secret_names(name, self.installation)?;
        for key in self
            .entry
            .secrets
            .iter()
            .filter(|key| !present.contains(key))
        {
            if self.questions().are_asked() {
                secret::set(name, key, self.installation)?;
            } else if !rule.secret_keys().contains(key) {
                // For a secret that fills a placeholder, saving the rule has printed this advice already.
                warn(format_args!(
                    "Give {key} its value with: broker ctl server secret set {name} {key}"
                ));
            }
        }
        Ok(())
    }
}
