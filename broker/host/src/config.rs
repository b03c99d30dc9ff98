//! mcpd's `daemon.yaml`, of which only the timeouts and logging count.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use broker_disk::files;
use broker_text::host_tools::other_spelling;
use serde::Deserialize;

use crate::access::expand_tilde;
use crate::log::Logging;

const DEFAULT_SECONDS: u32 = 30;

/// A section may be absent, or null: YAML reads one whose lines are all commented out as null. That
/// is why each tool's section is an `Option` too.
#[derive(Default, Deserialize)]
pub struct Config {
    worker: Option<Section>,
    tools: Option<BTreeMap<String, Option<Section>>>,
    logging: Option<Logging>,
}

#[derive(Deserialize)]
struct Section {
    timeout_seconds: Option<u32>,
}

impl Config {
    /// Reads `daemon.yaml` from `folder`, else from `MCPD_CONFIG_DIR`, else from `./configs`. Only in
    /// the last may it be missing.
    pub fn load(folder: Option<PathBuf>, home: &Path) -> anyhow::Result<Self> {
        let from_env = || std::env::var_os("MCPD_CONFIG_DIR").filter(|folder| !folder.is_empty());
        let named = folder
            .or_else(|| from_env().map(PathBuf::from))
            .map(|folder| expand_tilde(&folder, home));
        let path = named
            .as_deref()
            .unwrap_or("configs".as_ref())
            .join("daemon.yaml");
        if !path.is_file() {
            ensure!(
                named.is_none(),
                "{} is not there: check --config-dir or MCPD_CONFIG_DIR",
                path.display()
            );
            return Ok(Self::default());
        }
        let config: Option<Self> = serde_norway::from_str(&files::read_text(&path)?)
            .with_context(|| path.display().to_string())?;
        Ok(config.unwrap_or_default())
    }

    /// The tool's own timeout, else the worker's, else the default. Zero counts as unset.
    pub fn timeout(&self, tool: &str) -> Duration {
        let seconds = |section: &Option<Section>| {
            section
                .as_ref()?
                .timeout_seconds
                .filter(|&seconds| seconds > 0)
        };
        let named = |name: &str| seconds(self.tools.as_ref()?.get(name)?);
        let own = named(tool).or_else(|| named(&other_spelling(tool)?));
        let seconds = own.or(seconds(&self.worker)).unwrap_or(DEFAULT_SECONDS);
        Duration::from_secs(seconds.into())
    }

    pub fn logging(&self) -> Logging {
        self.logging.unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tools_own_timeout_beats_the_workers_and_zero_means_unset() {
        let text = "port: 1\nworker: {timeout_seconds: 7}\ntools:\n  a: {timeout_seconds: 300}\n  b: {timeout_seconds: 0}\n  c:\nlogging:\n";
        let config: Config = serde_norway::from_str(text).unwrap();
        assert_eq!(
            ["a", "b", "c", "d"].map(|tool| config.timeout(tool).as_secs()),
            [300, 7, 7, 7]
        );
        assert_eq!(Config::default().timeout("a").as_secs(), 30);
    }
}
