//! Which names a server and a variable may have.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

/// A server's name ends up in file names, URLs and suggested commands, so it has no character
/// that means something in any of them.
pub fn is_server_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
    (1..=64).contains(&name.len()) && name.bytes().all(is_allowed)
}

/// The name of an environment variable or of a placeholder. Some runtimes read variables with `.`
/// or `-` in their names, so this allows more than a shell does.
pub fn is_variable_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    (1..=128).contains(&name.len()) && name.bytes().all(is_allowed)
}

/// The names of the placeholders, such as `{API_KEY}`, in an argument that comes without a rule to list
/// them. Only capitals count, and not after `$`, since scripts and URL templates have braces too.
pub fn apparent_placeholders(arg: &str) -> Vec<&str> {
    let is_allowed = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_';
    let mut names = Vec::new();
    for (at, _) in arg.match_indices('{') {
        if let Some((name, _)) = arg[at + 1..].split_once(|c| !is_allowed(c))
            && arg[at + 1 + name.len()..].starts_with('}')
            && name.starts_with(|c: char| c.is_ascii_uppercase())
            && is_variable_name(name)
            && !arg[..at].ends_with('$')
        {
            names.push(name);
        }
    }
    names
}

/// How a backend names a user with whom a server is shared: 16 digits of lowercase hexadecimal. It becomes
/// part of a folder's name, on disks that may ignore case.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ColleagueId(String);

impl ColleagueId {
    pub fn parse(text: &str) -> Option<Self> {
        let is_digit = |byte: u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        (text.len() == 16 && text.bytes().all(is_digit)).then(|| Self(text.into()))
    }

    /// The name of their home for `server`, beside the owner's. No server's name has an `@`.
    pub fn home_name(&self, server: &str) -> String {
        format!("{server}@{}", self.0)
    }

    /// The reverse of [`Self::home_name`].
    pub fn of_home(folder: &str, server: &str) -> Option<Self> {
        Self::parse(folder.strip_prefix(server)?.strip_prefix('@')?)
    }
}

/// A name that has passed [`is_server_name`], and so is safe to use as part of a file's name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ServerName(String);

/// It doesn't quote the name, which could hold anything.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct InvalidServerName;

impl fmt::Display for InvalidServerName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a name is 1 to 64 letters, digits and `-`")
    }
}

impl std::error::Error for InvalidServerName {}

impl TryFrom<String> for ServerName {
    type Error = InvalidServerName;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        if is_server_name(&name) {
            Ok(Self(name))
        } else {
            Err(InvalidServerName)
        }
    }
}

impl std::str::FromStr for ServerName {
    type Err = InvalidServerName;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        name.to_owned().try_into()
    }
}

impl Deref for ServerName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for ServerName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ServerName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_capitals_in_braces_look_like_a_placeholder() {
        assert_eq!(apparent_placeholders("{{A}}:{KEY_2}é{"), ["A", "KEY_2"]);
        for text in ["${HOME}", "{path}", "{}", "a{2}", r#"{"A":1}"#, "{A"] {
            assert!(apparent_placeholders(text).is_empty(), "{text}");
        }
    }

    #[test]
    fn a_server_name_cannot_be_a_path_however_it_is_made() {
        for name in ["", "..", "a/b", "a b", "a_b", "é", &"a".repeat(65)] {
            assert_eq!(name.parse::<ServerName>(), Err(InvalidServerName));
            assert!(serde_json::from_value::<ServerName>(name.into()).is_err());
        }
        for name in ["files-2", &"A".repeat(64)] {
            assert_eq!(&*name.parse::<ServerName>().unwrap(), name);
        }
    }

    #[test]
    fn a_variable_name_cannot_hold_a_value() {
        assert!(is_variable_name("spring.profiles-active_1"));
        for name in ["", "A=b", "A\0", "A B", &"A".repeat(129)] {
            assert!(!is_variable_name(name), "{name:?}");
        }
    }
}
