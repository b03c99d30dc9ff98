//! A client of 2026, each of whose requests stands alone.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::{Outlet, Session};
use crate::revision::{self, key};
use crate::{
    Client, Error, Json, List, Message, Method, Nobody, Object, Outcome, Peer, Request, Revision,
    Service,
};

const REMOVED: [Method; 5] = [
    Method::Initialize,
    Method::Ping,
    Method::SetLogLevel,
    Method::Subscribe,
    Method::Unsubscribe,
];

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
        if REMOVED.contains(&method) {
            return Err(Error::method_not_found(&method));
        }
        let subscription = (method == Method::Listen).then(|| id.clone());
        let peer = Arc::new(Reply {
            outlet: outlet.clone(),
            subscription: subscription.clone(),
        });
        let mut result = service
            .call(
                Request {
                    method: method.clone(),
                    params,
                    client,
                    one_way: false,
                },
                peer,
            )
            .await?;
        result.fill("resultType", "complete");
        let cacheable = matches!(&method, Method::Discover | Method::ReadResource)
            || List::of(&method).is_some();
        if cacheable && result.str("resultType").as_deref() == Some("complete") {
            result.fill("ttlMs", Json::of(&0));
            // The server took its one caller for everybody, but others' credentials reach other servers.
            result.set("cacheScope", "private");
        }
        if method == Method::Discover {
            result.set("supportedVersions", Json::of(&Revision::ALL));
        }
        subscription
            .into_iter()
            .for_each(|id| result.meta(|meta| meta.set(key::SUBSCRIPTION, id)));
        Ok(result)
    }

    fn take_client(&self, meta: &mut Object) -> Result<Client, Error> {
        let version = meta
            .remove(key::VERSION)
            .and_then(|version| version.read::<String>())
            .unwrap_or_default();
        if Revision::parse(&version) != Some(Revision::MODERN) {
            return Err(revision::unsupported(&version));
        }
        let capabilities = meta.remove(key::CAPABILITIES).filter(Json::is_object);
        let level = meta.remove(key::LOG_LEVEL).map(|level| {
            level
                .read()
                .ok_or_else(|| Error::invalid_params("Unknown log level"))
        });
        Ok(Client {
            id: self.id.clone(),
            holder: self.holder.clone(),
            version: Revision::MODERN,
            capabilities: capabilities.ok_or_else(|| {
                Error::invalid_params(format!("_meta lacks {}", key::CAPABILITIES))
            })?,
            info: meta.remove(key::CLIENT_INFO),
            log_level: level.transpose()?,
        })
    }
}

struct Reply {
    outlet: Arc<dyn Outlet>,
    subscription: Option<Json>,
}

impl Peer for Reply {
    fn notify(&self, method: Method, mut params: Object) {
        self.subscription
            .iter()
            .for_each(|id| params.meta(|meta| meta.set(key::SUBSCRIPTION, id.clone())));
        self.outlet.send(Message::Notification { method, params });
    }

    fn ask(&self, method: Method, params: Object) -> BoxFuture<'static, Outcome> {
        Nobody.ask(method, params)
    }
}
