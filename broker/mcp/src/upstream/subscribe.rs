//! The subscriptions that the server holds for all listeners together.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::exchange::Sent;
use super::{Handshake, Phase, Upstream};
use crate::{Era, Error, Filter, Method, Object, code};

/// A server that doesn't answer for a subscription must not keep calls waiting for long.
const ANSWER_LIMIT: Duration = Duration::from_secs(10);
const RELISTEN: Duration = Duration::from_secs(2);

impl Upstream {
    /// Restores subscriptions before any call is let through, then keeps them in step with the listeners.
    pub(super) async fn keep_subscriptions(&self, handshake: Arc<Handshake>) {
        let mut interest = self.interest.subscribe();
        let (mut listen, mut applied) = (None, None);
        let mut restarted = true;
        loop {
            let wanted = {
                let state = self.state.lock();
                let listeners = state.listening.listeners.values();
                (
                    listeners.len() > 0,
                    listeners
                        .flat_map(|listener| listener.filter.uris.clone())
                        .collect::<BTreeSet<_>>(),
                )
            };
            if applied.as_ref() != Some(&wanted) {
                let verdicts = match handshake.era() {
                    Era::Legacy => Box::pin(self.subscribe_each(&wanted.1)).await,
                    Era::Modern => {
                        Box::pin(self.listen_anew(&handshake, wanted.0, &wanted.1, &mut listen))
                            .await
                    }
                };
                let Ok(mut state) = self.living() else { return };
                (state.listening.verdicts, state.listening.lists) = (verdicts, wanted.0);
                applied = Some(wanted);
                self.interest.send_replace(());
            }
            if std::mem::take(&mut restarted) {
                self.settle(Phase::Ready(handshake.clone()));
                let [tools, prompts, resources] =
                    ["tools", "prompts", "resources"].map(|list| handshake.has(&[list]));
                let all = Filter {
                    tools,
                    prompts,
                    resources,
                    ..Filter::default()
                };
                all.changes()
                    .for_each(|change| self.broadcast(change, Object::new(), None));
            }
            tokio::select! {
                _ = interest.changed() => {}
                Some(_) = async { Some(listen.as_mut()?.answer().await) } => {
                    (listen, applied) = (None, None);
                    sleep(RELISTEN).await;
                    restarted = true;
                }
            }
        }
    }

    async fn subscribe_each(
        &self,
        wanted: &BTreeSet<String>,
    ) -> BTreeMap<String, Result<(), Error>> {
        let mut verdicts = {
            let verdicts = &mut self.state.lock().listening.verdicts;
            let before = verdicts.clone();
            verdicts.retain(|uri, _| wanted.contains(uri));
            before
        };
        let tell = async |method, uri: &str| {
            let mut sent = self.send_own(Era::Legacy, method, Object::new().with("uri", uri))?;
            timeout(ANSWER_LIMIT, sent.answer())
                .await
                .unwrap_or_else(|_| Err(unanswered()))
                .map(drop)
        };
        let dropped: Vec<_> = verdicts
            .extract_if(.., |uri, _| !wanted.contains(uri))
            .collect();
        let dropped: Vec<_> = dropped
            .into_iter()
            .filter_map(|(uri, verdict)| verdict.ok().map(|()| uri))
            .collect();
        join_all(dropped.iter().map(|uri| tell(Method::Unsubscribe, uri))).await;
        let new: Vec<_> = wanted
            .iter()
            .filter(|uri| !verdicts.contains_key(*uri))
            .cloned()
            .collect();
        let answers = join_all(new.iter().map(|uri| tell(Method::Subscribe, uri))).await;
        verdicts.extend(new.into_iter().zip(answers));
        verdicts
    }

    /// Replaces `listen` by one for what is wanted now. The old one is dropped last, so nothing is missed.
    async fn listen_anew<'a>(
        &'a self,
        handshake: &Handshake,
        lists: bool,
        uris: &BTreeSet<String>,
        listen: &mut Option<Sent<'a>>,
    ) -> BTreeMap<String, Result<(), Error>> {
        let changes = |list| lists && handshake.has(&[list, "listChanged"]);
        let (tools, prompts, resources) =
            (changes("tools"), changes("prompts"), changes("resources"));
        let filter = Filter {
            tools,
            prompts,
            resources,
            uris: uris.clone(),
            rest: false,
        };
        let _old = listen.take();
        if filter == Filter::default() {
            return BTreeMap::new();
        }
        let (waiter, acknowledged) = oneshot::channel();
        self.state.lock().listening.acknowledgement = Some(waiter);
        let accepted = async {
            let mut sent = self.send_own(Era::Modern, Method::Listen, filter.params())?;
            let params = tokio::select! {
                biased;
                Ok(params) = acknowledged => params,
                ended = sent.answer() => return Err(ended.err().unwrap_or_else(unanswered)),
                () = sleep(ANSWER_LIMIT) => return Err(unanswered()),
            };
            *listen = Some(sent);
            Filter::of(&params)
        };
        let accepted = accepted.await;
        let verdict = |uri| match &accepted {
            Ok(filter) if filter.uris.contains(uri) => Ok(()),
            Ok(_) => Err(Error::invalid_params(
                "The server does not report changes to this resource",
            )),
            Err(error) => Err(error.clone()),
        };
        uris.iter().map(|uri| (uri.clone(), verdict(uri))).collect()
    }
}

fn unanswered() -> Error {
    Error::new(
        code::TIMED_OUT,
        "The server did not confirm the subscription",
    )
}
