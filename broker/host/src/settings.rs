//! What the command line and `daemon.yaml` decided. It doesn't change while serving.

use glob::Pattern;

use crate::access::FileAccess;
use crate::config::Config;

pub struct Settings {
    /// The account that the tools run as.
    pub user: String,
    pub config: Config,
    pub files: FileAccess,
    /// `--allow`: the tools that may send requests or change more than files.
    pub allow: Vec<Pattern>,
    /// `--only`: the tools that are served. Empty means all.
    pub only: Vec<Pattern>,
}

impl Settings {
    /// Resources show much of what the tools do, so `--only` turns them all off.
    pub fn serves_resources(&self) -> bool {
        self.only.is_empty()
    }
}
