//! Which servers `broker up` serves.

use std::path::Path;

use anyhow::{Result, ensure};
use broker_ctl::rules::{PolicyFile, RuleDraft, ServerSpec, describe_network, name_for, validate};
use broker_policy::{Machine, Policy, Rule, Sandbox, TemporaryRule};
use broker_text::{printable, shell_word};

use super::args::Args;

/// The tools that a user with no rules gets. They describe the machine, and touch no file, process
/// or network.
const HOST_TOOLS: [&str; 4] = ["memory_usage", "cpu_*", "disks_free", "system_os-release"];

/// The policy, and a rule for the command line's server if there is one and it needs its own.
pub fn gather(args: &Args, machine: &Machine) -> Result<(Policy, Option<TemporaryRule>)> {
    let path = machine.places.policy();
    let policy = Policy::load(&path)?;
    if !args.command.is_empty() {
        let command_rule = rule_for_command(args, &policy, machine)?;
        return Ok((policy, command_rule));
    }
    if policy.servers.is_empty() && !args.service {
        return Ok((add_host_rule(&path)?, None));
    }
    Ok((policy, None))
}

/// Gives a first run something to serve. Returns the policy as it is then.
fn add_host_rule(path: &Path) -> Result<Policy> {
    let mut args = vec!["stdio".to_owned()];
    for tool in HOST_TOOLS {
        args.push("--only".to_owned());
        args.push(tool.to_owned());
    }
    let rule = Rule {
        command: "broker".into(),
        args,
        network: Some(false),
        ..Rule::default()
    };
    let mut file = PolicyFile::open(path)?;
    file.set("host", &rule)?;
    file.save()?;
    eprintln!(
        "{} had no rules, so it now has `host`: this machine's memory, CPU, disk space and OS.",
        path.display()
    );
    Ok(file.policy().clone())
}

/// Makes the rule, and tells the user what it grants. `None` if the policy already has this very
/// server.
fn rule_for_command(
    args: &Args,
    policy: &Policy,
    machine: &Machine,
) -> Result<Option<TemporaryRule>> {
    let mut spec = ServerSpec {
        command: args.command.clone(),
        ..ServerSpec::default()
    };
    spec.set_variables(&args.env)?;
    let name = args.name.clone().unwrap_or_else(|| name_for(&args.command));
    let mut draft = RuleDraft::new(&spec, machine)?;
    let namesake = policy
        .servers
        .iter()
        .find(|(taken, _)| taken.eq_ignore_ascii_case(&name));
    if let Some((taken, rule)) = namesake {
        // The policy's rule can stand in only if no part of what the user asked for would be
        // ignored.
        let has_options = !args.grants.is_empty() || !args.env.is_empty();
        let is_same_command = rule.command == draft.rule.command
            && rule.args == draft.rule.args
            && draft.secrets.is_empty();
        ensure!(
            is_same_command && !has_options,
            "policy.toml already has a server named {taken}. Give this one another --name"
        );
        return Ok(None);
    }

    args.grants.apply_to_new(&mut draft.rule)?;
    draft.accept_proposals();

    let warnings = validate(&name, &draft.rule, policy, machine)?;
    for path in &draft.rule.read {
        eprintln!("{name} may read {}", shell_word(path));
    }
    for path in &draft.rule.write {
        eprintln!("{name} may read and write {}", shell_word(path));
    }
    if draft.rule.hosts.is_some() {
        eprintln!("{name} may connect to {}", describe_network(&draft.rule));
    }
    match draft.rule.sandbox {
        Sandbox::Full => {}
        Sandbox::Basic => eprintln!("{name} runs in the basic sandbox, with no supervisor"),
        Sandbox::Off => eprintln!("{name} runs without a sandbox"),
    }
    for note in draft.notes.iter().chain(&warnings) {
        eprintln!("{}", printable(note));
    }
    Ok(Some(TemporaryRule {
        name,
        rule: draft.rule,
        secrets: draft.secrets,
    }))
}
