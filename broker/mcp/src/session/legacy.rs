//! A client from before 2026, which sets up its session once and expects us to remember it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::{Outlet, Session, Stream, fit};
use crate::Task;
use crate::revision::key;
use crate::{
    Client, Error, Filter, Json, Method, Nobody, Object, Outcome, Peer, Request, Revision, Service,
    code,
};

/// What a session makes us keep is bounded by these.
const MAX_GREETING: usize = 64 << 10;
const MAX_URI: usize = 4 << 10;
const SUBSCRIBE_LIMIT: Duration = Duration::from_secs(30);

/// All that a legacy client has set up: enough to carry its session on in another process.
#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    pub client: Client,
    pub subscriptions: BTreeSet<String>,
}

impl Session {
    pub fn settings(&self) -> Option<Settings> {
        let state = self.state.lock();
        Some(Settings {
            client: (**state.client.as_ref()?).clone(),
            subscriptions: state.subscriptions.keys().cloned().collect(),
        })
    }

    /// Takes on settings from elsewhere. Returns whether it takes a new [`Self::listen`] to apply them.
    pub fn restore(&self, mut settings: Settings) -> bool {
        settings.client.id.clone_from(&self.id);
        let mut state = self.state.lock();
        let level = settings.client.log_level;
        let before = state.client.replace(Arc::new(settings.client));
        state
            .subscriptions
            .retain(|uri, _| settings.subscriptions.contains(uri));
        settings
            .subscriptions
            .into_iter()
            .for_each(|uri| _ = state.subscriptions.entry(uri).or_default());
        before.is_none_or(|client| client.log_level != level)
            || state.subscriptions.values().any(Option::is_none)
    }

    /// Sends what belongs to no request to the background outlet. Call it once a legacy client can receive
    /// that: after its `notifications/initialized`, or when it opens a stream.
    ///
    /// A listen that is running is left alone, since two would each announce a change.
    pub fn listen(self: &Arc<Self>, service: &Arc<dyn Service>) {
        let mut state = self.state.lock();
        let Some(client) = state.client.clone() else {
            return;
        };
        let all = Filter {
            tools: true,
            prompts: true,
            resources: true,
            rest: true,
            ..Filter::default()
        };
        if !is_running(&state.feed) || state.feed_level != client.log_level {
            state.feed = Some(
                self.start_listen(all, service, &client, state.feed.take())
                    .0,
            );
            state.feed_level = client.log_level;
        }
        for (uri, listen) in state
            .subscriptions
            .iter_mut()
            .filter(|(_, listen)| !is_running(listen))
        {
            *listen = Some(self.start_listen(watching(uri), service, &client, None).0);
        }
    }

    /// The listen that this one replaces runs until this one does, so that nothing is missed between them.
    fn start_listen(
        self: &Arc<Self>,
        filter: Filter,
        service: &Arc<dyn Service>,
        client: &Arc<Client>,
        replaced: Option<Task>,
    ) -> (Task, oneshot::Receiver<Result<(), Error>>) {
        let (verdict, receiver) = oneshot::channel();
        let stream = self.asks.through(self.background.clone());
        let peer = Arc::new(Listening {
            stream,
            waiting: Mutex::new(Some((verdict, replaced))),
        });
        let (service, request) = (
            service.clone(),
            Request::new(Method::Listen, filter.params(), client.clone()),
        );
        let task = Task::spawn(async move {
            if let Err(error) = service.call(request, peer.clone()).await {
                peer.decide(Err(error));
            }
        });
        (task, receiver)
    }

    pub(super) async fn answer_legacy(
        self: &Arc<Self>,
        method: Method,
        mut params: Object,
        service: &Arc<dyn Service>,
        outlet: &Arc<dyn Outlet>,
    ) -> Outcome {
        let client = match (&method, self.client()) {
            (Method::Initialize, _) => return Box::pin(self.initialize(params, &**service)).await,
            (Method::Ping, _) => return Ok(Object::new()),
            (_, Some(client)) => client,
            (_, None) => {
                return Err(Error::invalid_params(format!(
                    "Send initialize first, or {} in _meta",
                    key::VERSION
                )));
            }
        };
        match &method {
            Method::Discover | Method::Listen => return Err(Error::method_not_found(&method)),
            Method::Subscribe => Box::pin(self.subscribe(uri(&params)?, service, &client)).await?,
            Method::Unsubscribe => drop(self.state.lock().subscriptions.remove(&uri(&params)?)),
            Method::SetLogLevel => {
                let level = params
                    .get("level")
                    .and_then(Json::read)
                    .ok_or_else(|| Error::invalid_params("Unknown level"))?;
                let mut state = self.state.lock();
                state.client = Some(Arc::new(Client {
                    log_level: Some(level),
                    ..(*client).clone()
                }));
                if state.feed.is_some() {
                    drop(state);
                    self.listen(service);
                }
            }
            _ => {
                params.meta(|meta| {
                    [key::CAPABILITIES, key::CLIENT_INFO, key::LOG_LEVEL]
                        .map(|key| meta.remove(key))
                });
                let peer = Arc::new(self.asks.through(outlet.clone()));
                let request = Request {
                    method: method.clone(),
                    params,
                    client: client.clone(),
                    one_way: false,
                };
                return Ok(fit::to_legacy(
                    &method,
                    service.call(request, peer).await?,
                    client.version,
                ));
            }
        }
        Ok(Object::new())
    }

