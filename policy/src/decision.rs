//! Whether a server that the backend wants may run. A pure function of its arguments.

use std::path::PathBuf;

use broker_disk::remote::{LOGIN_SECRET, RemoteServer, SERVER_VARIABLE, SUBCOMMAND};
use broker_disk::{SecretVariables, Values};
use broker_ipc::{DesiredServer, FailureKind};
use broker_text::name::{ColleagueId, ServerName};
use broker_text::{Secret, head, printable};

use crate::placeholders::{self, PlaceholderError};
use crate::{Placeholder, Policy, Rule};

/// Proof that the policy admits a server: only [`decide`] makes one.
pub struct Allowed<'a> {
    pub(crate) name: ServerName,
    pub(crate) rule: &'a Rule,
    /// The rule's arguments, with their placeholders filled in.
    pub(crate) args: Secret<Vec<String>>,
    /// The variables that the backend set.
    pub(crate) remote_env: SecretVariables,
    /// The variables that the owner set as secrets.
    pub(crate) secret_env: SecretVariables,
    /// The values to keep out of logs and errors.
    pub(crate) secrets: Vec<Secret>,
    /// Absent if it is for the owner.
    pub(crate) colleague: Option<ColleagueId>,
}

impl Allowed<'_> {
    /// The same server for one of the owner's colleagues, if its rule allows that.
    pub fn for_colleague(mut self, colleague: &ColleagueId) -> Result<Self, Refusal> {
        if !self.rule.is_shareable_with(&self.secret_env) {
            return Err(Refusal::NotShareable(self.name));
        }
        self.colleague = Some(colleague.clone());
        Ok(self)
    }
}

/// No message quotes a value, because these go to the backend and to logs.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("a server's id must equal its name, of 1 to 64 letters, digits and `-`")]
    BadName,
    #[error(
        "the device's policy doesn't allow {name}: {difference}. Its owner can run: broker ctl server approve {name}"
    )]
    Unapproved {
        name: ServerName,
        difference: String,
    },
    #[error("{0} is disabled on the device. Its owner can run: broker ctl server enable {0}")]
    Disabled(ServerName),
    #[error(
        "{0} can be shared only with a shareable rule and without a login. Its owner can run: broker ctl server grant {0} --shareable"
    )]
    NotShareable(ServerName),
    #[error(transparent)]
    BadValue(#[from] PlaceholderError),
    #[error(
        "{{{key}}} has no value. Send one from the backend, or run: broker ctl server secret set {name} {key}"
    )]
    NoValue { name: ServerName, key: String },
    #[error(
        "{{{key}}} has no value. On the device, run: broker ctl server secret set {name} {key}"
    )]
    NoSecret { name: ServerName, key: String },
}

impl Refusal {
    pub fn kind(&self) -> FailureKind {
        match self {
            Self::BadName => FailureKind::BadName,
            Self::Unapproved { .. } | Self::Disabled(_) | Self::NotShareable(_) => {
                FailureKind::Unapproved
            }
            Self::BadValue(_) => FailureKind::BadValue,
            Self::NoValue { .. } | Self::NoSecret { .. } => FailureKind::MissingValue,
        }
    }
}

/// The variables that the backend wants a server to have. Those that it has stored for the server
/// replace those in its description as a whole, as the tunnel protocol prescribes.
pub fn remote_env<'a>(desired: &'a DesiredServer, stored: &'a Values) -> &'a SecretVariables {
    if stored.env.is_empty() {
        &desired.env
    } else {
        &stored.env
    }
}

