//! `server grant`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use broker_policy::{Machine, Rule, Sandbox};
use broker_text::name::ServerName;
use broker_text::shell_word;
use serde_json::json;

use super::grant_options::GrantOptions;
use crate::installation::Installation;
use crate::rules::{PolicyFile, describe, rule_named, store, validate};
use crate::terminal::{say, warn};
use crate::user_paths::absolute;

#[derive(clap::Args)]
pub struct EditGrants {
    name: ServerName,
    #[command(flatten)]
    grants: GrantOptions,
    /// Take back the grant of this path
    #[arg(long, value_name = "PATH")]
    revoke: Vec<PathBuf>,
    /// Give the network back
    #[arg(long, conflicts_with = "no_network")]
    network: bool,
    /// Put the server back in its sandbox
    #[arg(long, conflicts_with = "no_sandbox")]
    sandbox: bool,
}

impl EditGrants {
    pub fn run(self, installation: &Installation) -> Result<()> {
        let name = &*self.name;
        let machine = installation.machine()?;
        let mut file = PolicyFile::open(&installation.places.policy())?;
        let old = rule_named(file.policy(), name)?.clone();
        let mut rule = old.clone();
        for path in &self.revoke {
            revoke(path, name, &mut rule, &machine)?;
        }
        if self.network {
            rule.network = Some(true);
        }
        if self.sandbox {
            rule.sandbox = Sandbox::Full;
        }
        let without_new_grants = Rule {
            network: if self.grants.no_network {
                Some(false)
            } else {
                rule.network
            },
            ..rule.clone()
        };
        self.grants.apply(&mut rule)?;

        match validate(name, &rule, file.policy(), &machine) {
            Ok(warnings) => warnings.iter().for_each(warn),
            // Taking something away must work even on a rule that can't start.
            Err(error) if rule == without_new_grants => warn(error),
            Err(error) => return Err(error),
        }
        if rule != old {
            file.set(name, &rule)?;
            file.save()?;
            let details = json!({
                "read": rule.read,
                "write": rule.write,
                "sockets": rule.sockets,
                "network": rule.network,
                "sandbox": rule.sandbox,
            });
            installation.audit("grant", name, details)?;
        }
        let secret_names = store::secret_names(name, installation)?;
        say(format_args!("{name}:\n{}", describe(&rule, &secret_names)));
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
