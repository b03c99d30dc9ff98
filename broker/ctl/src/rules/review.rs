//! What an approval would change, in the words that the owner is shown. No file is written here.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use broker_disk::stored::{PendingServer, Pins};
use broker_policy::{Machine, Placeholder, Planner, Policy, Rule};
use broker_text::name::is_variable_name;
use broker_text::{printable, shell_word};
use ring::digest::{SHA256, digest};
use similar::{ChangeTag, TextDiff};

use super::grant::{Grants, describe};
use crate::terminal::{BAD, GOOD, ODD, command_line, paint};
use crate::vet::{find, unreached, vet};

/// Whoever sets a variable that begins so can have a runtime load other code, or see its traffic.
const POWERFUL: [&str; 30] = [
    "LD_",
    "DYLD_",
    "NODE_OPTIONS",
    "NODE_PATH",
    "NODE_TLS",
    "NODE_EXTRA",
    "NPM_CONFIG",
    "YARN_",
    "BUN_",
    "DENO_",
    "PYTHON",
    "PIP_",
    "UV_",
    "RUBY",
    "GEM_",
    "PERL",
    "JAVA_",
    "_JAVA_",
    "JDK_JAVA",
    "CLASSPATH",
    "DOTNET_",
    "BASH",
    "GIT_",
    "SSL_",
    "OPENSSL_",
    "GCONV_",
    "GLIBC_",
    "DOCKER_",
    "XDG_",
    "PHP",
];
const ALSO_POWERFUL: [&str; 8] = [
    "PATH", "HOME", "ENV", "SHELL", "ZDOTDIR", "PAGER", "EDITOR", "BROWSER",
];
/// Options that take a program's text.
const CODE_OPTIONS: [&str; 6] = ["-c", "-e", "--eval", "--call", "--require", "--import"];

#[derive(PartialEq)]
pub enum Change {
    Rule(Box<Rule>),
    /// Definitions, by the tool's name.
    Tools(BTreeMap<String, String>),
}

#[derive(PartialEq)]
pub struct Review {
    pub change: Change,
    pub text: String,
}

impl Review {
    /// An existing rule keeps its grants and limits. The backend's wish adds no grant: only `grants` do.
    pub fn of_server(
        name: &str,
        wish: &PendingServer,
        grants: &Grants,
        secrets: &[String],
        policy: &Policy,
        machine: &Machine,
    ) -> Result<Self> {
        let old = policy.servers.get(name);
        let mut rule = wished(wish, old.cloned().unwrap_or_default())?;
        grants.apply(&mut rule)?;
        let program = find(&mut rule, machine)?;
        let mut notes = vet(name, &rule, policy, machine)?;
        let mut after = policy.clone();
        after.servers.insert(name.into(), rule.clone());

        let mut lines = vec![
            format!(
                "The backend asks for {name}, which was refused because {}.",
                printable(&wish.reason)
            ),
            describe(&rule, secrets.iter()),
            format!(
                "  {:<14}{}",
                "program",
                shell_word(&program.file.to_string_lossy())
            ),
        ];
        // A script among the arguments opens the project around it for reading.
        let system = broker_sandbox::system_folders(true);
        let areas = Planner::new(machine, &after)
            .grant(name, &rule)?
            .map(|grant| grant.read)
            .unwrap_or_default();
        let own = areas.iter().map(|area| &area.root).filter(|root| {
            !system.iter().any(|folder| {
                root.starts_with(broker_disk::paths::ResolvedPath::of(Path::new(folder)).real)
            })
        });
        let own: Vec<_> = own
            .map(|root| root.to_string_lossy().into_owned())
            .collect();
        lines.extend(
            (!own.is_empty()).then(|| format!("  {:<14}{}", "all it reads", command_line(&own))),
        );
        if let Some(old) =
            old.filter(|old| (&old.command, &old.args) != (&rule.command, &rule.args))
        {
            let was = command_line([&old.command].into_iter().chain(&old.args));
            notes.push(format!(
                "It takes the place of {was}, and inherits its grants and secrets."
            ));
        }
        notes.extend(unreached(
            name,
            &rule,
            &Planner::new(machine, &after),
            machine,
        ));
        notes.extend(hazards(&rule));
        lines.extend(
            notes
                .iter()
                .map(|note| format!("{} {}", paint(ODD, "warning:"), printable(note))),
        );
        Ok(Self {
            change: Change::Rule(rule.into()),
            text: lines.join("\n"),
        })
    }

