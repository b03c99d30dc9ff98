//! Calls whose client and server are of different eras.
//!
//! The eras differ most in how a server gets input from its client. A legacy server sends a request
//! while the call is open. A modern server ends the call with `input_required`, and the client calls
//! again with the answers.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::{ASK_LIMIT, Handshake, Upstream, tasks};
use crate::revision::key;
use crate::{Client, Era, Error, Json, Method, Object, Outcome, Peer, Request, code, extension};

/// How many times a legacy client is asked for input during one call.
const MAX_ROUNDS: usize = 64;
/// The pause before repeating a call that needs no input, only more time, as while the user is on a
/// page that the server sent them to. It doubles from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How many pages a client is asked to visit at once.
const MAX_VISITS: usize = 64;

/// The result that tells a modern client to call again, with the answers to `requests`.
pub fn input_required(requests: Object) -> Object {
    Object::new()
        .with("resultType", "input_required")
        .with("inputRequests", requests)
}

/// A legacy server's request, as a modern client is shown it.
pub fn input_request(method: &Method, mut params: Object) -> Object {
    params.remove("elicitationId");
    Object::new()
        .with("method", method.as_str())
        .with("params", params)
}

impl Upstream {
    /// Turns a modern server's `input_required` into requests to the client, and repeats the call with
    /// their answers.
    pub(super) async fn answer_for_legacy_client(
        &self,
        mut request: Request,
        peer: Arc<dyn Peer>,
    ) -> Outcome {
        let mut rounds = 0;
        let mut pause = FIRST_PAUSE;
        let mut waited = Duration::ZERO;
        while rounds < MAX_ROUNDS {
            let mut result = match self.exchange(request.clone(), peer.clone()).await {
                Err(error)
                    if request.client.era() == Era::Legacy
                        && extension::is_refusal_without_tasks(&error) =>
                {
                    request.client = Arc::new(tasks::with_tasks(&request.client));
                    continue;
                }
                outcome => outcome?,
            };
            match result.str("resultType").as_deref() {
                Some("input_required") => {}
                Some("task") => {
                    let finished = self.await_task(result, request.client, peer).await?;
                    return Ok(without_modern_members(finished));
                }
                _ => return Ok(without_modern_members(result)),
            }
            let responses =
                ask_all(&request.client, &*peer, &result.child("inputRequests")).await?;
            request.params.remove("inputResponses");
            request.params.remove("requestState");
            if !responses.is_empty() {
                request.params.set("inputResponses", responses);
                rounds += 1;
                pause = FIRST_PAUSE;
                waited = Duration::ZERO;
            } else if waited < ASK_LIMIT {
                tokio::time::sleep(pause).await;
                waited += pause;
                pause = LONGEST_PAUSE.min(pause * 2);
            } else {
                let minutes = ASK_LIMIT.as_secs() / 60;
                let why = format!("The server was still waiting for input after {minutes} minutes");
                return Err(Error::new(code::TIMED_OUT, why));
            }
            if let Some(state) = result.remove("requestState") {
                request.params.set("requestState", state);
            }
        }
        Err(Error::new(
            code::OVER_LIMIT,
            format!("The server still wanted input after {MAX_ROUNDS} rounds"),
        ))
    }

    /// Turns a legacy server's requests, and the errors that only its era has, into what a modern
    /// client expects.
    pub(super) async fn answer_for_modern_client(
        &self,
        mut request: Request,
        peer: Arc<dyn Peer>,
        handshake: &Handshake,
    ) -> Outcome {
        let client = request.client.clone();
        let takes_input = request.method.takes_input();
        let responses = request
            .params
            .remove("inputResponses")
            .and_then(|all| all.object())
            .unwrap_or_default();
        let outcome = match request.params.remove("requestState") {
            Some(state) => self.continue_parked(&state, responses, request, peer).await,
            // Responses without a state answer `require_visits`.
            None if responses.iter().any(|(_, answer)| is_refusal(answer)) => Err(Error::new(
                code::INTERNAL,
                "The server needs a page to be visited first, and that was declined",
            )),
            // A client with no capabilities can't be asked anything, so its call is never parked.
            None if takes_input && client.capabilities.text() != "{}" => {
                self.call_or_park(request, peer).await
            }
            None => self.exchange(request, peer).await,
        };
        let mut result = outcome.or_else(|error| match error.code() {
            code::RESOURCE_NOT_FOUND => Err(error.with_code(code::INVALID_PARAMS)),
            code::URL_ELICITATION_REQUIRED => require_visits(error, &client, takes_input),
            _ => Err(error),
        })?;
        handshake.add_server_info(&mut result);
        Ok(result)
    }
}

