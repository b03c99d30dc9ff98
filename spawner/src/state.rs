//! `state.json`: what the daemon is doing now, and whether there is a daemon at all.

use std::fs::{File, TryLockError};
use std::path::PathBuf;

use broker_ipc::ConnectionState;
use broker_policy::Places;
use broker_policy::files::{self, FileError};
use serde::{Deserialize, Serialize};

/// Times are RFC 3339. Readable by other accounts in a hardened install, so it quotes no server's output.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    pub connection_state: ConnectionState,
    pub backend_url: Option<String>,
    pub device_id: Option<String>,
    pub device_label: Option<String>,
    pub last_connected_at: Option<String>,
    pub last_error: Option<String>,
    /// Why the policy on disk is not the one in force.
    pub policy_error: Option<String>,
    pub pid: u32,
    /// What this kernel's sandbox leaves open.
    pub sandbox_gaps: Vec<String>,
    pub servers: Vec<ServerState>,
    pub generation: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ServerState {
    pub name: String,
    pub state: Activity,
    pub pid: Option<i32>,
    pub started_at: Option<String>,
    pub restarts: u32,
    /// The sandbox's mechanism, or `none`. Absent while there is no process.
    pub confinement: Option<String>,
    pub last_error: Option<String>,
    /// The policy refused it, or some of its pinned tools are withheld.
    pub awaits_approval: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    Starting,
    Running,
    Crashed,
}

impl State {
    /// What the last daemon wrote, which is history unless [`is_running`].
    pub fn load(places: &Places) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(places.live_state()).ok()?).ok()
    }
}

/// By a lock, which the kernel drops however the daemon ends. A process id could have been reused.
pub fn is_running(places: &Places) -> bool {
    File::open(beacon(places))
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

fn beacon(places: &Places) -> PathBuf {
    places.live_state().with_added_extension("alive")
}

/// The one writer of `state.json`.
pub(crate) struct Publisher {
    path: PathBuf,
    last: State,
    _locks: [File; 2],
}

impl Publisher {
    /// Fails if a daemon already uses these files.
    pub fn claim(places: &Places) -> crate::Result<Self> {
        let path = places.live_state();
        // Any account may hold the beacon, so what keeps out a second daemon is a private lock.
        let only = files::open_lock(&path)?;
        if only.try_lock().is_err() {
            let folder = places.config.display();
            return Err(format!("another broker is running with the files in {folder}: stop it, or set BROKER_HOME to another folder").into());
        }
        // The last daemon's "connected" must be gone before the beacon says that we are alive.
        let last = State {
            generation: State::load(places).map_or(0, |state| state.generation + 1),
            ..State::default()
        };
        // A full disk must not keep servers from running. `publish` is tried until there is room.
        if files::publish(&path, &serde_json::to_vec(&last)?, 0o644).is_err() && path.exists() {
            std::fs::remove_file(&path).map_err(FileError::io(&path))?;
        }
        files::publish(&beacon(places), b"", 0o644)?;
        let alive = File::open(beacon(places))?;
        alive.lock()?;
        Ok(Self {
            path,
            last,
            _locks: [only, alive],
        })
    }

    pub fn publish(&mut self, mut state: State) -> Result<(), FileError> {
        state.generation = self.last.generation;
        if state != self.last {
            state.generation += 1;
            files::publish(
                &self.path,
                &serde_json::to_vec_pretty(&state).expect("all keys are strings"),
                0o644,
            )?;
            self.last = state;
        }
        Ok(())
    }
}
