//! The stage: a copy of the keeper that turns itself into the server, step by step.
//!
//! It gives up the keeper's rights, enters the sandbox and runs the program. If a step fails, it
//! tells the keeper which one and why, and exits: no program runs after a failed step.

use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::fchown;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use broker_policy::LaunchDetails;
use broker_sandbox::sys;
use nix::sys::wait::wait;
use nix::unistd::{Pid, dup2_stdin, getpgid, getppid, setsid};

use crate::furnish::furnish;
use crate::{home, platform};

/// The step at which a server failed to start.
#[derive(Debug, thiserror::Error)]
pub enum StageError {
    #[error("can't make a process for it: {0}")]
    Fork(io::Error),
    #[error("can't prepare its home {}: {cause}", .path.display())]
    Home { path: PathBuf, cause: io::Error },
    #[error("can't make it the first to go when memory runs out: {0}")]
    Expendable(io::Error),
    #[error("can't give it a session of its own: {0}")]
    Session(nix::Error),
    #[error(transparent)]
    Sandbox(#[from] broker_sandbox::Error),
    #[cfg(target_os = "linux")]
    #[error("can't start its supervisor: {0}")]
    Supervisor(io::Error),
    #[error("can't open the supervisors' lock: {0}")]
    Lock(#[from] broker_disk::files::FileError),
    #[error("can't enter its working directory {}: {cause}", .path.display())]
    WorkingDir { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Exec(io::Error),
}

pub struct Started {
    /// The keeper's own child: the server, or its supervisor.
    pub child: Pid,
    pub server: Pid,
}

/// The pipe on which the keeper hears how the start went. It carries the server's process id, and
/// then `!` and the text of a [`StageError`] if a step fails. Running the program closes it.
pub struct Progress {
    pipe: Option<PipeWriter>,
    /// The processes that must stay able to end the server: the keeper, the spawner, and its group.
    protected: [Pid; 3],
}

impl Progress {
    pub fn announce_as_server(&self) {
        self.say(&Pid::this().to_string());
    }

    /// Returns whether `outcome` is a success, and tells the keeper if not.
    pub fn conclude(&self, outcome: Result<(), StageError>) -> bool {
        outcome
            .inspect_err(|error| self.say(&format!("!{error}")))
            .is_ok()
    }

    /// A supervisor does this before it takes the server's first call.
    #[cfg(target_os = "linux")]
    pub fn close(&mut self) {
        self.pipe = None;
    }

    fn say(&self, text: &str) {
        if let Some(mut pipe) = self.pipe.as_ref() {
            let _ = pipe.write_all(text.as_bytes());
        }
    }
}

/// Runs `become_child` in a copy of the keeper, and returns once the server's program is running or
/// has failed to start. The copy has neither the keeper's standard input nor `channel`.
pub fn start<T>(
    channel: T,
    become_child: impl FnOnce(&mut Progress) -> Result<(), StageError>,
) -> (Result<Started, String>, T) {
    let mut channel = Some(channel);
    let started = fork(|progress| {
        channel = None;
        // A helper's standard output is /dev/null.
        dup2_stdin(io::stdout()).map_err(|errno| StageError::Fork(errno.into()))?;
        become_child(progress)
    });
    if started.is_err() {
        while wait().is_ok() {}
    }
    (started, channel.expect("only the copy drops it"))
}

fn fork(
    become_child: impl FnOnce(&mut Progress) -> Result<(), StageError>,
) -> Result<Started, String> {
    let no_process = |cause| StageError::Fork(cause).to_string();
    let spawner = getppid();
    let (mut heard, pipe) = io::pipe().map_err(no_process)?;
    let mut progress = Progress {
        pipe: Some(pipe),
        protected: [
            Pid::this(),
            spawner,
            getpgid(Some(spawner)).unwrap_or(spawner),
        ],
    };
    let child = sys::fork(move || {
        let outcome = become_child(&mut progress);
        progress.conclude(outcome)
    });
    let child = child.map_err(no_process)?;
    let mut text = String::new();
    let _ = heard.read_to_string(&mut text);
    if let Some((_, failure)) = text.split_once('!') {
        return Err(failure.into());
    }
    let server = text
        .parse()
        .map_err(|_| "its process ended while it was being set up")?;
    Ok(Started {
        child,
        server: Pid::from_raw(server),
    })
}

/// A server that is ready to be confined and run.
pub struct Stage<'a> {
    pub launch: &'a LaunchDetails,
    stdio: [OwnedFd; 3],
    /// A binary in a folder that is closed to the account, such as ours under /root, is opened
    /// beforehand and started by its descriptor.
    opened_program: Option<File>,
}

impl<'a> Stage<'a> {
    /// Takes the steps that may need root.
    pub fn prepare(launch: &'a LaunchDetails, stdio: [OwnedFd; 3]) -> Result<Self, StageError> {
        let account = &launch.account;
        home::prepare(&launch.home, account).map_err(|cause| no_home(launch, cause))?;
        for pipe in &stdio {
            // Opening /dev/stderr checks the pipe's owner. Only root can change that, and only
            // root's pipes need it.
            let _ = fchown(pipe, Some(account.uid), None);
        }
        let opened = (!account.can_reach(&launch.program)).then(|| File::open(&launch.program));
        platform::make_expendable().map_err(StageError::Expendable)?;
        // Its own session takes it away from our terminal, and gives its tree one process group.
        setsid().map_err(StageError::Session)?;
        Ok(Self {
            launch,
            stdio,
            opened_program: opened.transpose().map_err(StageError::Exec)?,
        })
    }

    pub fn become_unsupervised_server(self, progress: &Progress) -> Result<(), StageError> {
        progress.announce_as_server();
        let account = &self.launch.account;
        match &self.launch.grant {
            Some(grant) => broker_sandbox::enter(grant, account, &progress.protected)?,
            None => account.assume()?,
        }
        self.run_program()
    }

    /// Returns only if it fails. Call it with the server's rights and no more.
    pub fn run_program(self) -> Result<(), StageError> {
        let launch = self.launch;
        // The server controls what is in these folders, so they are touched only with its own rights.
        let [stdin, stdout, stderr] = self.stdio;
        let mut stderr = File::from(stderr);
        furnish(launch, &mut stderr).map_err(|cause| no_home(launch, cause))?;
        std::env::set_current_dir(&launch.working_dir).map_err(|cause| StageError::WorkingDir {
            path: launch.working_dir.clone(),
            cause,
        })?;

        let program = match &self.opened_program {
            Some(file) => format!("/dev/fd/{}", file.as_raw_fd()).into(),
            None => launch.program.clone(),
        };
        let variables = launch.env.iter();
        let error = Command::new(program)
            .arg0(&launch.program)
            .args(launch.args.expose())
            .env_clear()
            .envs(variables.map(|(name, value)| (name, value.expose())))
            .stdin(stdin)
            .stdout(stdout)
            .stderr(stderr)
            .exec();
        Err(StageError::Exec(error))
    }
}

fn no_home(launch: &LaunchDetails, cause: io::Error) -> StageError {
    StageError::Home {
        path: launch.home.clone(),
        cause,
    }
}
