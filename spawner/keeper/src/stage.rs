//! The stage: a copy of the keeper that turns itself into the server, step by step.
//!
//! It gives up the keeper's rights, enters the sandbox and runs the program. If a step fails, it
//! tells the keeper which one and why, and exits: no program runs after a failed step.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::fchown;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use broker_disk::files;
use broker_policy::LaunchDetails;
use broker_sandbox::sys;
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, getpgid, getppid, setsid};

use crate::home;

/// The step at which a server failed to start.
#[derive(Debug, thiserror::Error)]
pub enum StageError {
    #[error("can't make a process for it: {0}")]
    Fork(io::Error),
    #[error("can't prepare its home {}: {cause}", .path.display())]
    Home { path: PathBuf, cause: io::Error },
    #[error("can't give it a session of its own: {0}")]
    Session(nix::Error),
    #[error(transparent)]
    Sandbox(#[from] broker_sandbox::Error),
    #[error("can't enter its working directory {}: {cause}", .path.display())]
    WorkingDir { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Exec(io::Error),
}

/// Starts the server with `stdio` as its stdin, stdout and stderr. Returns once its program is
/// running, or with the text of a [`StageError`].
pub fn start(launch: &LaunchDetails, stdio: [OwnedFd; 3]) -> Result<Pid, String> {
    let no_process = |cause| StageError::Fork(cause).to_string();
    // The processes that must stay able to end the server: we, the spawner, and its process group.
    let spawner = getppid();
    let protected = [
        Pid::this(),
        spawner,
        getpgid(Some(spawner)).unwrap_or(spawner),
    ];

    // The exec closes the stage's end of this pipe, so an empty report means success.
    let (mut report, mut reporter) = io::pipe().map_err(no_process)?;
    let stage = sys::fork(move || {
        let Err(error) = become_server(launch, stdio, &protected);
        let _ = write!(reporter, "{error}");
        false
    });
    let stage = stage.map_err(no_process)?;
    let mut failure = String::new();
    let _ = report.read_to_string(&mut failure);
    if failure.is_empty() {
        return Ok(stage);
    }
    let _ = waitpid(stage, None);
    Err(failure)
}

fn become_server(
    launch: &LaunchDetails,
    stdio: [OwnedFd; 3],
    protected: &[Pid],
) -> Result<Infallible, StageError> {
    let account = &launch.account;
    let no_home = |cause| StageError::Home {
        path: launch.home.clone(),
        cause,
    };

    // These steps may need root.
    home::prepare(&launch.home, account).map_err(no_home)?;
    for pipe in &stdio {
        // Opening /dev/stderr checks the pipe's owner. Only root can change that, and only root's
        // pipes need it.
        let _ = fchown(pipe, Some(account.uid), None);
    }
    // A binary in a folder that is closed to the account, such as ours under /root, is opened now
    // and started by its descriptor.
    let opened = (!account.can_reach(&launch.program)).then(|| File::open(&launch.program));
    let opened = opened.transpose().map_err(StageError::Exec)?;
    let program = match &opened {
        Some(file) => format!("/dev/fd/{}", file.as_raw_fd()).into(),
        None => launch.program.clone(),
    };

    // Its own session takes it away from our terminal, and gives its tree one process group.
    setsid().map_err(StageError::Session)?;
    match &launch.grant {
        Some(grant) => broker_sandbox::enter(grant, account, protected)?,
        None => account.assume()?,
    }

    // The server controls what is in these folders, so they are touched only with its own rights.
    files::private_dir(&launch.home.join("tmp")).map_err(no_home)?;
    std::env::set_current_dir(&launch.working_dir).map_err(|cause| StageError::WorkingDir {
        path: launch.working_dir.clone(),
        cause,
    })?;

    let [stdin, stdout, stderr] = stdio;
    let error = Command::new(program)
        .arg0(&launch.program)
        .args(launch.args.expose())
        .env_clear()
        .envs(
            launch
                .env
                .iter()
                .map(|(name, value)| (name, value.expose())),
        )
        .stdin(stdin)
        .stdout(stdout)
        .stderr(stderr)
        .exec();
    Err(StageError::Exec(error))
}
