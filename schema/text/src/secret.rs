//! A value that must not reach a log or an error message by accident.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A token, a password, or the value of a server's variable.
///
/// It has no `Display`, and its `Debug` shows nothing of it, so a type that holds one can derive
/// `Debug` safely. Every use of the value is a call of [`expose`](Self::expose) or
/// [`into_exposed`](Self::into_exposed), which a reviewer can search for. It is serialized as the
/// plain value, because it has to reach the owner's private files and broker's other processes.
///
/// `==` is not constant-time. Check a credential that a peer presents by its hash.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret<T = String>(T);

impl<T> Secret<T> {
    pub const fn new(value: T) -> Self {
        Self(value)
    }

    pub fn expose(&self) -> &T {
        &self.0
    }

    pub fn into_exposed(self) -> T {
        self.0
    }
}

impl<T> From<T> for Secret<T> {
    fn from(value: T) -> Self {
        Self(value)
    }
}

impl From<&str> for Secret {
    fn from(value: &str) -> Self {
        Self(value.to_owned())
    }
}

impl<T> fmt::Debug for Secret<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("***")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_hidden_from_debug_and_stored_as_the_plain_value() {
        let secrets = vec![Secret::<String>::from("hunter2")];
        assert_eq!(format!("{secrets:?}"), "[***]");
        let stored = serde_json::to_string(&secrets).unwrap();
        assert_eq!(stored, r#"["hunter2"]"#);
        assert_eq!(
            serde_json::from_str::<Vec<Secret>>(&stored).unwrap(),
            secrets
        );
    }
}
