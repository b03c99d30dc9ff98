//! A device's own servers. No call here sees or touches another device's.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{Path, Query, State};
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Api;

use crate::devices::DeviceKey;
use crate::edits::ServerSpec;
use crate::store::StoredServer;
use crate::web::DeviceAuth;
use crate::web::Problem;

#[derive(Deserialize)]
pub struct Wanted {
    name: String,
    display_name: Option<String>,
    command: String,
    args: Option<Vec<String>>,
    /// Our own addition: the entry that the device has made its rule from.
    catalog: Option<FromCatalog>,
}

#[derive(Deserialize)]
struct FromCatalog {
    name: String,
    version: String,
}

pub async fn request(
    State(api): State<Arc<Api>>,
    auth: DeviceAuth,
    body: Result<Json<Wanted>, JsonRejection>,
) -> Result<Json<Value>, Problem> {
    let Json(wanted) = body?;
    let spec = ServerSpec {
        name: &wanted.name,
        display_name: wanted.display_name.as_deref(),
        command: &wanted.command,
        args: &wanted.args.unwrap_or_default(),
    };
    let listed = match &wanted.catalog {
        Some(entry) => {
            api.editor
                .request_from_catalog(auth.actor(), &spec, &entry.name, &entry.version)
                .await?
        }
        None => None,
    };
    let server = match listed {
        Some(server) => server,
        None => api.editor.request_server(auth.actor(), spec).await?,
    };
    Ok(Json(
        json!({"request_id": server.id, "auto_approved": server.approved}),
    ))
}

pub async fn withdraw(
    State(api): State<Arc<Api>>,
    auth: DeviceAuth,
    Path(name): Path<String>,
) -> Result<StatusCode, Problem> {
    let removed = api
        .editor
        .remove_own_server(auth.actor(), &name, true)
        .await;
    removed.map_err(|error| Problem::of_edit(error, "No request of that name is pending."))?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn remove(
    State(api): State<Arc<Api>>,
    auth: DeviceAuth,
    Path(name): Path<String>,
) -> Result<StatusCode, Problem> {
    let removed = api
        .editor
        .remove_own_server(auth.actor(), &name, false)
        .await;
    removed.map_err(|error| Problem::of_edit(error, "This device has no such server."))?;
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
    auth: DeviceAuth,
    Query(page): Query<Page>,
) -> Result<Json<Value>, Problem> {
    let key = DeviceKey::new(&auth.principal.user, &auth.device);
    let servers = api.store.servers(&key.user, Some(&key.device)).await?;
    let live = api.devices.status(&key).await.unwrap_or_default();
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

/// Each entry, with the servers that this device has from it and whether it has changed since.
pub async fn catalog(
    State(api): State<Arc<Api>>,
    auth: DeviceAuth,
) -> Result<Json<Value>, Problem> {
    let uses = api.store.catalog_uses(&auth.principal.user).await?;
    let mut entries = Vec::new();
    for entry in api.store.catalog().await? {
        let version = entry.version();
        let own = uses
            .iter()
            .filter(|it| it.device == auth.device && it.entry == entry.name);
        let added =
            own.map(|it| json!({"name": it.server_name, "is_current": it.version == version}));
        let mut item = json!(entry);
        item["added"] = added.collect();
        item["version"] = version.into();
        entries.push(item);
    }
    Ok(Json(json!({"entries": entries})))
}
