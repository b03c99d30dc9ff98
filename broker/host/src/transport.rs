//! One client, on stdin and stdout.

use std::cell::OnceCell;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use broker_mcp::{
    Client, Error, Invalid, LineOutlet, Message, Method, Outlet, Revision, Service, Session,
    Settings, Text, code, receive_line,
};
use broker_schema::limit;
use broker_text::lines::{Line, LineBuffer};
use futures_util::FutureExt;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;

/// Past this many unanswered requests, stdin is not read.
const MAX_IN_FLIGHT: u32 = 1024;
/// How long stopped calls get to end their programs, once stdin has ended.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

struct Transport {
    /// Started only after the handshake, so that the first answer waits for no thread to start.
    runtime: OnceCell<Runtime>,
    session: Arc<Session>,
    service: Arc<dyn Service>,
    /// Each unanswered request holds a permit.
    in_flight: Arc<Semaphore>,
}

/// Serves until stdin ends and the calls in flight are answered.
pub fn serve(service: Arc<dyn Service>) -> io::Result<()> {
    let stdout = Arc::new(Stdout);
    let transport = Transport {
        runtime: OnceCell::new(),
        session: Session::new(String::new(), String::new(), stdout.clone()),
        service,
        in_flight: Arc::new(Semaphore::new(MAX_IN_FLIGHT as usize)),
    };
    // The session starts out as if initialized, since a script may pipe in a call with no handshake.
    let client = Client::own(Revision::LATEST_LEGACY);
    transport.session.restore(Settings {
        client,
        subscriptions: Default::default(),
    });
    let mut stdin = io::stdin().lock();
    let mut buffer = LineBuffer::new(limit::FRAME);
    loop {
        let count = buffer.read_from(&mut stdin)?;
        while let Some(line) = buffer.next_line() {
            match line {
                Line::Whole(line) => receive_line(line.to_vec(), &stdout, |message, outlet| {
                    transport.receive(message, outlet)
                }),
                Line::TooLong { is_first: true, .. } => stdout.refuse(Error::new(
                    code::INVALID_REQUEST,
                    "A message may be 64 MiB at most",
                )),
                Line::TooLong { .. } => {}
            }
        }
        if count == 0 {
            break;
        }
    }
    if let Some(runtime) = transport.runtime.into_inner() {
        // All permits are free once the last request has been answered.
        drop(runtime.block_on(transport.in_flight.acquire_many(MAX_IN_FLIGHT)));
        runtime.shutdown_timeout(SHUTDOWN_GRACE);
    }
    Ok(())
}

impl Transport {
    fn runtime(&self) -> &Runtime {
        let start = || {
            Builder::new_multi_thread()
                .worker_threads(1)
                .enable_all()
                .build()
        };
        self.runtime.get_or_init(|| {
            start().expect("the system has a thread and a few descriptors to spare")
        })
    }

    fn receive(&self, message: Result<Message, Invalid>, outlet: Arc<dyn Outlet>) {
        let is_handshake = matches!(
            message,
            Ok(Message::Request {
                method: Method::Initialize | Method::Discover,
                ..
            })
        );
        let mut work = match message {
            Ok(message) => self.session.handle(message, self.service.clone(), outlet),
            Err(invalid) if invalid.is_response => return,
            Err(invalid) => return outlet.send(invalid.reply()),
        };
        let _runtime_context = (!is_handshake).then(|| self.runtime().enter());
        // The first poll is on this thread. So requests start in the order that they came in, and
        // one that can be answered at once needs no other thread to wake.
        if (&mut work).now_or_never().is_none() {
            let permit = self
                .runtime()
                .block_on(self.in_flight.clone().acquire_owned());
            self.runtime().spawn(work.map(|()| drop(permit)));
        }
    }
}

struct Stdout;

impl LineOutlet for Stdout {
    /// A failure means that the client has gone, which the end of stdin reports.
    fn send_line(&self, mut line: Text) {
        line.push("\n");
        let _ = io::stdout().lock().write_all(line.into_string().as_bytes());
    }
}
