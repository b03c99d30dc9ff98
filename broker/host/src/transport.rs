//! One client, on stdin and stdout.

use std::cell::OnceCell;
use std::io::{self, BufRead, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use broker_mcp::{
    Client, Error, Invalid, LineOutlet, Message, Outlet, Revision, Service, Session, Settings,
    Text, code, receive_line,
};
use broker_schema::limit;
use futures_util::FutureExt;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;

/// Past this many unanswered requests, stdin is not read.
const MAX_IN_FLIGHT: u32 = 1024;
/// How long stopped calls get to end their programs, once stdin has ended.
const GRACE: Duration = Duration::from_secs(2);

struct Transport {
    /// Started after the handshake, which needs no thread but this one.
    runtime: OnceCell<Runtime>,
    session: Arc<Session>,
    service: Arc<dyn Service>,
    room: Arc<Semaphore>,
}

/// Serves until stdin ends and the calls in flight are answered.
pub fn serve(service: Arc<dyn Service>) -> io::Result<()> {
    let stdout = Arc::new(Stdout);
    let transport = Transport {
        runtime: OnceCell::new(),
        session: Session::new(String::new(), String::new(), stdout.clone()),
        service,
        room: Arc::new(Semaphore::new(MAX_IN_FLIGHT as usize)),
    };
    // A script may pipe in one call, with no handshake.
    let client = Client::own(Revision::LATEST_LEGACY);
    transport.session.restore(Settings {
        client,
        subscriptions: Default::default(),
    });
    let mut stdin = io::stdin().lock();
    loop {
        let mut line = Vec::new();
        if (&mut stdin)
            .take(limit::FRAME as u64 + 1)
            .read_until(b'\n', &mut line)?
            == 0
        {
            break;
        }
        if line.len() > limit::FRAME && !line.ends_with(b"\n") {
            stdout.refuse(Error::new(
                code::INVALID_REQUEST,
                "A message may be 64 MiB at most",
            ));
            stdin.skip_until(b'\n')?;
        } else {
            receive_line(line, &stdout, |message, outlet| {
                transport.receive(message, outlet)
            });
        }
    }
    if let Some(runtime) = transport.runtime.into_inner() {
        drop(runtime.block_on(transport.room.acquire_many(MAX_IN_FLIGHT)));
        runtime.shutdown_timeout(GRACE);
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
        let handshake = matches!(&message, Ok(Message::Request { method, .. }) if ["initialize", "server/discover"].contains(&&**method));
        let mut work = match message {
            Ok(message) => self.session.handle(message, self.service.clone(), outlet),
            Err(invalid) if invalid.is_response => return,
            Err(invalid) => return outlet.send(invalid.reply()),
        };
        let _inside = (!handshake).then(|| self.runtime().enter());
        // Begun here, so that requests start in the order they came, and no thread has to wake first.
        if (&mut work).now_or_never().is_none() {
            let permit = self.runtime().block_on(self.room.clone().acquire_owned());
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
