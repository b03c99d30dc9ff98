//! `broker up` as `ctl` sees it: whether it runs, where it serves, and how to ask its gateway.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use broker_disk::state::{self, ConnectionState, DaemonState};
use broker_disk::stored::VersionedFile;
use broker_disk::{Places, files};
use broker_gateway::local::{DEVICE, client_token, device_key_file};
use broker_text::Secret;
use serde::{Deserialize, Serialize};

use crate::backend::credential::CredentialKind;
pub use crate::backend::status::{ServerState, ServerStatus, Status};
use crate::backend::{Api, Credential};
use crate::installation::Installation;
use crate::service::{Daemon, Manager, Scope};

pub const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7878);

/// What to tell an owner whose `broker up` is not running.
pub(crate) const HOW_TO_START: &str =
    "Start it with `broker ctl install --local`, or with `broker up` in a terminal";

/// How long a service that has just been installed may take to serve.
const START_TIME: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// `service.json`: what `install --local` was last given, which a later install keeps.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ServiceSettings {
    pub listen: Option<SocketAddr>,
    pub call_timeout: Option<u32>,
}

impl VersionedFile for ServiceSettings {}

pub(crate) struct Local<'a> {
    installation: &'a Installation,
    /// The files of its daemon, some of which differ from those of the daemon for a backend.
    pub places: Places,
}

impl<'a> Local<'a> {
    pub fn of(installation: &'a Installation) -> Self {
        Self {
            installation,
            places: installation.places.of_local_daemon(),
        }
    }

    pub fn is_running(&self) -> bool {
        state::is_running(&self.places)
    }

    pub fn has_service(&self) -> bool {
        self.installation.hardened.is_none()
            && Manager::NATIVE.is_installed(Scope::User, Daemon::LOCAL)
    }

    /// Whether it runs, or is meant to.
    pub fn is_in_use(&self) -> bool {
        self.is_running() || self.has_service()
    }

    /// Whether it is in use, and no daemon for a backend is. Its owner then has no need of a login.
    pub fn is_alone(&self) -> bool {
        self.is_in_use()
            && !self.installation.has_services()
            && !state::is_running(&self.installation.places)
    }

    pub fn settings_file(&self) -> PathBuf {
        self.places.local().join("service.json")
    }

    /// Its gateway's origin, if its daemon is connected there now.
    pub fn live_origin(&self) -> Option<String> {
        if !self.is_running() {
            return None;
        }
        let state = DaemonState::load(&self.places)?;
        let is_connected = state.connection_state == ConnectionState::Connected;
        state.backend_url.filter(|_| is_connected)
    }

    /// As [`Self::live_origin`], but waits up to [`START_TIME`] for a `broker up` that is starting.
    pub fn wait_for_origin(&self) -> Option<String> {
        let deadline = Instant::now() + START_TIME;
        loop {
            let origin = self.live_origin();
            if origin.is_some() || !self.is_in_use() || Instant::now() > deadline {
                return origin;
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// The endpoint for clients: where it serves now, or else where it will.
    pub fn url(&self) -> Result<String> {
        let state = self.is_running().then(|| DaemonState::load(&self.places));
        if let Some(origin) = state.flatten().and_then(|state| state.backend_url) {
            return Ok(format!("{origin}/mcp"));
        }
        let address = ServiceSettings::load(&self.settings_file())?.listen;
        Ok(format!("http://{}/mcp", address.unwrap_or(DEFAULT_ADDRESS)))
    }

    /// Its gateway, to be asked as its device. `None` unless it is there to answer.
    pub fn device_api(&self) -> Result<Option<Api>> {
        self.api(|data| Ok(files::read_text(&device_key_file(data))?.trim().into()))
    }

    /// Likewise, to be asked as a client.
    pub fn client_api(&self) -> Result<Option<Api>> {
        self.api(client_token)
    }

    /// While our gateway is down any program may have its port, so no credential is sent then.
    fn api(&self, token_in: fn(&Path) -> Result<Secret>) -> Result<Option<Api>> {
        let Some(origin) = self.live_origin() else {
            return Ok(None);
        };
        let credential = Credential {
            origin: origin.parse()?,
            kind: CredentialKind::ApiKey,
            token: token_in(&self.places.gateway())?,
            secret_key: None,
            device_id: DEVICE.into(),
        };
        Api::new(credential, self.installation).map(Some)
    }
}
