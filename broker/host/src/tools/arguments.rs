//! Kinds of argument that several tools take.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use glob::Pattern;

/// Whether `value` equals `filter`, or no filter was given.
pub fn passes_filter(filter: &Option<String>, value: &str) -> bool {
    filter.as_ref().is_none_or(|wanted| wanted == value)
}

/// A shell pattern. As in find(1), `[^` negates a class, and `**` is no different from `*`.
pub fn parse_glob(text: &str) -> Result<Pattern> {
    let mut characters: Vec<_> = text.replace("[^", "[!").chars().collect();
    characters.dedup_by(|a, b| *a == '*' && *b == '*');
    Pattern::new(&String::from_iter(characters)).map_err(|error| {
        anyhow!(
            "{text:?} is not a glob: {}. Write [[] for a plain [",
            error.msg
        )
    })
}

/// A `timeout` in seconds. Zero counts as unset.
pub fn parse_timeout(seconds: Option<f64>, default: f64) -> Result<Duration> {
    let seconds = seconds.filter(|&seconds| seconds != 0.0).unwrap_or(default);
    Duration::try_from_secs_f64(seconds).context("`timeout`")
}
