//! `server grant NAME --denied`: going through what a server was denied.

use anyhow::Result;
use broker_disk::Denial;
use broker_policy::Rule;
use broker_text::name::ServerName;

use crate::installation::Installation;
use crate::rules::{GrantOptions, denials, rule_named, validate};
use crate::terminal::{self, WARNING, paint, say};

/// Asks about each denial, and returns the grants that the owner has picked. Without a terminal it
/// prints the command for each instead.
pub fn review(name: &ServerName, installation: &Installation) -> Result<Vec<GrantOptions>> {
    let policy = installation.policy()?;
    let machine = installation.machine()?;
    let rule = rule_named(&policy, name)?;
    let denials = denials::open(name, &policy, installation)?;
    if denials.notable().next().is_none() {
        say(format_args!(
            "{name} has been denied nothing that is worth a grant."
        ));
    }
    let mut picked = Vec::new();
    for denial in denials.notable() {
        say(format_args!("{name} was denied {denial}."));
        if let Some(caution) = denial.caution() {
            say(format_args!(
                "  {} {caution}.",
                paint(WARNING, "Take care:")
            ));
        }
        let grant = match lifting(denial, rule, |rule| validate(name, rule, &policy, &machine)) {
            Ok(grant) => grant,
            Err(error) => {
                terminal::warn(format_args!("that can't be granted: {error:#}"));
                continue;
            }
        };
        if !terminal::is_interactive() {
            say(format_args!("  {}", denial.command(name)));
        } else if terminal::confirm("  Allow it?")? {
            picked.push(grant);
        }
    }
    Ok(picked)
}

/// The grant that lifts `denial`, if the rule is still valid with it.
fn lifting(
    denial: &Denial,
    rule: &Rule,
    validate: impl Fn(&Rule) -> Result<Vec<String>>,
) -> Result<GrantOptions> {
    let grant = GrantOptions::lifting(denial)?;
    let mut rule = rule.clone();
    grant.apply(&mut rule)?;
    validate(&rule)?;
    Ok(grant)
}
