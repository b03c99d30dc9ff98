//! The guard's process: one thread for each direction, so that neither can block the other.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::fd::OwnedFd;
use std::process::ExitCode;
use std::sync::{Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use broker_ipc::Channel;
use broker_sandbox::Role;

use super::{Brief, Findings, Guard, Verdict};
use crate::{MAX_FRAME, Result, platform};

const BUFFER: usize = 64 << 10;
/// Findings are sent at most this often, so that a busy server doesn't wake the spawner for each call.
const BATCH: Duration = Duration::from_millis(20);

struct Relay {
    guard: Mutex<Guard>,
    found: Condvar,
    client: Mutex<BufWriter<File>>,
    spawner: Mutex<Channel<Findings, Brief>>,
}

pub fn run() -> Result<ExitCode> {
    platform::set_name(c"broker-filter");
    nix::unistd::setsid()?;
    let mut spawner = Channel::<Findings, Brief>::from_stdin()?;
    let (brief, pipes) = spawner.receive()?.ok_or("the filter got no brief")?;
    let pipes = <[OwnedFd; 5]>::try_from(pipes).map_err(|_| "the filter's pipes are missing")?;
    let [to_server, from_server, requests, replies, log] = pipes.map(File::from);
    brief.account.assume_alone()?;
    broker_sandbox::confine(&Role::Filter)
        .inspect_err(|error| drop(writeln!(&log, "the tool filter can't be confined: {error}")))?;

    let (guard, client) = (
        Guard::new(brief.server, brief.tools, brief.pins),
        BufWriter::with_capacity(BUFFER, replies),
    );
    let relay = &*Box::leak(Box::new(Relay {
        guard: guard.into(),
        found: Condvar::new(),
        client: client.into(),
        spawner: spawner.into(),
    }));
    thread::spawn(move || relay.requests(requests, to_server));
    thread::spawn(move || {
        loop {
            drop(
                relay
                    .found
                    .wait_while(lock(&relay.guard), |guard| guard.findings.is_empty()),
            );
            relay.report();
            thread::sleep(BATCH);
        }
    });
    let outcome = relay.replies(from_server, log);
    lock(&relay.guard).abandon();
    relay.report();
    Ok(outcome.map(|()| ExitCode::SUCCESS)?)
}

impl Relay {
    fn requests(&self, from: File, to: File) -> io::Result<()> {
        let (mut from, mut to, mut line) = (
            BufReader::with_capacity(BUFFER, from),
            BufWriter::with_capacity(BUFFER, to),
            Vec::new(),
        );
        while read_line(&mut from, &mut line)? {
            if line.len() > MAX_FRAME && !line.ends_with(b"\n") {
                from.skip_until(b'\n')?;
                line = b"too long".into();
            }
            match self.judge(&line, Guard::request) {
                (Verdict::Pass, text) => writeln!(to, "{text}")?,
                (Verdict::Answer(answer), _) => {
                    let mut client = lock(&self.client);
                    writeln!(client, "{answer}").and_then(|()| client.flush())?;
                }
                (Verdict::Drop, _) => {}
            }
            if !from.buffer().contains(&b'\n') {
                to.flush()?;
            }
        }
        Ok(())
    }

    fn replies(&self, from: File, mut log: File) -> io::Result<()> {
        let (mut from, mut line) = (BufReader::with_capacity(BUFFER, from), Vec::new());
        while read_line(&mut from, &mut line)? {
            let mut client = lock(&self.client);
            if line.len() > MAX_FRAME {
                // Passed on unread, spoiled so that nothing can take it for a message. tunneld reports it.
                client.write_all(b"!")?;
                while client.write_all(&line).map(|()| !line.ends_with(b"\n"))?
                    && read_line(&mut from, &mut line)?
                {}
            } else {
                match self.judge(&line, Guard::reply) {
                    (Verdict::Pass, text) => writeln!(client, "{text}")?,
                    (Verdict::Answer(answer), _) => writeln!(client, "{answer}")?,
                    (Verdict::Drop, "") => {}
                    (Verdict::Drop, text) => writeln!(log, "stdout: {text}")?,
                }
            }
            if !from.buffer().contains(&b'\n') {
                client.flush()?;
            }
        }
        lock(&self.client).flush()
    }

    fn judge<'a>(
        &self,
        line: &'a [u8],
        judge: fn(&mut Guard, &str) -> Verdict,
    ) -> (Verdict, &'a str) {
        let text = str::from_utf8(line)
            .unwrap_or("(a line that is not UTF-8)")
            .trim_start_matches('\u{feff}')
            .trim_ascii();
        let mut guard = lock(&self.guard);
        let quiet = guard.findings.is_empty();
        let verdict = if text.is_empty() {
            Verdict::Drop
        } else {
            judge(&mut guard, text)
        };
        if quiet && !guard.findings.is_empty() {
            self.found.notify_one();
        }
        (verdict, text)
    }

    fn report(&self) {
        let mut spawner = lock(&self.spawner);
        let mut findings = std::mem::take(&mut lock(&self.guard).findings);
        // The last state of the pins holds all the earlier ones.
        let pins = findings
            .extract_if(.., |finding| matches!(finding, super::Finding::Pins(_)))
            .last();
        findings.extend(pins);
        if spawner.send(&Findings(findings), vec![]).is_err() {
            // No call goes unlogged.
            std::process::exit(1);
        }
    }
}

/// Reads up to a line ending or just past the limit. False at the end of input.
fn read_line(from: &mut BufReader<File>, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    line.shrink_to(8 << 20);
    Ok(from.take(MAX_FRAME as u64 + 1).read_until(b'\n', line)? > 0)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|_| std::process::exit(1))
}
