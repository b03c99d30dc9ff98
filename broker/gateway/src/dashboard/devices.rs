//! Devices, and confirming their logins.

use maud::{Markup, html};
use serde::Deserialize;

use super::browser::redirect;
use super::home::Inventory;
use super::widgets::{
    Tone, badge, card, copyable, count, danger, dotted, empty, hidden, live, relative,
};
use super::{Member, Page};
use crate::ids::{DeviceId, UserId};
use crate::rate_limit::Rate;
use crate::store::caption;
use crate::web::Problem;

#[derive(Default, Deserialize)]
#[serde(default)]
struct RemoveForm {
    user: UserId,
    device: DeviceId,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CodeForm {
    code: String,
    decision: String,
}

pub fn first_steps(member: &Member) -> Markup {
    let advice = html! {
        p { "On the machine that has your MCP servers, log in and confirm the code that it shows:" }
        (copyable(format!("broker ctl login --backend {}", member.visit.origin)))
        p { "Then keep it connected, as a service:" }
        (copyable("broker ctl install"))
    };
    empty("Connect your first device", advice)
}

pub fn rows(member: &Member, inventory: &Inventory) -> Markup {
    html! {
        ul.rows {
            @for device in &inventory.devices {
                @let servers = inventory.servers.iter().filter(|server| server.device == device.id).count();
                @let seen = device.connected_at.map(|at| format!("connected {}", relative(at)));
                @let seen = seen.unwrap_or_else(|| "never connected".into());
                @let label = if device.label == *device.id { &device.hostname } else { &device.label };
                @let facts = [label, &device.os, &device.client_version].map(|text| caption(text));
                @let question = format!("Remove {} and its {}?", device.id, count(servers, "server"));
                li {
                    div.grow {
                        span.name { (device.id) }
                        span.muted { (dotted(&facts.each_ref().map(String::as_str))) }
                        div.muted { (dotted(&[&count(servers, "server"), &seen])) }
                    }
                    @match (inventory.online.contains_key(&device.id), device.has_key) {
                        (true, _) => (badge(Tone::Good, "Online")),
                        (false, true) => (badge(Tone::Idle, "Offline")),
                        (false, false) => (badge(Tone::Warn, "Logged out")),
                    }
                    (member.form("/devices/remove", html! {
                        (hidden("user", &inventory.owner.id)) (hidden("device", &device.id))
                        (danger("Remove", &question))
                    }))
                }
            }
        }
    }
}

pub async fn show(member: Member) -> Page {
    let inventory = Inventory::of(&member, &member.user).await?;
    let list = if inventory.devices.is_empty() {
        first_steps(&member)
    } else {
        rows(&member, &inventory)
    };
    let action = html! { a.button href="/device" { "Enter a code" } };
    Ok(member.page(
        "/devices",
        "Devices",
        action,
        live("devices", card("Your devices", list)),
    ))
}

pub async fn remove(member: Member) -> Page {
    let form: RemoveForm = member.input.parse()?;
    member
        .dashboard
        .editor
        .remove_device(member.actor(), &form.user, &form.device)
        .await?;
    if form.user == member.user.id {
        redirect("/devices")
    } else {
        redirect(&format!("/people/{}", form.user))
    }
}

const UNKNOWN_CODE: &str =
    "No login waits with that code. Check it, or run `broker ctl login` again.";

pub async fn code_form(member: Member) -> Page {
    let CodeForm { code, .. } = member.input.parse()?;
    if code.is_empty() {
        let content = html! {
            form action="/device" {
                p.muted {
                    "Run " code { "broker ctl login --backend " (member.visit.origin) } " on the device."
                }
                label { "The code that it shows"
                    input.user-code name="code" placeholder="XXXX-XXXX" autocomplete="off" required autofocus;
                }
                button.primary { "Continue" }
            }
        };
        return Ok(member.dialog("Connect a device", content));
    }
    member
        .dashboard
        .limiter
        .admit(Rate::USER_CODE, &member.user.id)?;
    let login = member
        .dashboard
        .store
        .waiting_login(&code)
        .await?
        .ok_or_else(|| Problem::not_found(UNKNOWN_CODE))?;
    let form = html! {
        p.user-code { (login.user_code) }
        dl {
            dt { "Device" } dd { (dotted(&[&login.label, &login.platform])) }
            dt { "From" } dd { (login.address) }
            dt { "Joins" } dd { (member.user.name) "'s account" }
        }
        p.notice.warn {
            "Confirm only if you began this login yourself, and your device shows this code. "
            "Your AI clients will use the tools that it offers."
        }
        (hidden("code", &login.user_code))
        div.choices {
            button name="decision" value="deny" { "Deny" }
            button.primary name="decision" value="confirm" { "Confirm" }
        }
    };
    Ok(member.dialog("Is this your device?", member.form("/device", form)))
}

pub async fn decide(member: Member) -> Page {
    let form: CodeForm = member.input.parse()?;
    let user = &member.user.id;
    let confirm = form.decision == "confirm";
    member.dashboard.limiter.admit(Rate::USER_CODE, user)?;
    let decided = member
        .dashboard
        .editor
        .decide_login(member.actor(), user, &form.code, confirm)
        .await;
    decided.map_err(|error| Problem::of_edit(error, UNKNOWN_CODE))?;
    redirect(if confirm {
        "/devices?done=confirmed"
    } else {
        "/devices?done=denied"
    })
}
