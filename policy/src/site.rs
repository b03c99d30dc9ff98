//! The facts about this machine that turn a rule into a launch.

use std::env;
use std::path::{Path, PathBuf};

use crate::network::Settings;
use crate::{Account, Places, SYSTEM_HOME, route};

#[derive(Clone)]
pub struct Site {
    pub places: Places,
    pub account: Account,
    /// Our own PATH, for rules that recorded none.
    pub path: Vec<PathBuf>,
    pub network: Settings,
    /// More of broker's own files than `places` holds, such as the service pair's socket.
    pub private: Vec<PathBuf>,
    /// Whether one of our own processes has a secret on its command line, as `broker up` may.
    pub secret_in_arguments: bool,
}

impl Site {
    pub fn new(places: Places, account: Account, network: Settings) -> Self {
        let path = env::var_os("PATH").unwrap_or_default();
        let path = env::split_paths(&path)
            .filter(|folder| folder.is_absolute())
            .collect();
        Self {
            places,
            account,
            path,
            network,
            private: Vec::new(),
            secret_in_arguments: false,
        }
    }

    pub fn expand(&self, path: &str) -> PathBuf {
        route::expand(path, &self.account.home)
    }

    pub fn resolve(&self, path: &str) -> Option<PathBuf> {
        route::resolve(path, &self.account.home)
    }

    /// Holds each server's home. Root's own state folder is usually closed to the servers' account.
    pub fn homes(&self) -> PathBuf {
        if self.account.can_reach(&self.places.state) {
            return self.places.state.join("homes");
        }
        // FNV-1a, spelled out because the name must be the same in every release.
        let bytes = self.places.state.as_os_str().as_encoded_bytes().iter();
        let hash = bytes.fold(0x811c_9dc5_u32, |hash, &byte| {
            (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
        });
        Path::new(SYSTEM_HOME).join(format!("homes-{hash:08x}"))
    }
}
