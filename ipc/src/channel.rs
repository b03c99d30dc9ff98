//! One end of a Unix stream socket, typed so that the two ends can't be swapped.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};

use crate::{Decoder, Error, Message, encode, sys};

/// Sends `Out` and receives `In`. Calls block only if the socket does.
pub struct Channel<Out, In> {
    socket: UnixStream,
    unsent: VecDeque<(Vec<u8>, Vec<OwnedFd>)>,
    decoder: Decoder,
    descriptors: VecDeque<OwnedFd>,
    types: PhantomData<fn(Out) -> In>,
}

impl<Out: Message, In: Message> Channel<Out, In> {
    pub fn new(socket: UnixStream) -> Self {
        Self {
            socket,
            unsent: VecDeque::new(),
            decoder: Decoder::default(),
            descriptors: VecDeque::new(),
            types: PhantomData,
        }
    }

    /// The channel that a parent process put on our standard input.
    pub fn from_stdin() -> io::Result<Self> {
        Ok(Self::new(io::stdin().as_fd().try_clone_to_owned()?.into()))
    }

    pub fn socket(&self) -> &UnixStream {
        &self.socket
    }

    /// Queues a message, and writes as much as the socket takes.
    pub fn send(&mut self, message: &Out, descriptors: Vec<OwnedFd>) -> Result<(), Error> {
        self.unsent
            .push_back((encode(message, descriptors.len() as u8)?, descriptors));
        self.flush()
    }

    /// For `poll`: ready when there is something to receive, or room for what waits to be sent.
    pub fn poll_fd(&self) -> PollFd<'_> {
        let mut interest = PollFlags::POLLIN;
        interest.set(PollFlags::POLLOUT, self.backlog() > 0);
        PollFd::new(self.socket.as_fd(), interest)
    }

    /// The number of messages that wait for room in the socket.
    pub fn backlog(&self) -> usize {
        self.unsent.len()
    }

    /// Writes as much of the queue as the socket takes.
    pub fn flush(&mut self) -> Result<(), Error> {
        while let Some((bytes, descriptors)) = self.unsent.front_mut() {
            let raw: Vec<RawFd> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
            let rights = [ControlMessage::ScmRights(&raw)];
            let rights = if raw.is_empty() { &[][..] } else { &rights };
            match sendmsg::<()>(
                self.socket.as_raw_fd(),
                &[IoSlice::new(bytes)],
                rights,
                MsgFlags::empty(),
                None,
            ) {
                Ok(written) if written == bytes.len() => drop(self.unsent.pop_front()),
                Ok(written) => {
                    // The descriptors went with the first byte.
                    bytes.drain(..written);
                    descriptors.clear();
                }
                Err(Errno::EINTR) => {}
                Err(Errno::EAGAIN) => break,
                // macOS says this when the socket has less room left than the descriptors take.
                Err(Errno::EMSGSIZE) if !raw.is_empty() => break,
                Err(errno) => return Err(failure(errno)),
            }
        }
        Ok(())
    }

    /// The next message with its descriptors, or `None` if a non-blocking socket has no more yet.
    pub fn receive(&mut self) -> Result<Option<(In, Vec<OwnedFd>)>, Error> {
        loop {
            if let Some(message) = self.receive_buffered()? {
                return Ok(Some(message));
            }
            match self.read() {
                Ok(0) => return Err(Error::Closed),
                // Two messages' descriptors can be waiting, since one read can end one message and
                // begin the next. Any more are a peer's attempt to use ours up.
                Ok(_) if self.descriptors.len() > 2 * In::MAX_DESCRIPTORS => {
                    return Err(Error::Malformed);
                }
                Ok(_) | Err(Errno::EINTR) => {}
                Err(Errno::EAGAIN) => return Ok(None),
                Err(errno) => return Err(failure(errno)),
            }
        }
    }

    /// The next message on a blocking socket, which must come with exactly `N` descriptors.
    pub fn receive_with<const N: usize>(&mut self) -> Result<(In, [OwnedFd; N]), Error> {
        let (message, descriptors) = self.receive()?.ok_or(Error::Closed)?;
        Ok((
            message,
            descriptors.try_into().map_err(|_| Error::Malformed)?,
        ))
    }

    /// The next message and those that were read along with it, so that a writer which never pauses can't
    /// hold up the reader. Whatever else has come leaves the socket readable.
    pub fn receive_some(&mut self) -> Result<Vec<(In, Vec<OwnedFd>)>, Error> {
        let first = self.receive()?.map(Ok);
        first
            .into_iter()
            .chain(std::iter::from_fn(|| self.receive_buffered().transpose()))
            .collect()
    }

    /// The next message, if an earlier read has already brought all of it.
    pub fn receive_buffered(&mut self) -> Result<Option<(In, Vec<OwnedFd>)>, Error> {
        match self.decoder.pop()? {
            Some((_, count)) if count > self.descriptors.len() => Err(Error::Malformed),
            popped => {
                Ok(popped
                    .map(|(message, count)| (message, self.descriptors.drain(..count).collect())))
            }
        }
    }

    fn read(&mut self) -> nix::Result<usize> {
        let mut bytes = [0; 4096];
        let (count, descriptors) = sys::receive(&self.socket, &mut bytes)?;
        self.decoder.push(&bytes[..count]);
        self.descriptors.extend(descriptors);
        Ok(count)
    }
}

fn failure(errno: Errno) -> Error {
    match errno {
        Errno::EPIPE | Errno::ECONNRESET => Error::Closed,
        other => Error::Io(other.into()),
    }
}

impl<Out, In> AsFd for Channel<Out, In> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl<Out, In> AsRawFd for Channel<Out, In> {
    fn as_raw_fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::{Read, Write};

    use super::*;
    use crate::{Event, Request};

    #[test]
    fn descriptors_arrive_with_their_own_message() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let (mut spawner, mut tunneld) = (
            Channel::<Event, Request>::new(ours),
            Channel::<Request, Event>::new(theirs),
        );
        let (reader, mut writer) = io::pipe().unwrap();
        writer.write_all(b"through").unwrap();
        drop(writer);
        spawner.send(&Event::Ready, vec![]).unwrap();
        spawner
            .send(
                &Event::Started {
                    server: "a".into(),
                    process: crate::ProcessId(1),
                },
                vec![reader.into()],
            )
            .unwrap();

        assert!(tunneld.receive().unwrap().unwrap().1.is_empty());
        let mut text = String::new();
        File::from(tunneld.receive().unwrap().unwrap().1.remove(0))
            .read_to_string(&mut text)
            .unwrap();
        assert_eq!(text, "through");
        drop(spawner);
        assert!(matches!(tunneld.receive(), Err(Error::Closed)));
    }

    #[test]
    fn a_flood_comes_in_parts_and_none_of_it_waits_unseen() {
        let (mut writer, reader) = UnixStream::pair().unwrap();
        reader.set_nonblocking(true).unwrap();
        let mut channel = Channel::<Request, Event>::new(reader);
        writer
            .write_all(&encode(&Event::Ready, 0).unwrap().repeat(1000))
            .unwrap();

        let parts = [(); 3].map(|()| channel.receive_some().unwrap().len());
        // Each message takes six bytes, and a read 4,096.
        assert_eq!(parts, [682, 318, 0]);
    }
}
