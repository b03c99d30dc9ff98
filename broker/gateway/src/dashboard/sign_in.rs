//! Signing in with a password or a one-time link, and signing out.

use axum::response::{IntoResponse, Response};
use broker_text::Secret;
use http::StatusCode;
use maud::{Markup, html};
use serde::Deserialize;

use super::browser::{Browser, redirect};
use super::password;
use super::widgets::hidden;
use super::{Guest, Page};
use crate::edits::SignIn;
use crate::rate_limit::{Rate, network};
use crate::secret;
use crate::store::{OneTimeLink, Purpose, User};
use crate::web::Problem;

/// The fields of the sign-in page, and of a one-time link's page.
#[derive(Default, Deserialize)]
#[serde(default)]
struct SignInForm {
    name: String,
    password: Secret,
    next: String,
    code: Secret,
}

/// Where to go after signing in: a page of ours, whatever the query says.
fn destination(next: &str) -> &str {
    let plain = next
        .bytes()
        .all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if plain && next.starts_with('/') && !next.starts_with("//") {
        next
    } else {
        "/"
    }
}

fn name_field(name: &str) -> Markup {
    html! {
        label { "Name"
            input name="name" value=(name) autocomplete="username" autocapitalize="none"
                required autofocus;
        }
    }
}

pub fn new_password_field(label: &str) -> Markup {
    html! {
        label { (label) small { "At least " (password::SHORTEST) " characters." }
            input type="password" name="password" autocomplete="new-password" minlength=(password::SHORTEST)
                required;
        }
    }
}

fn login_page(browser: &Browser, input: &SignInForm, wrong: bool) -> Response {
    let form = html! {
        @if wrong { p.notice.bad role="alert" { "That name or password is wrong." } }
        (hidden("next", &input.next))
        (name_field(&input.name))
        label { "Password" input type="password" name="password" autocomplete="current-password" required; }
        button.primary { "Sign in" }
        p.muted {
            "No account yet? Ask an admin for an invitation. No password? "
            "Whoever runs this gateway can make you a link with "
            code { "broker gateway user link NAME" } "."
        }
    };
    browser.dialog("Sign in", browser.form("/login", form))
}

pub async fn form(guest: Guest) -> Page {
    let input: SignInForm = guest.input.parse()?;
    match guest.session {
        Some(_) => redirect(destination(&input.next)),
        None => Ok(login_page(&guest, &input, false)),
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
    dashboard.limiter.admit(Rate::PASSWORD_FOR, name)?;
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
    let input: SignInForm = guest.input.parse()?;
    let Some(user) = check(&guest, input.name.trim(), &input.password).await? else {
        return Ok((StatusCode::FORBIDDEN, login_page(&guest, &input, true)).into_response());
    };
    let cookie = guest
        .dashboard
        .editor
        .sign_in(signing_in(&guest), &user.id)
        .await?;
    Ok(guest.continue_as(&cookie, destination(&input.next)))
}

fn signing_in(browser: &Browser) -> SignIn<'_> {
    SignIn {
        cookie: &browser.cookie,
        address: browser.visit.address,
    }
}

pub async fn sign_out(guest: Guest) -> Page {
    // Without this check, anyone could keep taking the turn that all edits wait for.
    if guest.session.is_some() {
        guest.dashboard.editor.sign_out(&guest.cookie).await?;
    }
    Ok(guest.continue_as(&secret::token("brks"), "/login"))
}

const SPENT: &str = "This link has been used or has expired. Ask for a new one.";

fn spent() -> Problem {
    Problem::not_found(SPENT)
}

/// The request's link, and the user that it signs in if it isn't an invitation.
async fn link(guest: &Guest, code: &Secret) -> Result<(OneTimeLink, Option<User>), Problem> {
    let link = guest.dashboard.store.link(code).await?.ok_or_else(spent)?;
    let user = match (link.purpose, &link.user) {
        (Purpose::SignIn, Some(id)) => {
            Some(guest.dashboard.store.user(id).await?.ok_or_else(spent)?)
        }
        _ => None,
    };
    Ok((link, user))
}

/// Opening a link doesn't use it up, since mail and chat programs open links for their previews.
pub async fn link_form(guest: Guest) -> Page {
    let input: SignInForm = guest.input.parse()?;
    let (link, user) = link(&guest, &input.code).await?;
    let title = match link.purpose {
        Purpose::FirstAdmin => "Set up your gateway",
        Purpose::Admin | Purpose::Member => "You are invited",
        Purpose::SignIn => "Welcome",
    };
    let form = html! {
        (hidden("code", input.code.expose()))
        @if let Some(user) = user {
            p.muted { "This link works once." }
            button.primary autofocus { "Sign in as " (user.name) }
        } @else {
            p.muted {
                "Choose the name and password of your account. "
                @if link.purpose != Purpose::Member { "As an admin, you approve servers and invite others." }
            }
            (name_field(&input.name))
            (new_password_field("Password"))
            button.primary { "Create account" }
        }
    };
    Ok(guest.dialog(title, guest.form("/link", form)))
}

pub async fn with_link(guest: Guest) -> Page {
    let input: SignInForm = guest.input.parse()?;
    let editor = &guest.dashboard.editor;
    let (link, user) = link(&guest, &input.code).await?;
    let cookie = if user.is_some() {
        editor.sign_in_by_link(signing_in(&guest), &link).await
    } else {
        guest
            .dashboard
            .limiter
            .admit(Rate::PASSWORD_FROM, network(guest.visit.address))?;
        let hash = password::hash(&input.password).await?;
        editor
            .join(signing_in(&guest), &link, input.name.trim(), &hash)
            .await
    };
    let cookie = cookie.map_err(|error| Problem::of_edit(error, SPENT))?;
    Ok(guest.continue_as(&cookie, destination(&input.next)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn signing_in_never_leads_to_another_site() {
        assert_eq!(super::destination("/device?code=A"), "/device?code=A");
        for next in [
            "//evil.example",
            "/\\evil.example",
            "/\t/evil.example",
            "https://evil.example",
            "",
        ] {
            assert_eq!(super::destination(next), "/", "{next}");
        }
    }
}
