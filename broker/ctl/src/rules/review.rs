//! What an approval would change, in the words that the owner is shown. No file is written here.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use broker_disk::paths;
use broker_disk::stored::{PendingServer, Pins};
use broker_policy::{Machine, Placeholder, Planner, Policy, Rule};
use broker_sandbox::{Area, Host};
use broker_text::name::{apparent_placeholders, is_variable_name};
use broker_text::{printable, shell_word, withheld};
use ring::digest::{SHA256, digest};
use similar::{ChangeTag, TextDiff};

use super::describe::{command_words, describe, labelled_line};
use super::grant_options::host_arguments;
use super::hazards::hazards;
use super::named_hosts::{lacks_host, named_hosts};
use super::package_data;
use super::validate::{locate_program, ungranted_argument_warnings, validate};
use crate::terminal::{BAD, GOOD, WARNING, command_line, paint};

/// What an approval saves.
#[derive(PartialEq)]
pub enum Change {
    Rule(Box<Rule>),
    /// Definitions, by the tool's name.
    Tools(BTreeMap<String, String>),
}

/// A change that awaits approval, and the text that shows it to the owner.
#[derive(PartialEq)]
pub struct Review {
    pub change: Change,
    pub text: String,
}

impl Review {
    /// Reviews giving the server `name` this `rule`, because of the backend's `request`.
    pub fn of_server(
        name: &str,
        request: &PendingServer,
        mut rule: Rule,
        secret_names: &[String],
        policy: &Policy,
        machine: &Machine,
    ) -> Result<Self> {
        let program = locate_program(&mut rule, machine)?;
        let mut warnings = validate(name, &rule, policy, machine)?;
        let mut new_policy = policy.clone();
        new_policy.servers.insert(name.into(), rule.clone());
        let planner = Planner::new(machine, &new_policy);

        let mut lines = vec![
            format!(
                "The backend asks for {name}, which was refused because {}.",
                printable(&request.reason)
            ),
            describe(&rule, secret_names),
            labelled_line("program", &shell_word(&program.file.to_string_lossy())),
        ];
        // The rule's `read` is not the whole story: a script among the arguments, which the backend
        // chose, opens the project around it for reading.
        let readable = planner
            .grant(name, &rule)?
            .map(|grant| non_system_roots(&grant.read))
            .unwrap_or_default();
        if !readable.is_empty() {
            lines.push(labelled_line("all it reads", &command_line(&readable)));
        }

        if let Some(old) = policy.servers.get(name)
            && command_words(old).ne(command_words(&rule))
        {
            warnings.push(format!(
                "It takes the place of {}, and inherits its grants and secrets.",
                command_line(command_words(old))
            ));
        }
        if let Some(old) = policy.servers.get(name) {
            let files = package_data::left_behind(&machine.homes().join(name), old, &rule);
            if !files.is_empty() {
                let lines = package_data::describe(&files);
                warnings.push(format!("It loses {}", lines.join(" ")));
            }
        }
        warnings.extend(ungranted_argument_warnings(name, &rule, &planner, machine));
        // The backend wrote these arguments, so the hosts in them are only pointed out.
        let is_new = !policy.servers.contains_key(name);
        warnings.extend(ungranted_hosts_warning(&rule, is_new));
        warnings.extend(hazards(&rule));
        for warning in warnings {
            lines.push(format!(
                "{} {}",
                paint(WARNING, "warning:"),
                printable(&warning)
            ));
        }
        Ok(Self {
            change: Change::Rule(rule.into()),
            text: lines.join("\n"),
        })
    }

