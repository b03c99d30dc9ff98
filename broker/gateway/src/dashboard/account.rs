//! One's own password, or the single sign-on that takes its place.

use broker_text::Secret;
use maud::{Markup, html};
use serde::Deserialize;

use super::field::{Field, show_again};
use super::widgets::card;
use super::{Member, Page, password, sign_in, single_sign_on};
use crate::store::SignInAttempt;
use crate::web::Problem;

#[derive(Default, Deserialize)]
#[serde(default)]
struct PasswordForm {
    current: Secret,
    password: Secret,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConnectForm {
    confirm: Secret,
}

fn may_reset(member: &Member) -> bool {
    member
        .session
        .as_ref()
        .is_some_and(|session| session.may_reset)
}

fn connect_form(member: &Member, problem: Option<&Problem>) -> Markup {
    let confirm = Field {
        autocomplete: Some("current-password"),
        required: true,
        ..Field::new("confirm", "Your password", problem)
    };
    let fields = html! {
        p.muted { "Keep this account, with its devices and tokens, and sign in to it with the provider instead of a password." }
        @if !may_reset(member) { (confirm.input("password")) }
        button { "Connect" }
    };
    member.form("/account/connect", fields)
}

/// A browser that was left signed in must not be enough to change how its account signs in.
async fn require_password(
    member: &Member,
    offered: &Secret,
    field: &'static str,
) -> Result<(), Problem> {
    if may_reset(member)
        || sign_in::check(member, &member.user.name, offered)
            .await?
            .is_some()
    {
        return Ok(());
    }
    Err(Problem::forbidden("The current password is wrong.").in_field(field))
}

async fn page(member: &Member, problem: Option<&Problem>) -> Page {
    let current = Field {
        autocomplete: Some("current-password"),
        required: true,
        ..Field::new("current", "Current password", problem)
    };
    let form = html! {
        input hidden autocomplete="username" value=(member.user.name);
        @if !may_reset(member) { (current.input("password")) }
        (password::new_field("New password", problem))
        button.primary { "Set password" }
    };
    let dashboard = &member.dashboard;
    let identity = dashboard.store.identity_of(&member.user.id).await?;
    let content = html! {
        p.muted { "Signed in as " strong { (member.user.name) } " (" (member.user.role()) ")." }
        @if let Some(identity) = &identity {
            (card("Single sign-on", html! {
                p.padded { "You sign in with " (identity.issuer) ", so this account has no password." }
            }))
        } @else {
            @if dashboard.allows_passwords {
                (card("Password", html! { div.padded.narrow { (member.form("/account", form)) } }))
            }
            @if dashboard.oidc.is_some() {
                (card("Single sign-on", html! { div.padded.narrow { (connect_form(member, problem)) } }))
            }
        }
    };
    let sign_out = member.form("/logout", html! { button { "Sign out" } });
    Ok(member.page("/account", "Account", sign_out, content))
}

pub async fn show(member: Member) -> Page {
    page(&member, None).await
}

/// Returns the browser's new cookie.
async fn try_set_password(member: &Member) -> Result<Secret, Problem> {
    let form: PasswordForm = member.input.parse()?;
    let user = &member.user;
    require_password(member, &form.current, "current").await?;
    let hash = password::hash(&form.password).await?;
    Ok(member
        .dashboard
        .editor
        .set_password(&user.id, &hash)
        .await?)
}

pub async fn set_password(member: Member) -> Page {
    member.dashboard.require_passwords()?;
    match try_set_password(&member).await {
        Ok(cookie) => Ok(member.continue_as(&cookie, "/account?done=password")),
        Err(problem) => show_again(&problem, page(&member, Some(&problem))).await,
    }
}

pub async fn connect(member: Member) -> Page {
    let form: ConnectForm = member.input.parse()?;
    if let Err(problem) = require_password(&member, &form.confirm, "confirm").await {
        return show_again(&problem, page(&member, Some(&problem))).await;
    }
    let attempt = SignInAttempt {
        next_page: "/account".into(),
        connects: Some(member.user.id.clone()),
        asks_consent: false,
    };
    let url = single_sign_on::begin(&member, &attempt).await?;
    let content = html! {
        p { "Whoever you are at the provider becomes " strong { (member.user.name) } " here, and the password is deleted." }
        div.provider { a.button.primary href=(url) { "Continue" } }
    };
    Ok(member.dialog("Connect your account", content))
}
