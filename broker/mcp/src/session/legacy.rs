//! A legacy client, which sets up its session once and expects us to remember it.
//!
//! The methods that set up a session are answered here, and never reach the [`Service`] as they are.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{MAX_CLIENT_DESCRIPTION, Outlet, Session, downgrade};
use crate::revision::key;
use crate::{
    Client, Error, Json, Method, Nobody, Object, Outcome, Request, Revision, Service, code,
};

/// Bounds what a subscription makes us keep.
const MAX_URI: usize = 4 << 10;

/// All that a legacy client has set up: enough to carry its session on in another process.
#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    pub client: Client,
    /// The resources that it has subscribed to.
    pub subscriptions: BTreeSet<String>,
}

impl Session {
    /// `None` until a legacy client has sent `initialize`.
    pub fn settings(&self) -> Option<Settings> {
        let state = self.state.lock();
        Some(Settings {
            client: state.client.as_deref()?.clone(),
            subscriptions: state.listens.uris(),
        })
    }

    /// Takes on settings from elsewhere. Returns whether [`Self::listen`] must be called to apply them.
    pub fn restore(&self, mut settings: Settings) -> bool {
        settings.client.id.clone_from(&self.id);
        let level = settings.client.log_level;
        let mut state = self.state.lock();
        let before = state.client.replace(Arc::new(settings.client));
        let has_new_level = before.is_none_or(|client| client.log_level != level);
        state.listens.set_uris(settings.subscriptions);
        has_new_level || state.listens.has_unstarted()
    }

    pub(super) async fn answer_legacy(
        &self,
        method: Method,
        params: Object,
        service: &Arc<dyn Service>,
        outlet: &Arc<dyn Outlet>,
    ) -> Outcome {
        // `initialize` and `subscribe` are boxed. They are rare, and their futures would otherwise
        // add to the size of every call's.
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
        match method {
            Method::Discover | Method::Listen => {
                return Err(Error::method_not_found(method.as_str()));
            }
            Method::Subscribe => Box::pin(self.subscribe(uri(&params)?, service, &client)).await?,
            Method::Unsubscribe => self.unsubscribe(&uri(&params)?),
            Method::SetLogLevel => self.set_log_level(&params, &client, service)?,
            _ => {
                return self
                    .pass_on(method, params, client, &**service, outlet)
                    .await;
            }
        }
        Ok(Object::new())
    }

    async fn pass_on(
        &self,
        method: Method,
        mut params: Object,
        client: Arc<Client>,
        service: &dyn Service,
        outlet: &Arc<dyn Outlet>,
    ) -> Outcome {
        // A server must learn of the client only what `initialize` and `logging/setLevel` said.
        params.meta(|meta| {
            for key in [key::CAPABILITIES, key::CLIENT_INFO, key::LOG_LEVEL] {
                meta.remove(key);
            }
        });
        let revision = client.version;
        let peer = Arc::new(self.asks.through(outlet.clone()));
        let request = Request::new(method.clone(), params, client);
        let result = service.call(request, peer).await?;
        Ok(downgrade::result(&method, result, revision))
    }

    /// Answers from the service's description. A client that asks for a revision that isn't a known
    /// legacy one is offered the latest of those.
    async fn initialize(&self, params: Object, service: &dyn Service) -> Outcome {
        let asked = params
            .str("protocolVersion")
            .ok_or_else(|| Error::invalid_params("protocolVersion is missing"))?;
        let version = Revision::parse_legacy(&asked).unwrap_or(Revision::LATEST_LEGACY);
        if Json::from(params.clone()).text().len() > MAX_CLIENT_DESCRIPTION {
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
            instance: None,
            colleague: None,
        });
        let mut result = discover(service, &client).await?;
        let info = result.meta(|meta| meta.remove(key::SERVER_INFO));
        self.state.lock().client = Some(client);
        Ok(result
            .with("protocolVersion", version)
            .with("serverInfo", info.unwrap_or_else(Client::own_info)))
    }

    fn set_log_level(
        &self,
        params: &Object,
        client: &Client,
        service: &Arc<dyn Service>,
    ) -> Result<(), Error> {
        let level = params
            .get("level")
            .and_then(Json::read)
            .ok_or_else(|| Error::invalid_params("Unknown level"))?;
        let mut state = self.state.lock();
        state.client = Some(Arc::new(Client {
            log_level: Some(level),
            ..client.clone()
        }));
        // A listen filters logs by the level that it began with, so it has to be replaced.
        if state.listens.has_general() {
            drop(state);
            self.listen(service);
        }
        Ok(())
    }
}

/// The service's description of itself.
pub(super) async fn discover(service: &dyn Service, client: &Arc<Client>) -> Outcome {
    let request = Request::new(Method::Discover, Object::new(), client.clone());
    service.call(request, Arc::new(Nobody)).await
}

fn uri(params: &Object) -> Result<String, Error> {
    let uri = params.str("uri").filter(|uri| uri.len() <= MAX_URI);
    uri.map(String::from)
        .ok_or_else(|| Error::invalid_params("uri must be a string of at most 4 KiB"))
}
