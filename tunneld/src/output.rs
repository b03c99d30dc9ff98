//! The way up from one server's stdout. News of its starts and deaths takes the same way, so the
//! backend gets a process's last reply before its death, and its birth before its first line.

use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::rc::Rc;

use broker_ipc::Failure;
use broker_schema::{
    Control, ErrorCode, FailureKind, MCP_SUFFIX, ServerId, TunnelError, is_object, limit,
    mcp_prefix,
};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Duration, sleep, timeout};

use crate::budget::LINGER;
use crate::hub::Hub;
use crate::lines::{Line, Lines};
use crate::pipe::Growth;
use crate::uplink::error;

pub enum News {
    /// Read this from now on.
    Pipe(Receiver),
    /// Tell the backend of a new process.
    Started,
    Failed(Failure),
    /// The writers are gone: pass on what is left, and then the reason if there is one.
    Ended(Option<String>),
}

struct Output {
    hub: Rc<Hub>,
    server: String,
    prefix: String,
    pipe: Option<(Receiver, Growth)>,
    lines: Lines,
    /// Set while the backend has not heard of the present process.
    unannounced: Rc<Cell<bool>>,
}

/// Runs until the sender is dropped, and never stops within a frame.
pub fn spawn(hub: Rc<Hub>, server: String, unannounced: Rc<Cell<bool>>) -> UnboundedSender<News> {
    let (sender, news) = unbounded_channel();
    let prefix = mcp_prefix(&server);
    let lines = Lines::new(limit::FRAME - prefix.len() - MCP_SUFFIX.len());
    tokio::task::spawn_local(
        Output {
            hub,
            server,
            prefix,
            pipe: None,
            lines,
            unannounced,
        }
        .run(news),
    );
    sender
}

impl Output {
    async fn run(mut self, mut news: UnboundedReceiver<News>) {
        loop {
            let roomy = self.lines.buffer.is_idle_and_roomy();
            tokio::select! {
                biased;
                news = news.recv() => match news {
                    Some(news) => self.hear(news).await,
                    None => return,
                },
                () = self.read() => self.pass_on().await,
                () = async { sleep(LINGER).await }, if roomy => self.lines.buffer.release(),
            }
        }
    }

    async fn hear(&mut self, news: News) {
        let server_id = ServerId::from(self.server.clone());
        match news {
            News::Pipe(pipe) => self.pipe = Some((pipe, Growth::default())),
            News::Started => {
                let heard = self
                    .tell(&[Control::ServerSpawnResult {
                        server_id,
                        ok: true,
                        error: None,
                        failure_kind: None,
                    }])
                    .await;
                self.unannounced.set(!heard);
            }
            News::Failed(why) => drop(self.tell(&failure(server_id, why)).await),
            News::Ended(why) => {
                // Only on macOS can a descendant have escaped with the pipe.
                while self.pipe.is_some()
                    && timeout(Duration::from_secs(1), self.read()).await.is_ok()
                {
                    self.pass_on().await;
                }
                self.close();
                self.pass_on().await;
                self.tell(
                    why.map(|why| error(&server_id, None, ErrorCode::ServerOffline, why))
                        .as_slice(),
                )
                .await;
            }
        }
    }

    async fn tell(&self, frames: &[Control]) -> bool {
        let mut writer = self.hub.uplink.turn().await;
        for frame in frames {
            writer.feed(&[frame.to_json().as_bytes()]).await;
        }
        writer.flush().await
    }

    /// Reads once. Cancelling it loses nothing.
    async fn read(&mut self) {
        let Some((pipe, growth)) = &mut self.pipe else {
            return pending().await;
        };
        match poll_fn(|context| {
            self.lines
                .fill(|buffer| pin!(pipe.read_buf(buffer)).poll(context))
        })
        .await
        {
            Ok(0) | Err(_) => self.close(),
            Ok(count) => growth.carry(pipe, count),
        }
    }

    /// The end of the output ends its last line.
    fn close(&mut self) {
        self.pipe = None;
        self.lines.fill(|buffer| buffer.extend_from_slice(b"\n"));
    }

    /// Sends every whole line, in one write if they fit.
    async fn pass_on(&mut self) {
        let (mut writer, server) = (None, &self.server);
        while let Some(line) = self.lines.pop() {
            let too_large = |call| {
                let why = format!(
                    "{server} wrote a message that was dropped: it is over 64 MiB, or the device has 512 MiB waiting"
                );
                error(server, call, ErrorCode::FrameTooLarge, why).to_json()
            };
            let report;
            let parts: &[&[u8]] = match line {
                Line::Whole([]) | Line::Dropped(None) => continue,
                Line::Whole(line) if simdutf8::basic::from_utf8(line).is_ok_and(is_object) => {
                    &[self.prefix.as_bytes(), line, MCP_SUFFIX.as_bytes()]
                }
                Line::Whole(line) => {
                    self.hub.spawner.noise(server, line);
                    continue;
                }
                Line::Overflow => {
                    report = too_large(None);
                    &[report.as_bytes()]
                }
                Line::Dropped(call) => {
                    report = too_large(call);
                    &[report.as_bytes()]
                }
            };
            match &mut writer {
                Some(writer) => writer,
                None => writer.insert(self.hub.uplink.turn().await),
            }
            .feed(parts)
            .await;
        }
        if let Some(mut writer) = writer {
            writer.flush().await;
        }
    }
}

pub fn failure(server_id: ServerId, failure: Failure) -> [Control; 2] {
    use broker_ipc::FailureKind as Ipc;

    let failure_kind = Some(match failure.kind {
        Ipc::Unapproved => FailureKind::Unapproved,
        Ipc::BadName => FailureKind::BadName,
        Ipc::BadValue => FailureKind::BadValue,
        Ipc::MissingValue => FailureKind::MissingValue,
        Ipc::OverLimit => FailureKind::OverLimit,
        Ipc::NotStarted => FailureKind::NotStarted,
    });
    [
        Control::ServerSpawnResult {
            server_id: server_id.clone(),
            ok: false,
            error: Some(failure.message.clone()),
            failure_kind,
        },
        Control::TunnelError(TunnelError {
            server_id: Some(server_id),
            related_jsonrpc_id: None,
            code: ErrorCode::SpawnFailed,
            message: failure.message,
            failure_kind,
        }),
    ]
}
