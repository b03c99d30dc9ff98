//! A child process of `broker up`: the gateway or the spawner.
//!
//! Each watches its own stdout, and stops when our end of that pipe closes. So they end with us,
//! even if we are killed.

use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{self, ChildStderr, Command, Stdio};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, bail};
use broker_disk::log;
use broker_text::lines::{Line, LineBuffer};
use broker_text::printable;

/// A longer line of stderr is logged in parts.
const MAX_LINE: usize = 8 << 10;

pub struct Child {
    name: &'static str,
    process: process::Child,
    /// The thread that reads its stderr, and ends with the last line.
    last_line: Option<JoinHandle<String>>,
}

impl Child {
    /// Its stderr is copied to `log`, unless it keeps a log of its own.
    pub fn start(name: &'static str, mut command: Command, log: Option<PathBuf>) -> Result<Self> {
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command
            .spawn()
            .with_context(|| format!("{name} could not be started"))?;
        let last_line = follow_stderr(&mut process, log);
        Ok(Self {
            name,
            process,
            last_line,
        })
    }

    /// Waits for the first line that it prints on stdout. Fails if it ends instead.
    pub fn first_line(&mut self) -> Result<String> {
        let stdout = self.process.stdout.as_mut().context("no stdout")?;
        let mut line = String::new();
        BufReader::new(stdout.take(256)).read_line(&mut line)?;
        if line.is_empty() {
            self.stop()?;
            bail!("{} ended", self.name);
        }
        Ok(line)
    }

    pub fn has_ended(&mut self) -> bool {
        matches!(self.process.try_wait(), Ok(Some(_)))
    }

    /// Waits for its end. Fails if it has failed, with its own error message if it printed one.
    pub fn stop(&mut self) -> Result<()> {
        drop(self.process.stdout.take());
        let status = self.process.wait()?;
        if status.success() {
            return Ok(());
        }
        let last_line = self.last_line.take().and_then(|reader| reader.join().ok());
        // Our programs begin a fatal error so, and we are about to print that prefix ourselves.
        match last_line.unwrap_or_default().strip_prefix("broker: ") {
            Some(error) => bail!("{}", printable(error)),
            None => bail!("{} ended ({status})", self.name),
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

fn follow_stderr(process: &mut process::Child, log: Option<PathBuf>) -> Option<JoinHandle<String>> {
    let stderr = process.stderr.take()?;
    Some(thread::spawn(move || copy_to_log(stderr, log)))
}

/// Returns the last line, once the child has closed its stderr.
fn copy_to_log(mut stderr: ChildStderr, log: Option<PathBuf>) -> String {
    let mut buffer = LineBuffer::new(MAX_LINE);
    let mut last_line = String::new();
    while let Ok(count) = buffer.read_from(&mut stderr) {
        while let Some(Line::Whole(line) | Line::TooLong { part: line, .. }) = buffer.next_line() {
            last_line = String::from_utf8_lossy(line).trim_end().into();
            if let Some(path) = &log {
                log::append(path, [&last_line]);
            }
        }
        if count == 0 {
            break;
        }
    }
    last_line
}
