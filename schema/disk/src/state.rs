//! `state.json`: what the daemon is doing now, and whether there is a daemon at all.

use std::fs::{self, File, TryLockError};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Places;
use crate::files::{self, FileError};

/// Other accounts can read this in a hardened install, so of a server's output it quotes at most a
/// path that was denied. Times are RFC 3339.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DaemonState {
    pub connection_state: ConnectionState,
    pub backend_url: Option<String>,
    pub device_id: Option<String>,
    pub device_label: Option<String>,
    pub last_connected_at: Option<String>,
    pub last_error: Option<String>,
    /// Why the policy on disk is not the one in force.
    pub policy_error: Option<String>,
    /// Why a log is losing lines.
    pub log_error: Option<String>,
    pub pid: u32,
    /// What this kernel's sandbox leaves open.
    pub sandbox_gaps: Vec<String>,
    pub servers: Vec<ServerState>,
    /// Those that the backend no longer wants, and whose process has yet to end.
    pub stopping: Vec<ServerState>,
    /// Goes up with every change, so that a reader can wait for the next.
    pub generation: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConnectionState {
    #[default]
    Starting,
    Connected,
    Reconnecting,
    /// There is no credential, or the backend has rejected it.
    NeedsReauth,
    /// The backend speaks another version of the tunnel protocol.
    NeedsUpgrade,
    /// A setting that the connection needs can't be used, such as a CA file that can't be read.
    BadSettings,
}

/// Which device this is, and of which backend.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub backend_url: String,
    pub installation: String,
    pub device_id: String,
    pub device_label: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ServerState {
    pub name: String,
    pub state: Activity,
    /// Like `started_at`, that of its oldest instance.
    pub pid: Option<i32>,
    pub started_at: Option<String>,
    pub restarts: u32,
    /// The sandbox's mechanism, or `none`. Absent while there is no process.
    pub confinement: Option<String>,
    pub last_error: Option<String>,
    /// The policy refused it, or some of its pinned tools are withheld.
    pub awaits_approval: bool,
    #[serde(default)]
    pub disabled: bool,
    /// Its processes, oldest first.
    #[serde(default)]
    pub instances: Vec<InstanceState>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct InstanceState {
    /// The spawner's id for the process, which is never reused.
    pub id: u64,
    pub pid: i32,
    pub started_at: String,
    /// As the backend names it. Absent for a process that is no one client's.
    pub client: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    /// It has no process, and gets one when a client calls it.
    Idle,
    Starting,
    Running,
    Crashed,
}

impl DaemonState {
    /// What the last daemon wrote. It describes the present only if [`is_running`].
    pub fn load(places: &Places) -> Option<Self> {
        serde_json::from_slice(&fs::read(places.live_state()).ok()?).ok()
    }
}

/// Whether a daemon is using these files. It is told by a lock, which the kernel releases however
/// the daemon ends. A process id could have been given to another process since.
pub fn is_running(places: &Places) -> bool {
    let Ok(file) = File::open(liveness_file(places)) else {
        return false;
    };
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
}

/// An empty file that any account can open, and that the daemon keeps locked.
fn liveness_file(places: &Places) -> PathBuf {
    places.live_state().with_added_extension("alive")
}

#[derive(Debug, thiserror::Error)]
pub enum ClaimError {
    #[error("another broker is running with the files in {}: stop it, or set BROKER_HOME to another folder", .0.display())]
    Taken(PathBuf),
    #[error(transparent)]
    File(#[from] FileError),
}

/// The only writer of `state.json`. While it exists, [`is_running`] is true.
pub struct Publisher {
    path: PathBuf,
    published: DaemonState,
    _locks: [File; 2],
}

impl Publisher {
    /// Fails if a daemon already uses these files.
    pub fn claim(places: &Places) -> Result<Self, ClaimError> {
        let path = places.live_state();
        // Any account could lock the liveness file and so keep us from starting. A second daemon
        // is therefore kept out by another lock, on a file that only the owner can open.
        let exclusive = files::open_lock(&path)?;
        if exclusive.try_lock().is_err() {
            return Err(ClaimError::Taken(places.config.clone()));
        }

        // The last daemon's "connected" must be gone before anyone can see that a daemon is alive.
        // A full disk must not keep servers from running, so removing the file will do.
        let published = DaemonState {
            generation: DaemonState::load(places).map_or(0, |state| state.generation + 1),
            ..DaemonState::default()
        };
        if write(&path, &published).is_err() && path.exists() {
            fs::remove_file(&path).map_err(FileError::io(&path))?;
        }

        // The file is made anew, since another account may hold a lock on the old one.
        let liveness_path = liveness_file(places);
        files::replace_unsynced(&liveness_path, b"", 0o644)?;
        let liveness = File::open(&liveness_path).map_err(FileError::io(&liveness_path))?;
        liveness.lock().map_err(FileError::io(&liveness_path))?;
        Ok(Self {
            path,
            published,
            _locks: [exclusive, liveness],
        })
    }

    /// Writes `state` under the next generation, unless nothing in it has changed.
    pub fn publish(&mut self, mut state: DaemonState) -> Result<(), FileError> {
        state.generation = self.published.generation;
        if state != self.published {
            state.generation += 1;
            write(&self.path, &state)?;
            self.published = state;
        }
        Ok(())
    }
}

fn write(path: &std::path::Path, state: &DaemonState) -> Result<(), FileError> {
    let json = serde_json::to_vec_pretty(state).expect("all keys are strings");
    files::replace_unsynced(path, &json, 0o644)
}
