//! `server grant`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use broker_disk::remote::LOGIN_SECRET;
use broker_policy::{Machine, Placeholder, Rule, Sandbox};
use broker_sandbox::Host;
use broker_text::name::ServerName;
use broker_text::shell_word;

use crate::installation::Installation;
use crate::rules::{GrantOptions, PolicyFile, describe, rule_named, store, validate, value_name};
use crate::terminal::{say, warn};
use crate::user_paths::absolute;

#[derive(clap::Args)]
pub struct EditGrants {
    name: ServerName,
    #[command(flatten)]
    grants: GrantOptions,
    /// Go through what the server has been denied, and grant what you pick
    #[arg(long)]
    denied: bool,
    /// Take back the grant of this path
    #[arg(long, value_name = "PATH")]
    revoke: Vec<PathBuf>,
    /// Take this off the server's hosts. `public` is the internet
    #[arg(long, value_name = "HOST")]
    revoke_host: Vec<Host>,
    /// Undo --allow-value
    #[arg(long, value_name = "KEY", value_parser = value_name)]
    revoke_value: Vec<String>,
    /// Undo --any-host, which leaves the public internet
    #[arg(long, conflicts_with = "any_host")]
    revoke_any_host: bool,
    /// Undo --no-network, which gives the public internet
    #[arg(long, conflicts_with = "no_network")]
    network: bool,
    /// Undo --memory
    #[arg(long, conflicts_with = "memory")]
    no_memory_cap: bool,
    /// Undo --processes
    #[arg(long, conflicts_with = "processes")]
    no_process_cap: bool,
    /// Undo --editable
    #[arg(long, conflicts_with = "editable")]
    not_editable: bool,
    /// Undo --shareable, which stops colleagues' instances
    #[arg(long, conflicts_with = "shareable")]
    not_shareable: bool,
    /// Put the server back in the full sandbox
    #[arg(long, conflicts_with_all = ["no_sandbox", "basic_sandbox"])]
    sandbox: bool,
}

impl EditGrants {
    pub fn run(self, installation: &Installation) -> Result<()> {
        let name = &*self.name;
        let machine = installation.machine()?;
        // The owner is asked before the policy is locked, since that may take long.
        let picked = match self.denied {
            true => super::denied::review(&self.name, installation)?,
            false => Vec::new(),
        };
        let mut file = PolicyFile::open(&installation.places.policy())?;
        let old = rule_named(file.policy(), name)?.clone();
        let mut rule = old.clone();
        self.undo(&mut rule, &machine)?;
        for grants in picked.iter().chain([&self.grants]) {
            grants.apply(&mut rule)?;
        }
        if self.denied && rule == old {
            return Ok(());
        }
        let secret_names = store::secret_names(name, installation)?;
        ensure!(
            !self.grants.shareable || secret_names.iter().all(|key| key != LOGIN_SECRET),
            "{name} has your login, which can't be shared. Run `broker ctl server logout {name}`, and give \
             it a key for the team with `server update --header`"
        );

        match validate(name, &rule, file.policy(), &machine) {
            Ok(warnings) => warnings.iter().for_each(warn),
            // Taking something away must work even on a rule that can't start.
            Err(error) if picked.is_empty() && self.grants.only_narrow(&old) => warn(error),
            Err(error) => return Err(error),
        }
        if self.grants.names_hosts() && rule.network == Some(true) {
            warn(format_args!(
                "{name} may connect anywhere already. To hold it to a list, add --revoke-any-host"
            ));
        }
        if rule != old {
            file.set(name, &rule)?;
            file.save()?;
            installation.audit("grant", name, store::audit_details(&rule))?;
        }
        say(format_args!("{name}:\n{}", describe(&rule, &secret_names)));
        Ok(())
    }

    /// Carries out the options that take an earlier one back.
    fn undo(&self, rule: &mut Rule, machine: &Machine) -> Result<()> {
        for path in &self.revoke {
            revoke(path, &self.name, rule, machine)?;
        }
        match rule.network {
            Some(false) if self.network => rule.network = None,
            Some(true) if self.revoke_any_host => rule.network = None,
            _ => {}
        }
        if self.sandbox {
            rule.sandbox = Sandbox::Full;
        }
        ensure!(
            !self.revoke_any_host || rule.sandbox == Sandbox::Full,
            "only the full sandbox can keep a server to the public internet: add --sandbox"
        );
        for host in &self.revoke_host {
            revoke_host(host, &self.name, rule)?;
        }
        for key in &self.revoke_value {
            revoke_value(key, &self.name, rule)?;
        }
        if self.not_editable {
            rule.editable = false;
        }
        if self.not_shareable {
            rule.shareable = false;
        }
        if self.no_memory_cap {
            rule.memory = None;
        }
        if self.no_process_cap {
            rule.processes = None;
        }
        Ok(())
    }
}

/// Takes every grant of `path` out of the rule, however the rule spells that path.
fn revoke(path: &Path, name: &str, rule: &mut Rule, machine: &Machine) -> Result<()> {
    let path = absolute(path)?;
    let real = machine.resolve(&path);
    let mut revoked = 0;
    for list in [&mut rule.read, &mut rule.write, &mut rule.sockets] {
        revoked += list
            .extract_if(.., |granted| machine.resolve(granted) == real)
            .count();
    }
    ensure!(
        revoked > 0,
        "{name} has no grant of {}. See: broker ctl server grant {name}",
        shell_word(&path)
    );
    Ok(())
}

/// The list stays in the rule even when it is empty, since no list at all means the internet.
fn revoke_host(host: &Host, name: &str, rule: &mut Rule) -> Result<()> {
    ensure!(
        rule.network != Some(true),
        "{name} may connect anywhere, and has no list of hosts: add --revoke-any-host"
    );
    let mut hosts = rule.listed_hosts();
    ensure!(
        rule.network.is_none() && hosts.contains(host),
        "{host} is not among the hosts of {name}. See: broker ctl server grant {name}"
    );
    hosts.retain(|listed| listed != host);
    rule.hosts = Some(hosts);
    Ok(())
}

/// A placeholder that the backend filled becomes one for a secret of the owner's. If it were removed from
/// the rule, the server would get the literal text `{KEY}`.
fn revoke_value(key: &String, name: &str, rule: &mut Rule) -> Result<()> {
    let before = rule.clone();
    rule.remote_env.retain(|listed| listed != key);
    if let Some(placeholder) = rule.placeholders.get_mut(key) {
        *placeholder = Placeholder::Secret(true);
    }
    ensure!(
        *rule != before,
        "the backend may not send {key} to {name} as it is. See: broker ctl server grant {name}"
    );
    if rule.remote_env != before.remote_env {
        warn(format_args!(
            "if the backend has sent {key}, {name} won't start until that is unset on its dashboard"
        ));
    }
    Ok(())
}
