//! One's own password.

use axum::response::Response;
use maud::html;

use super::password;
use super::widgets::card;
use super::{Member, Page, sign_in};
use crate::web::Problem;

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
    let (store, user) = (&member.dashboard.store, &member.user);
    if !may_reset(&member)
        && sign_in::check(&member, &user.name, member.fields.get("current"))
            .await?
            .is_none()
    {
        return Err(Problem::forbidden("The current password is wrong."));
    }
    store
        .set_password(
            &user.id,
            &password::hash(member.fields.get("password")).await?,
        )
        .await?;
    store.note(member.change("user.password", user)).await?;
    Ok(member.continue_as(
        &store.begin_session(&user.id, false).await?,
        "/account?done=password",
    ))
}
