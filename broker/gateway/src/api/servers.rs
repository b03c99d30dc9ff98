//! A device's own servers. No call here sees or touches another device's.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{Path, Query, State};
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Api;
use crate::auth::Principal;
use crate::devices::DeviceKey;
use crate::ids::DeviceId;
use crate::store::{NewServer, StoredServer, Subject};
use crate::web::DeviceAuth;
use crate::web::Problem;

fn device(key: &Principal) -> &DeviceId {
    key.device
        .as_ref()
        .expect("a device's key names its device")
}

async fn named(api: &Api, key: &Principal, name: &str) -> Result<Option<StoredServer>, Problem> {
    Ok(api.store.server_named(&key.user, device(key), name).await?)
}

#[derive(Deserialize)]
pub struct Wanted {
    name: String,
    display_name: Option<String>,
    command: String,
    args: Option<Vec<String>>,
}

pub async fn request(
    State(api): State<Arc<Api>>,
    DeviceAuth { principal: key, .. }: DeviceAuth,
    body: Result<Json<Wanted>, JsonRejection>,
) -> Result<Json<Value>, Problem> {
    let Json(wanted) = body?;
    let args = wanted.args.unwrap_or_default();
    let unchanged = named(&api, &key, &wanted.name).await?.is_some_and(|old| {
        old.approved
            && old.command == wanted.command
            && old.args == args
            && old.working_dir.is_none()
    });
    let new = NewServer {
        user: &key.user,
        device: device(&key),
        name: &wanted.name,
        display_name: wanted.display_name.as_deref(),
        command: &wanted.command,
        args: &args,
        working_dir: None,
        approved: api.auto_approve || unchanged,
    };
    let server = api.store.put_server(new).await?;
    let change = Subject::change(&key.user_name, "server.request", Some(&key.owner()));
    api.feed.changed(change.on_server(&server)).await?;
    Ok(Json(
        json!({"request_id": server.id, "auto_approved": server.approved}),
    ))
}

pub async fn withdraw(
    State(api): State<Arc<Api>>,
    DeviceAuth { principal: key, .. }: DeviceAuth,
    Path(name): Path<String>,
) -> Result<StatusCode, Problem> {
    let pending = named(&api, &key, &name)
        .await?
        .filter(|server| !server.approved);
    delete(
        &api,
        &key,
        pending.ok_or_else(|| Problem::not_found("No request of that name is pending."))?,
    )
    .await
}

pub async fn remove(
    State(api): State<Arc<Api>>,
    DeviceAuth { principal: key, .. }: DeviceAuth,
    Path(name): Path<String>,
) -> Result<StatusCode, Problem> {
    let server = named(&api, &key, &name).await?;
    delete(
        &api,
        &key,
        server.ok_or_else(|| Problem::not_found("This device has no such server."))?,
    )
    .await
}

async fn delete(api: &Api, key: &Principal, server: StoredServer) -> Result<StatusCode, Problem> {
    api.store.remove_server(&key.user, server.id).await?;
    let change = Subject::change(&key.user_name, "server.remove", Some(&key.owner()));
    api.feed.changed(change.on_server(&server)).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
pub struct Page {
    page: Option<usize>,
    per_page: Option<usize>,
}

/// `items` are the approved servers. `pending`, our own addition, are those that wait for an admin.
pub async fn list(
    State(api): State<Arc<Api>>,
    DeviceAuth { principal: key, .. }: DeviceAuth,
    Query(page): Query<Page>,
) -> Result<Json<Value>, Problem> {
    let servers = api.store.servers(&key.user, Some(device(&key))).await?;
    let live = api
        .devices
        .status(&DeviceKey::new(&key.user, device(&key)))
        .await
        .unwrap_or_default();
    let item = |server: &StoredServer| {
        json!({
            "name": server.name,
            "display_name": server.display_name,
            "enabled": server.enabled,
            "tool_count": live.get(&server.name).map_or(0, |status| status.tools.len()),
            "transport_type": "stdio_tunnel",
            "device_id": server.device,
        })
    };
    let (approved, pending): (Vec<_>, Vec<_>) =
        servers.into_iter().partition(|server| server.approved);
    let size = page.per_page.unwrap_or(usize::MAX);
    let skipped = page
        .page
        .unwrap_or(1)
        .saturating_sub(1)
        .saturating_mul(size);
    Ok(Json(json!({
        "items": Vec::from_iter(approved.iter().skip(skipped).take(size).map(item)),
        "total": approved.len(),
        "pending": Vec::from_iter(pending.iter().map(item)),
    })))
}
