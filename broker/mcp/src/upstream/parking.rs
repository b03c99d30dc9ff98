//! A legacy server asks in the middle of a call, but a modern client can only be told to call again. So
//! the call is parked, still running, behind a `requestState` of ours.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::inbound::ASK_LIMIT;
use super::translate::{input_request, input_required};
use super::{Task, Upstream};
use crate::revision::key;
use crate::{Error, Json, Method, Object, Outcome, Peer, Request, code, headers};

const INPUT: &str = "input";
const MAX_PARKED: usize = 1024;

struct Ask {
    request: Object,
    reply: oneshot::Sender<Outcome>,
}

/// The request that is waiting now, and its progress token.
type Waiting = (Arc<dyn Peer>, Option<Json>);

/// The call's peer, which outlasts each of the client's requests for it.
struct Stand {
    current: Mutex<Option<Waiting>>,
    asks: mpsc::UnboundedSender<Ask>,
}

impl Peer for Stand {
    fn notify(&self, method: Method, params: Object) {
        let current = self.current.lock().clone();
        match (current, &method) {
            (Some((peer, Some(token))), Method::Progress) => {
                peer.notify(method, params.with(key::PROGRESS, token))
            }
            (None, _) | (_, Method::Progress) => {}
            (Some((peer, _)), _) => peer.notify(method, params),
        }
    }

    fn ask(&self, method: Method, params: Object) -> BoxFuture<'static, Outcome> {
        if !matches!(
            &method,
            Method::CreateMessage | Method::Elicit | Method::ListRoots
        ) {
            return crate::Nobody.ask(method, params);
        }
        let (reply, answer) = oneshot::channel();
        let _ = self.asks.send(Ask {
            request: input_request(&method, params),
            reply,
        });
        Box::pin(async {
            answer
                .await
                .unwrap_or_else(|_| Err(Error::unavailable("The client has gone")))
        })
    }
}

struct Running {
    call: BoxFuture<'static, Outcome>,
    stand: Arc<Stand>,
    asks: mpsc::UnboundedReceiver<Ask>,
    claim: Claim,
}

/// Who may continue a call, and with which request.
#[derive(PartialEq)]
struct Claim {
    holder: String,
    method: Method,
    name: String,
}

pub(super) struct Parked {
    running: Running,
    ask: Ask,
    _expiry: Task,
}

fn claim(request: &Request) -> Claim {
    let name = headers::name(&request.method, &request.params).unwrap_or_default();
    Claim {
        holder: request.client.holder.clone(),
        method: request.method.as_str().into(),
        name: name.into(),
    }
}

impl Stand {
    fn serve(&self, request: &Request, peer: Arc<dyn Peer>) {
        *self.current.lock() = Some((peer, request.params.child("_meta").remove(key::PROGRESS)));
    }
}

impl Upstream {
    /// Whose calls are parked. No request of theirs is open, so nothing else ends those early.
    pub fn parked_holders(&self) -> BTreeSet<String> {
        self.state
            .lock()
            .parked
            .values()
            .map(|parked| parked.running.claim.holder.clone())
            .collect()
    }

    pub fn cancel_parked(&self, holder: &str) {
        let theirs = |_: &String, parked: &mut Parked| parked.running.claim.holder == holder;
        let _dropped_unlocked: Vec<_> = self.state.lock().parked.extract_if(theirs).collect();
    }

    pub(super) async fn call_and_park(&self, request: Request, peer: Arc<dyn Peer>) -> Outcome {
        let (sender, asks) = mpsc::unbounded_channel();
        let stand = Arc::new(Stand {
            current: Mutex::default(),
            asks: sender,
        });
        stand.serve(&request, peer);
        let (this, claim, peer) = (self.arc(), claim(&request), stand.clone());
        let call = Box::pin(async move { this.exchange(request, peer).await });
        self.run(Running {
            call,
            stand,
            asks,
            claim,
        })
        .await
    }

    pub(super) async fn continue_parked(
        &self,
        state: &Json,
        responses: Object,
        request: Request,
        peer: Arc<dyn Peer>,
    ) -> Outcome {
        let key = state.as_str().unwrap_or_default();
        let parked = {
            let parked = &mut self.state.lock().parked;
            let claimed = parked
                .get(&*key)
                .is_some_and(|parked| parked.running.claim == claim(&request));
            claimed.then(|| parked.remove(&*key)).flatten()
        };
        let Parked { running, ask, .. } = parked.ok_or_else(|| {
            Error::invalid_params(
                "The requestState is unknown, used or expired: start the call again",
            )
        })?;
        let Some(answer) = responses.get(INPUT).and_then(Json::object) else {
            return self.park(running, ask);
        };
        running.stand.serve(&request, peer);
        let _ = ask.reply.send(Ok(answer));
        self.run(running).await
    }

    async fn run(&self, mut running: Running) -> Outcome {
        tokio::select! {
            biased;
            outcome = &mut running.call => outcome,
            Some(ask) = running.asks.recv() => self.park(running, ask),
        }
    }

    fn park(&self, running: Running, ask: Ask) -> Outcome {
        *running.stand.current.lock() = None;
        let key = crate::nonce();
        let result = input_required(Object::new().with(INPUT, ask.request.clone()))
            .with("requestState", &*key);
        let (this, expired) = (self.arc(), key.clone());
        let expiry = Task::spawn(async move {
            tokio::time::sleep(ASK_LIMIT).await;
            let _dropped_unlocked = this.state.lock().parked.remove(&expired);
        });
        if self.state.lock().parked.len() >= MAX_PARKED {
            return Err(Error::new(
                code::OVER_LIMIT,
                "Too many calls to this server are waiting for input",
            ));
        }
        self.state.lock().parked.insert(
            key,
            Parked {
                running,
                ask,
                _expiry: expiry,
            },
        );
        Ok(result)
    }
}
