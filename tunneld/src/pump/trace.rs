//! Copying a server's messages to an owner who traces it: see [`broker_disk::trace`].
//!
//! They go as they are, since tunneld knows no secret. The reader masks them. A reader that is slow
//! misses messages, and holds up no server.

use std::cell::{Cell, RefCell};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::SystemTime;

use broker_disk::trace::{Kind, Record};
use broker_schema::ProcessId;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::unix::pipe::Sender;
use tokio::sync::Notify;
use tokio::task::spawn_local;

/// With this many bytes waiting for a reader, further messages are left out.
const MAX_WAITING: usize = 4 << 20;

thread_local! {
    /// tunneld has one thread, so these are all of its traces.
    static TRACES: RefCell<Vec<Rc<Trace>>> = const { RefCell::new(Vec::new()) };
}

#[derive(Default)]
struct Trace {
    server: String,
    waiting: RefCell<Vec<u8>>,
    missed: Cell<usize>,
    has_more: Notify,
}

/// Traces `server` until the reader of the FIFO, which is the only one of `descriptors`, has gone.
pub fn begin(server: String, mut descriptors: Vec<OwnedFd>) {
    let Some(Ok(fifo)) = descriptors.pop().map(Sender::from_owned_fd) else {
        return;
    };
    let trace = Rc::new(Trace {
        server,
        // An earlier tunneld may have left half a line.
        waiting: RefCell::new(b"\n".into()),
        ..Trace::default()
    });
    trace.push(Kind::Begun, 0, 0, b"");
    TRACES.with_borrow_mut(|traces| traces.push(trace.clone()));
    spawn_local(async move {
        trace.write_until_closed(fifo).await;
        TRACES.with_borrow_mut(|traces| traces.retain(|other| !Rc::ptr_eq(other, &trace)));
    });
}

/// Gives `message` to each trace of `server`. It never waits.
pub fn record(server: &str, process: ProcessId, kind: Kind, message: &[u8]) {
    TRACES.with_borrow(|traces| {
        for trace in traces.iter().filter(|trace| trace.server == server) {
            if trace.waiting.borrow().len() < MAX_WAITING {
                trace.push(kind, process.0, message.len(), message);
            } else {
                trace.missed.update(|missed| missed + 1);
            }
        }
    });
}

/// As [`record`], for any number of whole lines on their way to the server.
pub fn record_lines(server: &str, process: ProcessId, lines: &[u8]) {
    if TRACES.with_borrow(Vec::is_empty) {
        return;
    }
    for line in lines.split(|byte| *byte == b'\n') {
        if !line.is_empty() {
            record(server, process, Kind::ToServer, line);
        }
    }
}

impl Trace {
    fn push(&self, kind: Kind, process: u64, size: usize, message: &[u8]) {
        let record = Record {
            kind,
            time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            process,
            size,
            message,
        };
        record.write_to(&mut self.waiting.borrow_mut());
        self.has_more.notify_one();
    }

    async fn write_until_closed(&self, mut fifo: Sender) {
        loop {
            tokio::select! {
                () = self.has_more.notified() => {}
                // The reader has gone. A server that is never called again would not show that.
                _ = fifo.ready(Interest::ERROR) => return,
            }
            let mut records = self.waiting.take();
            if self.missed.get() > 0 {
                self.push(Kind::Missed, 0, self.missed.take(), b"");
                records.extend(self.waiting.take());
            }
            if fifo.write_all(&records).await.is_err() {
                return;
            }
        }
    }
}
