//! One's own password.

use broker_text::Secret;
use maud::html;
use serde::Deserialize;

use super::field::{Field, show_again};
use super::widgets::card;
use super::{Member, Page, password, sign_in};
use crate::web::Problem;

#[derive(Default, Deserialize)]
#[serde(default)]
struct PasswordForm {
    current: Secret,
    password: Secret,
}

fn may_reset(member: &Member) -> bool {
    member
        .session
        .as_ref()
        .is_some_and(|session| session.may_reset)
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
    let content = html! {
        p.muted { "Signed in as " strong { (member.user.name) } " (" (member.user.role()) ")." }
        (card("Password", html! { div.padded.narrow { (member.form("/account", form)) } }))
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
    if !may_reset(member)
        && sign_in::check(member, &user.name, &form.current)
            .await?
            .is_none()
    {
        return Err(Problem::forbidden("The current password is wrong.").in_field("current"));
    }
    let hash = password::hash(&form.password).await?;
    Ok(member
        .dashboard
        .editor
        .set_password(&user.id, &hash)
        .await?)
}

pub async fn set_password(member: Member) -> Page {
    match try_set_password(&member).await {
        Ok(cookie) => Ok(member.continue_as(&cookie, "/account?done=password")),
        Err(problem) => show_again(&problem, page(&member, Some(&problem))).await,
    }
}
