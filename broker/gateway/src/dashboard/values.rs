//! Listing, setting and unsetting the values that a device stores for a server. Only its owner may.

use std::time::Duration;

use axum::extract::Path;
use broker_schema::{ValuesEdit, ValuesOutcome};
use broker_text::name::is_variable_name;
use broker_text::{Secret, head};
use maud::{Markup, html};
use serde::Deserialize;
use tokio::time::timeout;

use super::browser::redirect;
use super::server_forms::owned;
use super::widgets::{card, hidden};
use super::{Member, Page};
use crate::devices::{DeviceKey, ValuesReply};
use crate::store::StoredServer;
use crate::web::Problem;

/// How long a server's page waits for its device to list the names.
const LIST_LIMIT: Duration = Duration::from_secs(2);

#[derive(Default, Deserialize)]
#[serde(default)]
struct ValueForm {
    name: String,
    value: Secret,
}

async fn ask_device(
    member: &Member,
    server: &StoredServer,
    edit: ValuesEdit,
) -> Result<ValuesReply, broker_mcp::Error> {
    let key = DeviceKey::new(&server.user, &server.device);
    member
        .dashboard
        .devices
        .edit_values(&key, &server.name, edit)
        .await
}

pub async fn values_card(member: &Member, server: &StoredServer) -> Markup {
    let listed = timeout(
        LIST_LIMIT,
        ask_device(member, server, ValuesEdit::default()),
    )
    .await;
    let path = format!("/servers/{}/values", server.id);
    let stored = match listed {
        Ok(Ok(ValuesReply::Answered(ValuesOutcome { names, .. }))) => html! {
            @if names.is_empty() { p.muted { "The device has no values for this server." } }
            @for name in &names {
                (member.form(&format!("{path}/unset"), html! {
                    div.inline { (hidden("name", name)) code { (name) } button { "Unset" } }
                }))
            }
        },
        Ok(Ok(_)) => html! { p.muted { "This device's daemon can't list or unset values." } },
        Ok(Err(_)) | Err(_) => {
            html! { p.muted { "Values are listed while the device is online." } }
        }
    };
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
        "Values",
        html! { div.padded { (stored) (member.form(&path, form)) } },
    )
}

pub async fn set(member: Member, Path(id): Path<i64>) -> Page {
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
    let edit = ValuesEdit {
        set: [(name.into(), form.value)].into(),
        unset: Vec::new(),
    };
    apply(&member, &server, name, edit).await?;
    redirect(&format!("/servers/{id}?done=sent"))
}

/// Any name is passed on, since another backend or an earlier release may have stored it.
pub async fn unset(member: Member, Path(id): Path<i64>) -> Page {
    let server = owned(&member, id).await?;
    let ValueForm { name, .. } = member.input.parse()?;
    let edit = ValuesEdit {
        unset: vec![name.clone()],
        ..ValuesEdit::default()
    };
    apply(&member, &server, head(&name, 256), edit).await?;
    redirect(&format!("/servers/{id}"))
}

async fn apply(
    member: &Member,
    server: &StoredServer,
    name: &str,
    edit: ValuesEdit,
) -> Result<(), Problem> {
    let reply = ask_device(member, server, edit)
        .await
        .map_err(|why| Problem::invalid(format!("{why}.")))?;
    match reply {
        ValuesReply::Answered(ValuesOutcome {
            refusal: Some(why), ..
        }) => {
            let why = head(&why, 2000);
            return Err(Problem::invalid(format!(
                "The device refused it, and nothing was changed: {why}."
            )));
        }
        ValuesReply::Unsupported => {
            return Err(Problem::invalid(
                "This device's daemon can't unset a value. Remove the server and add it again.",
            ));
        }
        ValuesReply::Answered(_) | ValuesReply::Read => {}
    }
    let editor = &member.dashboard.editor;
    Ok(editor
        .record_value_sent(&member.user.id, server, name)
        .await?)
}