/// `stored` is what the backend has sent for this server, and `secrets` what its owner has set.
/// `resolve` expands `~` and follows links and `..`, and gives `None` for a relative path.
pub fn decide<'a>(
    policy: &'a Policy,
    desired: &DesiredServer,
    stored: &Values,
    secrets: &SecretVariables,
    resolve: impl Fn(&str) -> Option<PathBuf>,
) -> Result<Allowed<'a>, Refusal> {
    let name = match desired.id.parse::<ServerName>() {
        Ok(name) if desired.id == desired.name => name,
        _ => return Err(Refusal::BadName),
    };
    let Some(rule) = policy.servers.get(&*name) else {
        let difference = "it has no rule".into();
        return Err(Refusal::Unapproved { name, difference });
    };
    if !rule.is_enabled() {
        return Err(Refusal::Disabled(name));
    }
    if let Some(difference) = difference(rule, desired, stored, &resolve) {
        return Err(Refusal::Unapproved { name, difference });
    }

    let remote_env = remote_env(desired, stored).clone();
    let mut to_mask: Vec<Secret> = remote_env
        .values()
        .chain(secrets.values())
        .cloned()
        .collect();
    let mut values = placeholders::Values::new();
    for (key, kind) in &rule.placeholders {
        let from_backend = match kind {
            Placeholder::Secret(_) => None,
            _ => stored.args.get(&format!("{{{key}}}")),
        };
        let Some(value) = secrets.get(key).or(from_backend) else {
            let key = key.clone();
            return Err(match kind {
                Placeholder::Secret(_) => Refusal::NoSecret { name, key },
                _ => Refusal::NoValue { name, key },
            });
        };
        // A folder or one of a list of choices is no secret, and masking it would garble the log.
        if matches!(kind, Placeholder::Any(_)) {
            to_mask.push(value.clone());
        }
        values.insert(key, (kind, value.expose()));
    }
    let fill = |template: &String| placeholders::fill(template, &values, &resolve);
    let mut args = rule.args.iter().map(fill).collect::<Result<Vec<_>, _>>()?;

    let secret_keys = rule.secret_keys();
    let mut secret_env = secrets.clone();
    secret_env.retain(|key, _| !rule.placeholders.contains_key(key) && !secret_keys.contains(key));
    match remote_server(&name, rule, secrets)? {
        Some(server) => {
            args = vec!["connect".into(), SUBCOMMAND.into()];
            secret_env.insert(SERVER_VARIABLE.into(), server.to_variable());
        }
        // The owner may have edited a remote server's rule into one for a command, which must not get
        // the saved login.
        None => {
            secret_env.remove(LOGIN_SECRET);
        }
    }
    Ok(Allowed {
        name,
        rule,
        args: args.into(),
        remote_env,
        secret_env,
        secrets: to_mask,
        colleague: None,
    })
}

/// The server that `rule` names, with the owner's `secrets` filled in. `None` if it has no `url`.
pub fn remote_server(
    name: &ServerName,
    rule: &Rule,
    secrets: &SecretVariables,
) -> Result<Option<RemoteServer>, Refusal> {
    let Some(url) = &rule.url else {
        return Ok(None);
    };
    let mut keys = rule.secret_keys().into_iter();
    if let Some(key) = keys.find(|key| !secrets.contains_key(key)) {
        let name = name.clone();
        return Err(Refusal::NoSecret { name, key });
    }
    let fill = |template: &str| {
        placeholders::substitute(template, |key| Some(secrets.get(key)?.expose().as_str())).into()
    };
    let headers = rule.headers.iter();
    Ok(Some(RemoteServer {
        name: name.to_string(),
        url: fill(url),
        headers: headers
            .map(|(name, value)| (name.clone(), fill(value)))
            .collect(),
    }))
}

/// The first way in which the backend asks for something that `rule` doesn't allow.
fn difference(
    rule: &Rule,
    desired: &DesiredServer,
    stored: &Values,
    resolve: impl Fn(&str) -> Option<PathBuf>,
) -> Option<String> {
    let quoted = |text| printable(head(text, 128));
    if desired.command != rule.program() {
        return Some("its command is not the rule's".into());
    }
    if !rule.is_requested_by(&desired.command, &desired.args) {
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
    let mut variables = remote_env(desired, stored).keys();
    if let Some(name) = variables.find(|name| !rule.remote_env.contains(name)) {
        return Some(format!(
            "the variable {} is not in remote_env",
            quoted(name)
        ));
    }
    // The backend expects each of its keys to be replaced wherever it stands in an argument. We do
    // that only for the rule's placeholders, so with any other key it would get another command
    // than it asked for.
    let is_declared = |key: &String| {
        rule.placeholders
            .keys()
            .any(|name| *key == format!("{{{name}}}"))
    };
    let is_used = |key: &String| rule.args.iter().any(|arg| arg.contains(key));
    let undeclared = stored
        .args
        .keys()
        .find(|key| !is_declared(key) && is_used(key))?;
    Some(format!(
        "{} is not one of its placeholders",
        quoted(undeclared)
    ))
}

#[cfg(test)]
#[path = "decision_tests.rs"]
mod tests;
