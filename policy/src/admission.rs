//! Whether a rule admits values that a backend has sent, before they are stored. [`decide`](crate::decide)
//! checks them again at each start, since the rule may have changed.

use std::path::PathBuf;

use broker_disk::Values;
use broker_text::{head, printable};

use crate::placeholders::{self, PlaceholderError};
use crate::{Placeholder, Rule};

/// No message quotes a value.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NotAdmitted {
    #[error(
        "the variable {name} is not in the rule's remote_env, which is {listed:?}. Check its spelling, or have the device's owner allow it with the option --allow-value"
    )]
    Variable { name: String, listed: Vec<String> },
    #[error(
        "{0} is not one of the rule's placeholders that the backend may fill. Check its spelling"
    )]
    Placeholder(String),
    #[error(transparent)]
    Value(#[from] PlaceholderError),
}

/// The variables that `rule` lets the backend set, and then the placeholders, each with its braces.
pub fn admitted_names(rule: &Rule) -> Vec<String> {
    let mut names = rule.remote_env.to_vec();
    for (key, kind) in &rule.placeholders {
        if !matches!(kind, Placeholder::Secret(_)) {
            names.push(format!("{{{key}}}"));
        }
    }
    names
}

/// `all` is what would be stored with `new` added. `resolve` is as for `decide`.
pub fn admit(
    rule: &Rule,
    new: &Values,
    all: &Values,
    resolve: impl Fn(&str) -> Option<PathBuf>,
) -> Result<(), NotAdmitted> {
    let quoted = |text| printable(head(text, 128));
    if let Some(name) = new.env.keys().find(|name| !rule.remote_env.contains(name)) {
        return Err(NotAdmitted::Variable {
            name: quoted(name),
            listed: rule.remote_env.to_vec(),
        });
    }
    let mut values = placeholders::Values::new();
    for (key, kind) in &rule.placeholders {
        if let Some(value) = all.args.get(&format!("{{{key}}}"))
            && !matches!(kind, Placeholder::Secret(_))
        {
            values.insert(key, (kind, value.expose()));
        }
    }
    for braced in new.args.keys() {
        let key = braced
            .strip_prefix('{')
            .and_then(|key| key.strip_suffix('}'));
        if key.is_none_or(|key| !values.contains_key(key)) {
            return Err(NotAdmitted::Placeholder(quoted(braced)));
        }
        for template in rule.args.iter().filter(|arg| arg.contains(braced)) {
            placeholders::fill(template, &values, &resolve)?;
        }
    }
    Ok(())
}
