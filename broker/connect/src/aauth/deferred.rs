//! An answer that was put off: a 202 whose `Location` is polled until a person has decided.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{Method, StatusCode};
use reqwest::Response;
use serde_json::json;
use tokio::time::{Instant, sleep_until};
use url::Url;

use super::headers::{REQUIREMENT, Requirement};
use crate::error::{Error, Result, invalid};
use crate::web::{self, Request, Web};

/// The time between polls unless the server names another. Each 429 adds as much again.
const POLL_INTERVAL: Duration = Duration::from_secs(5);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(200);
/// Polls in a row that may get no answer.
const MAX_FAILURES: u8 = 3;
/// How long the person has to decide.
const DECISION_TIMEOUT: Duration = Duration::from_secs(900);
const NO_ANSWER: &str = "This agent only relays a program's MCP calls, and can't answer questions.";

/// A deferred answer. Its owner sends what `next_request` returns, and gives the outcome to
/// `handle_outcome`.
pub struct Pending {
    url: Url,
    /// What the last answer asked for, until it is acted on.
    pub requirement: Option<Requirement>,
    /// When the next poll is due.
    next: Instant,
    /// Added to every wait, because the server has answered 429.
    slowdown: Duration,
    deadline: Instant,
    /// The consent page that the user was last sent to.
    shown: Option<Url>,
    failures: u8,
}

/// Asks the server to hold the request while nothing changes.
pub fn long_poll(request: Request) -> Request {
    request.with("prefer", "wait=45")
}

/// A resource that deferred a request has accepted it. So its last answer, unless that is a
/// success, must not pass for a challenge, a redirect or a lost session: each would have the
/// request sent again.
pub async fn conclude(resource: &str, answer: Result<Response>) -> Result<Response> {
    let cause = match answer {
        Ok(response) if response.status().is_success() => return Ok(response),
        Ok(denied) if matches!(denied.status().as_u16(), 403 | 408) => {
            return Err(web::refusal(denied).await.in_flow());
        }
        Ok(response) => web::refusal(response).await.to_string(),
        Err(Error::Unreachable(_, cause)) => cause,
        Err(error) => return Err(error),
    };
    Err(Error::Broken(resource.into(), cause))
}

impl Pending {
    /// `None` for any other answer. A 202 without a `Location` is MCP's acknowledgement.
    pub fn of(response: &Response) -> Result<Option<Self>> {
        if response.status() != StatusCode::ACCEPTED || web::location(response).is_none() {
            return Ok(None);
        }
        let now = Instant::now();
        let mut pending = Self {
            url: response.url().clone(),
            requirement: None,
            next: now,
            slowdown: Duration::ZERO,
            deadline: now + DECISION_TIMEOUT,
            shown: None,
            failures: 0,
        };
        pending.update(response, Duration::ZERO)?;
        Ok(Some(pending))
    }

    /// Waits as long as the server asked, and returns the request to sign and send next. At the
    /// deadline that is a DELETE, which withdraws the request.
    pub async fn next_request(&mut self) -> Request {
        sleep_until(self.next.min(self.deadline)).await;
        self.next = Instant::now();
        if self.next >= self.deadline {
            return Request::new(Method::DELETE, self.url.clone());
        }
        if self.requirement == Some(Requirement::Clarification) {
            self.requirement = None;
            let answer =
                json!({ "action": "clarification_response", "clarification_response": NO_ANSWER });
            return Request::post(self.url.clone(), answer.to_string());
        }
        long_poll(Request::new(Method::GET, self.url.clone()))
    }

    /// Takes the outcome of that request, and hands it back if it is the final answer.
    pub fn handle_outcome(&mut self, outcome: Result<Response>) -> Result<Option<Response>> {
        if self.next >= self.deadline {
            return Err(Error::Authorization(
                "consent wasn't given within 15 minutes".into(),
            ));
        }
        let response = match outcome {
            Ok(response) => response,
            // A poll changes nothing, so it can be repeated.
            Err(_) if self.failures < MAX_FAILURES => {
                self.failures += 1;
                self.next = Instant::now() + POLL_INTERVAL;
                return Ok(None);
            }
            Err(error) => return Err(error),
        };
        self.failures = 0;
        match response.status().as_u16() {
            429 => self.slowdown += POLL_INTERVAL,
            202 | 503 => {}
            _ => return Ok(Some(response)),
        }
        self.update(&response, MIN_POLL_INTERVAL)?;
        Ok(None)
    }