fn without_modern_members(mut result: Object) -> Object {
    for member in ["resultType", "ttlMs", "cacheScope"] {
        result.remove(member);
    }
    result.meta(|meta| meta.remove(key::SERVER_INFO));
    result
}

/// Whether the answer to an elicitation declines or cancels it.
fn is_refusal(answer: &Json) -> bool {
    answer
        .at(&["action"])
        .is_some_and(|action| action.as_str().as_deref() != Some("accept"))
}

/// Puts all of a server's `inputRequests` to a legacy client at once, and returns the `inputResponses`.
pub async fn ask_all(client: &Client, peer: &dyn Peer, requests: &Object) -> Outcome {
    let asks: Vec<_> = requests
        .iter()
        .map(|(_, request)| ask(client, peer, request))
        .collect();
    // Nothing else would end the wait: no call is open at the server, and hanging up doesn't cancel.
    let answers = tokio::time::timeout(ASK_LIMIT, try_join_all(asks)).await;
    let answers = answers.map_err(|_| Error::unanswered_by_client())??;
    let mut responses = Object::new();
    for ((name, _), answer) in requests.iter().zip(answers) {
        responses.set(name.clone(), answer);
    }
    Ok(responses)
}

async fn ask(client: &Client, peer: &dyn Peer, request: &Json) -> Outcome {
    let request = request.object().unwrap_or_default();
    let method = Method::from(&*request.str("method").unwrap_or_default());
    let mut params = request.child("params");
    if client.missing_capability(&method, &params).is_some() {
        return Err(Error::new(
            code::INTERNAL,
            format!("The server needs {method}, which this client does not support"),
        ));
    }
    // The legacy era requires this member, which the modern one dropped.
    if params.str("mode").as_deref() == Some("url") {
        params.fill("elicitationId", crate::nonce().as_str());
    }
    peer.ask(method, params).await
}

/// Turns a legacy server's error that lists pages for the user to visit into `input_required`.
fn require_visits(error: Error, client: &Client, takes_input: bool) -> Outcome {
    let visits = error
        .0
        .child("data")
        .get("elicitations")
        .and_then(Json::items)
        .unwrap_or_default();
    let visits = visits.iter().filter_map(Json::object).take(MAX_VISITS);
    let mut requests = Object::new();
    for (index, params) in visits.enumerate() {
        if let Some(missing) = client.missing_capability(&Method::Elicit, &params) {
            let data = Object::new().with("requiredCapabilities", missing);
            return Err(Error::new(code::CAPABILITY_MISSING, error.to_string()).with_data(data));
        }
        let request = input_request(&Method::Elicit, params);
        requests.set(format!("visit-{index}"), request);
    }
    if requests.is_empty() || !takes_input {
        return Err(error.with_code(code::INTERNAL));
    }
    Ok(input_required(requests))
}

#[cfg(test)]
mod tests {
    use futures_util::future::BoxFuture;

    use super::*;
    use crate::Revision;

    struct Silent;

    impl Peer for Silent {
        fn notify(&self, _: Method, _: Object) {}

        fn ask(&self, _: Method, _: Object) -> BoxFuture<'static, Outcome> {
            Box::pin(std::future::pending())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_question_that_the_client_never_answers_ends_the_call() {
        let client = Client {
            capabilities: Object::new().with("elicitation", Object::new()).into(),
            ..Client::own(Revision::V2025_06_18)
        };
        let question = Object::new().with("method", "elicitation/create");
        let requests = Object::new().with("name", question);
        let asked = ask_all(&client, &Silent, &requests);
        let outcome = tokio::time::timeout(2 * ASK_LIMIT, asked).await.unwrap();
        assert_eq!(outcome.err().map(|it| it.code()), Some(code::TIMED_OUT));
    }
}
