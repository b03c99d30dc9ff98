//! The hosts that a package launcher downloads from, which it reaches whatever its rule's `hosts`.
//!
//! Each is an exact name with its port, so that a mirror on a private network or on loopback works.
//! Since that widens the rule, only the owner's word counts: no value that the backend sent, and no
//! file that a server can write.

use std::path::{Path, PathBuf};

use broker_disk::paths;
use broker_disk::{SecretVariables, Variables, files};
use broker_sandbox::Host;

use crate::invocation::Ecosystem;
use crate::write_grants::WriteGrants;
use crate::{Allowed, Machine, Placeholder, Program, Rule, urls};

const NPM_DEFAULTS: &str = "https://registry.npmjs.org https://registry.yarnpkg.com";
const PYTHON_DEFAULTS: &str = "https://pypi.org https://files.pythonhosted.org";
/// How the name of a variable, an option or a key ends if its value says where packages come from.
/// They are spelled as by [`normalised`].
#[rustfmt::skip]
const SOURCE_ENDINGS: &[&str] = &[
    "registry", "registry-server", "index", "index-url", "find-links", "install-mirror",
];
/// A launcher's other options that may hold a URL to download from.
const SOURCE_OPTIONS: [&str; 7] = [
    "-i",
    "-f",
    "--from",
    "--with",
    "--package",
    "--spec",
    "--pip-args",
];
/// Variables and options that name a settings file, spelled likewise.
const FILE_ENDINGS: [&str; 3] = ["userconfig", "globalconfig", "config-file"];

/// A rule's arguments and variables, with nothing in them that the backend chose.
pub struct OwnerValues {
    args: Vec<String>,
    env: Variables,
}

impl OwnerValues {
    /// With its placeholders as they are written, and without its secrets.
    pub fn of_rule(rule: &Rule) -> Self {
        Self {
            args: rule.args.clone(),
            env: rule.env.clone(),
        }
    }

    /// With the owner's secrets, since a mirror's URL is one if it has a password.
    pub fn with_secrets(allowed: &Allowed) -> Self {
        let rule = allowed.rule;
        let mut values = Self::of_rule(rule);
        for (template, filled) in values.args.iter_mut().zip(allowed.args.expose()) {
            let backend_has_a_part = rule.placeholders.iter().any(|(key, kind)| {
                !matches!(kind, Placeholder::Secret(_)) && template.contains(&format!("{{{key}}}"))
            });
            if !backend_has_a_part {
                template.clone_from(filled);
            }
        }
        values.env.extend(exposed(&allowed.secret_env));
        values
    }

    /// Each `--option value` and `--option=value`.
    fn options(&self) -> impl Iterator<Item = (&str, &str)> {
        let pairs = self.args.windows(2);
        let as_two_words = pairs.map(|pair| (pair[0].as_str(), pair[1].as_str()));
        let as_one_word = self.args.iter().filter_map(|arg| arg.split_once('='));
        as_two_words
            .chain(as_one_word)
            .filter(|(option, _)| option.starts_with('-') && !option.contains('='))
    }
}

fn exposed(variables: &SecretVariables) -> impl Iterator<Item = (String, String)> {
    variables
        .iter()
        .map(|(name, value)| (name.clone(), value.expose().clone()))
}