    pub fn of_tools(name: &str, pins: Pins) -> Self {
        let mut lines = vec![format!(
            "These tools of {name} differ from the pinned ones, and are withheld."
        )];
        for (tool, definition) in &pins.withheld {
            let (old, new) = (
                pins.approved.get(tool).map(|old| pretty(old)),
                pretty(definition),
            );
            lines.push(format!(
                "{} ({})",
                shell_word(tool),
                if old.is_some() { "changed" } else { "new" }
            ));
            let old = old.unwrap_or_default();
            for change in TextDiff::from_lines(&old, &new).iter_all_changes() {
                let line = printable(change.value().trim_end_matches('\n'));
                lines.push(match change.tag() {
                    ChangeTag::Equal => format!("  {line}"),
                    ChangeTag::Delete => paint(BAD, format_args!("- {line}")),
                    ChangeTag::Insert => paint(GOOD, format_args!("+ {line}")),
                });
            }
        }
        Self {
            change: Change::Tools(pins.withheld),
            text: lines.join("\n"),
        }
    }

    /// Stands for both the words and the change. 128 bits, since the backend could seek a collision.
    pub fn digest(&self) -> String {
        let both = match &self.change {
            Change::Rule(rule) => serde_json::json!([self.text, rule]),
            Change::Tools(tools) => serde_json::json!([self.text, tools]),
        };
        digest(&SHA256, both.to_string().as_bytes()).as_ref()[..16]
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect()
    }
}

fn wished(wish: &PendingServer, mut rule: Rule) -> Result<Rule> {
    if rule.command != wish.command {
        rule.path.clear();
    }
    (rule.command, rule.args) = (wish.command.clone(), wish.args.clone());
    rule.working_dir = wish.working_dir.clone().or(rule.working_dir);
    let new: Vec<_> = wish
        .variables
        .iter()
        .filter(|name| !rule.remote_env.contains(name))
        .cloned()
        .collect();
    rule.remote_env.extend(new);

    let is_used = |braced: &str| wish.args.iter().any(|arg| arg.contains(braced));
    rule.placeholders
        .retain(|key, _| is_used(&format!("{{{key}}}")));
    for braced in wish.placeholders.iter().filter(|braced| is_used(braced)) {
        let key = braced
            .strip_prefix('{')
            .and_then(|rest| rest.strip_suffix('}'))
            .unwrap_or_default();
        ensure!(
            is_variable_name(key),
            "the backend wants to replace {}, which is no {{NAME}}",
            shell_word(braced)
        );
        rule.placeholders
            .entry(key.into())
            .or_insert(Placeholder::Any(true));
    }
    Ok(rule)
}

fn hazards(rule: &Rule) -> Vec<String> {
    let is_powerful = |name: &&String| {
        let name = name.to_uppercase();
        POWERFUL.iter().any(|start| name.starts_with(start))
            || ALSO_POWERFUL.contains(&name.as_str())
            || name.ends_with("_PROXY")
    };
    let variables = rule.remote_env.iter().filter(is_powerful);
    let mut hazards: Vec<_> = variables
        .map(|name| format!("By setting {name}, now or later, the backend can run its own code in this server or divert it."))
        .collect();
    for (key, _) in rule
        .placeholders
        .iter()
        .filter(|(_, kind)| matches!(kind, Placeholder::Any(_)))
    {
        hazards.push(format!(
            "The backend can put any text in {{{key}}}, now or later. Narrow it in policy.toml."
        ));
    }
    if let Some(option) = rule
        .args
        .iter()
        .find(|arg| CODE_OPTIONS.contains(&arg.as_str()))
    {
        hazards.push(format!(
            "What follows {option} may be code of the backend's own. Read it."
        ));
    }
    hazards
}

/// A line to a member, for the difference to be short.
fn pretty(definition: &str) -> String {
    let value = serde_json::from_str::<serde_json::Value>(definition);
    value.map_or_else(|_| definition.into(), |value| format!("{value:#}")) + "\n"
}
