//! A rule in the words that the owner is shown.

use broker_policy::{Placeholder, Rule, Sandbox};
use broker_sandbox::Host;
use broker_text::{printable, shell_word};

use super::outline::outline;
use crate::terminal::{BAD, WARNING, command_line, paint};

/// All that a rule says, a fact to a line, with nothing in it that a terminal would obey.
pub fn describe<'a>(rule: &Rule, secret_names: impl IntoIterator<Item = &'a String>) -> String {
    let mut lines = Vec::new();
    let mut fact = |label: &str, text: &str| {
        if !text.is_empty() {
            lines.push(labelled_line(label, text));
        }
    };
    if !rule.is_enabled() {
        fact("enabled", "no");
    }
    match &rule.url {
        Some(url) => fact("connects to", &printable(url)),
        None => fact("runs", &command_line(command_words(rule))),
    }
    for (name, value) in &rule.headers {
        fact("header", &printable(&format!("{name}: {value}")));
    }
    let sent = outline(rule);
    if rule.url.is_none() && sent != rule.args {
        let words = std::iter::once(&rule.command).chain(&sent);
        fact("backend sees", &command_line(words));
    }
    fact("found in", &command_line(&rule.path));
    fact("in folder", &command_line(&rule.working_dir));
    for (key, placeholder) in &rule.placeholders {
        fact("placeholder", &describe_placeholder(key, placeholder));
    }
    let variables: Vec<_> = rule
        .env
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    fact("variables", &command_line(&variables));
    fact("your secrets", &command_line(secret_names));
    fact("backend sets", &command_line(&rule.remote_env));
    if rule.editable {
        fact(
            "editable",
            "servers whose write grants cover its source may change it",
        );
    }
    if rule.sandbox != Sandbox::Off {
        fact(
            "reads",
            &paths_and(&rule.read, "the system and its own program"),
        );
        fact("writes", &paths_and(&rule.write, "its private home"));
        fact("sockets", &command_line(&rule.sockets));
        fact("network", &describe_network(rule));
        if let Some(memory) = rule.memory {
            fact("memory", &format!("at most {memory}"));
        }
        if let Some(processes) = rule.processes {
            fact("processes", &format!("at most {processes}"));
        }
        if rule.sandbox == Sandbox::Basic {
            fact("sandbox", &paint(WARNING, "basic: it has no supervisor"));
        }
    } else {
        fact(
            "sandbox",
            &paint(BAD, "NONE: it can do all that its account can"),
        );
    }
    if let Some(instances) = rule.instances {
        fact("instances", &instances.to_string());
    }
    if let Some(idle) = rule.idle {
        fact("idle", &idle.to_string());
    }
    if rule.shareable {
        fact(
            "shareable",
            "colleagues may use it, with its grants and secrets",
        );
    }
    if let Some(tools) = &rule.tools {
        if let Some(allowed) = &tools.allow {
            // The brackets make an empty list visible: it allows no tool at all.
            fact("tools allowed", &format!("[{}]", command_line(allowed)));
        }
        fact("tools denied", &command_line(&tools.deny));
        if tools.pin {
            fact("tools pinned", "yes");
        }
    }
    lines.join("\n")
}

/// What a sandboxed server may connect to.
pub fn describe_network(rule: &Rule) -> String {
    let describe_host = |host: &Host| match *host == Host::PUBLIC {
        true => "the public internet".to_owned(),
        false => host.to_string(),
    };
    let hosts: Vec<_> = rule.reachable_hosts().iter().map(describe_host).collect();
    match (rule.network, rule.sandbox) {
        (Some(false), _) => "none".into(),
        (Some(true), _) | (None, Sandbox::Basic | Sandbox::Off) => "may connect anywhere".into(),
        (None, Sandbox::Full) if hosts.is_empty() => "no host".into(),
        (None, Sandbox::Full) => hosts.join(", "),
    }
}

/// A line that aligns with those of [`describe`].
pub fn labelled_line(label: &str, text: &str) -> String {
    format!("  {label:<14}{text}")
}

/// The rule's program and then its arguments, or else its URL.
pub fn command_words(rule: &Rule) -> impl Iterator<Item = &String> {
    let first = rule.url.as_ref().unwrap_or(&rule.command);
    std::iter::once(first).chain(&rule.args)
}

fn describe_placeholder(key: &str, placeholder: &Placeholder) -> String {
    let admits = match placeholder {
        Placeholder::Under(folder) => {
            format!("a path under {} that the backend sends", shell_word(folder))
        }
        Placeholder::OneOf(choices) => format!("the backend's choice of {}", command_line(choices)),
        Placeholder::Any(_) => "any text that the backend sends".into(),
        Placeholder::Secret(_) => "a secret kept on this device".into(),
    };
    format!("{{{}}} is {admits}", printable(key))
}

/// The granted `paths`, followed by what every server gets.
fn paths_and(paths: &[String], always_granted: &str) -> String {
    let mut items: Vec<_> = paths.iter().map(|path| shell_word(path)).collect();
    items.push(always_granted.into());
    items.join(", ")
}