    /// The consent page that the last answer named, unless the user has been sent there already.
    pub fn new_page(&self) -> Result<Option<Url>> {
        let Some(Requirement::Interaction { url, code }) = &self.requirement else {
            return Ok(None);
        };
        let mut page = web::check_supplied_url(&self.url, url)?;
        if page.query().is_some() || page.fragment().is_some() {
            return Err(invalid!(
                "refusing a consent URL that has a query or a fragment of its own"
            ));
        }
        page.query_pairs_mut().append_pair("code", code);
        if self.shown.as_ref() == Some(&page) {
            return Ok(None);
        }
        Ok(Some(page))
    }

    pub fn show(&mut self, web: &Web, page: Url) {
        web.show("give your consent", &page);
        self.shown = Some(page);
    }

    fn update(&mut self, response: &Response, at_least: Duration) -> Result<()> {
        if let Some(url) = web::location(response) {
            if url.origin() != self.url.origin() {
                let ours = web::origin(&self.url);
                let other = web::origin(&url);
                return Err(invalid!(
                    "refusing to poll {other} for an answer from {ours}"
                ));
            }
            self.url = url;
        }
        let asked = web::header(response, RETRY_AFTER).and_then(|seconds| seconds.parse().ok());
        let wait = asked.map_or(POLL_INTERVAL, Duration::from_secs);
        self.next = Instant::now() + wait.clamp(at_least, DECISION_TIMEOUT) + self.slowdown;
        self.requirement = web::field(response.headers(), REQUIREMENT)
            .and_then(|value| Requirement::parse(&value));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use reqwest::ResponseBuilderExt;

    use super::*;

    fn answer(status: u16, headers: &[(&str, &str)]) -> Response {
        let start = http::Response::builder()
            .status(status)
            .url("https://ps.example/token".parse().unwrap());
        headers
            .iter()
            .fold(start, |all, (name, value)| all.header(*name, *value))
            .body("")
            .unwrap()
            .into()
    }

    fn pending(headers: &[(&str, &str)]) -> Pending {
        Pending::of(&answer(202, &[&[("location", "/p/1")], headers].concat()))
            .unwrap()
            .unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn polls_keep_the_pace_that_the_server_sets() {
        let mut pending = pending(&[("retry-after", "2")]);
        let lost = Err(Error::Broken(String::new(), String::new()));
        let outcomes = [
            Ok(answer(202, &[])),
            Ok(answer(503, &[("retry-after", "7")])),
            lost,
            Ok(answer(429, &[])),
        ];
        let mut waits = Vec::new();
        for outcome in outcomes.into_iter().chain([Ok(answer(200, &[]))]) {
            let start = Instant::now();
            assert_eq!(
                pending.next_request().await.url.as_str(),
                "https://ps.example/p/1"
            );
            waits.push((
                start.elapsed().as_secs(),
                pending.handle_outcome(outcome).unwrap().is_some(),
            ));
        }
        assert_eq!(
            waits,
            [(2, false), (5, false), (7, false), (5, false), (10, true)]
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_that_nobody_decides_is_withdrawn() {
        let mut pending = pending(&[("retry-after", "18446744073709551615")]);
        assert_eq!(pending.next_request().await.method, Method::DELETE);
        assert!(pending.handle_outcome(Ok(answer(204, &[]))).is_err());
    }

    #[tokio::test]
    async fn no_end_of_a_deferral_invites_a_second_request() {
        for status in [307, 401, 404, 410, 500] {
            assert!(
                matches!(
                    conclude("", Ok(answer(status, &[]))).await,
                    Err(Error::Broken(..))
                ),
                "{status}"
            );
        }
        assert!(matches!(
            conclude("", Ok(answer(403, &[]))).await,
            Err(Error::Authorization(_))
        ));
    }

    #[test]
    fn only_a_202_that_points_at_its_own_origin_is_polled() {
        assert!(Pending::of(&answer(202, &[])).unwrap().is_none());
        for foreign in [
            "https://other.example/p",
            "//other.example/p",
            "http://ps.example/p",
        ] {
            assert!(
                Pending::of(&answer(202, &[("location", foreign)])).is_err(),
                "{foreign}"
            );
        }
    }

    #[test]
    fn a_consent_page_is_plain_https_with_the_code_escaped() {
        let page = |url: &str| {
            pending(&[(
                REQUIREMENT,
                &format!(r#"requirement=interaction;url="{url}";code="a&b c""#),
            )])
            .new_page()
        };
        assert_eq!(
            page("https://ps.example/i").unwrap().unwrap().as_str(),
            "https://ps.example/i?code=a%26b+c"
        );
        for url in [
            "file:///x",
            "http://ps.example/i",
            "https://ps.example/i?x",
            "https://ps.example/i#x",
        ] {
            assert!(page(url).is_err(), "{url}");
        }
    }
}
