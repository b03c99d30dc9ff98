//! Our end of the link to the spawner.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::OwnedFd;

use std::time::{Duration, Instant};

use broker_ipc::{Channel, Error, Event, Request};
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::sync::Notify;

/// The spawner limits our rate, and stray output must not use up what real requests need.
const NOISE_PER_SECOND: u32 = 200;
/// With more requests than this unsent, we stop reading from the backend.
const MAX_BACKLOG: usize = 512;

pub struct Spawner {
    channel: RefCell<Channel<Request, Event>>,
    /// The same socket, only to wait on.
    readiness: UnixStream,
    backlog: Notify,
    room: Notify,
    noise: Cell<(Instant, u32)>,
}

impl Spawner {
    pub fn new(channel: Channel<Request, Event>) -> io::Result<Self> {
        channel.socket().set_nonblocking(true)?;
        let readiness = UnixStream::from_std(channel.socket().try_clone()?)?;
        Ok(Self {
            channel: channel.into(),
            readiness,
            backlog: Notify::new(),
            room: Notify::new(),
            noise: (Instant::now(), 0).into(),
        })
    }

    /// False if the request is too large. A broken link shows in [`Self::event`].
    pub fn ask(&self, request: &Request) -> bool {
        let mut channel = self.channel.borrow_mut();
        let sent = channel.send(request, vec![]);
        if channel.backlog() > 0 {
            self.backlog.notify_one();
        }
        !matches!(sent, Err(Error::TooLarge { .. }))
    }

    pub fn noise(&self, server: &str, line: &[u8]) {
        const SHOWN: usize = 4 << 10;
        let (since, count) = Some(self.noise.get())
            .filter(|(since, _)| since.elapsed() < Duration::from_secs(1))
            .unwrap_or((Instant::now(), 0));
        self.noise.set((since, count + 1));
        if count < NOISE_PER_SECOND && self.channel.borrow().backlog() == 0 {
            self.ask(&Request::StrayLine {
                server: server.into(),
                line: String::from_utf8_lossy(&line[..line.len().min(SHOWN)]).into(),
                is_cut: line.len() > SHOWN,
            });
        }
    }

    pub async fn room(&self) {
        while self.channel.borrow().backlog() > MAX_BACKLOG {
            self.room.notified().await;
        }
    }

    /// Waits for the next event, and meanwhile sends the backlog.
    pub async fn event(&self) -> Result<(Event, Vec<OwnedFd>), Error> {
        loop {
            let unsent = self.channel.borrow().backlog() > 0;
            let interest = if unsent {
                Interest::READABLE | Interest::WRITABLE
            } else {
                Interest::READABLE
            };
            if let Some(event) = self.channel.borrow_mut().receive()? {
                return Ok(event);
            }
            tokio::select! {
                // Cleared before the calls that follow, so that no edge is missed.
                ready = self.readiness.ready(interest) => {
                    ready?;
                    let _ = self.readiness.try_io(interest, || Err::<(), _>(io::ErrorKind::WouldBlock.into()));
                }
                () = self.backlog.notified() => {}
            }
            self.channel.borrow_mut().flush()?;
            self.room.notify_one();
        }
    }
}
