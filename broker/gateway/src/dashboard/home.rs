//! The first page: the endpoint, what waits for approval, and one's servers.

use futures_util::future::join_all;
use maud::{Markup, html};

use super::inventory::Inventory;
use super::widgets::{card, copyable, count, dotted, empty, endpoint, grouped};
use super::{Member, Page, approvals, chart, devices, server_state, shares};
use crate::devices::DeviceKey;
use crate::store::{Device, Filter, now};
use crate::web::Problem;

pub const EXAMPLE: &str =
    "broker ctl server add files -- npx -y @modelcontextprotocol/server-filesystem ~/notes";
/// Of more devices than this, an admin's page doesn't ask each whether it is still connected.
const MOST_ASKED: usize = 100;

pub fn server_rows(inventory: &Inventory) -> Markup {
    html! {
        ul.rows {
            @for it in &inventory.servers {
                @let tools = inventory.status(it).map_or(0, |status| status.tools.len());
                @let tools = if tools > 0 { count(tools, "tool") } else { String::new() };
                li data-key=(it.id) {
                    div.grow {
                        a.name href={ "/servers/" (it.id) } { (it.slug) }
                        span.muted { (dotted(&[it.display_name.as_deref().unwrap_or(""), &it.device, &tools])) }
                        code.line { (it.command_line()) }
                    }
                    (server_state::state_badge(it, inventory.online.get(&it.device)))
                }
            }
        }
    }
}

/// How many of all users' devices are online, and how many there are.
async fn team_devices(member: &Member) -> Result<(usize, usize), Problem> {
    let dashboard = &member.dashboard;
    let lately = now() - 2 * Device::SEEN_INTERVAL.as_secs() as i64;
    let (all, seen) = dashboard.store.devices_seen_since(lately).await?;
    if seen.len() > MOST_ASKED {
        return Ok((seen.len(), all as usize));
    }
    let statuses = seen.iter().map(async |(user, device)| {
        let key = DeviceKey::new(user, device);
        dashboard.devices.status(&key).await
    });
    let online = join_all(statuses).await.into_iter().flatten().count();
    Ok((online, all as usize))
}

/// The figures at the top of the page: a member's own, or for an admin those of all users.
async fn tiles(member: &Member, own: &Inventory) -> Result<Markup, Problem> {
    let is_admin = member.user.admin;
    let (online, all) = if is_admin {
        team_devices(member).await?
    } else {
        (own.online.len(), own.devices.len())
    };
    let filter = Filter {
        owner: (!is_admin).then(|| member.user.id.clone()),
        ..Filter::default()
    };
    let hours = member.dashboard.store.audit_hours(&filter).await?;
    let online = format!("{} of {}", grouped(online as i64), grouped(all as i64));
    Ok(html! {
        @if all > 0 {
            @if all > own.devices.len() { h2.muted { "The whole team" } }
            div.tiles { (chart::tile("Devices online", &online)) (chart::totals(&hours)) }
        }
    })
}

pub async fn show(member: Member) -> Page {
    let inventory = Inventory::of(&member, &member.user).await?;
    let servers = html! {
        @if inventory.devices.is_empty() {
            (devices::first_steps(&member))
        } @else if inventory.servers.is_empty() {
            (empty("Add your first server", html! {
                p { "On your device, name the command that starts it:" }
                (copyable(EXAMPLE))
                p { "Or take one from " a href="/catalog" { "the catalog" } "." }
            }))
        } @else {
            (server_rows(&inventory))
        }
    };
    let own = card("Your servers", servers);
    let shared = shares::colleagues_card(&member).await?;
    let content = html! {
        section.card.endpoint {
            div {
                h2 { "Your MCP endpoint" }
                p.muted {
                    "Paste it into your client and sign in, or " a href="/clients/token" { "use a token" } "."
                }
            }
            (endpoint(&member.visit.origin, "/mcp"))
        }
        (tiles(&member, &inventory).await?)
        (approvals::waiting(&member).await?)
        @if inventory.servers.is_empty() { (shared) (own) } @else { (own) (shared) }
    };
    let actions = html! { a.button href="/servers/new" { "Add server" } };
    Ok(member.live_page("/", "Servers", actions, content))
}
