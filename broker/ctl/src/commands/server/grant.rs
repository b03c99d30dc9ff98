//! `server grant`, and the options and wording that every command about grants shares.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use broker_policy::{Placeholder, Rule};
use broker_text::{printable, shell_word};
use serde_json::json;

use crate::device::Device;
use crate::policy_file::PolicyFile;
use crate::terminal::{BAD, command_line, paint, say, warn};
use crate::typed::absolute;
use crate::vet::vet;

#[derive(Default, clap::Args)]
pub struct Grants {
    /// Let the server read this file or folder
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Let the server read and change this file or folder
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Let the server use this Unix socket
    #[arg(long, value_name = "PATH")]
    socket: Vec<PathBuf>,
    /// Keep the server off the network
    #[arg(long)]
    no_network: bool,
    /// Run the server with all the rights of its account, as one that drives Docker needs
    #[arg(long, conflicts_with = "no_network")]
    no_sandbox: bool,
}

impl Grants {
    pub fn apply(&self, rule: &mut Rule) -> Result<()> {
        let lists = [
            (&self.read, &mut rule.read),
            (&self.write, &mut rule.write),
            (&self.socket, &mut rule.sockets),
        ];
        for (paths, granted) in lists {
            for path in paths {
                let path = absolute(path)?;
                if !granted.contains(&path) {
                    granted.push(path);
                }
            }
        }
        rule.network &= !self.no_network;
        rule.sandbox &= !self.no_sandbox;
        Ok(())
    }

    /// These options again, for a command to paste.
    pub fn words(&self) -> Result<String> {
        let mut words = String::new();
        for (option, paths) in [
            ("read", &self.read),
            ("write", &self.write),
            ("socket", &self.socket),
        ] {
            for path in paths {
                words += &format!(" --{option} {}", shell_word(&absolute(path)?));
            }
        }
        let flags = [
            (" --no-network", self.no_network),
            (" --no-sandbox", self.no_sandbox),
        ];
        words.extend(
            flags
                .into_iter()
                .filter_map(|(flag, given)| given.then_some(flag)),
        );
        Ok(words)
    }
}

#[derive(clap::Args)]
pub struct Grant {
    #[arg(value_parser = super::name)]
    name: String,
    #[command(flatten)]
    grants: Grants,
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

impl Grant {
    pub fn run(self, device: &Device) -> Result<()> {
        let (name, machine) = (&self.name, device.machine()?);
        let mut file = PolicyFile::open(&device.places.policy())?;
        let mut rule = super::rule(file.policy(), name)?.clone();
        let old = rule.clone();
        for path in &self.revoke {
            let path = absolute(path)?;
            let is_it = |granted: &String| machine.resolve(granted) == machine.resolve(&path);
            let mut lists = [&mut rule.read, &mut rule.write, &mut rule.sockets];
            let taken: usize = lists
                .iter_mut()
                .map(|list| list.extract_if(.., |granted| is_it(granted)).count())
                .sum();
            ensure!(
                taken > 0,
                "{name} has no grant of {}. See: broker ctl server grant {name}",
                shell_word(&path)
            );
        }
        rule.network |= self.network;
        rule.sandbox |= self.sandbox;
        let narrowed = Rule {
            network: rule.network && !self.grants.no_network,
            ..rule.clone()
        };
        self.grants.apply(&mut rule)?;

        // Taking something away must work even on a rule that can't start.
        match vet(name, &rule, file.policy(), &machine) {
            Ok(caveats) => caveats.iter().for_each(warn),
            Err(error) if rule == narrowed => warn(error),
            Err(error) => return Err(error),
        }
        if rule != old {
            file.set(name, &rule)?;
            file.save()?;
            let Rule {
                read,
                write,
                sockets,
                network,
                sandbox,
                ..
            } = &rule;
            let now = json!({"read": read, "write": write, "sockets": sockets, "network": network, "sandbox": sandbox});
            super::audit(device, "grant", name, now)?;
        }
        say(format_args!(
            "{name}:\n{}",
            describe(&rule, super::secret::keys(name, device)?.iter())
        ));
        Ok(())
    }
}

/// All that a rule says, a fact to a line, with nothing in it that a terminal would obey.
pub fn describe<'a>(rule: &Rule, secrets: impl Iterator<Item = &'a String>) -> String {
    let mut lines = Vec::new();
    let mut fact = |label: &str, text: String| {
        lines.extend((!text.is_empty()).then(|| format!("  {label:<14}{text}")))
    };
    fact(
        "runs",
        command_line([&rule.command].into_iter().chain(&rule.args)),
    );
    fact("found in", command_line(&rule.path));
    fact("in folder", command_line(&rule.working_dir));
    for (key, kind) in &rule.placeholders {
        let admits = match kind {
            Placeholder::Under(folder) => {
                format!("a path under {} that the backend sends", shell_word(folder))
            }
            Placeholder::OneOf(choices) => {
                format!("the backend's choice of {}", command_line(choices))
            }
            Placeholder::Any(_) => "any text that the backend sends".into(),
            Placeholder::Secret(_) => "a secret kept on this device".into(),
        };
        fact("placeholder", format!("{{{}}} is {admits}", printable(key)));
    }
    fact(
        "variables",
        command_line(
            &rule
                .env
                .iter()
                .map(|(key, value)| format!("{key}={value}"))
                .collect::<Vec<_>>(),
        ),
    );
    fact("your secrets", command_line(secrets));
    fact("backend sets", command_line(&rule.remote_env));
    if rule.sandbox {
        fact(
            "reads",
            format!("{} the system and its own program", listed(&rule.read))
                .trim()
                .into(),
        );
        fact(
            "writes",
            format!("{} its private home", listed(&rule.write))
                .trim()
                .into(),
        );
        fact("sockets", command_line(&rule.sockets));
        fact(
            "network",
            if rule.network {
                "may connect anywhere"
            } else {
                "none"
            }
            .into(),
        );
    } else {
        fact(
            "sandbox",
            paint(BAD, "NONE: it can do all that its account can"),
        );
    }
    if let Some(tools) = &rule.tools {
        fact(
            "tools allowed",
            tools
                .allow
                .as_ref()
                .map(|allow| format!("[{}]", command_line(allow)))
                .unwrap_or_default(),
        );
        fact("tools denied", command_line(&tools.deny));
        fact("tools pinned", if tools.pin { "yes" } else { "" }.into());
    }
    lines.join("\n")
}

fn listed(paths: &[String]) -> String {
    paths
        .iter()
        .map(|path| format!("{},", shell_word(path)))
        .collect::<Vec<_>>()
        .join(" ")
}
