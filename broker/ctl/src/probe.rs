//! A short-lived MCP client, which asks a server on a pair of pipes for its tools, and can call one.

use std::io::Write;
use std::process::{ChildStdin, ChildStdout};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use broker_mcp::{
    Client, Era, Error, Json, List, Message, Method, Nobody, Object, Options, Request, Revision,
    Service, Upstream, Wire,
};
use broker_schema::limit;
use broker_text::lines::{self, Line, LineBuffer};
use broker_text::printable;
use tokio::sync::mpsc;

pub struct ToolCall {
    pub tool: String,
    pub arguments: Object,
}

pub struct Findings {
    /// Each tool's name and definition.
    pub tools: Vec<(String, Json)>,
    /// Of the call, if one was asked for.
    pub result: Option<Object>,
}

pub fn run(
    stdin: ChildStdin,
    stdout: ChildStdout,
    call: Option<ToolCall>,
    timeout: Duration,
) -> Result<Findings> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(converse(
        LineWriter::start(stdin),
        start_reader(stdout),
        call,
        timeout,
    ))
}

async fn converse(
    to_server: LineWriter,
    mut from_server: mpsc::Receiver<String>,
    call: Option<ToolCall>,
    timeout: Duration,
) -> Result<Findings> {
    // `initialize` is tried first: most servers need it, and some exit when they are probed for a
    // newer revision.
    let options = Options {
        sharing: broker_mcp::Sharing::Shared,
        is_on_demand: false,
        timeout,
    };
    let upstream = Upstream::new(to_server, options, Some(Era::Legacy));
    upstream.started();
    let listen = async {
        while let Some(line) = from_server.recv().await {
            upstream.receive(line.into(), None);
        }
    };
    tokio::select! {
        biased;
        findings = ask(&upstream, call) => findings,
        () = listen => Err(anyhow!("it ended before it had answered")),
        () = tokio::time::sleep(timeout) => {
            Err(anyhow!("no answer in {} s. Does it speak MCP on stdio?", timeout.as_secs()))
        }
    }
}

async fn ask(upstream: &Upstream, call: Option<ToolCall>) -> Result<Findings> {
    let failure = |error: Error| anyhow!(printable(&error.to_string()));
    let mut tools = Vec::new();
    if upstream.ready().await.map_err(failure)?.has(&["tools"]) {
        tools = List::Tools.fetch(upstream).await.map_err(failure)?;
    }
    let Some(ToolCall { tool, arguments }) = call else {
        return Ok(Findings {
            tools,
            result: None,
        });
    };
    let names: Vec<_> = tools.iter().map(|(name, _)| name.as_str()).collect();
    ensure!(
        names.contains(&tool.as_str()),
        "it has no tool {}. It has: {}",
        printable(&tool),
        printable(&names.join(", "))
    );
    let params = Object::new()
        .with("name", tool.as_str())
        .with("arguments", arguments);
    let request = Request::new(
        Method::CallTool,
        params,
        Arc::new(Client::own(Revision::MODERN)),
    );
    let result = upstream
        .call(request, Arc::new(Nobody))
        .await
        .map_err(failure)?;
    Ok(Findings {
        tools,
        result: Some(result),
    })
}

/// Writes from a thread of its own, so that a server that doesn't read can't hold up the timeout.
struct LineWriter(std::sync::mpsc::Sender<String>);

impl LineWriter {
    fn start(mut stdin: ChildStdin) -> Self {
        let (sender, lines) = std::sync::mpsc::channel::<String>();
        thread::spawn(move || {
            lines
                .iter()
                .try_for_each(|line| stdin.write_all(line.as_bytes()))
        });
        Self(sender)
    }
}

impl Wire for LineWriter {
    fn send(&self, message: Message) -> Result<(), Error> {
        let line = message.to_text().into_string() + "\n";
        self.0
            .send(line)
            .map_err(|_| Error::unavailable("It has ended"))
    }
}

/// The server's lines. One that is too long for the tunnel is dropped, as the daemon would drop it.
fn start_reader(mut stdout: ChildStdout) -> mpsc::Receiver<String> {
    let (sender, receiver) = mpsc::channel(1);
    thread::spawn(move || {
        let mut buffer = LineBuffer::new(limit::FRAME);
        while let Ok(count) = buffer.read_from(&mut stdout) {
            while let Some(line) = buffer.next_line() {
                if let Line::Whole(line) = line {
                    // Reading goes on when nobody listens, so that the server never blocks.
                    let _ = sender.blocking_send(String::from_utf8_lossy(lines::trim(line)).into());
                }
            }
            if count == 0 {
                break;
            }
        }
    });
    receiver
}
