//! Devices, and confirming their logins.

use maud::{Markup, html};

use super::browser::missing;
use super::home::Inventory;
use super::widgets::{
    Tone, badge, card, copyable, count, danger, dotted, empty, hidden, live, relative,
};
use super::{Member, Page};
use crate::rate_limit::Rate;
use crate::store::caption;
use crate::web::Problem;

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
    let (owner, device) = (
        member.overseen(&member.fields.get("user").into()).await?,
        &member.fields.get("device").into(),
    );
    if !member
        .dashboard
        .store
        .remove_device(&owner.id, device)
        .await?
    {
        return Err(missing());
    }
    let back = if owner.id == member.user.id {
        "/devices".into()
    } else {
        format!("/people/{}", owner.id)
    };
    member
        .done(
            member.change("device.remove", &owner).on_device(device),
            &back,
        )
        .await
}

fn unknown_code() -> Problem {
    Problem::not_found("No login waits with that code. Check it, or run `broker ctl login` again.")
}

pub async fn code_form(member: Member) -> Page {
    let Some(code) = member.fields.given("code") else {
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
    };
    member
        .dashboard
        .limiter
        .admit(Rate::USER_CODE, &member.user.id)?;
    let login = member
        .dashboard
        .store
        .waiting_login(code)
        .await?
        .ok_or_else(unknown_code)?;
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
    let (user, confirm) = (&member.user, member.fields.get("decision") == "confirm");
    member.dashboard.limiter.admit(Rate::USER_CODE, &user.id)?;
    let label = member
        .dashboard
        .store
        .decide_login(member.fields.get("code"), &user.id, confirm)
        .await?;
    let (action, path) = match confirm {
        true => ("device.confirm", "/devices?done=confirmed"),
        false => ("device.deny", "/devices?done=denied"),
    };
    member
        .done(
            member
                .change(action, user)
                .named(&label.ok_or_else(unknown_code)?),
            path,
        )
        .await
}
