//! Sending a browser to the OpenID Connect provider, and taking it back.

use broker_text::{Secret, printable};
use http::StatusCode;
use maud::{Markup, html};
use serde::Deserialize;
use url::Url;

use super::browser::{Browser, own_page, redirect};
use super::sign_in::signing_in;
use super::{Guest, Page};
use crate::oidc::{Oidc, ProviderError, Request};
use crate::rate_limit::{Rate, network};
use crate::secret;
use crate::store::{SignInAttempt, caption};
use crate::web::{Problem, with_query};

/// In bytes. The page to come back to is stored before anyone has signed in, so its length is bounded.
const LONGEST_NEXT: usize = 16 << 10;

#[derive(Default, Deserialize)]
#[serde(default)]
struct StartQuery {
    next: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CallbackQuery {
    state: Secret,
    code: Secret,
    error: String,
    error_description: String,
}

fn oidc(browser: &Browser) -> Result<&Oidc, Problem> {
    let oidc = browser.dashboard.oidc.as_deref();
    oidc.ok_or_else(|| Problem::not_found("This gateway has no single sign-on."))
}

fn provider_problem(error: ProviderError) -> Problem {
    tracing::warn!("a single sign-on failed: {error}");
    Problem::new(StatusCode::BAD_GATEWAY, "server_error", error.to_string())
}

fn request<'a>(browser: &'a Browser, state: &'a Secret) -> Request<'a> {
    Request {
        origin: &browser.visit.origin,
        cookie: &browser.cookie,
        state,
    }
}

/// A link rather than a form, since a page's policy lets no form lead to another site.
pub fn button(oidc: &Oidc, next: &str) -> Markup {
    html! {
        a.button.primary href=(with_query("/login/oidc", &[("next", next)])) {
            "Sign in with " (oidc.host())
        }
    }
}

/// Stores the attempt, and returns the provider's page for it.
pub async fn begin(browser: &Browser, attempt: &SignInAttempt) -> Result<Url, Problem> {
    let oidc = oidc(browser)?;
    let dashboard = &browser.dashboard;
    let from = network(browser.visit.address);
    dashboard.limiter.admit(Rate::GUEST_FORM, from)?;
    let state = secret::token("brko");
    let request = request(browser, &state);
    let url = oidc.sign_in_url(&request, attempt.asks_consent).await;
    let url = url.map_err(provider_problem)?;
    let hash = request.hash();
    dashboard
        .store
        .begin_sign_in_attempt(&hash, attempt)
        .await?;
    Ok(url)
}

pub async fn start(guest: Guest) -> Page {
    let query: StartQuery = guest.input.parse()?;
    if query.next.len() > LONGEST_NEXT {
        return Err(Problem::invalid(
            "The address that sent you here is too long. Sign in first, and then open it again.",
        ));
    }
    let attempt = SignInAttempt {
        next_page: own_page(&query.next).into(),
        ..SignInAttempt::default()
    };
    redirect(begin(&guest, &attempt).await?.as_str())
}

pub async fn finish(guest: Guest) -> Page {
    let oidc = oidc(&guest)?;
    let dashboard = &guest.dashboard;
    let query: CallbackQuery = guest.input.parse()?;
    let request = request(&guest, &query.state);
    let Some(attempt) = dashboard
        .store
        .take_sign_in_attempt(&request.hash())
        .await?
    else {
        return Err(Problem::forbidden(format!(
            "That sign-in has expired, or was begun in another browser. Start again at {}/login.",
            guest.visit.origin
        )));
    };
    if !query.error.is_empty() {
        let why = caption(&format!("{} {}", query.error, query.error_description));
        tracing::info!("the provider refused a sign-in: {}", printable(&why));
        let address = guest.visit.address;
        dashboard.audit.record_failed_sign_in(None, address);
        return Err(Problem::forbidden(format!(
            "The provider didn't sign you in: {why}"
        )));
    }
    let signed_in = guest.session.as_ref().map(|session| &session.user.id);
    if attempt.connects.is_some() && attempt.connects.as_ref() != signed_in {
        return Err(Problem::forbidden(
            "You were signed out meanwhile. Sign in, and connect your account again.",
        ));
    }
    let admitted = oidc.admit(&request, &query.code).await;
    if !matches!(admitted, Ok(Some(_))) {
        let address = guest.visit.address;
        dashboard.audit.record_failed_sign_in(None, address);
    }
    let Some(person) = admitted.map_err(provider_problem)? else {
        return Err(Problem::forbidden(
            "The provider knows you, but this gateway doesn't let you in. \
             Whoever runs it can add you with --oidc-allow.",
        ));
    };
    if person.refresh_token.is_empty() {
        // The standard has a provider give a refresh token only when it has asked for consent. Many
        // give one anyway, and some let only their admins consent, so that is the second try.
        if !attempt.asks_consent {
            let again = SignInAttempt {
                asks_consent: true,
                ..attempt
            };
            return redirect(begin(&guest, &again).await?.as_str());
        }
        tracing::warn!(
            "the provider gave no refresh token, so people must sign in again within each \
             --oidc-grace: allow this client the refresh_token grant and offline_access"
        );
    }
    let connects = attempt.connects.as_ref();
    let cookie = dashboard
        .editor
        .sign_in_by_provider(signing_in(&guest), person, connects)
        .await?;
    Ok(guest.continue_as(&cookie, &attempt.next_page))
}
