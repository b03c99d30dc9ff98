//! Where broker keeps its files.

use std::path::{Path, PathBuf};
use std::{env, io};

use broker_text::name::ServerName;
use serde::{Deserialize, Serialize};

/// Where `install --hardened` puts everything: the `BROKER_HOME` of the system services.
pub const SYSTEM_HOME: &str = "/var/lib/broker";

/// The three folders that hold all of one installation's files.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Places {
    /// `config.toml`, `policy.toml`, `network.toml` and `state.json`.
    pub config: PathBuf,
    /// Stored values, servers' homes and the gateway's data.
    pub state: PathBuf,
    pub logs: PathBuf,
    /// Whether the daemon in question is that of `broker up`: see [`Self::of_local_daemon`].
    pub is_local: bool,
}

impl Places {
    /// Under `BROKER_HOME` if that is set, else in the platform's folders for this user.
    pub fn from_env() -> io::Result<Self> {
        if let Some(top) = env::var_os("BROKER_HOME").filter(|top| !top.is_empty()) {
            return Ok(Self::under(&std::path::absolute(top)?));
        }
        let home = env::home_dir().filter(|home| home.is_absolute());
        let home = home
            .ok_or_else(|| io::Error::other("no home folder is known: set HOME or BROKER_HOME"))?;
        Ok(Self::in_home(&home))
    }

    /// The layout that `BROKER_HOME` gives.
    pub fn under(top: &Path) -> Self {
        Self {
            config: top.into(),
            state: top.join("state"),
            logs: top.join("logs"),
            is_local: false,
        }
    }

    /// `XDG_*` variables are not consulted: a service and a shell must agree, and only the shell has them.
    pub fn in_home(home: &Path) -> Self {
        let (state, logs) = if cfg!(target_os = "macos") {
            ("Library/Application Support/broker", "Library/Logs/broker")
        } else {
            (".local/state/broker", ".local/state/broker/logs")
        };
        Self {
            config: home.join(".config/broker"),
            state: home.join(state),
            logs: home.join(logs),
            is_local: false,
        }
    }

    pub fn system() -> Self {
        Self::under(Path::new(SYSTEM_HOME))
    }

    /// The same installation, for the daemon of `broker up`. That one can run beside a daemon that is
    /// logged in to a backend, so the files that only one daemon may write are its own. The two share
    /// the rules, secrets, pins, servers' homes and logs.
    pub fn of_local_daemon(&self) -> Self {
        Self {
            is_local: true,
            ..self.clone()
        }
    }

    /// Holds what belongs to `broker up` alone.
    pub fn local(&self) -> PathBuf {
        self.state.join("local")
    }

    /// Holds a folder for each client that has our entry, with its token and the backups of its settings.
    pub fn clients(&self) -> PathBuf {
        self.state.join("clients")
    }

    /// Holds the backups of clients' settings that could not be put back whole. Only the owner deletes them.
    pub fn kept_backups(&self) -> PathBuf {
        self.state.join("kept-backups")
    }

    /// A file that each daemon has for itself. That of the logged-in daemon is in `folder`.
    fn per_daemon(&self, folder: &Path, name: &str) -> PathBuf {
        if self.is_local {
            self.local().join(name)
        } else {
            folder.join(name)
        }
    }

    /// The files that decide where tunneld connects. `broker up` gives it a credential of its own.
    pub fn connection_files(&self) -> Vec<PathBuf> {
        if self.is_local {
            vec![self.network()]
        } else {
            vec![self.credential(), self.network()]
        }
    }

    pub fn credential(&self) -> PathBuf {
        self.config.join("config.toml")
    }

    pub fn policy(&self) -> PathBuf {
        self.config.join("policy.toml")
    }

    pub fn network(&self) -> PathBuf {
        self.config.join("network.toml")
    }

    /// What the daemon is doing now: see [`crate::state`].
    pub fn live_state(&self) -> PathBuf {
        self.per_daemon(&self.config, "state.json")
    }

    pub fn gateway(&self) -> PathBuf {
        self.state.join("gateway")
    }

    /// What the backend sent: variables and placeholder values.
    pub fn values(&self) -> PathBuf {
        self.per_daemon(&self.state, "values.json")
    }

    /// What the owner set, which the backend can neither read nor change.
    pub fn secrets(&self) -> PathBuf {
        self.state.join("secrets.json")
    }

    /// The rule for the command given to `broker up`, for as long as that runs.
    pub fn temporary_rule(&self) -> PathBuf {
        self.state.join("guest.json")
    }

    /// Refused servers that wait for approval.
    pub fn pending(&self) -> PathBuf {
        self.per_daemon(&self.state, "pending.json")
    }

    /// Each server's revision, by which the backend knows whether its stored lists still hold.
    pub fn revisions(&self) -> PathBuf {
        self.per_daemon(&self.state, "revisions.json")
    }

    /// Holds `NAME.json`, the pinned tool definitions of each server.
    pub fn pins(&self) -> PathBuf {
        self.state.join("pins")
    }

    pub fn server_pins(&self, server: &ServerName) -> PathBuf {
        self.pins().join(format!("{server}.json"))
    }

    /// What the server's sandbox has denied it.
    pub fn server_denials(&self, server: &ServerName) -> PathBuf {
        self.state.join(format!("denials/{server}.json"))
    }

    /// An empty file here, named for a server, asks the spawner to restart that server.
    pub fn restarts(&self) -> PathBuf {
        self.per_daemon(&self.state, "restart")
    }

    /// See [`crate::trace`].
    pub fn traces(&self) -> PathBuf {
        self.per_daemon(&self.state, "trace")
    }

    /// See [`crate::stop_marks`].
    pub fn stop_marks(&self) -> PathBuf {
        self.state.join("stopped")
    }

    pub fn daemon_log(&self) -> PathBuf {
        self.logs.join("daemon.log")
    }

    pub fn audit_log(&self) -> PathBuf {
        self.logs.join("audit.log")
    }

    pub fn calls_log(&self) -> PathBuf {
        self.logs.join("calls.log")
    }

    pub fn changes_log(&self) -> PathBuf {
        self.logs.join("changes.log")
    }

    pub fn server_log(&self, server: &ServerName) -> PathBuf {
        self.logs.join(format!("child-{server}.log"))
    }

    /// The folders that no server and no host tool may reach.
    pub fn private(&self) -> [&Path; 3] {
        [&self.config, &self.state, &self.logs]
    }
}

/// Another of broker's three programs. They are installed side by side, and never looked up on PATH.
pub fn sibling(name: &str) -> io::Result<PathBuf> {
    let path = env::current_exe()?.canonicalize()?.with_file_name(name);
    if path.exists() {
        return Ok(path);
    }
    let fix = "broker, broker-spawner and broker-tunneld must be in one folder";
    Err(io::Error::new(
        io::ErrorKind::NotFound,
        format!("{} is missing: {fix}", path.display()),
    ))
}
