//! One server's page, and disabling and removing it.

use axum::extract::Path;
use maud::{Markup, html};
use serde::Deserialize;

use super::browser::redirect;
use super::server_state::{ServerView, Source, state_badge};
use super::tools::About;
use super::widgets::{card, count, danger, empty, endpoint, sentence};
use super::{Member, Page, approvals, catalog, instances, shares, values};
use crate::devices::ServerState;
use crate::store::User;
use crate::web::{Problem, with_query};

#[derive(Default, Deserialize)]
#[serde(default)]
struct EnableForm {
    enabled: String,
}

fn tools(view: &ServerView, owned: bool) -> Markup {
    let Some(status) = view.status().filter(|status| !status.tools.is_empty()) else {
        let advice = match view.status() {
            _ if !view.server.approved => "An admin has to approve this server first.",
            _ if !view.server.enabled => "Enable this server to start it.",
            _ if view.device.is_none() => {
                "Its device is offline. Run `broker ctl status` there to see why."
            }
            Some(status) if status.state == ServerState::Ready => {
                "It may still have resources or prompts."
            }
            _ => "They show here once the server has started.",
        };
        return card(
            "Tools",
            empty("No tools", html! { p { (sentence(advice)) } }),
        );
    };
    let list = html! {
        ul.rows {
            @for tool in status.tools.iter() {
                @let about = About::of(tool);
                li data-key=(tool.name) {
                    div.grow {
                        code.name { (tool.name) } (about.hints())
                        div.muted.line { (about.description(300)) }
                    }
                    @if owned {
                        @let path = with_query(&format!("{}/try", view.path()), &[("tool", &tool.name)]);
                        a.button href=(path) aria-label={ "Try " (tool.name) } { "Try" }
                    }
                }
            }
        }
    };
    html! { section.card data-key="Tools" { h2 { (count(status.tools.len(), "tool")) } (list) } }
}

/// The buttons beside the title. A server of `broker up` has no Edit, Disable or Remove, since the
/// next start would undo them.
fn actions(member: &Member, view: &ServerView, owned: bool) -> Markup {
    let server = &view.server;
    let path = view.path();
    let is_editable = view.source == Source::Gateway;
    let question = format!(
        "Remove {}, and delete its values on {}?",
        server.slug, server.device
    );
    html! {
        @if owned { a.button href={ (path) "/share" } { "Share" } }
        @if owned && is_editable { a.button href={ (path) "/edit" } { "Edit" } }
        @if !server.approved {
            @if member.user.admin { (approvals::buttons(member, server)) }
        } @else if is_editable || !server.enabled {
            (member.form(&format!("{path}/enabled"), html! {
                button name="enabled" value=(!server.enabled) {
                    @if server.enabled { "Disable" } @else { "Enable" }
                }
            }))
        }
        @if is_editable { (member.form(&format!("{path}/remove"), danger("Remove", &question))) }
    }
}

fn facts(member: &Member, view: &ServerView, owner: &User) -> Markup {
    let server = &view.server;
    let owned = owner.id == member.user.id;
    html! {
        section.card.padded data-key="facts" {
            dl {
                dt { "State" } dd { (state_badge(server, view.device.as_ref())) }
                dt { "Device" } dd { (server.device) @if !owned { ", which is " (owner.name) "'s" } }
                dt { "Command" } dd { code.whole { (server.command_line()) } }
                @if let Some(earlier) = server.earlier_command_line() {
                    dt { "In place of" } dd { code.whole { (earlier) } }
                }
                @if owned {
                    dt { "Endpoint" }
                    dd { (endpoint(&member.visit.origin, &format!("/mcp/{}", server.slug))) }
                }
            }
            @match view.source {
                Source::Gateway => {},
                Source::Policy => p.muted {
                    code { "broker up" } " serves it from policy.toml. Change it there, or with "
                    code { "broker ctl server disable " (server.name) } " or "
                    code { "broker ctl server remove " (server.name) } "."
                },
                Source::CommandLine => p.muted {
                    "It is the command of this run of " code { "broker up" } ", and ends with it. "
                    "To keep it, use " code { "broker ctl server add" } "."
                },
            }
        }
    }
}

/// `refused` is a value that has just been turned down.
pub async fn page(member: &Member, id: i64, refused: Option<&values::Refused>) -> Page {
    let server = member.dashboard.store.server(id).await?;
    let server = server.ok_or_else(Problem::missing)?;
    let owner = member.visible_user(&server.user).await?;
    let owned = owner.id == member.user.id;
    let view = ServerView::of(member, server).await?;
    let content = html! {
        (facts(member, &view, &owner))
        @if owned { (catalog::change_card(member, id).await?) }
        @if owned { (view.troubles()) (values::values_card(member, &view, refused).await) }
        @if owned { (instances::card(member, &view).await?) }
        (shares::owners_card(member, &view).await?)
        (tools(&view, owned))
    };
    let actions = actions(member, &view, owned);
    Ok(member.live_page("/", &view.server.slug, actions, content))
}

/// For its owner or an admin.
pub async fn show(member: Member, Path(id): Path<i64>) -> Page {
    page(&member, id, None).await
}

pub async fn set_enabled(member: Member, Path(id): Path<i64>) -> Page {
    let form: EnableForm = member.input.parse()?;
    member
        .dashboard
        .editor
        .enable_server(member.actor(), id, form.enabled == "true")
        .await?;
    redirect(&format!("/servers/{id}"))
}

pub async fn remove(member: Member, Path(id): Path<i64>) -> Page {
    member
        .dashboard
        .editor
        .remove_server(member.actor(), id)
        .await?;
    redirect("/")
}
