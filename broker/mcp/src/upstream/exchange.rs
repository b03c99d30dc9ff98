//! What is sent to the server: a call, as a future that cancels it when dropped, or a notification.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::calls::{CallId, Caller};
use super::{Handshake, Phase, State, Upstream, now};
use crate::{Client, Era, Error, Json, Message, Method, Object, Outcome, Peer, Request, code};

/// A call that has been sent. Dropping it before its answer cancels it.
pub struct Sent<'a> {
    upstream: &'a Upstream,
    call: CallId,
    reply: oneshot::Receiver<Outcome>,
}

impl Sent<'_> {
    pub async fn answer(&mut self) -> Outcome {
        (&mut self.reply)
            .await
            .unwrap_or_else(|_| Err(Error::unavailable("The server is gone")))
    }

    /// Gives up when the call table says that the call has timed out.
    async fn answer_in_time(mut self) -> Outcome {
        let mut wait = self.upstream.timeout;
        loop {
            if let Ok(outcome) = tokio::time::timeout(wait, self.answer()).await {
                return outcome;
            }
            wait = self.upstream.state.lock().calls.time_left(self.call, now());
            if wait.is_zero() {
                break;
            }
        }
        let seconds = self.upstream.timeout.as_secs();
        Err(Error::new(
            code::TIMED_OUT,
            format!(
                "The server gave no answer or progress for {seconds} s, so the call was cancelled"
            ),
        ))
    }
}

impl Drop for Sent<'_> {
    fn drop(&mut self) {
        // The receiver has ended only if the call has left the table with its outcome.
        if self.reply.is_terminated() {
            return;
        }
        let mut state = self.upstream.state.lock();
        if let Some(cancellation) = state.calls.abandon(self.call) {
            let _ = self.upstream.wire.send(cancellation);
            self.upstream.silence.call_abandoned();
        }
    }
}

impl Upstream {
    /// Sends a client's request as it is, and waits for the answer.
    pub(super) async fn exchange(&self, request: Request, peer: Arc<dyn Peer>) -> Outcome {
        let Request {
            method,
            mut params,
            client,
            ..
        } = request;
        // The server may have been restarted since the caller saw it ready. The phase is read with the
        // state locked, so that no call reaches a process before its handshake.
        let sent = loop {
            {
                let mut state = self.state.lock();
                if let Phase::Ready(handshake) = &*self.phase.borrow() {
                    match handshake.era() {
                        Era::Modern => self.sharing.introduce(&client, &mut params),
                        Era::Legacy => self.turn_on_logs(&mut state, handshake, &client)?,
                    }
                    break self.send(&mut state, method, params, Some(Caller { client, peer }))?;
                }
            }
            self.ready().await?;
        };
        sent.answer_in_time().await
    }

    /// A legacy server has one log level for all clients. So once any client has chosen a level, the
    /// server is told to send everything, and each client's logs are filtered on their way to it.
    fn turn_on_logs(
        &self,
        state: &mut State,
        handshake: &Handshake,
        client: &Client,
    ) -> Result<(), Error> {
        if client.log_level.is_none()
            || state.opening.sends_all_logs
            || !handshake.has(&["logging"])
        {
            return Ok(());
        }
        state.opening.sends_all_logs = true;
        // Nothing depends on the answer, so the request isn't entered in the table.
        let (_, id) = state.calls.new_id();
        self.wire.send(Message::Request {
            id,
            method: Method::SetLogLevel,
            params: Object::new().with("level", "debug"),
        })
    }

    /// Enters a call in the table and sends it. `caller` is `None` for a request of our own.
    pub(super) fn send(
        &self,
        state: &mut State,
        method: Method,
        params: Object,
        caller: Option<Caller>,
    ) -> Result<Sent<'_>, Error> {
        let (sender, reply) = oneshot::channel();
        let (call, request) = state.calls.begin(method, params, caller, sender, now())?;
        if let Err(error) = self.wire.send(request) {
            state.calls.finish(call);
            return Err(error);
        }
        Ok(Sent {
            upstream: self,
            call,
            reply,
        })
    }

    /// Sends a client's notification, unless it is about roots that the server doesn't keep.
    pub(super) fn forward(&self, request: Request, server: Era) -> Result<(), Error> {
        let Request {
            method,
            params,
            client,
            ..
        } = request;
        let keeps_roots = server == Era::Legacy && self.sharing.offers_roots();
        if method == Method::RootsChanged && !keeps_roots {
            return Ok(());
        }
        self.state.lock().calls.add_caller(&client.holder);
        self.wire.send(Message::Notification { method, params })
    }

    /// Ends the request that has this id, for a failure on the way. Returns whether there was one.
    pub fn fail(&self, id: &Json, error: Error) -> bool {
        self.finish(id, Err(error))
    }

    /// Gives `outcome` to whoever waits for the request `id`. Returns whether anyone does.
    pub(super) fn finish(&self, id: &Json, outcome: Outcome) -> bool {
        let mut state = self.state.lock();
        let Some(call) = state.calls.parse_id(id) else {
            return false;
        };
        if let Err(error) = &outcome
            && let Some(client) = state.calls.caller_of(call).map(|it| it.client.clone())
        {
            state.calls.elicitations.begun_by(error, &client);
        }
        let Some(reply) = state.calls.finish(call) else {
            return self.probe_answered(&mut state, call, outcome);
        };
        drop(state);
        let _ = reply.send(outcome);
        true
    }
}
