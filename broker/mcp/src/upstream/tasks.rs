//! Tools that run only as tasks, for a client that can't use the server's tasks.

use std::sync::Arc;
use std::time::Duration;

use super::Upstream;
use super::translate::ask_all;
use crate::{
    Client, Era, Error, Json, Method, Nobody, Object, Outcome, Peer, Request, Revision, code,
    extension,
};

/// The pause between two polls, unless the server suggests one within the bounds below.
const DEFAULT_POLL_MS: u64 = 1000;
const MIN_POLL_MS: u64 = 50;
const MAX_POLL_MS: u64 = 30_000;

/// A page of `tools/list` without the tools that such a client can't call. A modern server's stay,
/// since their tasks are polled for the client, and lose the mark that would make it refuse them.
pub fn list_without_tasks(mut page: Object, server: Era) -> Object {
    let requires_task = |tool: &Json| {
        tool.object()
            .is_some_and(|tool| extension::requires_task(&tool))
    };
    let tools = page.get("tools").and_then(Json::items).unwrap_or_default();
    if !tools.iter().any(requires_task) {
        return page;
    }
    let mut callable = Vec::new();
    for tool in tools {
        if !requires_task(&tool) {
            callable.push(tool);
        } else if server == Era::Modern {
            let mut tool = tool.object().unwrap_or_default();
            tool.remove("execution");
            callable.push(tool.into());
        }
    }
    page.set("tools", callable);
    page
}

/// A legacy client as a modern server is told of it while we poll a task in its place.
pub fn with_tasks(client: &Client) -> Client {
    let mut capabilities = client.capabilities.object().unwrap_or_default();
    // A legacy client's roots are withheld from the server. The copy is modern, and a modern client's
    // roots are passed on, so they have to be removed here.
    capabilities.remove("roots");
    Client {
        version: Revision::MODERN,
        capabilities: extension::declare(capabilities, extension::TASKS, Object::new()).into(),
        log_level: client.least_level(),
        ..client.clone()
    }
}

/// A task that we poll. If it is dropped before the task has ended, as when the client cancels its
/// call, the task is cancelled.
struct PolledTask {
    upstream: Arc<Upstream>,
    client: Arc<Client>,
    id: Json,
    has_ended: bool,
}

impl PolledTask {
    fn request(&self, method: Method) -> Request {
        let params = Object::new().with("taskId", self.id.clone());
        Request::new(method, params, self.client.clone())
    }
}

impl Drop for PolledTask {
    fn drop(&mut self) {
        if !self.has_ended {
            let upstream = self.upstream.clone();
            let cancel = self.request(Method::CancelTask);
            tokio::spawn(async move { upstream.exchange(cancel, Arc::new(Nobody)).await });
        }
    }
}

impl Upstream {
    /// Polls the task that a call has `created` until it ends, and puts its questions to the client.
    pub(super) async fn await_task(
        &self,
        created: Object,
        client: Arc<Client>,
        peer: Arc<dyn Peer>,
    ) -> Outcome {
        let mut task = PolledTask {
            upstream: self.arc(),
            client,
            id: created.get("taskId").map_or(Json::NULL, Json::detached),
            has_ended: false,
        };
        // A server may go on showing a question for a while after it has had the answer.
        let mut answered = Object::new();
        loop {
            let poll = task.request(Method::GetTask);
            let state = self.exchange(poll, peer.clone()).await?;
            if let Some(outcome) = final_outcome(&state) {
                task.has_ended = true;
                return outcome;
            }
            let mut questions = state.child("inputRequests");
            for (key, _) in answered.iter() {
                questions.remove(key);
            }
            if !questions.is_empty() {
                let answers = ask_all(&task.client, &*peer, &questions).await?;
                for (key, _) in answers.iter() {
                    answered.set(key.to_string(), true);
                }
                let mut update = task.request(Method::UpdateTask);
                update.params.set("inputResponses", answers);
                self.exchange(update, peer.clone()).await?;
            }
            let suggested = state.get("pollIntervalMs").and_then(Json::read::<u64>);
            let pause = suggested.unwrap_or(DEFAULT_POLL_MS);
            tokio::time::sleep(Duration::from_millis(pause.clamp(MIN_POLL_MS, MAX_POLL_MS))).await;
        }
    }
}

/// The outcome of the call that made a task, once the task has ended.
fn final_outcome(task: &Object) -> Option<Outcome> {
    match task.str("status").as_deref() {
        Some("working" | "input_required") => None,
        Some("completed") => Some(Ok(task.child("result"))),
        Some("failed") if task.child("error").get("code").is_some() => {
            Some(Err(Error(task.child("error"))))
        }
        Some("cancelled") => Some(Err(Error::unavailable("The server cancelled the call"))),
        _ => Some(Err(Error::new(
            code::INTERNAL,
            "The server's task ended without a result",
        ))),
    }
}
