//! Making every form safe to send twice, as a double click, a reload or a proxy's retry does.
//!
//! Each form that we render has a random field. The first request with it is handled and written down
//! in the store, which all replicas share. A repeat waits for the first, and gets the same reply.
//!
//! A reply may hold a new token or cookie. So it is stored encrypted, with a key that is derived from
//! the form, which only the browser has.

use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::response::{IntoResponse, Response};
use broker_text::Secret;
use http::{HeaderName, HeaderValue, StatusCode, header};
use maud::html;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use url::Url;

use super::Page;
use super::browser::Browser;
use crate::oauth::destination;
use crate::rate_limit::{Rate, network};
use crate::secret;
use crate::store::Submission;
use crate::web::Problem;

/// How long a repeat waits for the first reply. A proxy may allow only 15 s of silence.
const LONGEST_WAIT: Duration = Duration::from_secs(12);
const POLL: Duration = Duration::from_millis(100);

/// Marks a reply that must not be stored in any form, such as a tool's result.
#[derive(Clone)]
pub struct NeverStored;

pub fn new_field_value() -> Secret {
    secret::token("brkf")
}

/// A reply as it is stored.
#[derive(Serialize, Deserialize)]
struct Reply {
    status: u16,
    headers: Vec<(String, String)>,
    body: String,
}

impl Reply {
    async fn of(response: Response) -> Self {
        let (parts, body) = response.into_parts();
        let mut headers = Vec::new();
        for (name, value) in &parts.headers {
            let value = String::from_utf8_lossy(value.as_bytes());
            headers.push((name.to_string(), value.into()));
        }
        let body = to_bytes(body, usize::MAX).await;
        Self {
            status: parts.status.as_u16(),
            headers,
            body: String::from_utf8_lossy(&body.expect("a page is in memory")).into(),
        }
    }

    fn header(&self, wanted: &HeaderName) -> Option<&str> {
        let found = self
            .headers
            .iter()
            .find(|(name, _)| name == wanted.as_str());
        found.map(|(_, value)| value.as_str())
    }

    fn into_response(self) -> Response {
        let mut response = Response::new(Body::from(self.body));
        *response.status_mut() = StatusCode::from_u16(self.status).unwrap_or_default();
        for (name, value) in self.headers {
            if let (Ok(name), Ok(value)) =
                (HeaderName::try_from(name), HeaderValue::try_from(value))
            {
                response.headers_mut().append(name, value);
            }
        }
        response
    }
}

/// One form, with all that was entered in it. Sending it with other entries makes another.
pub struct SentForm {
    id: String,
    key: Secret,
}

impl SentForm {
    /// `None` for a request that is not from a form of ours, such as a script's.
    pub fn new(browser: &Browser, path: &str, random_field: &Secret) -> Option<Self> {
        let random = random_field.expose().strip_prefix("brkf_")?;
        let fields = String::from_utf8_lossy(browser.input.encoded());
        let key = format!("{path} {fields}");
        // The random part must have its full length, or the key of the stored reply could be guessed.
        secret::is_hash(random).then(|| Self {
            id: secret::hash(&format!("id {key}")),
            key: key.into(),
        })
    }

    /// Runs `handler` unless this form has been sent before.
    pub async fn handle(&self, browser: &Browser, handler: impl Future<Output = Response>) -> Page {
        let dashboard = &browser.dashboard;
        if browser.session.is_none() {
            let from = network(browser.visit.address);
            dashboard.limiter.admit(Rate::GUEST_FORM, from)?;
        }
        let deadline = Instant::now() + LONGEST_WAIT;
        while !dashboard.store.begin_submission(&self.id).await? {
            match dashboard.store.submission(&self.id).await? {
                Some(Submission::Done(stored)) => return Ok(repeat(browser, self.open(stored))),
                _ if Instant::now() > deadline => return Ok(repeat(browser, None)),
                _ => sleep(POLL).await,
            }
        }
        Ok(self.remember(browser, handler.await).await)
    }

    /// The reply to a form that gave this browser its present cookie, and whose CSRF token is therefore
    /// that of the one before.
    pub async fn repeat_sign_in(&self, browser: &Browser) -> Result<Option<Response>, Problem> {
        let store = &browser.dashboard.store;
        let Some(Submission::Done(stored)) = store.submission(&self.id).await? else {
            return Ok(None);
        };
        let ours = browser.set_cookie(&browser.cookie);
        let reply = self.open(stored).filter(|reply| {
            let set = reply.header(&header::SET_COOKIE);
            set.is_some_and(|set| secret::same(set, &ours))
        });
        Ok(reply.map(Reply::into_response))
    }

    fn open(&self, stored: Option<String>) -> Option<Reply> {
        serde_json::from_slice(&secret::decrypt(&self.key, &stored?)?).ok()
    }

    async fn remember(&self, browser: &Browser, mut response: Response) -> Response {
        let store = &browser.dashboard.store;
        let status = response.status();
        // The only change that a guest can make is to sign in, which sets a cookie. A form that has
        // changed nothing is forgotten, so that it can be sent again.
        let is_still_guest =
            browser.session.is_none() && !response.headers().contains_key(header::SET_COOKIE);
        let written = if status.is_client_error() || is_still_guest {
            store.forget_submission(&self.id).await
        } else if status.is_server_error() || response.extensions().get::<NeverStored>().is_some() {
            // After an error of ours the change may have been made all the same.
            store.finish_submission(&self.id, None).await
        } else {
            let reply = Reply::of(response).await;
            let json = serde_json::to_vec(&reply).expect("it is plain data");
            response = reply.into_response();
            let encrypted = secret::encrypt(&self.key, json);
            store.finish_submission(&self.id, Some(&encrypted)).await
        };
        if let Err(error) = written {
            tracing::warn!("a form's reply was not stored: {error}");
        }
        response
    }
}

fn repeat(browser: &Browser, first: Option<Reply>) -> Response {
    let Some(reply) = first else {
        let content = html! {
            p { "This form has been sent before, so nothing was done this time." }
            (browser.back_button())
        };
        return (
            StatusCode::CONFLICT,
            browser.dialog("Sent already", content),
        )
            .into_response();
    };
    // A client that gets its code a second time may exchange it again, which would end its grant.
    let elsewhere = reply.header(&header::LOCATION).map(Url::parse);
    if let Some(Ok(client)) = elsewhere {
        let content = html! {
            p { "You have answered this request. If the client is still waiting, take your answer to it." }
            a.button.primary href=(client) { "Return to " (destination(&client)) }
        };
        return browser.dialog("Answered already", content);
    }
    reply.into_response()
}
