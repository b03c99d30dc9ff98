//! The variables that clients allow in their settings. docs/import.md gives the grammars.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use broker_disk::{SecretVariables, files, paths};
use broker_text::Secret;
use broker_text::name::is_variable_name;

use crate::rules::is_secret_setting;

/// How VS Code marks a value that it asks its user for. It is left in place, for the owner to set.
pub const INPUT_MARKER: &str = "${input:";

/// How a client writes a variable.
#[derive(Clone, Copy, PartialEq)]
pub enum Grammar {
    /// It has no variables.
    Literal,
    /// `${NAME}`, `${env:NAME}` and the like.
    Braces,
    /// Those, and `$NAME`.
    Shell,
    /// `{env:NAME}` and `{file:PATH}`.
    Opencode,
}

/// A variable as it stands at the start of some text.
struct Reference<'a> {
    /// Without the dollar sign and the braces.
    inner: &'a str,
    /// As it is written.
    whole: &'a str,
}

impl Grammar {
    fn reference_at(self, text: &str) -> Result<Option<Reference<'_>>> {
        let opening = match self {
            Self::Braces | Self::Shell if text.starts_with("${") => "${",
            Self::Opencode if text.starts_with("{env:") || text.starts_with("{file:") => "{",
            Self::Shell if text.starts_with('$') => {
                let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
                let length = text.len() - text[1..].trim_start_matches(is_in_name).len();
                let reference = Reference {
                    inner: &text[1..length],
                    whole: &text[..length],
                };
                return Ok((length > 1).then_some(reference));
            }
            _ => return Ok(None),
        };
        let end = text
            .find('}')
            .with_context(|| format!("a `{opening}` is never closed"))?;
        Ok(Some(Reference {
            inner: &text[opening.len()..end],
            whole: &text[..=end],
        }))
    }
}

/// Expands `~` and the variables in one server's settings.
pub struct Expander {
    pub grammar: Grammar,
    home: PathBuf,
    pub project: Option<PathBuf>,
    /// What the path of a `file:` starts from.
    pub settings_folder: PathBuf,
    /// The client's environment.
    pub variables: SecretVariables,
    /// The names of the variables that the server gets. In its arguments, it may expand them itself.
    pub servers_variables: BTreeSet<String>,
    /// The substituted values that are secrets.
    pub secrets: Vec<Secret>,
    pub notes: BTreeSet<String>,
}

impl Expander {
    pub fn new(grammar: Grammar, home: &Path, variables: SecretVariables) -> Self {
        Self {
            grammar,
            home: home.into(),
            project: None,
            settings_folder: home.into(),
            variables,
            servers_variables: BTreeSet::new(),
            secrets: Vec::new(),
            notes: BTreeSet::new(),
        }
    }

    /// As [`Self::expand`], and points out what looks like a variable and is none to this client.
    pub fn expand_argument(&mut self, text: &str) -> Result<String> {
        let expanded = self.expand(text)?;
        let begins_name =
            |rest: &str| rest.starts_with(|c: char| c == '{' || c.is_ascii_uppercase());
        if expanded == text
            && !text.contains(INPUT_MARKER)
            && text.split('$').skip(1).any(begins_name)
        {
            let note = "A `$` in its arguments is passed on as it is written, as the client does";
            self.notes.insert(note.into());
        }
        Ok(expanded)
    }

    /// Substitutes in one pass, so that a value is never expanded itself.
    pub fn expand(&mut self, text: &str) -> Result<String> {
        if let Some((prefix, name)) = lone_variable(text)
            && self.grammar.reference_at(&text[prefix.len()..])?.is_none()
            && !self.servers_variables.contains(name)
        {
            let value = self.variable(name, None)?;
            let note =
                format!("The client would pass on ${name} as that text. It gets the value here");
            self.notes.insert(note);
            return Ok(format!("{prefix}{value}"));
        }
        let mut expanded = String::new();
        let mut rest = text;
        if text == "~" || text.starts_with("~/") {
            expanded = self.home.display().to_string();
            rest = &text[1..];
        }
        while let Some(at) = rest.find(['$', '{']) {
            expanded += &rest[..at];
            rest = &rest[at..];
            let Some(Reference { inner, whole }) = self.grammar.reference_at(rest)? else {
                expanded += &rest[..1];
                rest = &rest[1..];
                continue;
            };
            if self.servers_variables.contains(inner) && !self.variables.contains_key(inner) {
                expanded += whole;
            } else {
                expanded += &self.value(inner)?;
            }
            rest = &rest[whole.len()..];
        }
        Ok(expanded + rest)
    }

    /// What `${inner}` stands for.
    fn value(&mut self, inner: &str) -> Result<String> {
        let project = || {
            let project = self.project.as_deref();
            project.context("it uses the folder of whichever project the client has open. In that folder, add it with: broker ctl server add")
        };
        let (name, default) = match inner.split_once(":-") {
            Some((name, default)) => (name, Some(default)),
            None => (inner, None),
        };
        match name {
            "userHome" => Ok(self.home.display().to_string()),
            // `PWD` means the project too. Our own `PWD` is only where the import happens to be run.
            "workspaceFolder" | "workspaceRoot" | "CLAUDE_PROJECT_DIR" | "PWD" | "env:PWD" => {
                Ok(project()?.display().to_string())
            }
            "workspaceFolderBasename" => Ok(project()?
                .file_name()
                .unwrap_or_default()
                .display()
                .to_string()),
            "pathSeparator" | "/" => Ok("/".into()),
            _ if name.starts_with("input:") => Ok(self.input(&name["input:".len()..])),
            _ if name.starts_with("file:") => self.file_content(&inner["file:".len()..]),
            _ => self.variable(name.strip_prefix("env:").unwrap_or(name), default),
        }
    }

