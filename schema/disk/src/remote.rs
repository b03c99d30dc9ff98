//! What the policy, `broker ctl` and a remote server's bridge have to agree on.
//!
//! A rule with a `url` runs `broker connect` in a sandbox, as the bridge to that server. Its settings
//! come in variables, since any account can read a process's arguments.

use std::path::{Path, PathBuf};

use broker_text::Secret;
use serde::{Deserialize, Serialize};

use crate::SecretVariables;

/// The subcommand of `broker connect` that the rule runs.
pub const SUBCOMMAND: &str = "for-rule";
/// The variable that holds a [`RemoteServer`], as JSON.
pub const SERVER_VARIABLE: &str = "BROKER_REMOTE";
/// The variable that names the rule's private home, which `HOME` doesn't without a sandbox.
pub const HOME_VARIABLE: &str = "BROKER_PRIVATE_HOME";
/// The owner's secret in which `server login` saves its outcome, and the variable that passes it on.
pub const LOGIN_SECRET: &str = "BROKER_LOGIN";
/// The folder of the rule's private home that has a [`LoginFolder`] for each login.
pub const LOGINS_FOLDER: &str = ".logins";

/// A rule's `url` and `headers`, with their secrets filled in.
#[derive(Debug, Serialize, Deserialize)]
pub struct RemoteServer {
    /// The rule's name.
    pub name: String,
    pub url: Secret,
    pub headers: SecretVariables,
}

impl RemoteServer {
    pub fn to_variable(&self) -> Secret {
        Secret::new(serde_json::to_string(self).expect("all keys are strings"))
    }
}

/// Why a bridge can't go on without the rule's owner.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Need {
    Login,
    /// The server has refused the rule's `Authorization` header.
    Key,
    /// A page, which the server's log names, waits for their consent.
    Consent,
}

impl Need {
    pub const ALL: [Self; 3] = [Self::Login, Self::Key, Self::Consent];
}

/// What the processes of one rule share about one login. A new login gets a new folder, so that a
/// process which still has the old one can't disturb it.
///
/// A bridge controls all that is in here, links included. Nothing outside its sandbox opens these files.
#[derive(Debug, Clone)]
pub struct LoginFolder(PathBuf);

impl LoginFolder {
    /// `login` is the login's id, if there is a login.
    pub fn new(private_home: &Path, login: Option<u64>) -> Self {
        let name = login.map_or("none".into(), |id| format!("{id:016x}"));
        Self(private_home.join(LOGINS_FOLDER).join(name))
    }

    /// The latest OAuth tokens.
    pub fn tokens(&self) -> PathBuf {
        self.0.join("tokens.json")
    }

    /// An empty file, which exists while the bridge has this need.
    pub fn mark(&self, need: Need) -> PathBuf {
        self.0.join(match need {
            Need::Login => "needs-login",
            Need::Key => "needs-key",
            Need::Consent => "needs-consent",
        })
    }

    pub fn need(&self) -> Option<Need> {
        let is_marked = |need: &Need| self.mark(*need).symlink_metadata().is_ok();
        Need::ALL.into_iter().find(is_marked)
    }
}
