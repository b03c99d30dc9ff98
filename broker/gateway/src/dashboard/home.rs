//! The first page: the endpoint, what waits for approval, and one's servers.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::widgets::{card, copyable, count, dotted, empty, live};
use super::{Member, Page, chart, devices, server};
use crate::devices::{DeviceKey, DeviceStatus};
use crate::ids::DeviceId;
use crate::store::{Device, Filter, PendingServer, StoredServer, User};
use crate::web::Problem;

const EXAMPLE: &str =
    "broker ctl server add files -- npx -y @modelcontextprotocol/server-filesystem ~/notes";

/// What one user has, and how it is doing now.
pub struct Inventory {
    pub owner: User,
    pub devices: Vec<Device>,
    pub servers: Vec<StoredServer>,
    /// By the id of each device that is connected.
    pub online: BTreeMap<DeviceId, DeviceStatus>,
}

impl Inventory {
    pub async fn of(member: &Member, owner: &User) -> Result<Self, Problem> {
        let dashboard = &member.dashboard;
        let devices = dashboard.store.devices(&owner.id).await?;
        let servers = dashboard.store.servers(&owner.id, None).await?;
        let statuses = devices.iter().map(async |device| {
            Some((
                device.id.clone(),
                dashboard
                    .devices
                    .status(&DeviceKey::new(&owner.id, &device.id))
                    .await?,
            ))
        });
        let online = futures_util::future::join_all(statuses)
            .await
            .into_iter()
            .flatten()
            .collect();
        Ok(Self {
            owner: owner.clone(),
            devices,
            servers,
            online,
        })
    }

    pub fn server_rows(&self) -> Markup {
        html! {
            ul.rows {
                @for it in &self.servers {
                    @let device = self.online.get(&it.device);
                    @let status = device.and_then(|all| all.get(&it.name));
                    @let tools = status.map_or(0, |status| status.tools.len());
                    @let tools = if tools > 0 { count(tools, "tool") } else { String::new() };
                    li {
                        div.grow {
                            a.name href={ "/servers/" (it.id) } { (it.slug) }
                            span.muted {
                                (dotted(&[it.display_name.as_deref().unwrap_or(""), &it.device, &tools]))
                            }
                            code.line { (it.command_line()) }
                        }
                        (server::state(it, device))
                    }
                }
            }
        }
    }
}

fn requests(member: &Member, pending: &[PendingServer]) -> Markup {
    html! {
        ul.rows {
            @for PendingServer { owner, server: it } in pending {
                li {
                    div.grow {
                        a.name href={ "/servers/" (it.id) } { (it.name) }
                        span.muted { (dotted(&[owner, &it.device])) }
                        // Whole, since this is what the admin approves.
                        code.whole { (it.command_line()) }
                    }
                    div.actions {
                        (member.form(&format!("/servers/{}/remove", it.id), html! { button { "Decline" } }))
                        (server::approve_button(member, it))
                    }
                }
            }
        }
    }
}

pub async fn show(member: Member) -> Page {
    let store = &member.dashboard.store;
    let inventory = Inventory::of(&member, &member.user).await?;
    let pending = if member.user.admin {
        store.pending_servers().await?
    } else {
        Vec::new()
    };
    let hours = store
        .audit_hours(&Filter {
            owner: Some(member.user.id.clone()),
            ..Filter::default()
        })
        .await?;
    let servers = html! {
        @if inventory.devices.is_empty() {
            (devices::first_steps(&member))
        } @else if inventory.servers.is_empty() {
            (empty("Add your first server", html! {
                p { "On your device, name the command that starts it:" }
                (copyable(EXAMPLE))
            }))
        } @else {
            (inventory.server_rows())
        }
    };
    let status = html! {
        @if !inventory.devices.is_empty() {
            div.tiles {
                @let online = format!("{} of {}", inventory.online.len(), inventory.devices.len());
                (chart::tile("Devices online", &online))
                (chart::totals(&hours))
            }
        }
        @if !pending.is_empty() { (card("Waiting for your approval", requests(&member, &pending))) }
        (card("Your servers", servers))
    };
    let content = html! {
        section.card.endpoint {
            div {
                h3 { "Your MCP endpoint" }
                p.muted {
                    "Paste it into your client and sign in, or " a href="/clients/token" { "use a token" } "."
                }
            }
            (copyable(format!("{}/mcp", member.visit.origin)))
        }
        (live("status", status))
    };
    Ok(member.page(
        "/",
        "Servers",
        html! { a.button href="/servers/new" { "Add server" } },
        content,
    ))
}
