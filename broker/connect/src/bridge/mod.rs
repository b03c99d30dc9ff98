//! One client on a byte stream, joined to one server on any transport, whatever revision each speaks.

mod lines;
mod output;

use std::io;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use broker_mcp::{
    Era, Error, LineOutlet, Message, Method, Options, Outlet, Service, Session, Upstream, Wire,
    receive_line, revision,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::RwLock;
use tokio::task::JoinSet;
use tokio::time::timeout;

use self::lines::Lines;
use self::output::Output;

/// How long calls in flight may take once the client's input has ended.
const GRACE: Duration = Duration::from_secs(10);
const FAREWELL: Duration = Duration::from_secs(2);

/// The way to a server.
pub trait Transport: Send + Sync + 'static {
    /// Starts to send `message`, and returns at once. What comes back goes to `inbox`, from another task.
    /// Every request must end there in an answer or a failure, unless it is cancelled.
    fn send(&self, message: Message, inbox: &Inbox);

    /// Says goodbye to the server.
    fn close(&self) -> impl Future<Output = ()> + Send;
}

/// Where a [`Transport`] puts what the server sends.
#[derive(Clone)]
pub struct Inbox {
    upstream: Weak<Upstream>,
    output: Arc<Output>,
}

impl Inbox {
    /// Takes the server's messages and failures of requests. `None` once the bridge has ended.
    pub fn upstream(&self) -> Option<Arc<Upstream>> {
        self.upstream.upgrade()
    }

    /// Waits while the client is far behind with its reading. Await it before reading from the server.
    pub async fn room(&self) {
        self.output.room().await;
    }
}

/// Relays between a client that writes one message to a line, and `server`, until `input` ends or `stop`
/// completes. Calls in flight get ten seconds after the first, and none after the second.
pub async fn bridge(
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin,
    server: impl Transport,
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    let (queue, writer) = Output::new(output);
    let session = Session::new(broker_mcp::nonce(), String::new(), queue.clone());
    let (server, calls) = (Arc::new(server), JoinSet::new());
    let mut relay = Relay {
        session,
        server,
        output: queue,
        upstream: None,
        opening: Arc::default(),
        calls,
    };
    let mut writer = pin!(writer);
    let (outcome, writable) = tokio::select! {
        outcome = relay.run(Lines::new(input)) => (outcome, true),
        () = stop => (Ok(()), true),
        // The client has gone, which is no fault.
        _ = &mut writer => (Ok(()), false),
    };
    relay.end().await;
    let flushed = async {
        if writable {
            let _ = writer.await;
        }
    };
    let _ = timeout(FAREWELL, async {
        tokio::join!(flushed, relay.server.close())
    })
    .await;
    outcome
}

struct Relay<T> {
    session: Arc<Session>,
    server: Arc<T>,
    output: Arc<Output>,
    /// Made by the first request, whose era is the one to try first.
    upstream: Option<Arc<Upstream>>,
    /// Held through `initialize`, for the sake of a client that doesn't wait for its answer.
    opening: Arc<RwLock<()>>,
    calls: JoinSet<()>,
}

impl<T: Transport> Relay<T> {
    async fn run(&mut self, mut lines: Lines<impl AsyncRead + Unpin>) -> io::Result<()> {
        let output = self.output.clone();
        while let Some(line) = lines.next().await? {
            match line {
                Ok(line) => {
                    receive_line(line, &output, |message, outlet| self.take(message, outlet))
                }
                Err(error) => output.refuse(error),
            }
            while self.calls.try_join_next().is_some() {}
        }
        let finished = async {
            while self.calls.join_next().await.is_some() {}
            self.output.drained().await;
        };
        let _ = timeout(GRACE, finished).await;
        Ok(())
    }

    fn take(&mut self, message: Result<Message, broker_mcp::Invalid>, outlet: Arc<dyn Outlet>) {
        let message = match message {
            Ok(message) => message,
            Err(invalid) if invalid.is_response => invalid.reply(),
            Err(invalid) => return outlet.send(invalid.reply()),
        };
        let (method, era) = match &message {
            Message::Request { method, params, .. } | Message::Notification { method, params } => (
                method.clone(),
                if revision::claimed(params).is_some() {
                    Era::Modern
                } else {
                    Era::Legacy
                },
            ),
            Message::Response { .. } => {
                self.session.settle(&message);
                return;
            }
        };
        let service: Arc<dyn Service> = self.upstream(era);
        let work = self.session.handle(message, service.clone(), outlet);
        let (session, opening) = (self.session.clone(), self.opening.clone());
        let opener = (method == Method::Initialize)
            .then(|| opening.clone().try_write_owned().ok())
            .flatten();
        let is_endless = method == Method::Listen;
        let call = async move {
            if opener.is_none() && method != Method::Ping {
                drop(opening.read().await);
            }
            if method == Method::Initialized {
                session.listen(&service);
            }
            work.await;
        };
        if is_endless {
            drop(tokio::spawn(call))
        } else {
            drop(self.calls.spawn(call))
        }
    }

    fn upstream(&mut self, era: Era) -> Arc<Upstream> {
        let open = || {
            let inbox = Arc::new(std::sync::OnceLock::new());
            let wire = Adapter {
                server: self.server.clone(),
                inbox: inbox.clone(),
            };
            // The client has time limits of its own, and cancels when they pass.
            let upstream = Upstream::new(
                wire,
                Options {
                    shared: false,
                    timeout: Duration::MAX,
                },
                Some(era),
            );
            inbox.get_or_init(|| Inbox {
                upstream: Arc::downgrade(&upstream),
                output: self.output.clone(),
            });
            upstream
        };
        self.upstream.get_or_insert_with(open).clone()
    }

    /// Answers whatever is still unanswered.
    async fn end(&mut self) {
        if let Some(upstream) = &self.upstream {
            upstream.close(Error::unavailable(
                "The bridge was closed during the call, whose outcome is unknown",
            ));
        }
        let _ = timeout(Duration::from_millis(100), async {
            while self.calls.join_next().await.is_some() {}
        })
        .await;
        self.session.close();
        self.output.close();
    }
}

struct Adapter<T> {
    server: Arc<T>,
    inbox: Arc<std::sync::OnceLock<Inbox>>,
}

impl<T: Transport> Wire for Adapter<T> {
    fn send(&self, message: Message) -> Result<(), Error> {
        self.server.send(
            message,
            self.inbox
                .get()
                .expect("it is set before the upstream is used"),
        );
        Ok(())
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
        let (start, closed, mut output) =
            (Instant::now(), Arc::<AtomicBool>::default(), Vec::new());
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
