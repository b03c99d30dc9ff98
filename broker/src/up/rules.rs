//! Which servers `broker up` serves.

use anyhow::{Result, ensure};
use broker_ctl::rules::{PolicyFile, RuleDraft, ServerSpec, name_for, validate};
use broker_ctl::user_paths::absolute;
use broker_policy::{Machine, Policy, Rule, TemporaryRule};
use broker_text::{printable, shell_word};

use super::Args;

/// They describe the machine, and touch no file, process or network.
const HOST_TOOLS: [&str; 4] = ["memory/usage", "cpu/*", "disks/free", "system/os-release"];

/// The policy, and the rule for the command if one was given.
pub fn gather(args: &Args, machine: &Machine) -> Result<(Policy, Option<TemporaryRule>)> {
    let path = machine.places.policy();
    let policy = Policy::load(&path)?;
    if !args.command.is_empty() {
        let guest = guest(args, &policy, machine)?;
        return Ok((policy, guest));
    }
    if !policy.servers.is_empty() {
        return Ok((policy, None));
    }
    let args = ["stdio"]
        .into_iter()
        .chain(HOST_TOOLS.into_iter().flat_map(|tool| ["--only", tool]));
    let mut file = PolicyFile::open(&path)?;
    file.set(
        "host",
        &Rule {
            command: "broker".into(),
            args: args.map(String::from).collect(),
            network: false,
            ..Rule::default()
        },
    )?;
    file.save()?;
    eprintln!(
        "{} had no rules, so it now has `host`: this machine's memory, CPU, disk space and OS.",
        path.display()
    );
    Ok((file.policy().clone(), None))
}

fn guest(args: &Args, policy: &Policy, machine: &Machine) -> Result<Option<TemporaryRule>> {
    let mut spec = ServerSpec {
        command: args.command.clone(),
        ..ServerSpec::default()
    };
    spec.set_variables(&args.env)?;
    let name = args.name.clone().unwrap_or_else(|| name_for(&args.command));
    let mut draft = RuleDraft::new(&spec, machine)?;
    if let Some((taken, rule)) = policy
        .servers
        .iter()
        .find(|(taken, _)| taken.eq_ignore_ascii_case(&name))
    {
        let plain = args.read.is_empty()
            && args.write.is_empty()
            && args.env.is_empty()
            && !args.no_network;
        let same = (&rule.command, &rule.args) == (&draft.rule.command, &draft.rule.args)
            && draft.secrets.is_empty();
        ensure!(
            plain && same,
            "policy.toml already has a server named {taken}. Give this one another --name"
        );
        return Ok(None);
    }

    let paths = |paths: &[std::path::PathBuf]| {
        paths
            .iter()
            .map(|path| absolute(path))
            .collect::<Result<Vec<_>>>()
    };
    (draft.rule.read, draft.rule.write, draft.rule.network) =
        (paths(&args.read)?, paths(&args.write)?, !args.no_network);
    draft.accept_proposals();

    let warnings = validate(&name, &draft.rule, policy, machine)?;
    for (paths, right) in [
        (&draft.rule.read, "read"),
        (&draft.rule.write, "read and write"),
    ] {
        paths
            .iter()
            .for_each(|path| eprintln!("{name} may {right} {}", shell_word(path)));
    }
    draft
        .notes
        .iter()
        .chain(&warnings)
        .for_each(|note| eprintln!("{}", printable(note)));
    Ok(Some(TemporaryRule {
        name,
        rule: draft.rule,
        secrets: draft.secrets,
    }))
}
