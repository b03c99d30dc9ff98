//! Which of the values in a command line or an environment belong in the secret store.
//!
//! `broker_text::secrets` judges names and values by their look. This adds what only a command line
//! needs: a file's path is no secret, however random it looks, and neither is a switch.

use std::path::Path;

use broker_text::secrets::{is_secret_name, is_secret_value};

/// Whether `value` shows by its own look that it is, or holds, a secret.
pub fn looks_secret(value: &str) -> bool {
    !is_path(value) && is_secret_value(value)
}

/// Whether `value`, given to the variable or option `name`, is a secret.
pub fn is_secret_setting(name: &str, value: &str) -> bool {
    let is_switch = ["", "true", "false", "0", "1"].contains(&value);
    !is_path(value) && (is_secret_value(value) || (is_secret_name(name) && !is_switch))
}

/// A base64 secret can begin with a slash too, so an absolute path must begin with a real folder.
pub fn is_path(value: &str) -> bool {
    let top_folder = Path::new(value)
        .ancestors()
        .filter(|above| above.parent().is_some())
        .last();
    value.starts_with("~/") || (value.starts_with('/') && top_folder.is_some_and(Path::exists))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_or_a_switch_is_no_secret() {
        assert!(!looks_secret("/tmp/a1b2c3d4e5f6a7b8c9d0e1f2"));
        assert!(looks_secret("/a1b2c3d4e5f6a7b8c9d0e1f2/x"));
        for value in ["true", "0", "", "~/key.pem", "/tmp/key.pem"] {
            assert!(!is_secret_setting("API_KEY", value), "{value}");
        }
        assert!(is_secret_setting("API_KEY", "plain"));
        assert!(!is_secret_setting("REGION", "plain"));
    }
}
