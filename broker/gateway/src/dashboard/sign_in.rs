//! Signing in with a password or a one-time link, and signing out.

use axum::response::{IntoResponse, Redirect, Response};
use http::StatusCode;
use maud::{Markup, html};

use super::browser::Browser;
use super::password;
use super::widgets::hidden;
use super::{Guest, Page};
use crate::rate_limit::{Rate, network};
use crate::secret;
use crate::store::{OneTimeLink, Purpose, Subject, User};
use crate::web::Problem;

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

fn name_field(browser: &Browser) -> Markup {
    html! {
        label { "Name"
            input name="name" value=(browser.fields.get("name")) autocomplete="username" autocapitalize="none"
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

fn login_page(browser: &Browser, wrong: bool) -> Response {
    let form = html! {
        @if wrong { p.notice.bad role="alert" { "That name or password is wrong." } }
        (hidden("next", browser.fields.get("next")))
        (name_field(browser))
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

pub async fn form(guest: Guest) -> Response {
    match guest.session {
        Some(_) => Redirect::to(destination(guest.fields.get("next"))).into_response(),
        None => login_page(&guest, false),
    }
}

/// Whether `offered` is the password of the user called `name`. Tries are limited.
pub async fn check(browser: &Browser, name: &str, offered: &str) -> Result<Option<User>, Problem> {
    let dashboard = &browser.dashboard;
    dashboard
        .limiter
        .admit(Rate::PASSWORD_FROM, network(browser.visit.address))?;
    dashboard.limiter.admit(Rate::PASSWORD_FOR, name)?;
    let user = dashboard.store.user_named(name).await?;
    // The query runs for an unknown name too, so that the time taken doesn't tell which names exist.
    let id = user.as_ref().map(|user| user.id.clone());
    let hash = dashboard.store.password(&id.unwrap_or_default()).await?;
    if password::verify(offered, hash).await {
        return Ok(user);
    }
    dashboard.metrics.failed_sign_ins.inc();
    // Without the name, since people type their password there by mistake.
    tracing::info!(
        "a wrong name or password came from {}",
        browser.visit.address
    );
    Ok(None)
}

pub async fn with_password(guest: Guest) -> Page {
    match check(
        &guest,
        guest.fields.get("name").trim(),
        guest.fields.get("password"),
    )
    .await?
    {
        Some(user) => begin(&guest, &user, "user.sign_in", false).await,
        None => Ok((StatusCode::FORBIDDEN, login_page(&guest, true)).into_response()),
    }
}

async fn begin(browser: &Browser, user: &User, action: &str, by_link: bool) -> Page {
    let store = &browser.dashboard.store;
    store.end_session(&browser.cookie).await?;
    let cookie = store.begin_session(&user.id, by_link).await?;
    store
        .note(
            Subject::change(&user.name, action, Some(user))
                .named(&browser.visit.address.to_string()),
        )
        .await?;
    Ok(browser.continue_as(&cookie, destination(browser.fields.get("next"))))
}

pub async fn sign_out(guest: Guest) -> Page {
    guest.dashboard.store.end_session(&guest.cookie).await?;
    Ok(guest.continue_as(&secret::token("brks"), "/login"))
}

fn spent() -> Problem {
    Problem::not_found("This link has been used or has expired. Ask for a new one.")
}

/// The request's link, and the user that it signs in if it isn't an invitation.
async fn link(guest: &Guest) -> Result<(OneTimeLink, Option<User>), Problem> {
    let link = guest
        .dashboard
        .store
        .link(guest.fields.get("code"))
        .await?
        .ok_or_else(spent)?;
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
    let (link, user) = link(&guest).await?;
    let title = match link.purpose {
        Purpose::FirstAdmin => "Set up your gateway",
        Purpose::Admin | Purpose::Member => "You are invited",
        Purpose::SignIn => "Welcome",
    };
    let form = html! {
        (hidden("code", guest.fields.get("code")))
        @if let Some(user) = user {
            p.muted { "This link works once." }
            button.primary autofocus { "Sign in as " (user.name) }
        } @else {
            p.muted {
                "Choose the name and password of your account. "
                @if link.purpose != Purpose::Member { "As an admin, you approve servers and invite others." }
            }
            (name_field(&guest))
            (new_password_field("Password"))
            button.primary { "Create account" }
        }
    };
    Ok(guest.dialog(title, guest.form("/link", form)))
}

pub async fn with_link(guest: Guest) -> Page {
    let store = &guest.dashboard.store;
    match link(&guest).await? {
        (link, Some(user)) if store.spend_link(&link).await? => {
            begin(&guest, &user, "user.sign_in", true).await
        }
        (_, Some(_)) => Err(spent()),
        (link, None) => {
            guest
                .dashboard
                .limiter
                .admit(Rate::PASSWORD_FROM, network(guest.visit.address))?;
            let hash = password::hash(guest.fields.get("password")).await?;
            let user = store
                .join(&link, guest.fields.get("name").trim(), &hash)
                .await?
                .ok_or_else(spent)?;
            begin(&guest, &user, "user.join", false).await
        }
    }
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
