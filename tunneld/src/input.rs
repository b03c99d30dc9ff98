//! The way down to one server's stdin. Its queue is its own, so a server that doesn't read holds up
//! no other.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::time::Duration;

use broker_ipc::Request;
use broker_schema::{ErrorCode, limit};
use tokio::io::AsyncWrite;
use tokio::net::unix::pipe::Sender;
use tokio::sync::Notify;
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::{sleep, timeout};

use crate::budget::{Buffer, LINGER};
use crate::hub::Hub;
use crate::pipe::Growth;
use crate::uplink::error;

/// A server is unresponsive after this long without taking a byte from a full pipe. That allows for a
/// cold start or one long call. With half of its limit waiting, one [`STALL`] is enough.
const STALL: Duration = Duration::from_secs(10);
const STALLS: u32 = 12;

/// Appends `frame` as one line. In valid JSON a line break can only stand between tokens.
pub fn push_line(buffer: &mut Buffer, frame: &str) {
    buffer.change(|bytes| {
        let start = bytes.len();
        bytes.reserve(frame.len() + 1);
        bytes.extend_from_slice(frame.as_bytes());
        for offset in memchr::memchr2_iter(b'\n', b'\r', frame.as_bytes()) {
            bytes[start + offset] = b' ';
        }
        bytes.extend_from_slice(b"\n");
    });
}

#[derive(Default)]
struct Queue {
    bytes: RefCell<Buffer>,
    wake: Notify,
}

/// Dropping it closes the pipe and discards what waits.
pub struct Input {
    queue: Rc<Queue>,
    task: AbortHandle,
}

impl Input {
    pub fn new(pipe: Sender, hub: Rc<Hub>, server: String) -> Self {
        let queue = Rc::new(Queue::default());
        let ours = queue.clone();
        let task = spawn_local(async move {
            ours.write(pipe, |torn| {
                hub.spawner.ask(&Request::Writing {
                    server: server.clone(),
                    mid_line: torn,
                });
            })
            .await;
            let waiting = ours.bytes.borrow().len();
            let why = format!(
                "{server} has stopped reading, with {waiting} bytes waiting; it is being restarted"
            );
            hub.uplink
                .post(&error(&server, None, ErrorCode::ServerUnresponsive, why));
            hub.spawner.ask(&Request::Unresponsive { server });
        });
        Self {
            queue,
            task: task.abort_handle(),
        }
    }

    pub fn waiting(&self) -> usize {
        self.queue.bytes.borrow().len()
    }

    /// The write comes when the caller next waits, so frames that arrived together share one.
    pub fn append(&self, append: impl FnOnce(&mut Buffer)) {
        append(&mut self.queue.bytes.borrow_mut());
        self.queue.wake.notify_one();
    }
}

impl Drop for Input {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Queue {
    /// Returns when the server has stopped reading.
    ///
    /// If we die within a line, the next tunneld must end it, but an empty line upsets some servers. So
    /// `may_tear` hears when writes become too long to be atomic, and when that has passed.
    async fn write(&self, mut pipe: Sender, may_tear: impl Fn(bool)) {
        let (mut stalls, mut growth, mut long) = (0, Growth::default(), false);
        loop {
            let waiting = self.bytes.borrow().len();
            if waiting == 0 {
                if !long {
                    self.wake.notified().await;
                } else if timeout(LINGER, self.wake.notified()).await.is_err()
                    && self.bytes.borrow().is_empty()
                {
                    self.bytes.borrow_mut().release();
                    long = false;
                    may_tear(false);
                }
                continue;
            }
            if waiting > nix::libc::PIPE_BUF && !std::mem::replace(&mut long, true) {
                may_tear(true);
            }
            growth.carry(&pipe, waiting);
            match timeout(
                STALL,
                poll_fn(|context| Pin::new(&mut pipe).poll_write(context, &self.bytes.borrow())),
            )
            .await
            {
                Ok(Ok(written)) => {
                    self.bytes.borrow_mut().consume(written);
                    stalls = 0;
                }
                // It has closed its input. If that is because it died, we are dropped before this ends.
                Ok(Err(_)) => return sleep(STALL / 2).await,
                Err(_)
                    if stalls + 1 == STALLS
                        || self.bytes.borrow().len() > limit::BUFFERED_PER_SERVER / 2 =>
                {
                    return;
                }
                Err(_) => stalls += 1,
            }
        }
    }
}
