//! A child of `broker up`. It watches its stdout, so it ends with us however we end.

use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, bail};
use broker_text::printable;

pub struct Part {
    name: &'static str,
    command: Command,
    log: Option<PathBuf>,
    child: Child,
    last_words: Option<JoinHandle<String>>,
}

impl Part {
    /// Its stderr is copied to `log`.
    pub fn start(name: &'static str, mut command: Command, log: Option<PathBuf>) -> Result<Self> {
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let (child, last_words) = spawn(&mut command, log.clone())
            .with_context(|| format!("{name} could not be started"))?;
        Ok(Self {
            name,
            command,
            log,
            child,
            last_words,
        })
    }

    pub fn restart(&mut self) -> Result<()> {
        (self.child, self.last_words) = spawn(&mut self.command, self.log.clone())?;
        Ok(())
    }

    /// The first line that it prints.
    pub fn greeting(&mut self) -> Result<String> {
        let mut line = String::new();
        BufReader::new(self.child.stdout.as_mut().context("no stdout")?.take(256))
            .read_line(&mut line)?;
        if line.is_empty() {
            self.child.wait()?;
        }
        self.check().map(|()| line)
    }

    /// Fails, with its last words, if it has ended.
    pub fn check(&mut self) -> Result<()> {
        let Some(status) = self.child.try_wait()? else {
            return Ok(());
        };
        let words = self
            .last_words
            .take()
            .and_then(|reader| reader.join().ok())
            .unwrap_or_default();
        match words.strip_prefix("broker: ") {
            Some(error) => bail!("{}", printable(error)),
            None => bail!("{} ended ({status})", self.name),
        }
    }
}

fn spawn(
    command: &mut Command,
    log: Option<PathBuf>,
) -> std::io::Result<(Child, Option<JoinHandle<String>>)> {
    let mut child = command.spawn()?;
    let reader = child.stderr.take().map(|stderr| {
        thread::spawn(move || {
            let (mut stderr, mut line, mut last) =
                (BufReader::new(stderr), Vec::new(), String::new());
            while (&mut stderr)
                .take(8 << 10)
                .read_until(b'\n', &mut line)
                .is_ok_and(|count| count > 0)
            {
                last = String::from_utf8_lossy(&std::mem::take(&mut line))
                    .trim_end()
                    .into();
                log.iter()
                    .for_each(|log| drop(broker_disk::log::append(log, [&last])));
            }
            last
        })
    });
    Ok((child, reader))
}

impl Drop for Part {
    fn drop(&mut self) {
        drop(self.child.stdout.take());
        let _ = self.child.wait();
    }
}