    /// The value of a variable that must be set, unless it has a `default`.
    pub fn variable(&mut self, name: &str, default: Option<&str>) -> Result<String> {
        ensure!(
            is_variable_name(name) && !default.is_some_and(|text| text.contains("${")),
            "it has a `${{...}}` that is not a plain variable"
        );
        // As in a shell, `:-` gives its default for an empty variable too.
        let value = self
            .lookup(name)
            .filter(|value| !value.is_empty() || default.is_none());
        let value = match (value, default) {
            (Some(value), _) => value,
            (None, Some(default)) => default.into(),
            (None, None) if is_usual_name(name) => {
                bail!("the variable {name} is not set. Set it, and import again")
            }
            // An unusual name may be the rest of a password with a `$` in it, so it isn't quoted.
            (None, None) => bail!("it names a variable that is not set. Set it, and import again"),
        };
        if is_secret_setting(name, &value) {
            self.secrets.push(value.as_str().into());
        }
        Ok(value)
    }

    /// Its owner is told of each variable that is used, since a project's file may be a stranger's.
    pub fn lookup(&mut self, name: &str) -> Option<String> {
        let value = self.variables.get(name)?.expose().clone();
        if name != "HOME" {
            self.notes
                .insert(format!("It keeps the value that {name} has now"));
        }
        Some(value)
    }

    /// The value of a variable that is known to be a secret. If it isn't set, the owner is to give it.
    pub fn secret_or_input(&mut self, name: &str) -> String {
        let Some(value) = self.lookup(name) else {
            return self.input(name);
        };
        self.secrets.push(value.as_str().into());
        value
    }

    /// Whatever holds the marker becomes a secret, which the owner sets later.
    fn input(&mut self, id: &str) -> String {
        self.secrets.push(INPUT_MARKER.into());
        format!("{INPUT_MARKER}{id}}}")
    }

    fn file_content(&mut self, path: &str) -> Result<String> {
        let path = self.settings_folder.join(paths::expand(path, &self.home));
        ensure!(path.is_file(), "its file {} doesn't exist", path.display());
        let content = files::read_text(&path)?.trim().to_owned();
        self.notes
            .insert(format!("It keeps what {} holds now", path.display()));
        self.secrets.push(content.as_str().into());
        Ok(content)
    }
}

fn is_usual_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_uppercase())
        && name
            .chars()
            .all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
}

/// What comes before the variable and its name, if `text` is `$NAME` or `${NAME}`, alone or after
/// `Bearer ` or `--option=`. Nobody means that as text, whatever their client makes of it.
fn lone_variable(text: &str) -> Option<(&str, &str)> {
    let (prefix, rest) = text.split_once('$')?;
    let braced = rest
        .strip_prefix('{')
        .and_then(|rest| rest.strip_suffix('}'));
    let name = braced.unwrap_or(rest);
    let is_option = prefix.starts_with('-') && prefix.ends_with('=') && !prefix.contains(' ');
    let is_lone = prefix.is_empty() || prefix.eq_ignore_ascii_case("bearer ") || is_option;
    (is_lone && is_usual_name(name)).then_some((prefix, name))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn expand(grammar: Grammar, text: &str, value: &str) -> Result<String, String> {
        let variables = SecretVariables::from([("A".into(), value.into())]);
        let mut expander = Expander::new(grammar, Path::new("/home/a"), variables);
        expander.project = Some("/src/p".into());
        expander.servers_variables.insert("OWN".into());
        expander.expand(text).map_err(|why| why.to_string())
    }

    #[test]
    fn each_form_has_its_value() {
        let braces = |text, value| expand(Grammar::Braces, text, value);
        let text = "~/${A}${env:A}${/}${B:-b}${A:-no} $A ~ ${userHome} ${workspaceFolder} ${workspaceFolderBasename}";
        assert_eq!(
            braces(text, "a").unwrap(),
            "/home/a/aa/ba $A ~ /home/a /src/p p"
        );
        assert_eq!(braces("${A:-b}[${A}]", "").unwrap(), "b[]");
        assert!(braces("${B}", "").unwrap_err().contains("B is not set"));
        for odd in ["${A", "${command:x}", "${B:-${A}}", "${}"] {
            assert!(braces(odd, "a").is_err(), "{odd}");
        }
    }

    #[test]
    fn each_client_fills_in_only_its_own_forms() {
        let text = "x $A ${A} {env:A} ${OWN} 5$";
        for (grammar, expected) in [
            (Grammar::Literal, text),
            (Grammar::Braces, "x $A a {env:A} ${OWN} 5$"),
            (Grammar::Shell, "x a a {env:A} ${OWN} 5$"),
            (Grammar::Opencode, "x $A ${A} a ${OWN} 5$"),
        ] {
            assert_eq!(expand(grammar, text, "a").unwrap(), expected);
            assert_eq!(expand(grammar, "Bearer $A", "a").unwrap(), "Bearer a");
            assert_eq!(expand(grammar, "$OWN", "a").unwrap(), "$OWN");
            assert!(
                expand(grammar, "$B", "a")
                    .unwrap_err()
                    .contains("B is not set")
            );
        }
        assert!(
            !expand(Grammar::Shell, "pa$sword", "")
                .unwrap_err()
                .contains("sword")
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]
        #[test]
        fn a_value_arrives_as_it_is(value in "[~${}A:/é-]{0,12}", around in "[{}A:é-]{0,6}") {
            for grammar in [Grammar::Braces, Grammar::Shell] {
                let expanded = expand(grammar, &format!("{around}${{A}}{around}"), &value);
                prop_assert_eq!(expanded, Ok(format!("{around}{value}{around}")));
            }
        }
    }
}
