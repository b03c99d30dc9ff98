//! Approving and declining requests for servers, for admins.

use axum::extract::Path;
use maud::{Markup, html};
use serde::Deserialize;

use super::browser::redirect;
use super::widgets::{card, dotted, hidden};
use super::{Admin, Member, Page};
use crate::store::{PendingServer, StoredServer};
use crate::web::Problem;

/// `seen` is the fingerprint of the command that was on the page.
#[derive(Default, Deserialize)]
#[serde(default)]
struct DecisionForm {
    seen: String,
}

pub fn buttons(admin: &Member, server: &StoredServer) -> Markup {
    let question = match server.earlier_command_line() {
        Some(_) => format!(
            "Decline this change? {} keeps its values, and gets the command that was approved before.",
            server.name
        ),
        None => format!("Decline {}? That removes it, with any values.", server.name),
    };
    let seen = hidden("seen", &server.fingerprint());
    let decline = html! { (seen) button data-confirm=(question) { "Decline" } };
    let approve = html! { (seen) button.primary { "Approve" } };
    html! {
        (admin.form(&format!("/servers/{}/decline", server.id), decline))
        (admin.form(&format!("/servers/{}/approve", server.id), approve))
    }
}

/// Nothing for a member, or if no request waits.
pub async fn waiting(member: &Member) -> Result<Markup, Problem> {
    if !member.user.admin {
        return Ok(html! {});
    }
    let pending = member.dashboard.store.pending_servers().await?;
    let rows = html! {
        ul.rows {
            @for PendingServer { owner, server } in &pending {
                li data-key=(server.id) {
                    div.grow {
                        a.name href={ "/servers/" (server.id) } { (server.name) }
                        span.muted { (dotted(&[owner, &server.device])) }
                        // Whole, since this is what the admin approves.
                        code.whole { (server.command_line()) }
                        @if let Some(earlier) = server.earlier_command_line() {
                            div.muted { "In place of " code { (earlier) } }
                        }
                    }
                    div.actions { (buttons(member, server)) }
                }
            }
        }
    };
    Ok(html! { @if !pending.is_empty() { (card("Waiting for your approval", rows)) } })
}

pub async fn approve(Admin(admin): Admin, Path(id): Path<i64>) -> Page {
    let form: DecisionForm = admin.input.parse()?;
    let editor = &admin.dashboard.editor;
    editor.approve_server(admin.actor(), id, &form.seen).await?;
    redirect("/")
}

pub async fn decline(Admin(admin): Admin, Path(id): Path<i64>) -> Page {
    let form: DecisionForm = admin.input.parse()?;
    let editor = &admin.dashboard.editor;
    editor.decline_server(admin.actor(), id, &form.seen).await?;
    redirect("/")
}
