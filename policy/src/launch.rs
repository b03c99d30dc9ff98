//! Exactly what will run, and what it can reach.

use std::ops::Deref;
use std::path::PathBuf;

use broker_disk::SecretVariables;
use broker_sandbox::{Account, Grant};
use broker_text::Secret;
use broker_text::name::ServerName;
use serde::{Deserialize, Serialize};

use crate::{Furnishings, Tools};

/// The only thing that the spawner will start. Only a [`Planner`](crate::Planner) can make one.
///
/// Anyone can read it:
///
/// ```
/// fn is_sandboxed(launch: broker_policy::Launch) -> bool { launch.grant.is_some() }
/// ```
///
/// Nobody can change it, or make one from details of their own:
///
/// ```compile_fail
/// fn unsandbox(mut launch: broker_policy::Launch) { launch.grant = None; }
/// ```
///
/// ```compile_fail
/// fn forge(details: broker_policy::LaunchDetails) { broker_policy::Launch(details); }
/// ```
#[derive(Debug, PartialEq)]
pub struct Launch(pub(crate) LaunchDetails);

impl Deref for Launch {
    type Target = LaunchDetails;

    fn deref(&self) -> &LaunchDetails {
        &self.0
    }
}

/// The content of a [`Launch`], in the form in which the spawner sends it to a keeper.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LaunchDetails {
    pub name: ServerName,
    pub program: PathBuf,
    /// With the placeholders filled in, some of them perhaps by secrets.
    pub args: Secret<Vec<String>>,
    /// The whole environment.
    pub env: SecretVariables,
    /// The server's private home folder, which need not exist yet.
    pub home: PathBuf,
    pub furnishings: Furnishings,
    pub working_dir: PathBuf,
    pub account: Account,
    /// Absent only with `sandbox = false`.
    pub grant: Option<Grant>,
    pub tools: Option<Tools>,
    /// The values to mask wherever the server prints them.
    pub secrets: Vec<Secret>,
}
