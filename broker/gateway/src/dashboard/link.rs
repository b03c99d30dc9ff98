//! Following a one-time link, which makes an account or signs in to one.

use broker_text::Secret;
use maud::{Markup, html};
use serde::Deserialize;

use super::browser::own_page;
use super::field::show_again;
use super::sign_in::{name_field, signing_in};
use super::widgets::hidden;
use super::{Guest, Page, password};
use crate::rate_limit::{Rate, network};
use crate::store::{OneTimeLink, Purpose, User};
use crate::web::Problem;

const SPENT: &str = "This link has been used or has expired. Ask for a new one.";

#[derive(Default, Deserialize)]
#[serde(default)]
struct LinkForm {
    code: Secret,
    name: String,
    password: Secret,
    /// Set by the button that signs in without a new password.
    skip: String,
    next: String,
}

/// The request's link, and the user that it signs in if it isn't an invitation.
async fn find(guest: &Guest, code: &Secret) -> Result<(OneTimeLink, Option<User>), Problem> {
    let store = &guest.dashboard.store;
    let spent = || Problem::not_found(SPENT);
    let Some(link) = store.link(code).await? else {
        let audit = &guest.dashboard.audit;
        audit.record_failed_sign_in(None, guest.visit.address);
        return Err(spent());
    };
    let user = match (link.purpose, &link.user) {
        (Purpose::SignIn, Some(id)) => Some(store.user(id).await?.ok_or_else(spent)?),
        _ => {
            guest.dashboard.require_passwords()?;
            None
        }
    };
    Ok((link, user))
}

async fn sign_in_fields(
    guest: &Guest,
    user: &User,
    problem: Option<&Problem>,
) -> Result<Markup, Problem> {
    // The user of `broker up` needs no password, since each start prints a link.
    let devices = guest.dashboard.store.devices(&user.id).await?;
    let is_local = devices.iter().any(|device| device.follows_policy);
    let has_provider = guest.dashboard.store.identity_of(&user.id).await?.is_some();
    Ok(html! {
        @if is_local || has_provider || !guest.dashboard.allows_passwords {
            p.muted { "This link works once." }
            button.primary autofocus { "Sign in as " (user.name) }
        } @else {
            p.muted { "This link works once. Choose the password of " strong { (user.name) } "." }
            input hidden autocomplete="username" value=(user.name);
            (password::new_field("New password", problem))
            button.primary { "Set password and sign in" }
            button name="skip" value="true" formnovalidate { "Only sign in" }
        }
    })
}

async fn page(guest: &Guest, form: &LinkForm, problem: Option<&Problem>) -> Page {
    let (link, user) = find(guest, &form.code).await?;
    let title = match link.purpose {
        Purpose::FirstAdmin => "Set up your gateway",
        Purpose::Admin | Purpose::Member => "You are invited",
        Purpose::SignIn => "Welcome",
    };
    let fields = html! {
        (hidden("code", form.code.expose()))
        @if let Some(user) = &user {
            (sign_in_fields(guest, user, problem).await?)
        } @else {
            p.muted {
                "Choose the name and password of your account. "
                @if link.purpose != Purpose::Member { "As an admin, you approve servers and invite others." }
            }
            (name_field(&form.name, problem))
            (password::new_field("Password", problem))
            button.primary { "Create account" }
        }
    };
    Ok(guest.dialog(title, guest.form("/link", fields)))
}

/// Opening a link doesn't use it up, since mail and chat programs open links for their previews.
pub async fn show(guest: Guest) -> Page {
    page(&guest, &guest.input.parse()?, None).await
}

/// Returns the browser's new cookie.
async fn try_follow(guest: &Guest, form: &LinkForm) -> Result<Secret, Problem> {
    let dashboard = &guest.dashboard;
    let (link, user) = find(guest, &form.code).await?;
    let browser = signing_in(guest);
    let explain = |error| Problem::of_edit(error, SPENT);
    if user.is_some() && (form.password.expose().is_empty() || !form.skip.is_empty()) {
        let cookie = dashboard.editor.sign_in_by_link(browser, &link, None);
        return cookie.await.map_err(explain);
    }
    dashboard.require_passwords()?;
    let from = network(guest.visit.address);
    dashboard.limiter.admit(Rate::PASSWORD_FROM, from)?;
    let hash = password::hash(&form.password).await?;
    if user.is_some() {
        let cookie = dashboard
            .editor
            .sign_in_by_link(browser, &link, Some(&hash));
        return cookie.await.map_err(explain);
    }
    let cookie = dashboard
        .editor
        .join(browser, &link, form.name.trim(), &hash);
    cookie
        .await
        .map_err(|error| explain(error).in_field("name"))
}

pub async fn follow(guest: Guest) -> Page {
    let form: LinkForm = guest.input.parse()?;
    match try_follow(&guest, &form).await {
        Ok(cookie) => Ok(guest.continue_as(&cookie, own_page(&form.next))),
        Err(problem) => show_again(&problem, page(&guest, &form, Some(&problem))).await,
    }
}
