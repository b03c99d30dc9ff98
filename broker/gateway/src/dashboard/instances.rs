//! The processes of one server, on its page.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::Path;
use broker_mcp::{Client, Nobody, Object, Request, Revision};
use maud::{Markup, html};
use serde::Deserialize;

use super::browser::redirect;
use super::server_state::ServerView;
use super::widgets::{count, danger, dotted, hidden, relative};
use super::{Member, Page};
use crate::devices::{DeviceKey, InstanceStatus, own_method};
use crate::ids::HolderId;
use crate::web::Problem;

#[derive(Default, Deserialize)]
#[serde(default)]
struct StopForm {
    key: String,
}

/// Lists the running instances. Empty if the device has no instances, but one process for all clients.
pub async fn card(member: &Member, view: &ServerView) -> Result<Markup, Problem> {
    let Some(status) = view.status().filter(|status| status.sharing.is_some()) else {
        return Ok(html! {});
    };
    if status.instances.is_empty() {
        return Ok(html! {
            section.card.padded data-key="Instances" {
                p.muted { "No instance is running. One starts when a client calls this server." }
            }
        });
    }
    let credentials = credential_names(member).await?;
    let stop_path = format!("{}/instances/stop", view.path());
    let row = |instance: &InstanceStatus| {
        let client = instance.client.as_deref().unwrap_or("all clients");
        let holder = instance.holder.as_deref().unwrap_or_default();
        let credential = credentials.get(holder).map_or("", String::as_str);
        let credential = instance.colleague.as_deref().unwrap_or(credential);
        let started = format!("started {}", relative(instance.started_at));
        let question = format!("Stop the instance for {client}? It loses what it has in memory.");
        let button = html! { (hidden("key", &instance.key)) (danger("Stop", &question)) };
        html! {
            li data-key=(instance.key) {
                div.grow {
                    span.name { "For " (client) }
                    div.muted.line { (dotted(&[credential, &started])) }
                }
                (member.form(&stop_path, button))
            }
        }
    };
    Ok(html! {
        section.card data-key="Instances" {
            h2 { (count(status.instances.len(), "instance")) }
            ul.rows { @for instance in &status.instances { (row(instance)) } }
        }
    })
}

async fn credential_names(member: &Member) -> Result<HashMap<HolderId, String>, Problem> {
    let store = &member.dashboard.store;
    let user = &member.user.id;
    let mut names = HashMap::from([(HolderId::of_dashboard(user), "this dashboard".into())]);
    for token in store.tokens(user).await? {
        names.insert(token.id, token.label);
    }
    for grant in store.grants(user).await? {
        names.insert(grant.id, grant.client_name);
    }
    Ok(names)
}

/// The device's answer is ignored, since the page that follows shows whether the instance is gone.
pub async fn stop(member: Member, Path(id): Path<i64>) -> Page {
    let form: StopForm = member.input.parse()?;
    let view = ServerView::owned(&member, id).await?;
    let client = Client {
        instance: Some(form.key),
        ..Client::own(Revision::MODERN)
    };
    let request = Request::new(own_method::STOP_INSTANCE, Object::new(), client.into());
    let server = &view.server;
    let key = DeviceKey::new(&server.user, &server.device);
    let devices = &member.dashboard.devices;
    let _ = devices
        .call(&key, &server.name, request, Arc::new(Nobody))
        .await;
    redirect(&view.path())
}
