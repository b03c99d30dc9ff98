//! Resuming a client's event stream from the replica that has it.

use std::sync::Arc;

use broker_mcp::{Error, Method, Object, Outcome, Peer, Task};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::mpsc;

use super::question::Question;
use crate::app::App;
use crate::relay::sessions::Held;
use crate::relay::streams;

/// The rest of an event stream that another replica has, if it still does.
pub async fn resume(
    app: &Arc<App>,
    replica: &str,
    session: &str,
    place: &str,
) -> Option<BoxStream<'static, Bytes>> {
    let (sender, mut pieces) = mpsc::channel(1);
    let (app, replica) = (app.clone(), replica.to_owned());
    let question = Question::Resume {
        session: session.into(),
        place: place.into(),
    };
    let call = Task::spawn(async move {
        if let Some(cluster) = &app.relay.cluster {
            cluster.ask(&replica, &question, &Pieces(sender)).await;
        }
    });
    // An empty first piece says that the stream is there.
    pieces.recv().await?;
    Some(
        stream::unfold((pieces, call), async |(mut pieces, call)| {
            Some((pieces.recv().await?, (pieces, call)))
        })
        .boxed(),
    )
}

/// Takes a stream's text as requests, so that a client that stops reading stops the sender too.
struct Pieces(mpsc::Sender<Bytes>);

impl Peer for Pieces {
    fn notify(&self, _: Method, _: Object) {}

    fn ask(&self, _: Method, params: Object) -> BoxFuture<'static, Outcome> {
        let (sender, text) = (
            self.0.clone(),
            params.str("text").unwrap_or_default().into_owned(),
        );
        let gone = |_| Error::unavailable("The client has gone");
        Box::pin(async move {
            sender
                .send(text.into())
                .await
                .map(|()| Object::new())
                .map_err(gone)
        })
    }
}

/// The other end of [`resume`]. `None` if the stream is gone.
pub(super) async fn send(held: &Held, place: &str, peer: &dyn Peer) -> Option<Outcome> {
    let rest = streams::resume(held, place)?
        .ready_chunks(1024)
        .map(|pieces| pieces.concat());
    let mut batches = stream::iter([Vec::new()]).chain(rest);
    while let Some(text) = batches.next().await {
        peer.ask(
            "text".into(),
            Object::new().with("text", &*String::from_utf8_lossy(&text)),
        )
        .await
        .ok()?;
    }
    Some(Ok(Object::new()))
}
