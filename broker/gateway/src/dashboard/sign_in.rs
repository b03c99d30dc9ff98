//! Signing in with a password, and signing out.

use axum::response::{IntoResponse, Response};
use broker_text::Secret;
use maud::{Markup, html};
use serde::Deserialize;

use super::browser::{Browser, own_page, redirect};
use super::field::Field;
use super::widgets::hidden;
use super::{Guest, Page};
use super::{password, single_sign_on};
use crate::edits::SignIn;
use crate::rate_limit::{Rate, network};
use crate::secret;
use crate::store::{User, fold_case};
use crate::web::{Problem, with_query};

#[derive(Default, Deserialize)]
#[serde(default)]
struct SignInForm {
    name: String,
    password: Secret,
    /// Where to go after signing in.
    next: String,
}

pub fn name_field(name: &str, problem: Option<&Problem>) -> Markup {
    let field = Field {
        value: name,
        autocomplete: Some("username"),
        required: true,
        autofocus: problem.is_none(),
        ..Field::new("name", "Name", problem)
    };
    field.input("text")
}

fn login_page(browser: &Browser, input: &SignInForm, problem: Option<&Problem>) -> Response {
    let dashboard = &browser.dashboard;
    let password = Field {
        autocomplete: Some("current-password"),
        required: true,
        ..Field::new("password", "Password", problem)
    };
    let form = html! {
        (hidden("next", &input.next))
        (name_field(&input.name, problem))
        (password.input("password"))
        button.primary[dashboard.oidc.is_none()] { "Sign in" }
        p.muted {
            @if dashboard.oidc.is_some() {
                "To keep an account that has a password, sign in with that and connect it on the Account page. "
            } @else {
                "No account yet? Ask an admin for an invitation. "
            }
            "No password? Whoever runs this gateway can make you a link with "
            code { "broker gateway user link NAME" } "."
        }
    };
    let content = html! {
        @if let Some(oidc) = &dashboard.oidc {
            div.provider { (single_sign_on::button(oidc, &input.next)) }
        }
        @if dashboard.allows_passwords { (browser.form("/login", form)) }
    };
    browser.dialog("Sign in", content)
}

pub async fn form(guest: Guest) -> Page {
    let input: SignInForm = guest.input.parse()?;
    match guest.session {
        Some(_) => redirect(own_page(&input.next)),
        None => Ok(login_page(&guest, &input, None)),
    }
}

/// Whether `offered` is the password of the user called `name`. Tries are limited.
pub async fn check(
    browser: &Browser,
    name: &str,
    offered: &Secret,
) -> Result<Option<User>, Problem> {
    let dashboard = &browser.dashboard;
    dashboard
        .limiter
        .admit(Rate::PASSWORD_FROM, network(browser.visit.address))?;
    dashboard
        .limiter
        .admit(Rate::PASSWORD_FOR, fold_case(name))?;
    let user = dashboard.store.user_named(name).await?;
    // The query runs for an unknown name too, so that the time taken doesn't tell which names
    // exist.
    let id = user.as_ref().map(|user| user.id.clone());
    let hash = dashboard.store.password(&id.unwrap_or_default()).await?;
    if password::verify(offered, hash).await {
        return Ok(user);
    }
    dashboard
        .audit
        .record_failed_sign_in(user, browser.visit.address);
    // Without the name, since people type their password there by mistake.
    tracing::info!(
        "a wrong name or password came from {}",
        browser.visit.address
    );
    Ok(None)
}

pub async fn with_password(guest: Guest) -> Page {
    guest.dashboard.require_passwords()?;
    let input: SignInForm = guest.input.parse()?;
    let Some(user) = check(&guest, input.name.trim(), &input.password).await? else {
        let wrong = Problem::forbidden("That name or password is wrong.").in_field("password");
        return Ok((wrong.status, login_page(&guest, &input, Some(&wrong))).into_response());
    };
    let cookie = guest
        .dashboard
        .editor
        .sign_in(signing_in(&guest), &user.id)
        .await?;
    Ok(guest.continue_as(&cookie, own_page(&input.next)))
}

pub fn signing_in(browser: &Browser) -> SignIn<'_> {
    SignIn {
        cookie: &browser.cookie,
        address: browser.visit.address,
    }
}

pub async fn sign_out(guest: Guest) -> Page {
    let input: SignInForm = guest.input.parse()?;
    let login = with_query("/login", &[("next", &input.next)]);
    // Signing out is an edit, and edits run one at a time. Without this check, anyone could hold up
    // all others' edits by signing out in a loop.
    if guest.session.is_none() {
        return redirect(&login);
    }
    guest.dashboard.editor.sign_out(&guest.cookie).await?;
    Ok(guest.continue_as(&secret::token("brks"), &login))
}
