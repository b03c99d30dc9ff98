//! A modern client, each of whose requests stands alone and describes the client in its `_meta`.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::{MAX_CLIENT_DESCRIPTION, Outlet, Session};
use crate::revision::{self, key};
use crate::{
    Client, Error, Json, List, Message, Method, Nobody, Object, Outcome, Peer, Request, Revision,
    Service, code,
};

impl Session {
    pub(super) async fn answer_modern(
        &self,
        id: &Json,
        method: Method,
        mut params: Object,
        service: &dyn Service,
        outlet: &Arc<dyn Outlet>,
    ) -> Outcome {
        let client = Arc::new(params.meta(|meta| self.take_client(meta))?);
        if is_legacy_only(&method) {
            return Err(Error::method_not_found(method.as_str()));
        }
        let peer = Arc::new(RequestPeer {
            outlet: outlet.clone(),
            listen_id: (method == Method::Listen).then(|| id.clone()),
        });
        let request = Request::new(method.clone(), params, client);
        let mut result = service.call(request, peer).await?;

        result.fill("resultType", "complete");
        if is_cacheable(&method) && result.str("resultType").as_deref() == Some("complete") {
            result.fill("ttlMs", Json::of(&0));
            // Even if the server calls its result public: with another credential, the same request
            // may reach another server, so a shared cache would mix them up.
            result.set("cacheScope", "private");
        }
        match method {
            Method::Discover => result.set("supportedVersions", Json::of(&Revision::ALL)),
            Method::Listen => name_listen(&mut result, id),
            _ => {}
        }
        Ok(result)
    }

    /// Takes the client's description out of a request's `_meta`.
    fn take_client(&self, meta: &mut Object) -> Result<Client, Error> {
        let claimed = meta
            .remove(key::VERSION)
            .and_then(|version| version.read::<String>())
            .unwrap_or_default();
        if Revision::parse(&claimed) != Some(Revision::MODERN) {
            return Err(revision::unsupported(&claimed));
        }
        let capabilities = meta
            .remove(key::CAPABILITIES)
            .filter(Json::is_object)
            .ok_or_else(|| Error::invalid_params(format!("_meta lacks {}", key::CAPABILITIES)))?;
        let unknown_level = || Error::invalid_params("Unknown log level");
        let log_level = match meta.remove(key::LOG_LEVEL) {
            Some(level) => Some(level.read().ok_or_else(unknown_level)?),
            None => None,
        };
        let info = meta.remove(key::CLIENT_INFO);
        let info_size = info.as_ref().map_or(0, |info| info.text().len());
        if capabilities.text().len() + info_size > MAX_CLIENT_DESCRIPTION {
            let why = "The client's capabilities and description in _meta are over 64 KiB";
            return Err(Error::new(code::OVER_LIMIT, why));
        }
        Ok(Client {
            id: self.id.clone(),
            holder: self.holder.clone(),
            version: Revision::MODERN,
            capabilities,
            info,
            log_level,
            instance: None,
            colleague: None,
        })
    }
}

fn is_legacy_only(method: &Method) -> bool {
    matches!(
        method,
        Method::Initialize
            | Method::Ping
            | Method::SetLogLevel
            | Method::Subscribe
            | Method::Unsubscribe
    )
}

/// Whether its result must say how long it may be cached, and by whom.
fn is_cacheable(method: &Method) -> bool {
    matches!(method, Method::Discover | Method::ReadResource) || List::of(method).is_some()
}

/// Each notification of a listen, and its result, names that listen by the id of its request.
fn name_listen(body: &mut Object, id: &Json) {
    body.meta(|meta| meta.set(key::SUBSCRIPTION, id.clone()));
}

/// The peer of one request. A modern client takes no requests, so it refuses every ask.
struct RequestPeer {
    outlet: Arc<dyn Outlet>,
    /// The request's id, if it is a listen.
    listen_id: Option<Json>,
}

impl Peer for RequestPeer {
    fn notify(&self, method: Method, mut params: Object) {
        if let Some(id) = &self.listen_id {
            name_listen(&mut params, id);
        }
        self.outlet.send(Message::Notification { method, params });
    }

    fn ask(&self, method: Method, params: Object) -> BoxFuture<'static, Outcome> {
        Nobody.ask(method, params)
    }
}
