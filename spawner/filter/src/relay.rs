//! The filter's process. Each direction has a thread, so that neither can block the other, and a
//! third reports to the spawner.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::OwnedFd;
use std::sync::{Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use broker_ipc::Channel;
use broker_sandbox::Role;
use broker_text::lines::{self, Line, LineBuffer};

use crate::{Finding, Findings, Guard, Setup, Verdict};

/// The tunnel protocol's limit on a frame. It is restated so that none of the protocol's code is
/// linked into the spawner's program.
const MAX_LINE: usize = 64 << 20;
#[cfg(test)]
const _: () = assert!(MAX_LINE == broker_schema::limit::FRAME);
const WRITE_BUFFER: usize = 64 << 10;
/// Findings are sent at most this often, so that a busy server doesn't wake the spawner for each call.
const REPORT_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the tool filter got no setup: {0}")]
    Setup(#[from] broker_ipc::Error),
    #[error("the tool filter can't be confined: {0}")]
    Confine(#[from] broker_sandbox::Error),
    #[error("the tool filter can't pass on a reply: {0}")]
    Relay(io::Error),
}

struct Relay {
    guard: Mutex<Guard>,
    /// Notified when the guard's findings stop being empty.
    has_findings: Condvar,
    /// Both directions write here: one the server's replies, and the other the guard's refusals.
    client: Mutex<BufWriter<File>>,
    spawner: Mutex<Channel<Findings, Setup>>,
}

/// Runs until the server closes its output.
pub fn run() -> Result<(), Error> {
    let mut spawner = Channel::<Findings, Setup>::from_stdin().map_err(broker_ipc::Error::Io)?;
    let (setup, pipes): (_, [OwnedFd; 5]) = spawner.receive_with()?;
    let [to_server, from_server, from_client, to_client, log] = pipes.map(File::from);
    let confined = setup
        .account
        .assume_alone()
        .and_then(|()| broker_sandbox::confine(&Role::Filter));
    if let Err(error) = confined.map_err(Error::Confine) {
        let _ = writeln!(&log, "{error}");
        return Err(error);
    }

    // It is leaked because the other two threads are never joined: they end with the process.
    let relay: &Relay = Box::leak(Box::new(Relay {
        guard: Guard::new(setup.server, setup.tools, setup.pins).into(),
        has_findings: Condvar::new(),
        client: BufWriter::with_capacity(WRITE_BUFFER, to_client).into(),
        spawner: spawner.into(),
    }));
    thread::spawn(move || relay.pass_requests(from_client, to_server));
    thread::spawn(move || relay.keep_reporting());
    let outcome = relay.pass_replies(from_server, log);
    lock(&relay.guard).abandon();
    relay.report();
    outcome.map_err(Error::Relay)
}

impl Relay {
    fn pass_requests(&self, from_client: File, to_server: File) -> io::Result<()> {
        let mut to_server = BufWriter::with_capacity(WRITE_BUFFER, to_server);
        let mut buffer = LineBuffer::new(MAX_LINE);
        loop {
            let count = buffer.read_from(&from_client)?;
            while let Some(line) = buffer.next_line() {
                let line = match line {
                    Line::Whole(line) => line,
                    // The guard refuses this like any other line that is no JSON.
                    Line::TooLong { is_last: true, .. } => b"too long",
                    Line::TooLong { .. } => continue,
                };
                match self.judge(line, Guard::request) {
                    (Verdict::Pass, text) => writeln!(to_server, "{text}")?,
                    (Verdict::Answer(answer), _) => {
                        let mut client = lock(&self.client);
                        writeln!(client, "{answer}")?;
                        client.flush()?;
                    }
                    (Verdict::Drop, _) => {}
                }
            }
            to_server.flush()?;
            if count == 0 {
                return Ok(());
            }
        }
    }

    fn pass_replies(&self, from_server: File, mut log: File) -> io::Result<()> {
        let mut buffer = LineBuffer::new(MAX_LINE);
        // The lock on the client, kept while a line is part way through, so that no refusal lands
        // in the middle of it.
        let mut mid_line = None;
        loop {
            let count = buffer.read_from(&from_server)?;
            let mut client = mid_line.take().unwrap_or_else(|| lock(&self.client));
            while let Some(line) = buffer.next_line() {
                match line {
                    Line::Whole(line) => match self.judge(line, Guard::reply) {
                        (Verdict::Pass, text) => writeln!(client, "{text}")?,
                        (Verdict::Answer(answer), _) => writeln!(client, "{answer}")?,
                        (Verdict::Drop, "") => {}
                        (Verdict::Drop, text) => writeln!(log, "stdout: {text}")?,
                    },
                    // It is passed on unread, so that tunneld can tell the caller that the reply was
                    // too large. The `!` keeps anyone from taking it for a message.
                    Line::TooLong {
                        part,
                        is_first,
                        is_last,
                    } => {
                        client.write_all(if is_first { b"!" } else { b"" })?;
                        client.write_all(part)?;
                        client.write_all(if is_last { b"\n" } else { b"" })?;
                    }
                }
            }
            client.flush()?;
            if count == 0 {
                return Ok(());
            }
            if buffer.is_in_long_line() {
                mid_line = Some(client);
            }
        }
    }

    /// The guard's verdict on `line`, and the line's text as the guard saw it.
    fn judge<'a>(
        &self,
        line: &'a [u8],
        judge: fn(&mut Guard, &str) -> Verdict,
    ) -> (Verdict, &'a str) {
        let text = str::from_utf8(lines::trim(line)).unwrap_or("(a line that is not UTF-8)");
        if text.is_empty() {
            return (Verdict::Drop, text);
        }
        let mut guard = lock(&self.guard);
        let had_none = guard.findings.is_empty();
        let verdict = judge(&mut guard, text);
        if had_none && !guard.findings.is_empty() {
            self.has_findings.notify_one();
        }
        (verdict, text)
    }

    fn keep_reporting(&self) {
        loop {
            drop(
                self.has_findings
                    .wait_while(lock(&self.guard), |guard| guard.findings.is_empty()),
            );
            self.report();
            thread::sleep(REPORT_INTERVAL);
        }
    }

    fn report(&self) {
        let mut spawner = lock(&self.spawner);
        let mut findings = std::mem::take(&mut lock(&self.guard).findings);
        // The last state of the pins includes all the earlier changes.
        let pins = findings
            .extract_if(.., |finding| matches!(finding, Finding::Pins(_)))
            .last();
        findings.extend(pins);
        if spawner.send(&Findings(findings), vec![]).is_err() {
            // Calls must not go on if they can't be logged.
            std::process::exit(1);
        }
    }
}

/// If another thread has panicked, the whole filter ends, and the spawner then stops the server.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|_| std::process::exit(1))
}
