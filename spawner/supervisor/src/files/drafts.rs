//! A careful program replaces a file by writing a draft beside it and renaming that. So a write grant
//! of a file covers the names that such drafts have.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

/// Shorter numbers are those of rotated logs and backups.
const MIN_DIGITS: usize = 5;
/// A draft lasts for a moment, so few are in use at once.
const MAX_REMEMBERED: usize = 256;

#[derive(Default)]
pub struct Drafts {
    /// The latest that the server has made.
    own: VecDeque<PathBuf>,
}

impl Drafts {
    /// Whether `path` is named like `a.json.7f3a.tmp`, `.a.json.tmp-12` or `a.json.1734912`, for the
    /// `granted` file `a.json` beside it. The owner's backup may have a name of the last kind, with a
    /// date. So such a file that exists counts only if the server has made it.
    pub fn covers(&self, granted: &Path, path: &Path) -> bool {
        let Some(ending) = ending(granted, path) else {
            return false;
        };
        let is_number =
            ending.len() >= MIN_DIGITS && ending.bytes().all(|byte| byte.is_ascii_digit());
        let is_draft = if is_number {
            path.symlink_metadata().is_err() || self.own.iter().any(|own| own == path)
        } else {
            // No program takes a file with such an ending for its settings or code. `tmpl` is a template.
            (ending.starts_with("tmp") && ending != "tmpl") || ending == "temp"
        };
        is_draft && !granted.is_dir()
    }

    pub fn note_new(&mut self, path: &Path) {
        if self.own.len() == MAX_REMEMBERED {
            self.own.pop_front();
        }
        self.own.push_back(path.into());
    }
}

/// What follows the last dot, if `path` lies beside `granted` and has its name with more after a dot.
fn ending<'a>(granted: &Path, path: &'a Path) -> Option<&'a str> {
    if path.parent() != granted.parent() {
        return None;
    }
    let file = granted.file_name()?.to_str()?;
    let name = path.file_name()?.to_str()?;
    let suffix = name
        .strip_prefix(file)
        .or_else(|| name.strip_prefix('.')?.strip_prefix(file))?;
    suffix.strip_prefix('.')?.rsplit('.').next()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_temporary_name_of_that_very_file_is_its_draft() {
        let is_draft = |path: &str| {
            let path = Path::new("/absent").join(path);
            Drafts::default().covers("/absent/a.json".as_ref(), &path)
        };
        for name in ["a.json.7f3a.tmp", ".a.json.tmp-12", "a.json.1734912"] {
            assert!(is_draft(name), "{name}");
        }
        for name in [
            "a.json.1",
            "a.json.tmpl",
            "a.json.tmp.py",
            "a.jsonl.tmp",
            "b.tmp",
            "in/a.json.tmp",
        ] {
            assert!(!is_draft(name), "{name}");
        }
    }
}
