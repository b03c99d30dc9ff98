//! One server's page, and approving, disabling and removing it.

use axum::extract::Path;
use broker_text::head;
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::Value;

use super::browser::redirect;
use super::widgets::{Tone, badge, card, copyable, count, danger, empty, hidden, live};
use super::{Admin, Member, Page, values};
use crate::devices::{DeviceKey, DeviceStatus, ServerState, ServerStatus};

use crate::store::{StoredServer, User};
use crate::web::Problem;
use crate::web::with_query;

/// `seen` is the fingerprint of the command that was on the page.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ApproveForm {
    seen: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct EnableForm {
    enabled: String,
}

/// The server and its owner, for that owner or an admin.
async fn visible_server(member: &Member, id: i64) -> Result<(StoredServer, User), Problem> {
    let server = member
        .dashboard
        .store
        .server(id)
        .await?
        .ok_or_else(Problem::missing)?;
    let owner = member.visible_user(&server.user).await?;
    Ok((server, owner))
}

pub fn state(server: &StoredServer, device: Option<&DeviceStatus>) -> Markup {
    match device.map(|all| {
        all.get(&server.name)
            .map(|status| status.state)
            .unwrap_or_default()
    }) {
        _ if !server.approved => badge(Tone::Warn, "Needs approval"),
        _ if !server.enabled => badge(Tone::Idle, "Disabled"),
        None => badge(Tone::Idle, "Device offline"),
        Some(ServerState::Starting) => badge(Tone::Warn, "Starting"),
        Some(ServerState::Ready) => badge(Tone::Good, "Ready"),
        Some(ServerState::Failed) => badge(Tone::Bad, "Failed"),
        Some(ServerState::Refused) => badge(Tone::Bad, "Refused by device"),
    }
}

pub fn approve_button(member: &Member, server: &StoredServer) -> Markup {
    let form = html! { (hidden("seen", &server.fingerprint())) button.primary { "Approve" } };
    member.form(&format!("/servers/{}/approve", server.id), form)
}

/// For the owner alone: what a failed server printed may quote its data.
fn last_failure(server: &StoredServer, status: &ServerStatus) -> Markup {
    html! {
        @if status.state == ServerState::Refused {
            (card("The device's own policy refused it", html! {
                div.padded {
                    p {
                        "Only what its owner has allowed runs on a device. To allow this, run on "
                        (server.device) ":"
                    }
                    (copyable(format!("broker ctl server approve {}", server.name)))
                    details {
                        summary.muted { "What the device said" }
                        pre { (status.error.as_deref().unwrap_or_default()) }
                    }
                }
            }))
        } @else if let Some(error) = &status.error {
            (card("Last error", html! { div.padded { pre { (error) } } }))
        }
        @if !status.denials.is_empty() {
            (card("Denied by its sandbox", html! {
                div.padded {
                    p { "Allow only what its job needs. To go through them, run on " (server.device) ":" }
                    (copyable(format!("broker ctl server grant {} --denied", server.name)))
                    @for advice in &status.denials { pre { (advice) } }
                }
            }))
        }
    }
}

pub fn description(definition: &Value) -> &str {
    head(definition["description"].as_str().unwrap_or_default(), 2000)
}

fn tools(server: &StoredServer, status: Option<&ServerStatus>, owned: bool) -> Markup {
    let Some(status) = status.filter(|status| !status.tools.is_empty()) else {
        let advice = match status {
            _ if !server.approved => "An admin has to approve this server first.",
            _ if !server.enabled => "Enable this server to start it.",
            None => "Its device is offline. Run `broker ctl status` there to see why.",
            Some(status) if status.state == ServerState::Ready => {
                "It may still have resources or prompts."
            }
            Some(_) => "They show here once the server has started.",
        };
        return card("Tools", empty("No tools", html! { p { (advice) } }));
    };
    let list = html! {
        ul.rows {
            @for tool in status.tools.iter() {
                li {
                    div.grow {
                        code.name { (tool.name) }
                        @let definition = serde_json::from_str(&tool.definition).unwrap_or_default();
                        div.muted.line { (description(&definition)) }
                    }
                    @if owned {
                        @let path = format!("/servers/{}/try", server.id);
                        a.button href=(with_query(&path, &[("tool", &tool.name)])) { "Try" }
                    }
                }
            }
        }
    };
    card(&count(status.tools.len(), "tool"), list)
}

pub async fn show(member: Member, Path(id): Path<i64>) -> Page {
    let (server, owner) = visible_server(&member, id).await?;
    let owned = owner.id == member.user.id;
    let device = member
        .dashboard
        .devices
        .status(&DeviceKey::new(&owner.id, &server.device))
        .await;
    let status = device.as_ref().and_then(|all| all.get(&server.name));
    let actions = html! {
        @if server.approved {
            (member.form(&format!("/servers/{id}/enabled"), html! {
                button name="enabled" value=(!server.enabled) {
                    @if server.enabled { "Disable" } @else { "Enable" }
                }
            }))
        } @else if member.user.admin {
            (approve_button(&member, &server))
        }
        (member.form(&format!("/servers/{id}/remove"), danger("Remove", &format!("Remove {}?", server.slug))))
    };
    let facts = html! {
        section.card.padded {
            dl {
                dt { "State" } dd { (state(&server, device.as_ref())) }
                dt { "Device" } dd { (server.device) @if !owned { ", which is " (owner.name) "'s" } }
                dt { "Command" } dd { code.whole { (server.command_line()) } }
                @if owned {
                    dt { "Endpoint" }
                    dd { (copyable(format!("{}/mcp/{}", member.visit.origin, server.slug))) }
                }
            }
        }
        @if let Some(status) = status.filter(|_| owned) { (last_failure(&server, status)) }
        (tools(&server, status, owned))
    };
    let content = html! { (live("server", facts)) @if owned { (values::values_card(&member, &server).await) } };
    Ok(member.page("/", &server.slug, actions, content))
}

pub async fn approve(Admin(admin): Admin, Path(id): Path<i64>) -> Page {
    let form: ApproveForm = admin.input.parse()?;
    admin
        .dashboard
        .editor
        .approve_server(admin.actor(), id, &form.seen)
        .await?;
    redirect("/")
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
