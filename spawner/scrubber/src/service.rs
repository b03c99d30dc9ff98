//! The scrubber's process: one thread around `poll`.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;

use broker_ipc::Channel;
use broker_ipc::signals::{readable, wait};
use broker_sandbox::Role;

use crate::stream::Stream;
use crate::{Command, Output, StreamId, Summary, hint};

/// A pipe holds 1 MiB at most, unless its owner is root. A descendant that has escaped with the pipe
/// could go on writing for ever, so closing a stream reads no more than that.
const MAX_LAST_ROUNDS: usize = (1 << 20) / Stream::ROUND;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Channel(#[from] broker_ipc::Error),
    #[error("it can't be confined: {0}")]
    Confine(#[from] broker_sandbox::Error),
    #[error("it can't wait for output: {0}")]
    Wait(io::Error),
}

struct Scrubber {
    spawner: Channel<Output, Command>,
    streams: BTreeMap<StreamId, Stream>,
}

/// Runs until the spawner closes the channel.
pub fn run() -> Result<(), Error> {
    let mut scrubber = Scrubber {
        spawner: Channel::from_stdin().map_err(broker_ipc::Error::Io)?,
        streams: BTreeMap::new(),
    };
    let Err(error) = scrubber.serve();
    let _ = scrubber
        .spawner
        .send(&Output::Failed(error.to_string()), vec![]);
    Err(error)
}

impl Scrubber {
    fn serve(&mut self) -> Result<std::convert::Infallible, Error> {
        let (Command::Start(account), []) = self.spawner.receive_with()? else {
            return Err(broker_ipc::Error::Malformed.into());
        };
        account.assume_alone()?;
        broker_sandbox::confine(&Role::Scrubber)?;
        loop {
            // Commands that were read along with an earlier one leave the socket unreadable.
            while let Some((command, descriptors)) = self.spawner.receive_buffered()? {
                self.obey(command, descriptors)?;
            }
            let (has_commands, with_output) = self.wait().map_err(Error::Wait)?;
            for id in with_output {
                self.pass_on(id)?;
            }
            if has_commands && let Some((command, descriptors)) = self.spawner.receive()? {
                self.obey(command, descriptors)?;
            }
        }
    }

    /// Returns whether the spawner has sent something, and which streams have.
    fn wait(&self) -> io::Result<(bool, Vec<StreamId>)> {
        let open = self
            .streams
            .iter()
            .filter_map(|(id, stream)| Some((*id, readable(stream.pipe()?))));
        let (ids, mut polled): (Vec<_>, Vec<_>) = open.unzip();
        polled.push(readable(&self.spawner));
        wait(&mut polled, None)?;
        let is_ready = |index: usize| polled[index].any() != Some(false);
        let ready = (0..ids.len()).filter(|&index| is_ready(index));
        Ok((is_ready(ids.len()), ready.map(|index| ids[index]).collect()))
    }

    fn obey(
        &mut self,
        command: Command,
        mut descriptors: Vec<OwnedFd>,
    ) -> Result<(), broker_ipc::Error> {
        match command {
            Command::Start(_) => return Err(broker_ipc::Error::Malformed),
            Command::Open {
                id,
                secrets,
                is_resumed,
            } => {
                let pipe = descriptors.pop().ok_or(broker_ipc::Error::Malformed)?;
                self.streams
                    .insert(id, Stream::new(pipe.into(), &secrets, is_resumed));
            }
            Command::StrayLine { id, line, is_cut } => {
                let line = self
                    .streams
                    .get_mut(&id)
                    .and_then(|stream| stream.scrub(&line, is_cut));
                if let Some(line) = line {
                    self.spawner
                        .send(&Output::Lines(id, vec![format!("stdout: {line}")]), vec![])?;
                }
            }
            Command::Close { id, sandboxed } => {
                for _ in 0..MAX_LAST_ROUNDS {
                    if !self.pass_on(id)? {
                        break;
                    }
                }
                let tail = self
                    .streams
                    .remove(&id)
                    .map(|stream| stream.tail())
                    .unwrap_or_default();
                let hint =
                    sandboxed.and_then(|(server, grant)| hint::denied_path(&server, &grant, &tail));
                self.spawner
                    .send(&Output::Closed(Summary { tail, hint }), vec![])?;
            }
        }
        Ok(())
    }

    /// Reads one round of a stream and sends its lines. Returns whether the pipe may hold more.
    fn pass_on(&mut self, id: StreamId) -> Result<bool, broker_ipc::Error> {
        let Some(stream) = self.streams.get_mut(&id) else {
            return Ok(false);
        };
        let (lines, may_have_more) = stream.read();
        if !lines.is_empty() {
            self.spawner.send(&Output::Lines(id, lines), vec![])?;
        }
        Ok(may_have_more)
    }
}
