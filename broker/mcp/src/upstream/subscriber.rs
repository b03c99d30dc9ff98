//! The task that keeps a process's subscriptions equal to what the listeners want.
//!
//! A legacy server is subscribed to each resource, and reports changes to its lists unasked. A modern
//! server gets one listen for everything, which is replaced whenever something else is wanted.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::exchange::Sent;
use super::listeners::{Verdicts, Wanted};
use super::opening::OpenProcess;
use crate::{Era, Error, Filter, Method, Object};

/// Calls wait for the first subscriptions, so a server that ignores one must not hold them for long.
const ANSWER_LIMIT: Duration = Duration::from_secs(10);
/// The pause before a listen that the server ended is made again.
const RELISTEN_PAUSE: Duration = Duration::from_secs(2);

/// Runs for as long as the process is open.
pub async fn run(process: OpenProcess) {
    // The only error is that the process has been replaced, and the next one has its own subscriber.
    let Err(_) = keep_in_step(&process).await;
}

async fn keep_in_step(process: &OpenProcess) -> Result<Infallible, Error> {
    let mut changes = process.subscriptions_changed().subscribe();
    loop {
        let mut subscriber = Subscriber {
            process,
            applied: None,
            listen: None,
        };
        // Subscriptions are restored before any call is let through, so no call's effect is missed.
        subscriber.update().await?;
        process.announce_ready()?;
        loop {
            tokio::select! {
                _ = changes.changed() => {}
                () = subscriber.listen_ended() => break,
            }
            subscriber.update().await?;
        }
        sleep(RELISTEN_PAUSE).await;
    }
}

struct Subscriber<'a> {
    process: &'a OpenProcess,
    /// What the server was last asked for.
    applied: Option<Wanted>,
    /// Our listen on a modern server.
    listen: Option<Sent<'a>>,
}

impl Subscriber<'_> {
    /// Asks the server for what is wanted, if that has changed, and tells the listeners its answers.
    async fn update(&mut self) -> Result<(), Error> {
        let wanted = self.process.lock()?.listeners.wanted();
        if self.applied.as_ref() == Some(&wanted) {
            return Ok(());
        }
        let mut accepted_tasks = BTreeSet::new();
        // Boxed, so that the task of an idle server doesn't keep room for these large futures.
        let verdicts = match self.process.handshake.era() {
            Era::Legacy => Box::pin(self.subscribe_to_each(&wanted.resources)).await?,
            Era::Modern => {
                let accepted = Box::pin(self.replace_listen(&wanted)).await;
                if let Ok(accepted) = &accepted {
                    accepted_tasks.clone_from(&accepted.tasks);
                }
                verdicts_of_listen(&wanted.resources, &accepted)
            }
        };
        let subscriptions = &mut self.process.lock()?.opening.subscriptions;
        subscriptions.lists = wanted.lists;
        subscriptions.resources = verdicts;
        let task_verdict = |id: &String| (id.clone(), accepted_tasks.contains(id));
        subscriptions.tasks = wanted.tasks.iter().map(task_verdict).collect();
        self.applied = Some(wanted);
        self.process.subscriptions_changed().send_replace(());
        Ok(())
    }

    /// Never returns while there is no listen.
    async fn listen_ended(&mut self) {
        match &mut self.listen {
            Some(listen) => drop(listen.answer().await),
            None => std::future::pending().await,
        }
    }

    /// Ends a legacy server's subscriptions that are not `wanted`, and makes those that are missing.
    async fn subscribe_to_each(&self, wanted: &BTreeSet<String>) -> Result<Verdicts, Error> {
        // The unwanted ones are forgotten at once, or a new listener could be acknowledged for a
        // subscription that is about to end.
        let (unwanted, mut verdicts) = {
            let known = &mut self.process.lock()?.opening.subscriptions.resources;
            let unwanted: Verdicts = known
                .extract_if(.., |uri, _| !wanted.contains(uri))
                .collect();
            (unwanted, known.clone())
        };
        let subscribed = unwanted.iter().filter(|(_, verdict)| verdict.is_ok());
        join_all(subscribed.map(|(uri, _)| self.request(Method::Unsubscribe, uri))).await;

        let mut missing = wanted.clone();
        missing.retain(|uri| !verdicts.contains_key(uri));
        let answers = join_all(
            missing
                .iter()
                .map(|uri| self.request(Method::Subscribe, uri)),
        )
        .await;
        verdicts.extend(missing.into_iter().zip(answers));
        Ok(verdicts)
    }

    async fn request(&self, method: Method, uri: &str) -> Result<(), Error> {
        let mut sent = self.process.send(method, Object::new().with("uri", uri))?;
        match timeout(ANSWER_LIMIT, sent.answer()).await {
            Ok(outcome) => outcome.map(drop),
            Err(_) => Err(Error::unconfirmed_subscription()),
        }
    }

    /// Gives a modern server a listen for what is `wanted`, in place of the one that it has. Returns
    /// the part that it accepted.
    async fn replace_listen(&mut self, wanted: &Wanted) -> Result<Filter, Error> {
        let reports = |list| wanted.lists && self.process.handshake.has(&[list, "listChanged"]);
        let filter = Filter {
            tools: reports("tools"),
            prompts: reports("prompts"),
            resources: reports("resources"),
            uris: wanted.resources.clone(),
            tasks: wanted.tasks.clone(),
            ..Filter::default()
        };
        if filter == Filter::default() {
            self.listen = None;
            return Ok(filter);
        }
        // The old listen is cancelled only once the new one is settled, so that no change is missed.
        let old = self.listen.take();
        let accepted = self.start_listen(&filter).await;
        // If the server has refused the new one, the old one still serves those who were listening.
        self.listen = self.listen.take().or(old);
        accepted
    }

    /// Returns the part of `filter` that the server accepted.
    async fn start_listen(&mut self, filter: &Filter) -> Result<Filter, Error> {
        let (sender, acknowledgement) = oneshot::channel();
        self.process.lock()?.opening.subscriptions.acknowledgement = Some(sender);
        let mut listen = self.process.send(Method::Listen, filter.params())?;
        let accepted = tokio::select! {
            biased;
            Ok(params) = acknowledgement => Filter::of(&params),
            ended = listen.answer() => {
                return Err(ended.err().unwrap_or_else(Error::unconfirmed_subscription));
            }
            // The listen is kept. A server that is busy with a call will come to it, and those who
            // were listening before depend on it.
            () = sleep(ANSWER_LIMIT) => Err(Error::unconfirmed_subscription()),
        };
        self.listen = Some(listen);
        accepted
    }
}

/// Whether a modern server watches each of the `wanted` resources, by its answer to our listen.
fn verdicts_of_listen(wanted: &BTreeSet<String>, accepted: &Result<Filter, Error>) -> Verdicts {
    let verdict = |uri: &String| match accepted {
        Ok(accepted) if accepted.uris.contains(uri) => Ok(()),
        Ok(_) => Err(Error::invalid_params(
            "The server does not report changes to this resource",
        )),
        Err(error) => Err(error.clone()),
    };
    wanted
        .iter()
        .map(|uri| (uri.clone(), verdict(uri)))
        .collect()
}
