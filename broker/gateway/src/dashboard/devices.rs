//! Devices, and confirming their logins.

use maud::{Markup, html};
use serde::Deserialize;

use super::browser::redirect;
use super::field::{Field, show_again};
use super::inventory::Inventory;
use super::widgets::{Tone, badge, card, copyable, count, danger, dotted, empty, hidden, relative};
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
                @let is_online = inventory.online.contains_key(&device.id);
                @let seen = match device.seen_at {
                    _ if is_online => String::new(),
                    Some(at) => format!("last seen {}", relative(at)),
                    None => "never connected".into(),
                };
                @let run_by = if device.follows_policy { "run by broker up" } else { "" };
                @let label = if device.label == *device.id { &device.hostname } else { &device.label };
                @let facts = [label, &device.os, &device.client_version].map(|text| caption(text));
                @let question = format!("Remove {} and its {}?", device.id, count(servers, "server"));
                li data-key=(device.id) {
                    div.grow {
                        span.name { (device.id) }
                        span.muted { (dotted(&facts.each_ref().map(String::as_str))) }
                        div.muted { (dotted(&[&count(servers, "server"), run_by, &seen])) }
                    }
                    @match (is_online, device.has_key) {
                        (true, _) => (badge(Tone::Good, "Online")),
                        (false, true) => (badge(Tone::Idle, "Offline")),
                        (false, false) => (badge(Tone::Warn, "Logged out")),
                    }
                    @if !device.follows_policy {
                        (member.form("/devices/remove", html! {
                            (hidden("user", &inventory.owner.id)) (hidden("device", &device.id))
                            (danger("Remove", &question))
                        }))
                    }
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
    Ok(member.live_page("/devices", "Devices", action, card("Your devices", list)))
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

async fn ask_for_code(member: &Member, typed: &str, problem: Option<&Problem>) -> Page {
    let code = Field {
        value: typed,
        placeholder: Some("XXXX-XXXX"),
        autocomplete: Some("off"),
        required: true,
        autofocus: true,
        ..Field::new("code", "The code that it shows", problem)
    };
    let content = html! {
        form.device-code action="/device" {
            p.muted {
                "Run " code { "broker ctl login --backend " (member.visit.origin) } " on the device."
            }
            (code.input("text"))
            button.primary { "Continue" }
        }
    };
    Ok(member.dialog("Connect a device", content))
}

pub async fn code_form(member: Member) -> Page {
    let CodeForm { code, .. } = member.input.parse()?;
    if code.is_empty() {
        return ask_for_code(&member, "", None).await;
    }
    member
        .dashboard
        .limiter
        .admit(Rate::USER_CODE, &member.user.id)?;
    let Some(login) = member.dashboard.store.waiting_login(&code).await? else {
        let problem = Problem {
            field: Some("code"),
            ..Problem::not_found(UNKNOWN_CODE)
        };
        return show_again(&problem, ask_for_code(&member, &code, Some(&problem))).await;
    };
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
            button.primary name="decision" value="confirm" { "Confirm" }
            button name="decision" value="deny" { "Deny" }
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