/// Empty unless `program` is a package launcher.
pub fn hosts(
    program: &Program,
    values: &OwnerValues,
    machine: &Machine,
    write_grants: &WriteGrants,
) -> Vec<Host> {
    let Some(ecosystem) = program.ecosystem() else {
        return Vec::new();
    };
    let (defaults, prefixes) = match ecosystem {
        Ecosystem::Npm => (NPM_DEFAULTS, ["npm-", "yarn-", "bun-"]),
        Ecosystem::Python => (PYTHON_DEFAULTS, ["uv-", "pip-", "pipx-"]),
    };
    let variables = machine.network.iter().chain(&values.env);
    let variables = variables
        .map(|(name, value)| (normalised(name), value.as_str()))
        .filter(|(name, _)| prefixes.iter().any(|prefix| name.starts_with(prefix)));
    let options = values
        .options()
        .map(|(name, value)| (normalised(name), value));

    let mut sources = vec![defaults.to_owned()];
    let mut settings_files = usual_files(ecosystem, program, &machine.account.home);
    for (name, value) in variables.chain(options) {
        if is_source(&name) || SOURCE_OPTIONS.contains(&name.as_str()) {
            sources.push(value.into());
        } else if FILE_ENDINGS.iter().any(|ending| name.ends_with(ending)) {
            settings_files.push(value.into());
        }
    }
    for file in settings_files {
        // Opening a FIFO would wait for a writer.
        if file.is_absolute() && file.is_file() && !write_grants.can_change(&file) {
            sources.extend(sources_in_file(&file));
        }
    }

    let mut hosts: Vec<_> = sources.iter().flat_map(|text| urls::hosts(text)).collect();
    hosts.retain(|host| host.port.is_some());
    hosts.sort();
    hosts.dedup();
    hosts
}

/// `index-url` for `INDEX_URL`.
fn normalised(name: &str) -> String {
    name.trim().to_ascii_lowercase().replace('_', "-")
}

fn is_source(name: &str) -> bool {
    let name = normalised(name);
    SOURCE_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// The settings that a launcher finds by itself, or is given by [`crate::environment`].
fn usual_files(ecosystem: Ecosystem, program: &Program, home: &Path) -> Vec<PathBuf> {
    match ecosystem {
        Ecosystem::Npm => {
            let mut files = vec![home.join(".npmrc"), "/etc/npmrc".into()];
            // npm's global settings are in `etc`, beside the `bin` that holds Node or a link to it.
            for node in program.path.iter().map(|folder| folder.join("node")) {
                for file in [paths::real(&node), node] {
                    files.extend(file.ancestors().nth(2).map(|top| top.join("etc/npmrc")));
                }
            }
            files
        }
        Ecosystem::Python => vec![
            home.join(".config/uv/uv.toml"),
            home.join(".config/pip/pip.conf"),
            "/etc/uv/uv.toml".into(),
            "/etc/xdg/uv/uv.toml".into(),
            "/etc/pip.conf".into(),
            "/etc/xdg/pip/pip.conf".into(),
        ],
    }
}

/// A file that can't be read names nothing. The launcher reports that itself.
fn sources_in_file(file: &Path) -> Vec<String> {
    let text = files::read_settings(file).unwrap_or_default();
    if file.extension().is_some_and(|ending| ending == "toml") {
        sources_in_toml(&text.parse().unwrap_or_default())
    } else {
        sources_in_ini(&text)
    }
}

fn sources_in_toml(table: &toml::Table) -> Vec<String> {
    let mut sources = Vec::new();
    for (key, value) in table {
        match value {
            toml::Value::Table(section) => sources.extend(sources_in_toml(section)),
            _ if !is_source(key) => {}
            toml::Value::Array(entries) => {
                // An entry of `[[index]]` is a table, which also says where to publish.
                let entries = entries
                    .iter()
                    .map(|entry| entry.get("url").unwrap_or(entry));
                sources.extend(entries.filter_map(toml::Value::as_str).map(String::from));
            }
            _ => sources.extend(value.as_str().map(String::from)),
        }
    }
    sources
}

/// npm's and pip's files. In pip's, `:` may stand for `=`, and a value may go on over indented lines.
fn sources_in_ini(text: &str) -> Vec<String> {
    let mut sources = Vec::new();
    let mut is_in_source = false;
    for line in text.lines().map(str::trim) {
        if line.starts_with(['#', ';']) {
            continue;
        }
        if !line.starts_with("http://") && !line.starts_with("https://") {
            let mut keys = [line.split_once('='), line.split_once(':')]
                .into_iter()
                .flatten();
            is_in_source = keys.any(|(key, _)| is_source(key));
        }
        if is_in_source {
            let before_comment = line
                .split(" #")
                .next()
                .and_then(|rest| rest.split(" ;").next());
            sources.extend(before_comment.map(String::from));
        }
    }
    sources
}
