//! The owner's side of a trace: it asks each daemon for the messages, and passes them to the viewer.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::{self, ChildStdin};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context as _, Result};
use broker_disk::{Places, files, trace};
use broker_text::lines::{Line, LineBuffer};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;

use super::context::Context;
use super::{CONTEXT_LINE, RECORD_LINE};
use crate::installation::Installation;
use crate::terminal::warn;

/// How long a change of the context may go unnoticed while no message comes, in milliseconds.
const POLL_INTERVAL: u16 = 250;
/// A daemon's first record comes well within this time.
const PATIENCE: Duration = Duration::from_secs(10);

/// One daemon's records.
struct Source {
    fifo: File,
    lines: LineBuffer,
}

/// Returns when the viewer has ended.
pub fn run(
    name: &str,
    daemons: &[Places],
    mut viewer: ChildStdin,
    installation: &Installation,
) -> Result<()> {
    let mut sources = Vec::new();
    for places in daemons {
        let fifo = installation.as_spawner(|| Ok(request(name, places)?));
        sources.push(Source {
            fifo: fifo.with_context(|| format!("can't write in {}", places.traces().display()))?,
            lines: LineBuffer::new(2 * trace::MAX_MESSAGE),
        });
    }
    let mut known_version = Vec::new();
    let mut unanswered_since = Some(Instant::now());
    while let Some(readable) = wait(&sources, &viewer)? {
        let mut records = Vec::new();
        for (source, is_readable) in sources.iter_mut().zip(readable) {
            if is_readable {
                source.read(&mut records)?;
                unanswered_since = None;
            }
        }
        if unanswered_since
            .take_if(|since| since.elapsed() > PATIENCE)
            .is_some()
        {
            warn(format_args!(
                "the daemon has not begun the trace. It serves {} at a time. See: broker ctl logs",
                trace::MAX_TRACES
            ));
        }
        // The files are looked at after the messages have come, so they hold every secret that the
        // server had when it wrote those.
        let mut batch = Vec::new();
        let version = Context::version(daemons);
        if version != known_version {
            known_version = version;
            batch.push(CONTEXT_LINE);
            serde_json::to_writer(&mut batch, &Context::read(name, daemons, installation)?)?;
            batch.push(b'\n');
        }
        batch.extend(records);
        if viewer.write_all(&batch).is_err() {
            break;
        }
    }
    Ok(())
}

/// Returns which of `sources` have something to read, or `None` if the viewer has ended.
fn wait(sources: &[Source], viewer: &ChildStdin) -> Result<Option<Vec<bool>>> {
    let mut polled: Vec<_> = sources
        .iter()
        .map(|source| PollFd::new(source.fifo.as_fd(), PollFlags::POLLIN))
        .collect();
    polled.push(PollFd::new(viewer.as_fd(), PollFlags::POLLHUP));
    poll(&mut polled, POLL_INTERVAL)?;
    let mut ready: Vec<_> = polled.iter().map(|it| it.any() == Some(true)).collect();
    Ok((ready.pop() == Some(false)).then_some(ready))
}

impl Source {
    /// Appends a line for the viewer for each record that is complete now.
    fn read(&mut self, records: &mut Vec<u8>) -> io::Result<()> {
        self.lines.read_from(&self.fifo)?;
        while let Some(line) = self.lines.next_line() {
            if let Line::Whole(line) = line {
                records.push(RECORD_LINE);
                records.extend_from_slice(line);
                records.push(b'\n');
            }
        }
        Ok(())
    }
}

/// Asks the daemon that has these `places` for a trace. It deletes the request once we have gone.
fn request(name: &str, places: &Places) -> io::Result<File> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let unique = format!("{name}.{}-{}", process::id(), now.as_micros());
    let draft = places.traces().join(format!(".{unique}"));
    files::private_dir(&draft)?;
    let path = trace::fifo_of(&draft);
    mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR)?;
    // With a writer of our own, the FIFO doesn't end when a tunneld does, and the next one carries on.
    let fifo = OpenOptions::new().read(true).write(true).open(path)?;
    fs::rename(draft, places.traces().join(unique))?;
    Ok(fifo)
}
