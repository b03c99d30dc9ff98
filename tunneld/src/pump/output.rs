//! Passing on what one server prints. Reports of its starts and deaths go through the same task, so the
//! backend hears of a process before its first line, and gets its last reply before its death.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use broker_disk::trace::Kind;
use broker_ipc::Symptom;
use broker_link::Order;
use broker_schema::{
    Control, MCP_SUFFIX, ProcessId, id_of_large_reply, is_error, is_object, limit, mcp_prefix,
};
use bytes::Bytes;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::budget::KEEP_ALLOCATION;
use super::input::DEATH_NOTICE;
use super::lines::{Line, Lines};
use super::pipe::Growth;
use super::trace;
use crate::hub::Report;
use crate::report::{self, Subject};
use crate::spawner::Spawner;
use crate::uplink::{Batch, Uplink, call_key};

/// How long a read may wait once the process has ended. The pipe has then normally lost its last
/// writer, but on macOS a descendant can have escaped with it.
const LAST_READ: Duration = Duration::from_secs(1);
/// The answers to a handshake and a listing are among this many first messages.
const OPENING_MESSAGES: u8 = 8;

/// The handle of the task that reads, which serves one process after another. When the handle is
/// dropped, the task finishes what it was told and ends. It is never aborted, since that could leave
/// half a frame on the socket that all servers share.
pub struct Output(UnboundedSender<Command>);

enum Command {
    Attach(ProcessId, Receiver),
    LogErrors,
    Report(Report),
}

impl Output {
    /// `on_announced` hears whether each [`Report::Started`] was flushed to the backend's socket.
    pub fn spawn(
        subject: Subject,
        uplink: Rc<Uplink>,
        spawner: Rc<Spawner>,
        on_announced: impl Fn(bool) + 'static,
    ) -> Self {
        let (sender, commands) = unbounded_channel();
        let prefix = mcp_prefix(&subject.server, subject.instance);
        let task = OutputTask {
            lines: Lines::new(limit::FRAME - prefix.len() - MCP_SUFFIX.len()),
            lane: subject.lane().into(),
            subject,
            errors_logged_in: 0,
            process: None,
            closed_at: None,
            prefix: prefix.into(),
            pipe: None,
            uplink,
            spawner,
        };
        spawn_local(task.run(commands, on_announced));
        Self(sender)
    }

    /// Reads this pipe from now on.
    pub fn attach(&self, process: ProcessId, stdout: Receiver) {
        self.send(Command::Attach(process, stdout));
    }

    /// The gateway doesn't show why a server that has secrets refused its handshake, since the error may
    /// quote one. This puts such errors into the server's log, where they are masked.
    pub fn log_first_errors(&self) {
        self.send(Command::LogErrors);
    }

    pub fn report(&self, report: Report) {
        self.send(Command::Report(report));
    }

    fn send(&self, command: Command) {
        // The task outlasts its handle, except while the runtime shuts down.
        let _ = self.0.send(command);
    }
}

struct OutputTask {
    subject: Subject,
    lane: Rc<str>,
    /// The start of its `mcp_frame`s.
    prefix: Bytes,
    /// The latest process.
    process: Option<ProcessId>,
    /// For how many more messages an error goes into the log too.
    errors_logged_in: u8,
    /// When its output ended, until that has been explained by its death or reported to the spawner.
    closed_at: Option<Instant>,
    /// Absent between processes, and once a process has closed its stdout.
    pipe: Option<(Receiver, Growth)>,
    lines: Lines,
    uplink: Rc<Uplink>,
    spawner: Rc<Spawner>,
}

impl OutputTask {
    async fn run(mut self, mut commands: UnboundedReceiver<Command>, on_announced: impl Fn(bool)) {
        loop {
            let is_worth_freeing = self.lines.buffer().is_worth_freeing();
            // `select!` evaluates a disabled branch too. In a block, the timer is made only if polled.
            let unused = async { sleep(KEEP_ALLOCATION).await };
            let closed_at = self.closed_at;
            let lives_on = async {
                match closed_at {
                    Some(at) => sleep_until(at + DEATH_NOTICE).await,
                    None => pending().await,
                }
            };
            let command = tokio::select! {
                biased;
                command = commands.recv() => command,
                () = self.read() => {
                    self.forward_lines().await;
                    continue;
                }
                () = lives_on => {
                    self.closed_at = None;
                    if let Some(process) = self.process {
                        self.spawner.restart(&self.subject.server, process, Symptom::ClosedOutput);
                    }
                    continue;
                }
                () = unused, if is_worth_freeing => {
                    self.lines.free();
                    continue;
                }
            };
            match command {
                None => return,
                Some(Command::Attach(process, pipe)) => {
                    self.process = Some(process);
                    self.pipe = Some((pipe, Growth::default()));
                }
                Some(Command::LogErrors) => self.errors_logged_in = OPENING_MESSAGES,
                Some(Command::Report(Report::Started)) => {
                    let started = report::started(&self.subject.server);
                    let flushed = self.send(&[started], Order::Last).await;
                    // With our handle gone, the hub would take this for news of a later server of
                    // the same id.
                    if !commands.is_closed() {
                        on_announced(flushed);
                    }
                }
                Some(Command::Report(Report::Failed(failure))) => {
                    self.send(
                        &report::not_started(&self.subject.server, failure),
                        Order::Last,
                    )
                    .await;
                }
                Some(Command::Report(Report::Ended { why })) => {
                    self.forward_the_rest().await;
                    self.closed_at = None;
                    self.process = None;
                    if let Some(why) = why.filter(|_| self.is_known_to_backend()) {
                        self.send(&[report::offline(&self.subject, why)], Order::Last)
                            .await;
                    }
                }
            }
        }
    }

