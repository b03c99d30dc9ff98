//! One client on a byte stream, joined to one server on any transport, whatever revision each
//! speaks.

mod output;
mod transport;

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use broker_mcp::{
    Era, Error, Invalid, LineOutlet, Message, Method, Outlet, Service, Session, Upstream, code,
    receive_line, revision,
};
use broker_schema::limit;
use broker_text::lines::{Line, LineBuffer};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::sync::RwLock;
use tokio::task::JoinSet;
use tokio::time::timeout;

use self::output::Output;
pub use self::transport::{Inbox, Transport};

/// How long calls in flight may take once the client's input has ended.
const GRACE: Duration = Duration::from_secs(10);
/// How long the calls that are left then get to queue their errors for the client.
const FAIL_TIMEOUT: Duration = Duration::from_millis(100);
/// How long writing the last output and closing the transport may take.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// Above the limit of a message, so that a call that is too large can be refused under its own id.
const MAX_LINE: usize = 2 * limit::FRAME;

/// Relays between a client that writes one message to a line, and `server`, until `input` ends or
/// `stop` completes. Calls in flight get ten seconds when the input ends, and no time when `stop`
/// completes.
pub async fn bridge(
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin,
    server: impl Transport,
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    let (queue, writer) = Output::new(output);
    let mut relay = Relay {
        session: Session::new(broker_mcp::nonce(), String::new(), queue.clone()),
        server: Arc::new(server),
        output: queue,
        upstream: None,
        initializing: Arc::default(),
        calls: JoinSet::new(),
    };
    let mut writer = pin!(writer);
    let mut client_has_gone = false;
    let outcome = tokio::select! {
        outcome = relay.run(input) => outcome,
        () = stop => Ok(()),
        // The writer ends this early only if the client has closed its end, which is no error of
        // ours.
        _ = &mut writer => {
            client_has_gone = true;
            Ok(())
        }
    };
    relay.close().await;
    let flush = async {
        if !client_has_gone {
            let _ = writer.await;
        }
    };
    let flush_and_close = async { tokio::join!(flush, relay.server.close()) };
    let _ = timeout(CLOSE_TIMEOUT, flush_and_close).await;
    outcome
}

struct Relay<T> {
    session: Arc<Session>,
    server: Arc<T>,
    output: Arc<Output>,
    /// Made by the first request, whose era is the one to try first.
    upstream: Option<Arc<Upstream>>,
    /// `initialize` holds the write lock until it is answered, and other messages wait for a read
    /// lock. Some clients send their next messages without waiting for that answer.
    initializing: Arc<RwLock<()>>,
    calls: JoinSet<()>,
}

impl<T: Transport> Relay<T> {
    async fn run(&mut self, mut input: impl AsyncRead + Unpin) -> io::Result<()> {
        let mut buffer = LineBuffer::new(MAX_LINE);
        loop {
            let count = input.read(buffer.room()).await?;
            buffer.advance(count);
            while let Some(line) = buffer.next_line() {
                self.handle_line(line);
            }
            // A finished task keeps its memory until it is joined.
            while self.calls.try_join_next().is_some() {}
            if count == 0 {
                break;
            }
        }
        let finish = async {
            self.join_calls().await;
            self.output.drained().await;
        };
        let _ = timeout(GRACE, finish).await;
        Ok(())
    }

    fn handle_line(&mut self, line: Line) {
        match line {
            Line::Whole(line) => {
                let output = self.output.clone();
                receive_line(line.to_vec(), &output, |message, outlet| {
                    self.handle_message(message, outlet)
                });
            }
            Line::TooLong { is_last: true, .. } => {
                let error = Error::new(code::OVER_LIMIT, "A line is longer than 128 MiB");
                self.output.refuse(error);
            }
            Line::TooLong { .. } => {}
        }
    }

    fn handle_message(&mut self, message: Result<Message, Invalid>, outlet: Arc<dyn Outlet>) {
        let message = match message {
            Ok(message) => message,
            // The server is waiting for this response, so it gets an error in its place.
            Err(invalid) if invalid.is_response => invalid.reply(),
            Err(invalid) => {
                outlet.send(invalid.reply());
                return;
            }
        };
        let (Message::Request { method, params, .. } | Message::Notification { method, params }) =
            &message
        else {
            self.session.settle(&message);
            return;
        };
        let method = method.clone();
        let era = match revision::claimed(params) {
            Some(_) => Era::Modern,
            None => Era::Legacy,
        };
        let service: Arc<dyn Service> = self.upstream(era);
        let work = self.session.handle(message, service.clone(), outlet);
        let session = self.session.clone();
        let initializing = self.initializing.clone();
        let write_lock = match method {
            Method::Initialize => initializing.clone().try_write_owned().ok(),
            _ => None,
        };
        let is_listen = method == Method::Listen;
        let call = async move {
            if write_lock.is_none() && method != Method::Ping {
                let _initialized = initializing.read().await;
            }
            if method == Method::Initialized {
                session.listen(&service);
            }
            work.await;
            drop(write_lock);
        };
        if is_listen {
            // A listen never finishes, so it is not among the calls that the end of the input waits
            // for.
            tokio::spawn(call);
        } else {
            self.calls.spawn(call);
        }
    }

    fn upstream(&mut self, era: Era) -> Arc<Upstream> {
        let open = || transport::open_upstream(self.server.clone(), self.output.clone(), era);
        self.upstream.get_or_insert_with(open).clone()
    }

    async fn join_calls(&mut self) {
        while self.calls.join_next().await.is_some() {}
    }

    /// Answers every call that is still unanswered with an error, and ends the output.
    async fn close(&mut self) {
        if let Some(upstream) = &self.upstream {
            upstream.close(Error::unavailable(
                "The bridge was closed during the call, whose outcome is unknown",
            ));
        }
        let _ = timeout(FAIL_TIMEOUT, self.join_calls()).await;
        self.session.close();
        self.output.close();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use tokio::time::Instant;

    use super::*;

    struct Mute(Arc<AtomicBool>);

    impl Transport for Mute {
        fn send(&self, _: Message, _: &Inbox) {}

        async fn close(&self) {
            self.0.store(true, Ordering::SeqCst);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_server_delays_the_end_by_the_grace_and_its_call_is_answered() {
        let input =
            r#"{"jsonrpc":"2.0","id":7,"method":"initialize","params":{"protocolVersion":"x"}}"#;
        let start = Instant::now();
        let closed = Arc::<AtomicBool>::default();
        let mut output = Vec::new();
        bridge(
            input.as_bytes(),
            &mut output,
            Mute(closed.clone()),
            std::future::pending(),
        )
        .await
        .unwrap();
        assert_eq!(start.elapsed(), GRACE);
        assert!(
            output.starts_with(br#"{"jsonrpc":"2.0","id":7,"error""#)
                && closed.load(Ordering::SeqCst)
        );
    }
}
