//! A short-lived MCP client, which asks a server on a pair of pipes for its tools.

use std::io::Write;
use std::process::{ChildStdin, ChildStdout};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use broker_mcp::{Era, Error, Json, List, Message, Options, Upstream, Wire};
use broker_schema::limit;
use broker_text::lines::{self, Line, LineBuffer};
use broker_text::printable;
use tokio::sync::mpsc;

/// Each tool's name and definition.
pub fn list_tools(
    stdin: ChildStdin,
    stdout: ChildStdout,
    timeout: Duration,
) -> Result<Vec<(String, Json)>> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(converse(
        LineWriter::start(stdin),
        start_reader(stdout),
        timeout,
    ))
}

async fn converse(
    to_server: LineWriter,
    mut from_server: mpsc::Receiver<String>,
    timeout: Duration,
) -> Result<Vec<(String, Json)>> {
    // `initialize` is tried first: most servers need it, and some exit when they are probed for a
    // newer revision.
    let options = Options {
        shared: true,
        timeout,
    };
    let upstream = Upstream::new(to_server, options, Some(Era::Legacy));
    upstream.started();
    let list = async {
        let has_tools = upstream.ready().await?.has(&["tools"]);
        if has_tools {
            List::Tools.fetch(&*upstream).await
        } else {
            Ok(Vec::new())
        }
    };
    let listen = async {
        while let Some(line) = from_server.recv().await {
            upstream.receive(line.into(), None);
        }
    };
    tokio::select! {
        biased;
        tools = list => tools.map_err(|error| anyhow!(printable(&error.to_string()))),
        () = listen => Err(anyhow!("it ended before it had listed its tools")),
        () = tokio::time::sleep(timeout) => {
            Err(anyhow!("no answer in {} s. Does it speak MCP on stdio?", timeout.as_secs()))
        }
    }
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
