//! What the bridge needs of the way to a server.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use broker_mcp::{Era, Error, Message, Options, Upstream, Wire};

use super::output::Output;

/// The way to a server.
pub trait Transport: Send + Sync + 'static {
    /// Starts to send `message`, and returns at once. What comes back goes to `inbox`, from another
    /// task. Every request must end there in an answer or a failure, unless it is cancelled.
    fn send(&self, message: Message, inbox: &Inbox);

    /// Ends the session with the server, if there is one.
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

    /// Waits while the client is far behind with its reading. Await it before reading from the
    /// server.
    pub async fn room(&self) {
        self.output.room().await;
    }
}

/// An [`Upstream`] that sends over `server`, and tries the handshake of `era` first.
pub fn open_upstream<T: Transport>(server: Arc<T>, output: Arc<Output>, era: Era) -> Arc<Upstream> {
    let inbox = Arc::new(OnceLock::new());
    let wire = TransportWire {
        server,
        inbox: inbox.clone(),
    };
    let options = Options {
        sharing: broker_mcp::Sharing::Dedicated,
        is_on_demand: false,
        // The client has time limits of its own, and cancels when they pass.
        timeout: Duration::MAX,
    };
    let upstream = Upstream::new(wire, options, Some(era));
    inbox.get_or_init(|| Inbox {
        upstream: Arc::downgrade(&upstream),
        output,
    });
    upstream
}

struct TransportWire<T> {
    server: Arc<T>,
    /// The inbox points at the upstream that owns this wire, so it can be set only after both are
    /// made.
    inbox: Arc<OnceLock<Inbox>>,
}

impl<T: Transport> Wire for TransportWire<T> {
    fn send(&self, message: Message) -> Result<(), Error> {
        let inbox = self.inbox.get().expect("set before the upstream is used");
        self.server.send(message, inbox);
        Ok(())
    }
}
