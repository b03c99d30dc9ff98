//! Running the few system programs that tools rely on.
//!
//! A caller's text gets in only as the value of `--name=value`, or as an operand that can't be taken
//! for an option. There is no shell.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io::ErrorKind;
use std::path::Path;
use std::process::{ExitStatus, Stdio};

use anyhow::{Result, anyhow, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};

use crate::call::Call;
use crate::output::{MAX_BYTES, Output};
use crate::search_path;

/// A command line that is being built.
pub struct Program {
    name: &'static str,
    /// What to install if the program is missing.
    package: &'static str,
    command: Command,
    keep: Keep,
}

/// Which end of a long output to keep, and how many bytes of it.
#[derive(Clone, Copy)]
pub enum Keep {
    First(usize),
    Last(usize),
}

pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    /// Whether some of stdout was dropped.
    cut: bool,
}

/// Kills the program and its children when the call is stopped before the program has ended.
struct ProcessGroup(Child);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        // There is an id only until the child is reaped, so it can't have become another's.
        if let Some(pid) = self.0.id().map(|id| Pid::from_raw(id as i32)) {
            let _ = killpg(pid, Signal::SIGKILL);
            // This blocks if the program is stuck in the kernel, but only the call's own thread.
            let _ = nix::sys::wait::waitpid(pid, None);
        }
    }
}

impl Program {
    pub fn new(name: &'static str, package: &'static str) -> Self {
        let found = search_path::folders()
            .into_iter()
            .map(|folder| folder.join(name))
            .find(|file| file.is_file());
        let mut command = Command::new(found.unwrap_or_else(|| Path::new("/usr/bin").join(name)));
        command.env("LC_ALL", "C.UTF-8");
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        Self {
            name,
            package,
            command,
            keep: Keep::First(MAX_BYTES),
        }
    }

    pub fn flags(mut self, flags: &[&'static str]) -> Self {
        self.command.args(flags);
        self
    }

    pub fn flag_if(self, wanted: bool, flag: &'static str) -> Self {
        if wanted { self.flags(&[flag]) } else { self }
    }

    /// Adds `name=value`, unless the value is absent or empty.
    pub fn option(mut self, name: &'static str, value: Option<impl Display>) -> Self {
        // Some parsers take the next word for the value of `--name=`.
        let value = value
            .map(|value| value.to_string())
            .filter(|value| !value.is_empty());
        self.command
            .args(value.map(|value| format!("{name}={value}")));
        self
    }

    /// Adds a caller's text as a word of its own. `what` names the tool's argument in the error.
    pub fn operand(mut self, what: &str, value: &str) -> Result<Self> {
        ensure!(
            !value.is_empty() && !value.starts_with('-'),
            "`{what}` can't be empty or start with '-'"
        );
        self.command.arg(value);
        Ok(self)
    }

    pub fn keep(self, keep: Keep) -> Self {
        Self { keep, ..self }
    }

    /// The program's output, or its complaint if it failed. `advice` says how to get what was cut.
    pub fn output(self, call: &Call, advice: &str) -> Result<Output> {
        let Self { name, keep, .. } = self;
        let Finished {
            status,
            stdout,
            stderr,
            cut,
        } = self.run(call)?;
        ensure!(status.success(), "{name} failed ({status}): {stderr}");
        let cut = cut.then(|| match keep {
            Keep::First(bytes) => format!("Cut to the first {} KiB. {advice}", bytes >> 10),
            Keep::Last(bytes) => format!("Cut to the last {} KiB. {advice}", bytes >> 10),
        });
        Ok(Output::text(stdout)
            .note(cut)
            .note((!stderr.is_empty()).then(|| format!("{name} said: {stderr}"))))
    }

    pub fn run(self, call: &Call) -> Result<Finished> {
        let Self {
            name,
            package,
            mut command,
            keep,
        } = self;
        call.wait(async {
            let child = command.spawn().map_err(|error| match error.kind() {
                ErrorKind::NotFound => {
                    anyhow!("this host has no {name}: it comes with the package {package}")
                }
                _ => anyhow!("can't start {name}: {error}"),
            })?;
            let mut group = ProcessGroup(child);
            let stdout = group.0.stdout.take().expect("stdout is piped");
            let stderr = group.0.stderr.take().expect("stderr is piped");
            let ((stdout, cut), (stderr, _)) = tokio::try_join!(
                read_kept_lines(stdout, keep),
                read_kept_lines(stderr, Keep::First(2048))
            )?;
            Ok(Finished {
                status: group.0.wait().await?,
                stdout,
                stderr: stderr.trim().into(),
                cut,
            })
        })
    }
}

/// Reads to the end, and returns the lines to keep and whether there were more.
async fn read_kept_lines(
    mut from: impl AsyncRead + Unpin,
    keep: Keep,
) -> std::io::Result<(String, bool)> {
    let (Keep::First(most) | Keep::Last(most)) = keep;
    let mut kept = VecDeque::new();
    let mut chunk = vec![0; 1 << 16];
    let mut cut = false;
    while let count @ 1.. = from.read(&mut chunk).await? {
        kept.extend(&chunk[..count]);
        cut |= kept.len() > most;
        match keep {
            Keep::First(_) => kept.truncate(most),
            Keep::Last(_) => drop(kept.drain(..kept.len().saturating_sub(most))),
        }
    }
    let text = String::from_utf8_lossy(kept.make_contiguous());
    // The line that the limit fell in is dropped too.
    let whole = match keep {
        Keep::First(_) if cut => text.rfind('\n').map(|end| &text[..=end]),
        Keep::Last(_) if cut => text.split_once('\n').map(|(_, rest)| rest),
        _ => None,
    };
    Ok((whole.unwrap_or(&text).into(), cut))
}
