//! Holding a rule against this machine, before it is saved or started.

mod caveat;

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use broker_policy::{Machine, Planner, Policy, Program, Rule};
use broker_text::shell_word;

use crate::typed::absolute;

/// Finds the rule's program and records where, since a service has no shell's PATH.
pub fn find(rule: &mut Rule, machine: &Machine) -> Result<Program> {
    let program = Program::find(rule, machine).ok_or_else(|| {
        let fix = match rule.command.contains(' ') && rule.args.is_empty() {
            true => "Give it and its arguments as separate words",
            false => "Install it, or give its full path",
        };
        anyhow!(
            "the program {} was not found, or is not executable. {fix}",
            shell_word(&rule.command)
        )
    })?;
    rule.path = program
        .path
        .iter()
        .map(|folder| absolute(folder))
        .collect::<Result<_>>()?;
    Ok(program)
}

/// Refuses a rule that could not start beside the others of `policy`, and returns its grants' caveats.
pub fn vet(name: &str, rule: &Rule, policy: &Policy, machine: &Machine) -> Result<Vec<String>> {
    rule.check(name).map_err(|fault| anyhow!(fault))?;
    let mut policy = policy.clone();
    policy.servers.insert(name.into(), rule.clone());
    let grant = Planner::new(machine, &policy).grant(name, rule)?;
    Ok(grant
        .map(|grant| caveat::caveats(rule, &grant, machine))
        .unwrap_or_default())
}

/// A warning for each folder that the rule's arguments name and its sandbox doesn't reach.
pub fn unreached(name: &str, rule: &Rule, planner: &Planner, machine: &Machine) -> Vec<String> {
    let Ok(Some(grant)) = planner.grant(name, rule) else {
        return Vec::new();
    };
    let paths = rule.args.iter().filter_map(|arg| {
        machine
            .resolve(arg)
            .or(machine.resolve(arg.split_once('=').unwrap_or_default().1))
    });
    let is_unreached =
        |path: &PathBuf| path.is_dir() && !grant.read.iter().any(|area| area.covers(path));
    let warning = |path: PathBuf| {
        let path = path.to_string_lossy();
        format!(
            "{name} can't reach {}, which its arguments name. Grant it with --read or --write.",
            shell_word(&path)
        )
    };
    paths.filter(is_unreached).map(warning).collect()
}
