//! What only a device's owner may do: add a server.

use maud::html;
use serde::Deserialize;

use super::browser::redirect;
use super::{Member, Page, devices};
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
