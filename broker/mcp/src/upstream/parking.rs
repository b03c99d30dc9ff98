//! Calls of a modern client to a legacy server that asks for input.
//!
//! A legacy server asks in the middle of a call, but a modern client can only be told to call again
//! with the input. So the call is *parked*: the client gets `input_required` with a `requestState` of
//! ours, while the call stays open at the server. The client's next request picks it up.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::translate::{input_request, input_required};
use super::{ASK_LIMIT, Upstream};
use crate::revision::key;
use crate::{Error, Json, Method, Nobody, Object, Outcome, Peer, Request, Task, code, headers};

/// Our key for the one request in `inputRequests`, and for its answer in `inputResponses`.
const INPUT: &str = "input";
const MAX_PARKED: usize = 1024;

/// The parked calls, by their `requestState`.
///
/// Dropping a call cancels it, which locks the `Upstream`'s state. That is why these have a lock of
/// their own, which nothing takes while it holds the state's.
#[derive(Default)]
pub struct ParkedCalls(Mutex<HashMap<String, ParkedCall>>);

struct ParkedCall {
    call: OpenCall,
    /// What the client was asked for.
    ask: Ask,
    _expiry: Task,
}

/// A call that is open at the server, through any number of the client's requests.
struct OpenCall {
    outcome: BoxFuture<'static, Outcome>,
    peer: Arc<ParkingPeer>,
    asks: mpsc::UnboundedReceiver<Ask>,
    claim: Claim,
}

/// A server's request, in the form that the client is shown.
struct Ask {
    request: Object,
    reply: oneshot::Sender<Outcome>,
}

/// What a request must have in common with a parked call to continue it. A `requestState` alone is
/// not enough, since it may have leaked.
#[derive(PartialEq)]
struct Claim {
    holder: String,
    method: Method,
    /// The tool, prompt or resource.
    name: String,
}

impl Claim {
    fn of(request: &Request) -> Self {
        let name = headers::name(&request.method, &request.params).unwrap_or_default();
        Self {
            holder: request.client.holder.clone(),
            method: request.method.clone(),
            name: name.into(),
        }
    }
}

/// The peer of an [`OpenCall`]. It passes notifications to the client's present request, and turns
/// the server's requests into [`Ask`]s.
struct ParkingPeer {
    /// `None` while the call is parked.
    attached: Mutex<Option<AttachedRequest>>,
    asks: mpsc::UnboundedSender<Ask>,
}

#[derive(Clone)]
struct AttachedRequest {
    peer: Arc<dyn Peer>,
    progress_token: Option<Json>,
}

impl ParkingPeer {
    fn attach(&self, request: &Request, peer: Arc<dyn Peer>) {
        *self.attached.lock() = Some(AttachedRequest {
            peer,
            progress_token: request.params.child("_meta").remove(key::PROGRESS),
        });
    }
}

impl Peer for ParkingPeer {
    fn notify(&self, method: Method, params: Object) {
        let Some(request) = self.attached.lock().clone() else {
            return;
        };
        if method != Method::Progress {
            request.peer.notify(method, params);
        } else if let Some(token) = request.progress_token {
            let params = params.with(key::PROGRESS, token);
            request.peer.notify(method, params);
        }
    }

    fn ask(&self, method: Method, params: Object) -> BoxFuture<'static, Outcome> {
        let is_input = matches!(
            method,
            Method::CreateMessage | Method::Elicit | Method::ListRoots
        );
        if !is_input {
            return Nobody.ask(method, params);
        }
        let (reply, answer) = oneshot::channel();
        let request = input_request(&method, params);
        let _ = self.asks.send(Ask { request, reply });
        Box::pin(async { answer.await.unwrap_or_else(|_| Err(Error::client_gone())) })
    }
}

impl ParkedCalls {
    pub fn cancel_all(&self) {
        self.0.lock().clear();
    }

    /// Takes out the call that was parked under `state`, if `claim` is right for it.
    fn claim(&self, state: &str, claim: &Claim) -> Option<ParkedCall> {
        let mut parked = self.0.lock();
        if parked.get(state)?.call.claim != *claim {
            return None;
        }
        parked.remove(state)
    }
}

impl Upstream {
    /// The holders that have calls parked. Such a call has no open request, so ending a revoked
    /// holder's requests doesn't end it: use [`Self::cancel_parked`].
    pub fn parked_holders(&self) -> BTreeSet<String> {
        let parked = self.parked.0.lock();
        let claims = parked.values().map(|parked| &parked.call.claim);
        claims.map(|claim| claim.holder.clone()).collect()
    }

    /// Cancels the parked calls of `holder`.
    pub fn cancel_parked(&self, holder: &str) {
        let mut parked = self.parked.0.lock();
        parked.retain(|_, parked| parked.call.claim.holder != holder);
    }

    /// Makes a call that is parked if the server asks for input.
    pub(super) async fn call_or_park(&self, request: Request, peer: Arc<dyn Peer>) -> Outcome {
        let (sender, asks) = mpsc::unbounded_channel();
        let parking_peer = Arc::new(ParkingPeer {
            attached: Mutex::default(),
            asks: sender,
        });
        parking_peer.attach(&request, peer);
        let this = self.arc();
        let call = OpenCall {
            claim: Claim::of(&request),
            peer: parking_peer.clone(),
            asks,
            outcome: Box::pin(async move { this.exchange(request, parking_peer).await }),
        };
        self.finish_or_park(call).await
    }

    /// Gives the server the input in `responses`, and waits again for the call parked under `state`.
    pub(super) async fn continue_parked(
        &self,
        state: &Json,
        responses: Object,
        request: Request,
        peer: Arc<dyn Peer>,
    ) -> Outcome {
        let state = state.as_str().unwrap_or_default();
        let Some(ParkedCall { call, ask, .. }) = self.parked.claim(&state, &Claim::of(&request))
        else {
            return Err(Error::invalid_params(
                "The requestState is unknown, used or expired: start the call again",
            ));
        };
        let Some(input) = responses.get(INPUT).and_then(Json::object) else {
            return self.park(call, ask);
        };
        call.peer.attach(&request, peer);
        let _ = ask.reply.send(Ok(input));
        self.finish_or_park(call).await
    }

    async fn finish_or_park(&self, mut call: OpenCall) -> Outcome {
        tokio::select! {
            biased;
            outcome = &mut call.outcome => outcome,
            Some(ask) = call.asks.recv() => self.park(call, ask),
        }
    }

    /// Returns the `input_required` for the client.
    fn park(&self, call: OpenCall, ask: Ask) -> Outcome {
        *call.peer.attached.lock() = None;
        let mut parked = self.parked.0.lock();
        if parked.len() >= MAX_PARKED {
            return Err(Error::new(
                code::OVER_LIMIT,
                "Too many calls to this server are waiting for input",
            ));
        }
        let state = crate::nonce();
        let result = input_required(Object::new().with(INPUT, ask.request.clone()))
            .with("requestState", state.as_str());
        let _expiry = self.expire_parked(state.clone());
        parked.insert(state, ParkedCall { call, ask, _expiry });
        Ok(result)
    }

    fn expire_parked(&self, state: String) -> Task {
        let this = self.arc();
        Task::spawn(async move {
            tokio::time::sleep(ASK_LIMIT).await;
            this.parked.0.lock().remove(&state);
        })
    }
}
