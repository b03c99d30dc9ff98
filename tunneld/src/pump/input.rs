//! Writing to one process's stdin. Each has a queue and a task of its own, so a server that doesn't
//! read holds up no other.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::time::Duration;

use broker_disk::trace::Kind;
use broker_ipc::{Request, Symptom};
use broker_schema::{ProcessId, ServerId, limit};
use nix::libc::PIPE_BUF;
use tokio::io::AsyncWrite;
use tokio::net::unix::pipe::Sender;
use tokio::sync::Notify;
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::{sleep, timeout};

use super::budget::{Buffer, KEEP_ALLOCATION};
use super::pipe::Growth;
use super::trace;
use crate::report::{self, Subject};
use crate::spawner::Spawner;
use crate::uplink::Uplink;

/// A stall is this long a time in which the server takes no byte from a full pipe.
const STALL: Duration = Duration::from_secs(10);
/// A server is unresponsive after this many stalls in a row, which allows for a cold start or one
/// long call.
const MAX_STALLS: u32 = 12;
/// With more bytes than this waiting, one stall is enough.
const LARGE_BACKLOG: usize = limit::BUFFERED_PER_SERVER / 2;
/// When a pipe closes, the server has usually died. This is how long the spawner has to say so, before
/// we conclude that the server lives and has closed the pipe itself.
pub const DEATH_NOTICE: Duration = Duration::from_secs(5);

/// Appends `message` as one line. In valid JSON a line break can stand only between tokens, where a
/// space means the same.
pub fn push_line(buffer: &mut Buffer, message: &str) {
    buffer.change(|bytes| {
        let start = bytes.len();
        bytes.reserve(message.len() + 1);
        bytes.extend_from_slice(message.as_bytes());
        for offset in memchr::memchr2_iter(b'\n', b'\r', message.as_bytes()) {
            bytes[start + offset] = b' ';
        }
        bytes.extend_from_slice(b"\n");
    });
}

/// The handle of the task that writes. Dropping it closes the pipe and discards what waits.
pub struct Input {
    server: ServerId,
    process: ProcessId,
    queue: Rc<Queue>,
    task: AbortHandle,
}

#[derive(Default)]
struct Queue {
    bytes: RefCell<Buffer>,
    has_more: Notify,
}

impl Input {
    pub fn spawn(
        subject: Subject,
        process: ProcessId,
        pipe: Sender,
        uplink: Rc<Uplink>,
        spawner: Rc<Spawner>,
    ) -> Self {
        let queue = Rc::new(Queue::default());
        let server = subject.server.clone();
        let task = InputTask {
            subject,
            process,
            pipe,
            growth: Growth::default(),
            queue: queue.clone(),
            mid_line: false,
            spawner,
        };
        Self {
            server,
            process,
            queue,
            task: spawn_local(task.run(uplink)).abort_handle(),
        }
    }

    pub fn waiting_bytes(&self) -> usize {
        self.queue.bytes.borrow().len()
    }

    /// The write happens when the caller next waits, so messages that arrived together share one.
    pub fn push_message(&self, message: &str) {
        trace::record(
            &self.server,
            self.process,
            Kind::ToServer,
            message.as_bytes(),
        );
        push_line(&mut self.queue.bytes.borrow_mut(), message);
        self.queue.has_more.notify_one();
    }

    /// Queues bytes that are whole lines already.
    pub fn push_lines(&self, lines: &[u8]) {
        trace::record_lines(&self.server, self.process, lines);
        let mut buffer = self.queue.bytes.borrow_mut();
        buffer.change(|bytes| bytes.extend_from_slice(lines));
        self.queue.has_more.notify_one();
    }
}

impl Drop for Input {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct InputTask {
    subject: Subject,
    process: ProcessId,
    pipe: Sender,
    growth: Growth,
    queue: Rc<Queue>,
    /// What the spawner was last told by [`set_mid_line`](Self::set_mid_line).
    mid_line: bool,
    spawner: Rc<Spawner>,
}

impl InputTask {
    async fn run(mut self, uplink: Rc<Uplink>) {
        self.write_until_unresponsive().await;
        uplink.post(&report::unresponsive(&self.subject, self.waiting_bytes()));
        self.spawner
            .restart(&self.subject.server, self.process, Symptom::NotReading);
    }

    async fn write_until_unresponsive(&mut self) {
        let mut stalls = 0;
        loop {
            let waiting = self.waiting_bytes();
            if waiting == 0 {
                self.wait_for_more().await;
                continue;
            }
            if waiting > PIPE_BUF && !self.mid_line {
                self.set_mid_line(true);
            }
            self.growth.grow_for(&self.pipe, waiting);
            match timeout(STALL, self.write_some()).await {
                Ok(Ok(written)) => {
                    self.queue.bytes.borrow_mut().consume(written);
                    stalls = 0;
                }
                // If the server has died, this task is aborted while it sleeps.
                Ok(Err(_closed)) => return sleep(DEATH_NOTICE).await,
                Err(_stalled) => {
                    stalls += 1;
                    if stalls == MAX_STALLS || self.waiting_bytes() > LARGE_BACKLOG {
                        return;
                    }
                }
            }
        }
    }

    /// The queue is borrowed anew for each poll, since messages are added to it while we wait.
    async fn write_some(&mut self) -> io::Result<usize> {
        poll_fn(|context| Pin::new(&mut self.pipe).poll_write(context, &self.queue.bytes.borrow()))
            .await
    }

    /// After large writes, a quiet spell frees their memory and withdraws the warning of half a line.
    async fn wait_for_more(&mut self) {
        let more = self.queue.has_more.notified();
        if !self.mid_line {
            return more.await;
        }
        if timeout(KEEP_ALLOCATION, more).await.is_err() && self.waiting_bytes() == 0 {
            self.queue.bytes.borrow_mut().free();
            self.set_mid_line(false);
        }
    }

    /// A write of up to `PIPE_BUF` bytes is atomic. If we die during a longer one, the server is left
    /// with half a line, which the next tunneld must end. It can't always send a line ending, because an
    /// empty line upsets some servers. So the spawner, which outlives us, remembers whether to.
    fn set_mid_line(&mut self, mid_line: bool) {
        self.mid_line = mid_line;
        self.spawner.ask(&Request::Writing {
            server: self.subject.server.to_string(),
            process: broker_ipc::ProcessId(self.process.0),
            mid_line,
        });
    }

    fn waiting_bytes(&self) -> usize {
        self.queue.bytes.borrow().len()
    }
}