    async fn initialize(&self, params: Object, service: &dyn Service) -> Outcome {
        let asked = params
            .str("protocolVersion")
            .ok_or_else(|| Error::invalid_params("protocolVersion is missing"))?;
        let version = Revision::parse_legacy(&asked).unwrap_or(Revision::LATEST_LEGACY);
        if Json::from(params.clone()).text().len() > MAX_GREETING {
            return Err(Error::new(
                code::OVER_LIMIT,
                "The params of initialize are over 64 KiB",
            ));
        }
        let client = Arc::new(Client {
            id: self.id.clone(),
            holder: self.holder.clone(),
            version,
            capabilities: Json::from(params.child("capabilities")).detached(),
            info: params.get("clientInfo").map(Json::detached),
            log_level: None,
        });
        let discover = Request::new(Method::Discover, Object::new(), client.clone());
        let mut result = service.call(discover, Arc::new(Nobody)).await?;
        let info = result
            .meta(|meta| meta.remove(key::SERVER_INFO))
            .or_else(|| Client::own(version).info);
        self.state.lock().client = Some(client);
        Ok(result
            .with("protocolVersion", version)
            .with("serverInfo", info.unwrap_or(Json::NULL)))
    }

    async fn subscribe(
        self: &Arc<Self>,
        uri: String,
        service: &Arc<dyn Service>,
        client: &Arc<Client>,
    ) -> Result<(), Error> {
        if self.state.lock().subscriptions.len() >= Filter::MAX_URIS {
            return Err(Error::new(
                code::OVER_LIMIT,
                format!("At most {} resources can be watched", Filter::MAX_URIS),
            ));
        }
        // A listen outlasts a server's absence, but this client should hear of that now.
        service
            .call(
                Request::new(Method::Discover, Object::new(), client.clone()),
                Arc::new(Nobody),
            )
            .await?;
        if self
            .state
            .lock()
            .subscriptions
            .get(&uri)
            .is_some_and(is_running)
        {
            return Ok(());
        }
        let (listen, verdict) = self.start_listen(watching(&uri), service, client, None);
        let verdict = tokio::time::timeout(SUBSCRIBE_LIMIT, verdict)
            .await
            .ok()
            .and_then(Result::ok);
        verdict.unwrap_or_else(|| {
            Err(Error::new(
                code::TIMED_OUT,
                "The server did not confirm the subscription",
            ))
        })?;
        self.state.lock().subscriptions.insert(uri, Some(listen));
        Ok(())
    }
}

fn uri(params: &Object) -> Result<String, Error> {
    let uri = params.str("uri").filter(|uri| uri.len() <= MAX_URI);
    uri.map(String::from)
        .ok_or_else(|| Error::invalid_params("uri must be a string of at most 4 KiB"))
}

fn is_running(listen: &Option<Task>) -> bool {
    listen.as_ref().is_some_and(Task::is_running)
}

fn watching(uri: &str) -> Filter {
    Filter {
        uris: [uri.to_owned()].into(),
        ..Filter::default()
    }
}

type Verdict = oneshot::Sender<Result<(), Error>>;

/// The peer of a listen made for a legacy client, which knows nothing of acknowledgements.
struct Listening {
    stream: Stream,
    waiting: Mutex<Option<(Verdict, Option<Task>)>>,
}

impl Listening {
    fn decide(&self, outcome: Result<(), Error>) {
        let _ = self
            .waiting
            .lock()
            .take()
            .map(|(verdict, _replaced)| verdict.send(outcome));
    }
}

impl Peer for Listening {
    fn notify(&self, method: Method, params: Object) {
        if method == Method::Acknowledged {
            self.decide(Ok(()))
        } else {
            self.stream.notify(method, params)
        }
    }

    fn ask(&self, method: Method, params: Object) -> BoxFuture<'static, Outcome> {
        self.stream.ask(method, params)
    }
}
