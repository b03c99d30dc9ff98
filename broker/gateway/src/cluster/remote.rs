//! What one replica can ask of another: each question, and how it is answered.

use std::sync::Arc;
use std::time::Duration;

use broker_mcp::{ByteString, Error, Json, Message, Nobody, Object, Outcome, Peer, Request, Task, instance};
use broker_schema::Control;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt};
use serde::de::DeserializeOwned;
use tokio::sync::{OnceCell, mpsc};

use super::Cluster;
use crate::app::App;
use crate::bus::Change;
use crate::devices::{self, DeviceKey, DeviceStatus};
use crate::relay::streams;

/// A replica that has frozen must not hold up the listing of other devices' tools for long.
const STATUS_LIMIT: Duration = Duration::from_secs(5);

/// A device on another replica.
pub struct Location {
    replica: String,
    pub status: DeviceStatus,
}

pub(super) type Lookup = Arc<OnceCell<Option<Arc<Location>>>>;

fn about(key: &DeviceKey) -> Object {
    Object::new().with("key", Json::of(key))
}

impl Cluster {
    pub async fn locate(&self, app: &App, key: &DeviceKey) -> Option<Arc<Location>> {
        let lookup = self.locations.lock().entry(key.clone()).or_default().clone();
        let look = async || -> anyhow::Result<_> {
            anyhow::ensure!(app.outage().is_none());
            let whereabouts = app.store.device_whereabouts(&key.user, &key.device).await?;
            let replica = whereabouts.and_then(|whereabouts| whereabouts.replica);
            let Some(replica) = replica.filter(|replica| replica != instance()) else { return Ok(None) };
            let answer =
                tokio::time::timeout(STATUS_LIMIT, self.call(&replica, "status", about(key), &Nobody))
                    .await??;
            Ok(answer.get("status").and_then(Json::read).map(|status| Arc::new(Location { replica, status })))
        };
        lookup.get_or_try_init(|| Box::pin(look())).await.ok()?.clone()
    }

    pub fn forget(&self, key: &DeviceKey) {
        self.locations.lock().remove(key);
    }

    /// Forgets offline devices, which are the only ones that can pile up.
    pub fn sweep(&self) {
        self.locations.lock().retain(|_, lookup| matches!(lookup.get(), Some(Some(_))));
    }

    pub(super) fn lost(&self, app: &App, replica: &str) {
        let there =
            |lookup: &Lookup| matches!(lookup.get(), Some(Some(location)) if location.replica == replica);
        let lost: Vec<_> = self.locations.lock().extract_if(|_, lookup| there(lookup)).collect();
        lost.iter().for_each(|(key, _)| app.bus.publish(&key.user, Change::Live));
    }

    /// `None` if the call went nowhere.
    pub async fn call_server(
        &self,
        app: &App,
        key: &DeviceKey,
        server: &str,
        request: &Request,
        peer: &Arc<dyn Peer>,
    ) -> Option<Outcome> {
        let location = self.locate(app, key).await?;
        let call = Json::of(&(server, &*request.method, request.one_way, &*request.client));
        let params = about(key).with("call", call).with("params", request.params.clone());
        // The outcome is wrapped, so that no server can pass for the device being elsewhere.
        let answer = match self.call(&location.replica, "call", params, &**peer).await {
            Ok(answer) => answer,
            Err(error) => return Some(Err(error)),
        };
        let part = |name| answer.get(name).and_then(Json::object);
        let outcome = part("result").map(Ok).or_else(|| part("error").map(|error| Err(Error(error))));
        if outcome.is_none() {
            self.forget(key);
        }
        outcome
    }

    pub async fn send_control(&self, app: &App, key: &DeviceKey, frame: &Control) -> Result<(), Error> {
        let location = self.locate(app, key).await.ok_or_else(|| devices::offline(key))?;
        self.call(&location.replica, "control", about(key).with("frame", Json::of(frame)), &Nobody)
            .await
            .map(drop)
    }

    /// Hands a client's response to the replica that asked.
    pub async fn settle(&self, replica: &str, session: &str, response: &Message) {
        let params =
            Object::new().with("session", session).with("message", &*response.to_text().into_string());
        let _ = self.call(replica, "settle", params, &Nobody).await;
    }
}

/// The rest of an event stream that another replica has, if it still does.
pub async fn resume(
    app: &Arc<App>,
    replica: &str,
    session: &str,
    place: &str,
) -> Option<BoxStream<'static, Bytes>> {
    let (sender, mut pieces) = mpsc::channel(1);
    let (app, replica) = (app.clone(), replica.to_owned());
    let params = Object::new().with("session", session).with("place", place);
    let call = Task::spawn(async move {
        if let Some(cluster) = &app.relay.cluster {
            let _ = cluster.call(&replica, "resume", params, &Pieces(sender)).await;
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
    fn notify(&self, _: ByteString, _: Object) {}

    fn ask(&self, _: ByteString, params: Object) -> BoxFuture<'static, Outcome> {
        let (sender, text) = (self.0.clone(), params.str("text").unwrap_or_default().into_owned());
        Box::pin(async move { sender.send(text.into()).await.map(|()| Object::new()).map_err(|_| gone()) })
    }
}

fn gone() -> Error {
    Error::unavailable("This replica no longer has it")
}

fn member<T: DeserializeOwned>(params: &Object, name: &str) -> Result<T, Error> {
    params
        .get(name)
        .and_then(Json::read)
        .ok_or_else(|| Error::unavailable("The gateway's replicas are of versions that can't work together"))
}

pub(super) async fn answer(app: &App, method: &str, params: Object, peer: Arc<dyn Peer>) -> Outcome {
    let link = || member(&params, "key").map(|key| app.devices.link(&key));
    let session = || app.relay.sessions.held(&member::<String>(&params, "session")?).ok_or_else(gone);
    let done = Object::new();
    match method {
        "call" => {
            let (server, method, one_way, client): (String, String, _, _) = member(&params, "call")?;
            let request = Request { method: method.into(), params: params.child("params"), client, one_way };
            let Some(admitted) = link()?.and_then(|link| link.admit(&request)) else { return Ok(done) };
            Ok(match admitted.call(&server, request, peer).await {
                Ok(result) => done.with("result", result),
                Err(error) => done.with("error", error.0),
            })
        }
        "status" => Ok(done.with("status", Json::of(&link()?.map(|link| link.status())))),
        "control" => link()?.ok_or_else(gone)?.queue.control(&member(&params, "frame")?).map(|()| done),
        "settle" => {
            let message =
                Message::parse(member::<String>(&params, "message")?).map_err(|invalid| invalid.error)?;
            session()?.session.settle(&message);
            Ok(done)
        }
        "resume" => {
            let rest =
                streams::resume(&*session()?, &member::<String>(&params, "place")?).ok_or_else(gone)?;
            let mut batches = stream::iter([Bytes::new()])
                .chain(rest.ready_chunks(1024).map(|pieces| pieces.concat().into()));
            while let Some(text) = batches.next().await {
                peer.ask("text".into(), Object::new().with("text", &*String::from_utf8_lossy(&text))).await?;
            }
            Ok(done)
        }
        method => Err(Error::method_not_found(method)),
    }
}
