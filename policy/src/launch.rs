//! Exactly what will run, and what it can reach.
#![forbid(unsafe_code)]

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::reach::Area;
use crate::{Account, Tools, Variables};

/// What a keeper starts. Only a [`Planner`](crate::Planner) makes one. It holds secrets, so it has no `Debug`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Launch {
    pub name: String,
    pub program: PathBuf,
    pub args: Vec<String>,
    pub env: Variables,
    pub home: PathBuf,
    pub working_dir: PathBuf,
    pub account: Account,
    /// Absent only with `sandbox = false`.
    pub grant: Option<Grant>,
    pub tools: Option<Tools>,
    /// Values to mask wherever the server repeats them.
    pub secrets: Vec<String>,
}

/// All that a confined process can reach.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    /// May be read and run.
    pub read: Vec<Area>,
    pub write: Vec<Area>,
    pub network: bool,
    pub sockets: Vec<PathBuf>,
    /// The links on the way to these, which must stay visible.
    pub links: Vec<PathBuf>,
}
