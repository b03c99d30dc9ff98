//! Comparing paths as a disk that ignores letter case would. Such disks are rare on Linux, but a
//! grant may be on one: a Windows drive, a memory card, or ext4 with `casefold`.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::path::Path;

use super::{ENDINGS, NAMES};

pub fn is_same(one: &OsStr, other: impl AsRef<OsStr>) -> bool {
    let other = other.as_ref();
    if one.is_ascii() && other.is_ascii() {
        return one.eq_ignore_ascii_case(other);
    }
    folded(one) == folded(other)
}

/// By way of upper case, so that letters such as `ſ` meet their plain forms.
pub fn folded(name: &OsStr) -> String {
    name.to_string_lossy().to_uppercase().to_lowercase()
}

pub fn is_among(name: &OsStr, names: &[&str]) -> bool {
    names.iter().any(|listed| is_same(name, listed))
}

/// Whether an entry of this name is protected in whichever folder it lies.
pub fn is_protected(name: &OsStr) -> bool {
    let name = match name.to_str() {
        Some(plain)
            if plain
                .bytes()
                .all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) =>
        {
            Cow::from(plain)
        }
        _ => folded(name).into(),
    };
    NAMES.contains(&&*name) || ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// What is left of `path` below `folder`, if it is that folder or lies in it.
pub fn below<'a>(path: &'a Path, folder: &Path) -> Option<&'a Path> {
    let mut rest = path.iter();
    for name in folder {
        if !is_same(rest.next()?, name) {
            return None;
        }
    }
    Some(rest.as_path())
}

pub fn is_within(path: &Path, folder: &Path) -> bool {
    below(path, folder).is_some()
}
