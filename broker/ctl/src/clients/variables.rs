//! The variables that clients allow in their settings. docs/ctl.md gives the grammar.

use std::path::Path;

use anyhow::{Context, Result, bail};
use broker_text::Secret;
use broker_text::name::is_variable_name;

use crate::rules::is_secret_setting;

/// How VS Code marks a value that it asks its user for. It is left in place, for the owner to set.
pub const INPUT_MARKER: &str = "${input:";

/// Expands `~` and `${...}` in one server's settings.
pub struct Expander<'a> {
    pub home: &'a Path,
    pub project: Option<&'a Path>,
    /// Gives the value of an environment variable.
    pub lookup: &'a dyn Fn(&str) -> Option<String>,
    /// The substituted values that are secrets.
    pub secrets: Vec<Secret>,
}

impl Expander<'_> {
    /// Substitutes in one pass, so that a value is never expanded itself.
    pub fn expand(&mut self, text: &str) -> Result<String> {
        let (mut expanded, mut rest) = match text.strip_prefix('~') {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                (self.home.display().to_string(), rest)
            }
            _ => (String::new(), text),
        };
        while let Some((before, after)) = rest.split_once("${") {
            let (inner, after) = after.split_once('}').context("a `${` is never closed")?;
            expanded.extend([before, &self.value(inner)?]);
            rest = after;
        }
        Ok(expanded + rest)
    }

    /// What `${inner}` stands for.
    fn value(&mut self, inner: &str) -> Result<String> {
        let project = || {
            self.project
                .context("it uses ${workspaceFolder}, but belongs to no project")
        };
        let (name, default) = inner
            .split_once(":-")
            .map_or((inner, None), |(name, rest)| (name, Some(rest)));
        let name = match name {
            "userHome" => return Ok(self.home.display().to_string()),
            "workspaceFolder" | "workspaceRoot" => return Ok(project()?.display().to_string()),
            "workspaceFolderBasename" => {
                return Ok(project()?
                    .file_name()
                    .unwrap_or_default()
                    .display()
                    .to_string());
            }
            "pathSeparator" | "/" => return Ok("/".into()),
            _ if name.starts_with("input:") => {
                // Whatever holds the marker then becomes a secret, which the owner sets later.
                self.secrets.push(INPUT_MARKER.into());
                return Ok(format!("${{{inner}}}"));
            }
            _ => name.strip_prefix("env:").unwrap_or(name),
        };
        if !is_variable_name(name) || default.is_some_and(|text| text.contains("${")) {
            bail!("it has a `${{...}}` that is not a plain variable");
        }
        // As in a shell, `:-` gives its default for an empty variable too.
        let value = (self.lookup)(name).filter(|value| !value.is_empty() || default.is_none());
        let value = value.or(default.map(String::from));
        let value = value
            .with_context(|| format!("the variable {name} is not set. Set it, and import again"))?;
        if is_secret_setting(name, &value) {
            self.secrets.push(value.as_str().into());
        }
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn expand(text: &str, value: &str) -> Result<String, String> {
        let lookup = |name: &str| (name == "A").then(|| value.to_owned());
        let (home, project) = (Path::new("/home/a"), Some(Path::new("/src/p")));
        Expander {
            home,
            project,
            lookup: &lookup,
            secrets: Vec::new(),
        }
        .expand(text)
        .map_err(|why| why.to_string())
    }

    #[test]
    fn each_form_has_its_value() {
        let text = "~/${A}${env:A}${/}${B:-b}${A:-no} $A ~ ${userHome} ${workspaceFolder} ${workspaceFolderBasename}";
        assert_eq!(
            expand(text, "a").unwrap(),
            "/home/a/aa/ba $A ~ /home/a /src/p p"
        );
        assert_eq!(expand("${A:-b}[${A}]", "").unwrap(), "b[]");
        assert!(expand("${B}", "").unwrap_err().contains("B is not set"));
        for odd in ["${A", "${command:x}", "${B:-${A}}", "${}"] {
            assert!(expand(odd, "a").is_err(), "{odd}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]
        #[test]
        fn a_value_arrives_as_it_is(value in "[~${}A:/é-]{0,12}", around in "[{}A:é-]{0,6}") {
            let expanded = expand(&format!("{around}${{A}}{around}"), &value);
            prop_assert_eq!(expanded, Ok(format!("{around}{value}{around}")));
        }
    }
}
