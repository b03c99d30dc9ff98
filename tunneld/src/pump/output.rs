//! Passing on what one server prints. Reports of its starts and deaths go through the same task, so the
//! backend hears of a process before its first line, and gets its last reply before its death.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use broker_schema::{Control, MCP_SUFFIX, ServerId, is_object, limit, mcp_prefix};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::budget::KEEP_ALLOCATION;
use super::lines::{Line, Lines};
use super::pipe::Growth;
use crate::hub::Report;
use crate::report;
use crate::spawner::Spawner;
use crate::uplink::Uplink;

/// How long a read may wait once the process has ended. The pipe has then normally lost its last
/// writer, but on macOS a descendant can have escaped with it.
const LAST_READ: Duration = Duration::from_secs(1);

/// The handle of the task that reads, which serves one process after another. When the handle is
/// dropped, the task finishes what it was told and ends. It is never aborted, since that could leave
/// half a frame on the socket that all servers share.
pub struct Output(UnboundedSender<Command>);

enum Command {
    Attach(Receiver),
    Report(Report),
}

impl Output {
    /// `on_announced` hears whether each [`Report::Started`] was flushed to the backend's socket.
    pub fn spawn(
        server: ServerId,
        uplink: Rc<Uplink>,
        spawner: Rc<Spawner>,
        on_announced: impl Fn(bool) + 'static,
    ) -> Self {
        let (sender, commands) = unbounded_channel();
        let prefix = mcp_prefix(&server);
        let task = OutputTask {
            lines: Lines::new(limit::FRAME - prefix.len() - MCP_SUFFIX.len()),
            server,
            prefix,
            pipe: None,
            uplink,
            spawner,
        };
        spawn_local(task.run(commands, on_announced));
        Self(sender)
    }

    /// Reads this pipe from now on.
    pub fn attach(&self, stdout: Receiver) {
        self.send(Command::Attach(stdout));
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
    server: ServerId,
    /// The start of this server's `mcp_frame`s.
    prefix: String,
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
            let command = tokio::select! {
                biased;
                command = commands.recv() => command,
                () = self.read() => {
                    self.forward_lines().await;
                    continue;
                }
                () = unused, if is_worth_freeing => {
                    self.lines.free();
                    continue;
                }
            };
            match command {
                None => return,
                Some(Command::Attach(pipe)) => self.pipe = Some((pipe, Growth::default())),
                Some(Command::Report(Report::Started)) => {
                    let flushed = self.send(&[report::started(&self.server)]).await;
                    // With our handle gone, the hub would take this for news of a later server of
                    // the same id.
                    if !commands.is_closed() {
                        on_announced(flushed);
                    }
                }
                Some(Command::Report(Report::Failed(failure))) => {
                    self.send(&report::not_started(&self.server, failure)).await;
                }
                Some(Command::Report(Report::Ended { why })) => {
                    self.forward_the_rest().await;
                    if let Some(why) = why {
                        self.send(&[report::offline(&self.server, why)]).await;
                    }
                }
            }
        }
    }

    /// Returns whether there was a connection to flush the frames to.
    async fn send(&self, frames: &[Control]) -> bool {
        let mut writer = self.uplink.lock().await;
        for frame in frames {
            writer.feed_control(frame).await;
        }
        writer.flush().await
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
        self.lines.fill(|buffer| buffer.extend_from_slice(b"\n"));
    }

    async fn forward_the_rest(&mut self) {
        while self.pipe.is_some() && timeout(LAST_READ, self.read()).await.is_ok() {
            self.forward_lines().await;
        }
        self.close_pipe();
        self.forward_lines().await;
    }

    /// Sends every whole line, in one write if they fit. The uplink is locked only once there is
    /// something to send, so that the first parts of a long line don't queue for it.
    async fn forward_lines(&mut self) {
        let mut lock = None;
        while let Some(line) = self.lines.next_line() {
            let error;
            let parts: &[&[u8]] = match line {
                Line::Whole([]) => continue,
                Line::Whole(line) if is_message(line) => {
                    &[self.prefix.as_bytes(), line, MCP_SUFFIX.as_bytes()]
                }
                Line::Whole(line) => {
                    self.spawner.log_stray_output(&self.server, line);
                    continue;
                }
                Line::Dropping => {
                    error = report::output_dropped(&self.server, None).to_json();
                    &[error.as_bytes()]
                }
                Line::DroppedReply(call) => {
                    error = report::output_dropped(&self.server, Some(call)).to_json();
                    &[error.as_bytes()]
                }
            };
            let writer = match &mut lock {
                Some(writer) => writer,
                None => lock.insert(self.uplink.lock().await),
            };
            writer.feed(parts).await;
        }
        self.lines.discard_returned();
        if let Some(mut writer) = lock {
            writer.flush().await;
        }
    }
}

fn is_message(line: &[u8]) -> bool {
    simdutf8::basic::from_utf8(line).is_ok_and(is_object)
}
