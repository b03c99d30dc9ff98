//! One's own password.

use axum::response::Response;
use broker_text::Secret;
use maud::html;
use serde::Deserialize;

use super::password;
use super::widgets::card;
use super::{Member, Page, sign_in};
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

pub async fn show(member: Member) -> Response {
    let form = html! {
        input hidden autocomplete="username" value=(member.user.name);
        @if !may_reset(&member) {
            label {
                "Current password"
                input type="password" name="current" autocomplete="current-password" required;
            }
        }
        (sign_in::new_password_field("New password"))
        button.primary { "Set password" }
    };
    let content = html! {
        p.muted { "Signed in as " strong { (member.user.name) } " (" (member.user.role()) ")." }
        (card("Password", html! { div.padded.narrow { (member.form("/account", form)) } }))
    };
    member.page(
        "/account",
        "Account",
        member.form("/logout", html! { button { "Sign out" } }),
        content,
    )
}

pub async fn set_password(member: Member) -> Page {
    let form: PasswordForm = member.input.parse()?;
    let user = &member.user;
    if !may_reset(&member)
        && sign_in::check(&member, &user.name, &form.current)
            .await?
            .is_none()
    {
        return Err(Problem::forbidden("The current password is wrong."));
    }
    let hash = password::hash(&form.password).await?;
    let cookie = member
        .dashboard
        .editor
        .set_password(&user.id, &hash)
        .await?;
    Ok(member.continue_as(&cookie, "/account?done=password"))
}