    /// Reviews the tools that are withheld, each as a diff from its pinned definition.
    pub fn of_tools(name: &str, pins: Pins) -> Self {
        let mut lines = vec![format!(
            "These tools of {name} differ from the pinned ones, and are withheld."
        )];
        for (tool, definition) in &pins.withheld {
            let old = pins.approved.get(tool).map(|old| pretty(old));
            let new = pretty(definition);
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

    /// Identifies both the text and the change, for `approve --digest`. It has 128 bits, because the
    /// backend chooses the input and could search for two requests with one digest.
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

/// The rule that would admit `request`. If the server has a rule already, it keeps its grants and
/// limits. A request never adds a grant.
pub fn requested_rule(request: &PendingServer, old: Option<&Rule>) -> Result<Rule> {
    let mut rule = old.cloned().unwrap_or_default();
    ensure!(
        rule.url.is_none(),
        "it is a remote server, of which the backend may change nothing. To have the backend want it as \
         it is, use `broker ctl server submit`"
    );
    if rule.command != request.command {
        rule.path.clear();
    }
    rule.command = request.command.clone();
    rule.args = with_withheld_values(&request.args, &rule.args)?;
    rule.working_dir = request.working_dir.clone().or(rule.working_dir);
    let mut new_variables = request.variables.clone();
    new_variables.retain(|name| !rule.remote_env.contains(name));
    rule.remote_env.extend(new_variables);

    // The request writes a placeholder with its braces, and the rule's table without.
    let args = rule.args.clone();
    let is_used = |braced: &str| args.iter().any(|arg| arg.contains(braced));
    rule.placeholders
        .retain(|key, _| is_used(&format!("{{{key}}}")));
    for braced in request.placeholders.iter().filter(|braced| is_used(braced)) {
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
    // One that has no value yet must not reach the server as text, unless the owner's own rule had it so.
    let is_new = |arg: &&String| old.is_none_or(|old| !old.args.contains(arg));
    for arg in args.iter().filter(is_new) {
        for key in apparent_placeholders(arg) {
            rule.placeholders
                .entry(key.into())
                .or_insert(Placeholder::Any(true));
        }
    }
    Ok(rule)
}

/// The arguments that the backend asks for, with the rule's `own` in place of those that were withheld
/// from it. Each must be in its old place.
fn with_withheld_values(requested: &[String], own: &[String]) -> Result<Vec<String>> {
    let restore = |(index, shown): (usize, &String)| {
        if !withheld::has_marker(shown) {
            return Ok(shown.clone());
        }
        let arg = own.get(index);
        let arg = arg.filter(|arg| withheld::stands_for(shown, arg, index));
        arg.cloned().with_context(|| {
            format!(
                "{} stands for a value that this device doesn't have in that place. Give the whole command with \
                 `broker ctl server add` or `update`",
                shell_word(shown)
            )
        })
    };
    requested.iter().enumerate().map(restore).collect()
}

fn ungranted_hosts_warning(rule: &Rule, is_new: bool) -> Option<String> {
    let mut hosts = named_hosts(&rule.args, []);
    hosts.retain(|host| lacks_host(rule, host));
    if hosts.is_empty() {
        return None;
    }
    // A new rule gets only the hosts that are named.
    if is_new && rule.hosts.is_none() {
        hosts.insert(0, Host::PUBLIC);
    }
    Some(format!(
        "Its arguments name hosts that it is not granted. If you trust it with them, approve it with{}",
        host_arguments(&hosts)
    ))
}

/// The roots of `areas`, without the system's folders that every server may read.
fn non_system_roots(areas: &[Area]) -> Vec<String> {
    let system = broker_sandbox::system_folders();
    let system: Vec<_> = system
        .iter()
        .map(|folder| paths::real(Path::new(folder)))
        .collect();
    areas
        .iter()
        .filter(|area| !system.iter().any(|folder| area.root.starts_with(folder)))
        .map(|area| area.root.to_string_lossy().into_owned())
        .collect()
}

/// A tool's JSON with each member on a line of its own, which keeps a diff short.
fn pretty(definition: &str) -> String {
    let value = serde_json::from_str::<serde_json::Value>(definition);
    value.map_or_else(|_| definition.into(), |value| format!("{value:#}")) + "\n"
}
