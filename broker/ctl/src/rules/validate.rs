//! Checking a rule against this machine, before it is saved or started.

use anyhow::{Result, anyhow};
use broker_policy::{Machine, Planner, Policy, Program, Rule};
use broker_sandbox::{Area, Grant};
use broker_text::shell_word;

use super::{losses, shims};
use crate::user_paths::absolute;

/// How many of the paths that a grant leaves out are named in a warning.
const MAX_NAMED: usize = 3;
/// A program and its interpreter may each be a shim.
const MAX_SHIMS: usize = 3;

/// Finds the rule's program, and records where in `rule.path`, since a service has no shell's PATH.
pub fn locate_program(rule: &mut Rule, machine: &Machine) -> Result<Program> {
    let mut machine = machine.clone();
    let mut program = find_program(rule, &machine)?;
    // A remote server's bridge is always found beside our own program.
    if rule.url.is_some() {
        return Ok(program);
    }
    for _ in 0..MAX_SHIMS {
        let mut executables = program.executables.iter();
        let shim = executables.find_map(|file| {
            let real = shims::behind(file, &machine).transpose()?;
            Some((file, real))
        });
        let Some((shim, real)) = shim else { break };
        let real = real?;
        let folder = real.parent().unwrap_or(&real);
        if *shim == program.file && rule.command.contains('/') {
            rule.command = absolute(&real)?;
        } else if rule.path.is_empty() {
            machine.path.insert(0, folder.into());
        } else {
            rule.path.insert(0, absolute(folder)?);
        }
        program = find_program(rule, &machine)?;
    }
    rule.path = program
        .path
        .iter()
        .map(|folder| absolute(folder))
        .collect::<Result<_>>()?;
    Ok(program)
}

fn find_program(rule: &Rule, machine: &Machine) -> Result<Program> {
    Program::find(rule, machine).ok_or_else(|| {
        let fix = if rule.command.contains(' ') && rule.args.is_empty() {
            "Give it and its arguments as separate words"
        } else {
            "Install it, or give its full path"
        };
        anyhow!(
            "the program {} was not found, or is not executable. {fix}",
            shell_word(rule.program())
        )
    })
}

/// Refuses a rule that could not start beside the others of `policy`. Otherwise returns a warning
/// for each of its grants that covers less than the owner would expect, and for each other rule that
/// would lose something to it.
pub fn validate(
    name: &str,
    rule: &Rule,
    policy: &Policy,
    machine: &Machine,
) -> Result<Vec<String>> {
    rule.check(name).map_err(|fault| anyhow!(fault))?;
    let mut changed = policy.clone();
    changed.servers.insert(name.into(), rule.clone());
    let mut warnings = match Planner::new(machine, &changed).grant(name, rule)? {
        Some(grant) => partial_grant_warnings(rule, &grant, machine),
        None => Vec::new(),
    };
    for path in rule
        .write
        .iter()
        .filter(|path| !machine.expand(path).exists())
    {
        warnings.push(format!(
            "{} doesn't exist yet. {name} may make it.",
            shell_word(path)
        ));
    }
    let losses = losses(name, rule, policy, machine);
    let can_be_spared = !losses.is_empty() && editable_spares(&losses, name, rule, policy, machine);
    warnings.extend(losses);
    if can_be_spared {
        warnings.push(format!(
            "To let other servers change the source of {name}, and so use its grants and secrets: broker ctl server grant {name} --editable"
        ));
    }
    Ok(warnings)
}

/// Whether the other rules would lose less than they do `now` if this one were editable.
pub fn editable_spares(
    now: &[String],
    name: &str,
    rule: &Rule,
    policy: &Policy,
    machine: &Machine,
) -> bool {
    let editable = Rule {
        editable: true,
        ..rule.clone()
    };
    losses(name, &editable, policy, machine) != now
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
    let documents = if area.projects.is_empty() {
        ""
    } else {
        " In another server's project it writes only documents, unless that server is --editable."
    };
    format!(
        "The grant of {} leaves out {}{more}.{documents}",
        area.root.display(),
        left_out.join(", "),
    )
}
