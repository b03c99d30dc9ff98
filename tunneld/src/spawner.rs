//! Our end of the socket to the spawner.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use broker_ipc::{Channel, Error, Event, Request, Symptom};
use broker_schema::ProcessId;
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::sync::Notify;

/// With more requests than this unsent, we stop reading from the backend.
const MAX_BACKLOG: usize = 512;
/// The spawner limits our rate, and stray output must not use up what real requests need.
const STRAY_LINES_PER_SECOND: u32 = 200;
/// A longer stray line is cut.
const MAX_STRAY_LINE: usize = 4 << 10;

/// A [`Channel`], which knows nothing of tokio, made fit for tasks to share.
pub struct Spawner {
    channel: RefCell<Channel<Request, Event>>,
    /// A duplicate of the channel's socket, used only to wait until that is ready.
    readiness: UnixStream,
    has_backlog: Notify,
    has_flushed: Notify,
    /// When the present second began, and how many stray lines have come in it.
    stray_since: Cell<Instant>,
    stray_lines: Cell<u32>,
}

impl Spawner {
    pub fn new(channel: Channel<Request, Event>) -> io::Result<Self> {
        channel.socket().set_nonblocking(true)?;
        let readiness = UnixStream::from_std(channel.socket().try_clone()?)?;
        Ok(Self {
            channel: RefCell::new(channel),
            readiness,
            has_backlog: Notify::new(),
            has_flushed: Notify::new(),
            stray_since: Cell::new(Instant::now()),
            stray_lines: Cell::new(0),
        })
    }

    /// Sends a request, or queues it if the socket is full.
    pub fn ask(&self, request: &Request) {
        // A broken socket shows in `next_event`. The requests that the backend can make too large
        // are measured by the hub.
        let _ = self.channel.borrow_mut().send(request, Vec::new());
        if self.backlog() > 0 {
            self.has_backlog.notify_one();
        }
    }

    /// Has a process replaced, unless it has ended.
    pub fn restart(&self, server: &str, process: ProcessId, symptom: Symptom) {
        self.ask(&Request::Unresponsive {
            server: server.into(),
            process: broker_ipc::ProcessId(process.0),
            symptom,
        });
    }

    /// Sends a line of a server's stdout that is no MCP message to that server's log, which the
    /// spawner keeps. The line is dropped if there are many, or if requests are waiting.
    pub fn log_stray_output(&self, server: &str, process: ProcessId, line: &[u8]) {
        if self.stray_since.get().elapsed() >= Duration::from_secs(1) {
            self.stray_since.set(Instant::now());
            self.stray_lines.set(0);
        }
        self.stray_lines.update(|lines| lines + 1);
        if self.stray_lines.get() > STRAY_LINES_PER_SECOND || self.backlog() > 0 {
            return;
        }
        let kept = &line[..line.len().min(MAX_STRAY_LINE)];
        self.ask(&Request::StrayLine {
            server: server.into(),
            process: broker_ipc::ProcessId(process.0),
            line: String::from_utf8_lossy(kept).into(),
            is_cut: kept.len() < line.len(),
        });
    }

    /// Waits until few requests are unsent, so that a backend can't fill our memory with them.
    pub async fn wait_for_room(&self) {
        while self.backlog() > MAX_BACKLOG {
            self.has_flushed.notified().await;
        }
    }

    /// Waits for the next event and its descriptors, and meanwhile sends the requests that are queued.
    pub async fn next_event(&self) -> Result<(Event, Vec<OwnedFd>), Error> {
        loop {
            if let Some(event) = self.channel.borrow_mut().receive()? {
                return Ok(event);
            }
            let interest = match self.backlog() {
                0 => Interest::READABLE,
                _ => Interest::READABLE | Interest::WRITABLE,
            };
            tokio::select! {
                ready = self.readiness.ready(interest) => {
                    ready?;
                    self.clear_readiness(interest);
                }
                () = self.has_backlog.notified() => {}
            }
            self.channel.borrow_mut().flush()?;
            self.has_flushed.notify_one();
        }
    }

    /// tokio takes a socket for ready until an operation through it would block, and the channel's
    /// operations don't go through it. So we report such a failure ourselves. That is done before the
    /// channel is used, so that bytes which arrive afterwards wake us again.
    fn clear_readiness(&self, interest: Interest) {
        let would_block = || Err::<(), _>(io::ErrorKind::WouldBlock.into());
        let _ = self.readiness.try_io(interest, would_block);
    }

    fn backlog(&self) -> usize {
        self.channel.borrow().backlog()
    }
}
