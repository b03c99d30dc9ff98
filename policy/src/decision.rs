//! Whether a server that the backend wants may run. A pure function of its arguments.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::text::{head, printable};
use crate::{Placeholder, Policy, Rule, is_server_name};

pub type Variables = BTreeMap<String, String>;

/// A server as the backend describes it. It may hold secrets, so it has no `Debug`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Desired {
    pub id: String,
    pub name: String,
    pub command: String,
    pub args: Vec<String>,
    pub env: Variables,
    pub working_dir: Option<String>,
}

impl Desired {
    /// What a backend would have to ask for to get this rule.
    pub fn of(name: &str, rule: &Rule) -> Self {
        let (command, args) = (rule.command.clone(), rule.args.clone());
        Self {
            id: name.into(),
            name: name.into(),
            command,
            args,
            ..Self::default()
        }
    }

    /// Stored variables are used whole if there are any.
    pub fn env<'a>(&'a self, stored: &'a Values) -> &'a Variables {
        if stored.env.is_empty() {
            &self.env
        } else {
            &stored.env
        }
    }
}

/// What the backend has sent for one server. `args` is keyed `{NAME}`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Values {
    pub env: Variables,
    pub args: Variables,
}

/// Proof that the policy admits a server: only [`decide`] makes one.
pub struct Allowed<'a> {
    pub(crate) name: &'a str,
    pub(crate) rule: &'a Rule,
    pub(crate) args: Vec<String>,
    pub(crate) remote_env: Variables,
    pub(crate) secret_env: Variables,
    /// Values to keep out of logs and errors.
    pub(crate) secrets: Vec<String>,
}

/// No message quotes a value: these go to the backend and to logs.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("a server's id must equal its name, of 1 to 64 letters, digits and `-`")]
    BadName,
    #[error(
        "the device's policy doesn't allow {name}: {difference}. Its owner can run: broker ctl server approve {name}"
    )]
    Unapproved { name: String, difference: String },
    #[error("the value for {{{key}}} {fault}")]
    BadValue { key: String, fault: String },
    #[error(
        "{{{key}}} has no value. Send one from the backend, or run: broker ctl server secret set {name} {key}"
    )]
    NoValue { name: String, key: String },
}

/// `resolve` expands `~` and follows links and `..`. It gives `None` for a relative path.
pub fn decide<'a>(
    policy: &'a Policy,
    desired: &Desired,
    stored: &Values,
    secrets: &Variables,
    resolve: impl Fn(&str) -> Option<PathBuf>,
) -> Result<Allowed<'a>, Refusal> {
    if desired.id != desired.name || !is_server_name(&desired.id) {
        return Err(Refusal::BadName);
    }
    let unapproved = |difference| Refusal::Unapproved {
        name: desired.id.clone(),
        difference,
    };
    let (name, rule) = policy
        .servers
        .get_key_value(&desired.id)
        .ok_or(unapproved("it has no rule".into()))?;
    if let Some(difference) = difference(rule, desired, stored, &resolve) {
        return Err(unapproved(difference));
    }

    let mut values = BTreeMap::new();
    let mut hidden: Vec<String> = desired
        .env(stored)
        .values()
        .chain(secrets.values())
        .cloned()
        .collect();
    for (key, kind) in &rule.placeholders {
        let remote = stored
            .args
            .get(&format!("{{{key}}}"))
            .filter(|_| !matches!(kind, Placeholder::Secret(_)));
        let value = secrets.get(key).or(remote).ok_or(Refusal::NoValue {
            name: name.clone(),
            key: key.clone(),
        })?;
        match kind {
            Placeholder::OneOf(choices) if !choices.contains(value) => {
                return Err(bad(key, format!("must be one of {choices:?}")));
            }
            Placeholder::Any(_) => hidden.push(value.clone()),
            _ => {}
        }
        values.insert(key.as_str(), (kind, value.as_str()));
    }
    let args = rule
        .args
        .iter()
        .map(|template| fill(template, &values, &resolve))
        .collect::<Result<_, _>>()?;
    let mut secret_env = secrets.clone();
    secret_env.retain(|key, _| !rule.placeholders.contains_key(key));
    Ok(Allowed {
        name,
        rule,
        args,
        remote_env: desired.env(stored).clone(),
        secret_env,
        secrets: hidden,
    })
}

fn difference(
    rule: &Rule,
    desired: &Desired,
    stored: &Values,
    resolve: impl Fn(&str) -> Option<PathBuf>,
) -> Option<String> {
    if desired.command != rule.command {
        return Some("its command is not the rule's".into());
    }
    if desired.args != rule.args {
        return Some("its arguments are not the rule's".into());
    }
    if let Some(wanted) = &desired.working_dir
        && rule
            .working_dir
            .as_deref()
            .is_none_or(|ours| resolve(ours) != resolve(wanted))
    {
        return Some("its working directory is not the rule's".into());
    }
    if let Some(name) = desired
        .env(stored)
        .keys()
        .find(|name| !rule.remote_env.contains(name))
    {
        return Some(format!(
            "the variable {} is not in remote_env",
            printable(head(name, 128))
        ));
    }
    let declared = |key: &String| {
        rule.placeholders
            .keys()
            .any(|name| *key == format!("{{{name}}}"))
    };
    let stray = stored
        .args
        .keys()
        .find(|key| !declared(key) && rule.args.iter().any(|arg| arg.contains(*key)))?;
    Some(format!(
        "{} is not one of its placeholders",
        printable(head(stray, 128))
    ))
}

/// Substitutes in one pass, so that a value is never searched for placeholders itself.
fn fill(
    template: &str,
    values: &BTreeMap<&str, (&Placeholder, &str)>,
    resolve: impl Fn(&str) -> Option<PathBuf>,
) -> Result<String, Refusal> {
    let mut pieces = template.split('{');
    let mut arg = pieces.next().unwrap_or_default().to_owned();
    // In `--root={DIR}` the path begins after the `=`.
    let path_start = arg.find('=').map_or(0, |sign| sign + 1);
    let mut used = Vec::new();
    for piece in pieces {
        match piece
            .split_once('}')
            .and_then(|(key, rest)| Some((key, values.get(key)?, rest)))
        {
            Some((key, &(kind, value), rest)) => {
                arg.extend([value, rest]);
                used.push((key, kind));
            }
            None => arg.extend(["{", piece]),
        }
    }
    for (key, kind) in used {
        if arg.starts_with('-') && !template.starts_with('-') {
            return Err(bad(
                key,
                "may not begin with `-`, which would make it an option".into(),
            ));
        }
        if let Placeholder::Under(folder) = kind {
            let inside =
                |path: &PathBuf| resolve(folder).is_some_and(|folder| path.starts_with(folder));
            let path = resolve(&arg[path_start..]).filter(inside);
            let path = path
                .as_deref()
                .and_then(Path::to_str)
                .ok_or(bad(key, format!("must be a path under {folder}")))?;
            arg.replace_range(path_start.., path);
        }
    }
    Ok(arg)
}

fn bad(key: &str, fault: String) -> Refusal {
    Refusal::BadValue {
        key: key.into(),
        fault,
    }
}

#[cfg(test)]
#[path = "decision_tests.rs"]
mod tests;
