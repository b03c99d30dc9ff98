//! Checking a rule against this machine, before it is saved or started.

use anyhow::{Result, anyhow};
use broker_policy::{Machine, Planner, Policy, Program, Rule};
use broker_sandbox::{Area, Grant};
use broker_text::shell_word;

use crate::user_paths::absolute;

/// How many of the paths that a grant leaves out are named in a warning.
const MAX_NAMED: usize = 3;

/// Finds the rule's program, and records where in `rule.path`, since a service has no shell's PATH.
pub fn locate_program(rule: &mut Rule, machine: &Machine) -> Result<Program> {
    let program = Program::find(rule, machine).ok_or_else(|| {
        let fix = if rule.command.contains(' ') && rule.args.is_empty() {
            "Give it and its arguments as separate words"
        } else {
            "Install it, or give its full path"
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

/// Refuses a rule that could not start beside the others of `policy`. Otherwise returns a warning
/// for each of its grants that covers less than the owner would expect.
pub fn validate(
    name: &str,
    rule: &Rule,
    policy: &Policy,
    machine: &Machine,
) -> Result<Vec<String>> {
    rule.check(name).map_err(|fault| anyhow!(fault))?;
    let mut policy = policy.clone();
    policy.servers.insert(name.into(), rule.clone());
    Ok(match Planner::new(machine, &policy).grant(name, rule)? {
        Some(grant) => partial_grant_warnings(rule, &grant, machine),
        None => Vec::new(),
    })
}

/// A warning for each folder that the rule's arguments name and its sandbox doesn't let it read.
pub fn ungranted_argument_warnings(
    name: &str,
    rule: &Rule,
    planner: &Planner,
    machine: &Machine,
) -> Vec<String> {
    let Ok(Some(grant)) = planner.grant(name, rule) else {
        return Vec::new();
    };
    // An argument names a folder by itself, or as the value of `--option=`.
    let path_in = |arg: &String| {
        machine
            .resolve(arg)
            .or_else(|| machine.resolve(arg.split_once('=')?.1))
    };
    let mut warnings = Vec::new();
    for path in rule.args.iter().filter_map(path_in) {
        if path.is_dir() && !grant.read.iter().any(|area| area.covers(&path)) {
            warnings.push(format!(
                "{name} can't reach {}, which its arguments name. Grant it with --read or --write.",
                shell_word(&path.to_string_lossy())
            ));
        }
    }
    warnings
}

fn partial_grant_warnings(rule: &Rule, grant: &Grant, machine: &Machine) -> Vec<String> {
    let mut warnings = Vec::new();
    for (paths, areas) in [(&rule.read, &grant.read), (&rule.write, &grant.write)] {
        for root in paths.iter().filter_map(|path| machine.resolve(path)) {
            // A system folder or the runtime may have the same root. The rule's own areas are last.
            if let Some(area) = areas.iter().rfind(|area| area.root == root)
                && area.is_split_at(&root)
            {
                warnings.push(describe_exceptions(area));
            }
        }
    }
    warnings
}

fn describe_exceptions(area: &Area) -> String {
    let mut left_out = Vec::new();
    if !area.homes.is_empty() {
        left_out.push("dot-entries, Library and bin".to_owned());
    }
    let named = area.except.iter().take(MAX_NAMED);
    left_out.extend(named.map(|path| path.display().to_string()));
    let more = if area.except.len() > MAX_NAMED {
        " and more"
    } else {
        ""
    };
    format!(
        "The grant of {} leaves out {}{more}.",
        area.root.display(),
        left_out.join(", "),
    )
}
