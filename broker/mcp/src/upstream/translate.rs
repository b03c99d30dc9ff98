//! Calls whose client and server are of different eras.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::{Handshake, Upstream};
use crate::revision::key;
use crate::{Client, Error, Json, Method, Object, Outcome, Peer, Request, code};

const MAX_ROUNDS: usize = 64;
/// The pause before repeating a call that needs no input, only more time.
const ROUND_PAUSE: Duration = Duration::from_millis(250);

pub(super) fn input_required(requests: Object) -> Object {
    Object::new()
        .with("resultType", "input_required")
        .with("inputRequests", requests)
}

/// A legacy server's request, as a modern client is shown it.
pub(super) fn input_request(method: &Method, mut params: Object) -> Object {
    params.remove("elicitationId");
    Object::new()
        .with("method", method.as_str())
        .with("params", params)
}

impl Upstream {
    /// Turns `input_required` into real requests to the client, and repeats the call with their answers.
    pub(super) async fn answer_for_legacy_client(
        &self,
        mut request: Request,
        peer: Arc<dyn Peer>,
    ) -> Outcome {
        for _ in 0..MAX_ROUNDS {
            let mut result = self.exchange(request.clone(), peer.clone()).await?;
            if result
                .remove("resultType")
                .is_none_or(|kind| kind.as_str().as_deref() != Some("input_required"))
            {
                result.remove("ttlMs");
                result.remove("cacheScope");
                result.meta(|meta| meta.remove(key::SERVER_INFO));
                return Ok(result);
            }
            let inputs = result.child("inputRequests");
            let answers = inputs
                .iter()
                .map(|(_, input)| ask(&request.client, &*peer, input));
            let answers = try_join_all(answers.collect::<Vec<_>>()).await?;
            request.params.remove("inputResponses");
            request.params.remove("requestState");
            if answers.is_empty() {
                tokio::time::sleep(ROUND_PAUSE).await;
            } else {
                let keyed = inputs.iter().zip(answers);
                let responses = keyed.fold(Object::new(), |all, ((key, _), answer)| {
                    all.with(key.clone(), answer)
                });
                request.params.set("inputResponses", responses);
            }
            result
                .remove("requestState")
                .into_iter()
                .for_each(|state| request.params.set("requestState", state));
        }
        Err(Error::new(
            code::OVER_LIMIT,
            format!("The server still wanted input after {MAX_ROUNDS} rounds"),
        ))
    }

    pub(super) async fn answer_for_modern_client(
        &self,
        mut request: Request,
        peer: Arc<dyn Peer>,
        handshake: &Handshake,
    ) -> Outcome {
        let (client, takes_input) = (request.client.clone(), request.method.takes_input());
        let responses = request
            .params
            .remove("inputResponses")
            .and_then(|all| all.object())
            .unwrap_or_default();
        let outcome = match request.params.remove("requestState") {
            Some(state) => self.continue_parked(&state, responses, request, peer).await,
            None if responses.iter().any(|(_, answer)| is_refusal(answer)) => Err(Error::new(
                code::INTERNAL,
                "The server needs a page to be visited first, and that was declined",
            )),
            None if takes_input && client.capabilities.text() != "{}" => {
                self.call_and_park(request, peer).await
            }
            None => self.exchange(request, peer).await,
        };
        let mut result = outcome.or_else(|error| match error.code() {
            code::RESOURCE_NOT_FOUND => {
                Err(Error(error.0.with("code", Json::of(&code::INVALID_PARAMS))))
            }
            code::URL_ELICITATION_REQUIRED => visits_first(error, &client, takes_input),
            _ => Err(error),
        })?;
        handshake.sign(&mut result);
        Ok(result)
    }
}

fn is_refusal(answer: &Json) -> bool {
    answer
        .at(&["action"])
        .is_some_and(|action| action.as_str().as_deref() != Some("accept"))
}

async fn ask(client: &Client, peer: &dyn Peer, input: &Json) -> Outcome {
    let input = input.object().unwrap_or_default();
    let (method, mut params) = (
        Method::from(&*input.str("method").unwrap_or_default()),
        input.child("params"),
    );
    if client.lacks(&method, &params).is_some() {
        return Err(Error::new(
            code::INTERNAL,
            format!("The server needs {method}, which this client does not support"),
        ));
    }
    if params.str("mode").as_deref() == Some("url") {
        params.fill("elicitationId", crate::nonce().as_str());
    }
    peer.ask(method, params).await
}

/// A legacy server's error that lists pages for the user to visit, as a request for that input.
fn visits_first(error: Error, client: &Client, takes_input: bool) -> Outcome {
    let visits = error
        .0
        .child("data")
        .get("elicitations")
        .and_then(Json::items)
        .unwrap_or_default();
    let mut requests = Object::new();
    for (index, params) in visits
        .iter()
        .filter_map(Json::object)
        .take(MAX_ROUNDS)
        .enumerate()
    {
        if let Some(needed) = client.lacks(&Method::Elicit, &params) {
            let data = Object::new().with("requiredCapabilities", needed);
            return Err(Error::new(code::CAPABILITY_MISSING, error.to_string()).with_data(data));
        }
        requests.set(
            format!("visit-{index}"),
            input_request(&Method::Elicit, params),
        );
    }
    if requests.is_empty() || !takes_input {
        return Err(Error(error.0.with("code", Json::of(&code::INTERNAL))));
    }
    Ok(input_required(requests))
}
