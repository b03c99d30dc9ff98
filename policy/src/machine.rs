//! The facts about this machine that turn a rule into a launch.

use std::env;
use std::path::{Path, PathBuf};

use broker_disk::network::Settings;
use broker_disk::{Places, SYSTEM_HOME, paths};
use broker_sandbox::Account;

#[derive(Clone)]
pub struct Machine {
    pub places: Places,
    /// Whom servers run as.
    pub account: Account,
    /// Our own PATH, for rules that have no `path`.
    pub path: Vec<PathBuf>,
    pub network: Settings,
    /// Files of broker's own that lie outside `places`, such as the socket between the services.
    pub private: Vec<PathBuf>,
}

impl Machine {
    pub fn new(places: Places, account: Account, network: Settings) -> Self {
        let path = env::var_os("PATH").unwrap_or_default();
        Self {
            places,
            account,
            path: env::split_paths(&path)
                .filter(|folder| folder.is_absolute())
                .collect(),
            network,
            private: Vec::new(),
        }
    }

    /// Replaces a leading `~` with the home of the servers' account.
    pub fn expand(&self, path: &str) -> PathBuf {
        paths::expand(path, &self.account.home)
    }

    /// Where a path in a rule really leads. `None` if it is relative, or a loop of links.
    pub fn resolve(&self, path: &str) -> Option<PathBuf> {
        paths::resolve(path, &self.account.home)
    }

    /// The folder that holds each server's private home.
    pub fn homes(&self) -> PathBuf {
        if self.account.can_reach(&self.places.state) {
            return self.places.state.join("homes");
        }
        // Root's own state folder is usually closed to the servers' account. The homes then go to a
        // system folder, named after the state folder so that two installations don't share it.
        let hash = fnv1a(self.places.state.as_os_str().as_encoded_bytes());
        Path::new(SYSTEM_HOME).join(format!("homes-{hash:08x}"))
    }
}

/// The standard library's hash may change between releases, and a folder's name must not.
fn fnv1a(bytes: &[u8]) -> u32 {
    let step = |hash: u32, &byte: &u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    bytes.iter().fold(0x811c_9dc5, step)
}
