//! A careful program replaces a file by writing a draft beside it and renaming that. So a write grant
//! of a file covers the names that such drafts have.

use std::path::Path;

/// Shorter numbers are those of rotated logs and backups.
const MIN_DIGITS: usize = 5;

/// Whether `path` is named like `a.json.7f3a.tmp`, `.a.json.tmp-12` or `a.json.1734912`, for the
/// `granted` file `a.json` beside it.
pub fn is_draft_of(granted: &Path, path: &Path) -> bool {
    let suffix = || {
        let file = granted.file_name()?.to_str()?;
        let name = path.file_name()?.to_str()?;
        name.strip_prefix(file)
            .or_else(|| name.strip_prefix('.')?.strip_prefix(file))
    };
    path.parent() == granted.parent() && suffix().is_some_and(is_temporary) && !granted.is_dir()
}

/// No program takes a file with such an ending for its settings or code.
fn is_temporary(suffix: &str) -> bool {
    let Some(suffix) = suffix.strip_prefix('.') else {
        return false;
    };
    let ending = suffix.rsplit('.').next().unwrap_or(suffix);
    let is_number = ending.len() >= MIN_DIGITS && ending.bytes().all(|byte| byte.is_ascii_digit());
    is_number || ending.starts_with("tmp") || ending == "temp"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_temporary_name_of_that_very_file_is_its_draft() {
        let is_draft =
            |path: &str| is_draft_of("/absent/a.json".as_ref(), &Path::new("/absent").join(path));
        for name in ["a.json.7f3a.tmp", ".a.json.tmp-12", "a.json.1734912"] {
            assert!(is_draft(name), "{name}");
        }
        for name in [
            "a.json.1",
            "a.json.tmp.py",
            "a.jsonl.tmp",
            "b.tmp",
            "in/a.json.tmp",
        ] {
            assert!(!is_draft(name), "{name}");
        }
    }
}