    /// False for an instance that outlives the backend which started it, when the present one has no
    /// instances. That would take its frames for those of the server's one process.
    fn is_known_to_backend(&self) -> bool {
        self.subject.instance.is_none() || self.uplink.extensions.get().instances
    }

    /// Returns whether there was a connection to flush the frames to.
    async fn send(&self, frames: &[Control], order: Order) -> bool {
        let mut batch = self.uplink.batch(&self.lane);
        for frame in frames {
            batch.send(&[frame.to_json().into()], order.clone()).await;
        }
        batch.finish().await
    }

    /// Reads once, or waits for ever if there is no pipe. Cancelling it loses nothing.
    async fn read(&mut self) {
        let Some((pipe, growth)) = &mut self.pipe else {
            return pending().await;
        };
        // One poll at a time, because the budget must see every change of the buffer's length.
        let read = poll_fn(|context| {
            self.lines
                .fill(|buffer| pin!(pipe.read_buf(buffer)).poll(context))
        });
        match read.await {
            Ok(0) | Err(_) => self.close_pipe(),
            Ok(count) => growth.grow_for(pipe, count),
        }
    }

    /// The end of the output also ends its last line.
    fn close_pipe(&mut self) {
        self.pipe = None;
        self.closed_at = Some(Instant::now());
        self.lines.fill(|buffer| buffer.extend_from_slice(b"\n"));
    }

    async fn forward_the_rest(&mut self) {
        while self.pipe.is_some() && timeout(LAST_READ, self.read()).await.is_ok() {
            self.forward_lines().await;
        }
        self.close_pipe();
        self.forward_lines().await;
    }

    /// Sends every whole line, in one write if they fit.
    async fn forward_lines(&mut self) {
        let Some(process) = self.process else {
            return;
        };
        let is_wanted = self.is_known_to_backend();
        let uplink = self.uplink.clone();
        let lane = self.lane.clone();
        let mut batch = uplink.batch(&lane);
        while let Some(line) = self.lines.next_line() {
            let call = match line {
                Line::Whole(line) => {
                    if !line.is_empty() {
                        trace::record(&self.subject.server, process, Kind::FromServer, &line);
                    }
                    if is_wanted && !line.is_empty() {
                        self.forward(process, line, &mut batch).await;
                    }
                    continue;
                }
                _ if !is_wanted => continue,
                Line::Dropping => None,
                Line::DroppedReply(call) => Some(call),
            };
            let error = report::output_dropped(&self.subject, call).to_json();
            batch.send(&[error.into()], Order::InTurn).await;
        }
        batch.finish().await;
    }

    /// Sends a message to the backend, and any other line to the server's log.
    async fn forward(&mut self, process: ProcessId, line: Bytes, batch: &mut Batch<'_>) {
        let large_reply = id_of_large_reply(&line);
        // A backend that has instances cuts a message from its frame by position, and then checks it. To
        // check it here as well would take a third of all the time that a large result costs.
        let is_left_to_backend =
            self.subject.instance.is_some() && large_reply.is_some() && line[0] == b'{';
        let text = simdutf8::basic::from_utf8(&line);
        if !text.is_ok_and(|text| is_left_to_backend || is_object(text)) {
            return self
                .spawner
                .log_stray_output(&self.subject.server, process, &line);
        }
        if self.errors_logged_in > 0 {
            self.errors_logged_in -= 1;
            if is_error(&line) {
                self.spawner
                    .log_stray_output(&self.subject.server, process, &line);
            }
        }
        // A large reply may be passed by what the server says later. All else keeps its order.
        let order = match large_reply {
            Some(call) => Order::Overtakable {
                call: Some(call_key(&call)),
            },
            None => Order::InTurn,
        };
        batch
            .send(&[self.prefix.clone(), line, MCP_SUFFIX.into()], order)
            .await;
    }
}
