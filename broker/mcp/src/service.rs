//! A call as it travels from a client's session to a server, in one form for every revision.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::{Client, Error, Method, Object, Outcome};

/// Something that answers calls: a server, or a route to some.
///
/// Whatever the client's revision, two methods of the modern one are available. [`Method::Discover`]
/// describes the service. [`Method::Listen`], with a [`Filter`](crate::Filter) as its params, sends the
/// peer [`Method::Acknowledged`] and then the changes, until the call is dropped.
pub trait Service: Send + Sync {
    /// Dropping the future cancels the call.
    fn call(&self, request: Request, peer: Arc<dyn Peer>) -> BoxFuture<'_, Outcome>;
}

/// The way back to the caller, for what a server sends before its reply.
///
/// A service may notify or drop a peer while it holds a lock, so neither may wait or call back into
/// the service.
pub trait Peer: Send + Sync {
    fn notify(&self, method: Method, params: Object);
    /// Puts a server's request to the client. Dropping the future withdraws it.
    fn ask(&self, method: Method, params: Object) -> BoxFuture<'static, Outcome>;
}

/// The peer of a call that no client made. It drops notifications and refuses requests.
pub struct Nobody;

impl Peer for Nobody {
    fn notify(&self, _: Method, _: Object) {}

    fn ask(&self, method: Method, _: Object) -> BoxFuture<'static, Outcome> {
        Box::pin(async move { Err(Error::method_not_found(method.as_str())) })
    }
}

/// A client's request or notification. It has no id: each end keeps its own.
#[derive(Clone)]
pub struct Request {
    pub method: Method,
    /// Without the keys of `_meta` that describe the client, which are in `client`.
    pub params: Object,
    pub client: Arc<Client>,
    /// True for a notification, whose call is done once it has been sent.
    pub one_way: bool,
}

impl Request {
    /// A request that expects an answer.
    pub fn new(method: impl Into<Method>, params: Object, client: Arc<Client>) -> Self {
        Self {
            method: method.into(),
            params,
            client,
            one_way: false,
        }
    }
}
