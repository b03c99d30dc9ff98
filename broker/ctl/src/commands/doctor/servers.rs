//! Checking the policy, by planning each rule's launch as the spawner would. Nothing is started.

use anyhow::Result;
use broker_disk::stored::{OwnerSecrets, VersionedFile};
use broker_disk::{BackendValues, stop_marks};
use broker_policy::{Planner, Policy, Rule, Sandbox, decide};

use super::report::Report;
use crate::installation::Installation;
use crate::rules::{describe_network, ungranted_argument_warnings};

/// An error means that the policy, or the values stored for it, can't be read at all.
pub fn check(installation: &Installation, report: &mut Report) -> Result<()> {
    let places = &installation.places;
    let machine = installation.machine()?;
    let policy = Policy::load(&places.policy())?;
    report.pass(
        "policy",
        format_args!(
            "{} has {} rule(s)",
            places.policy().display(),
            policy.servers.len()
        ),
    );
    let secrets = installation.as_spawner(|| Ok(OwnerSecrets::load(&places.secrets())?))?;
    let daemons = installation.running_daemons();
    let values_file = daemons.first().unwrap_or(places).values();
    let values = installation.as_spawner(|| Ok(BackendValues::load(&values_file)?))?;
    let planner = Planner::new(&machine, &policy);
    for (name, rule) in &policy.servers {
        if !rule.is_enabled() || installation.as_spawner(|| Ok(stop_marks::is_set(places, name)))? {
            report.note("server", format_args!("{name} is disabled"));
            continue;
        }
        let plan_launch = || -> Result<_> {
            let secrets = secrets.servers.get(name).cloned().unwrap_or_default();
            let desired = rule.as_desired(name);
            let allowed = decide(&policy, &desired, &values.get(name), &secrets, |path| {
                machine.resolve(path)
            })?;
            Ok(planner.launch(allowed)?)
        };
        match plan_launch() {
            Ok(launch) => report.pass(
                "server",
                format_args!(
                    "{name} runs {} ({})",
                    launch.program.display(),
                    limits(rule)
                ),
            ),
            Err(fault) => report.fail("server", format_args!("{name}: {fault}")),
        }
        for warning in ungranted_argument_warnings(name, rule, &planner, &machine) {
            report.note("server", warning);
        }
        if rule.sandbox == Sandbox::Off {
            report.note("server", format_args!("{name} runs without a sandbox"));
        }
        if rule.sandbox == Sandbox::Basic {
            report.note(
                "server",
                format_args!("{name} runs in the basic sandbox, with no supervisor"),
            );
        }
    }
    Ok(())
}

fn limits(rule: &Rule) -> String {
    let mut text = format!("network: {}", describe_network(rule));
    if let Some(memory) = rule.memory {
        text += &format!("; memory: {memory}");
    }
    if let Some(processes) = rule.processes {
        text += &format!("; processes: {processes}");
    }
    text
}
