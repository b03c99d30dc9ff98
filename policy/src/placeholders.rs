//! Putting values into a rule's arguments, within the bounds that the rule sets for each.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::Placeholder;

/// Each placeholder's kind and value, by its name without the braces.
pub type Values<'a> = BTreeMap<&'a str, (&'a Placeholder, &'a str)>;

/// A value that the rule doesn't admit. No message quotes the value.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum PlaceholderError {
    #[error("the value for {{{key}}} must be one of {choices:?}")]
    NotAChoice { key: String, choices: Vec<String> },
    #[error("the value for {{{key}}} may not begin with `-`, which would make it an option")]
    LooksLikeOption { key: String },
    #[error("the value for {{{key}}} must be a path under {folder}")]
    OutsideFolder { key: String, folder: String },
}

/// The argument that `template` stands for. Braces that name no placeholder are plain text.
pub fn fill(
    template: &str,
    values: &Values,
    resolve: impl Fn(&str) -> Option<PathBuf>,
) -> Result<String, PlaceholderError> {
    // In `--root={DIR}/docs` the path is all that follows the `=`.
    let before_values = template.split('{').next().unwrap_or_default();
    let path_start = before_values.find('=').map_or(0, |sign| sign + 1);

    let mut used = Vec::new();
    let mut arg = substitute(template, |key| {
        let &(kind, value) = values.get(key)?;
        used.push((key.to_owned(), kind, value));
        Some(value)
    });

    for (key, kind, value) in used {
        if let Placeholder::OneOf(choices) = kind
            && !choices.iter().any(|choice| choice == value)
        {
            let choices = choices.clone();
            return Err(PlaceholderError::NotAChoice { key, choices });
        }
        // A password may begin with a dash, and the owner could have written any option into the rule.
        let is_owners = matches!(kind, Placeholder::Secret(_));
        if arg.starts_with('-') && !template.starts_with('-') && !is_owners {
            return Err(PlaceholderError::LooksLikeOption { key });
        }
        if let Placeholder::Under(folder) = kind {
            // The server gets the resolved path, so that it sees the very path that was checked.
            let is_inside =
                |path: &PathBuf| resolve(folder).is_some_and(|folder| path.starts_with(folder));
            let resolved = resolve(&arg[path_start..]).filter(is_inside);
            let Some(path) = resolved.as_deref().and_then(Path::to_str) else {
                let folder = folder.clone();
                return Err(PlaceholderError::OutsideFolder { key, folder });
            };
            arg.replace_range(path_start.., path);
        }
    }
    Ok(arg)
}

/// Replaces each `{NAME}` that `value_of` knows. This is one pass over the template, so a value is
/// never searched for placeholders itself.
pub fn substitute<'a>(template: &str, mut value_of: impl FnMut(&str) -> Option<&'a str>) -> String {
    let mut pieces = template.split('{');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        if let Some((key, rest)) = piece.split_once('}')
            && let Some(value) = value_of(key)
        {
            text.extend([value, rest]);
        } else {
            text.extend(["{", piece]);
        }
    }
    text
}
