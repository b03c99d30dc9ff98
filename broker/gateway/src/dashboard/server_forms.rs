//! What only a device's owner may do: add a server, and send it values.

use std::collections::BTreeMap;

use axum::extract::Path;
use broker_schema::Control;
use broker_text::Secret;
use broker_text::name::is_variable_name;
use maud::{Markup, html};
use serde::Deserialize;

use super::browser::redirect;
use super::widgets::card;
use super::{Member, Page, devices};
use crate::devices::DeviceKey;
use crate::edits::ServerSpec;
use crate::ids::DeviceId;
use crate::store::StoredServer;
use crate::web::Problem;

#[derive(Default, Deserialize)]
#[serde(default)]
struct AddForm {
    device: DeviceId,
    name: String,
    command: String,
    args: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ValueForm {
    name: String,
    value: Secret,
}

pub async fn owned(member: &Member, id: i64) -> Result<StoredServer, Problem> {
    member
        .dashboard
        .store
        .server(id)
        .await?
        .filter(|server| server.user == member.user.id)
        .ok_or_else(Problem::missing)
}

pub async fn add_form(member: Member) -> Page {
    let devices = member.dashboard.store.devices(&member.user.id).await?;
    let form = html! {
        p.muted {
            "The device starts it only if its own policy allows that, "
            "so you will be shown a command to run there. "
            code { "broker ctl server add" } " on the device does both at once."
        }
        label {
            "Device"
            select name="device" { @for device in &devices { option value=(device.id) { (device.id) } } }
        }
        label { "Name" small { "Letters, digits and hyphens." }
            input name="name" pattern="[A-Za-z0-9\\-]{1,64}" placeholder="files" autocapitalize="none"
                required;
        }
        label { "Program" input name="command" placeholder="npx" autocapitalize="none" required; }
        label { "Arguments"
            small {
                "One on each line. For a secret, "
                "write a placeholder such as {TOKEN} and send its value later."
            }
            textarea name="args" rows="4" spellcheck="false" {}
        }
        button.primary { "Add server" }
    };
    let content = html! {
        section.card {
            @if devices.is_empty() { (devices::first_steps(&member)) }
            @else { div.padded.narrow { (member.form("/servers/new", form)) } }
        }
    };
    Ok(member.page("/", "Add a server", html! {}, content))
}

pub async fn add(member: Member) -> Page {
    let form: AddForm = member.input.parse()?;
    let lines = form
        .args
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty());
    let args: Vec<_> = lines.map(String::from).collect();
    let spec = ServerSpec {
        name: form.name.trim(),
        display_name: None,
        command: form.command.trim(),
        args: &args,
    };
    let server = member
        .dashboard
        .editor
        .add_server(&member.user.id, &form.device, spec)
        .await?;
    redirect(&format!("/servers/{}", server.id))
}

pub fn value_form(member: &Member, server: &StoredServer) -> Markup {
    let form = html! {
        p.muted {
            "Set a variable, or fill a " code { "{PLACEHOLDER}" }
            " in the arguments. The value goes to the device and "
            "isn't stored here. The device's policy must list the name."
        }
        div.inline {
            label { "Name" input name="name" placeholder="API_KEY" autocomplete="off" required; }
            label { "Value" input type="password" name="value" autocomplete="new-password"; }
            button { "Send" }
        }
    };
    card(
        "Send a value",
        html! { div.padded { (member.form(&format!("/servers/{}/values", server.id), form)) } },
    )
}

pub async fn send_value(member: Member, Path(id): Path<i64>) -> Page {
    let server = owned(&member, id).await?;
    let form: ValueForm = member.input.parse()?;
    let name = form.name.trim();
    let placeholder = name
        .strip_prefix('{')
        .and_then(|name| name.strip_suffix('}'));
    if !is_variable_name(placeholder.unwrap_or(name)) {
        return Err(Problem::invalid(
            "Give a variable's name, such as API_KEY, or a placeholder, such as {DIR}.",
        ));
    }
    let value = BTreeMap::from([(name.into(), form.value)]);
    let (env, templated_args) = match placeholder {
        Some(_) => (BTreeMap::new(), value),
        None => (value, BTreeMap::new()),
    };
    let frame = Control::ServerSpecUpdate {
        server_id: server.name.as_str().into(),
        env,
        templated_args,
    };
    member
        .dashboard
        .devices
        .send(&DeviceKey::new(&server.user, &server.device), frame)
        .await
        .map_err(|why| Problem::invalid(format!("Nothing was sent: {why}.")))?;
    member
        .dashboard
        .editor
        .record_value_sent(&member.user.id, &server, name)
        .await?;
    redirect(&format!("/servers/{id}?done=sent"))
}
