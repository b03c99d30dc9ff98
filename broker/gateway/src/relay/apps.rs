//! What a tool's definition says about MCP Apps.
//!
//! A tool may name a *view*: a `ui://` resource that the client shows with the tool's result. The view
//! can call its server's tools, among them some that are not meant for the model.

use broker_mcp::{Client, Json, Object, extension};

use crate::devices::Tool;

pub const VIEW_SCHEME: &str = "ui://";
/// The keys of `_meta` that name a view, besides `resourceUri` under `ui`.
const FLAT_KEYS: [&str; 2] = ["ui/resourceUri", "openai/outputTemplate"];

pub fn shows_views(client: &Client) -> bool {
    client.has_extension(extension::APPS)
}

/// Whether only views may call the tool. A client without views would offer it to the model.
pub fn is_for_views_only(definition: &Json) -> bool {
    if !definition.text().contains("visibility") {
        return false;
    }
    let visibility = definition.at(&["_meta", "ui", "visibility"]);
    let callers = visibility.and_then(|callers| callers.read::<Vec<String>>());
    callers.is_some_and(|callers| !callers.iter().any(|caller| caller == "model"))
}

/// Has the client refuse any view's call of this tool, and leaves it as visible to the model as it was.
pub fn close_to_views(definition: &mut Object) {
    let is_for_model = !is_for_views_only(&definition.clone().into());
    let callers = Vec::from_iter(is_for_model.then(|| Json::from("model")));
    let meta = definition.child("_meta");
    let ui = meta.child("ui").with("visibility", callers);
    definition.set("_meta", meta.with("ui", ui));
}

/// The URIs of the views that a tool names.
pub fn views(tool: &Tool) -> Vec<String> {
    let mut views = Vec::new();
    // Most tools have none, and are not parsed.
    if tool.definition.contains("ui:")
        && let Some(mut definition) = Json::parse(&*tool.definition).and_then(|tool| tool.object())
    {
        rename_views(&mut definition, |uri| {
            views.push(uri.to_owned());
            None
        });
    }
    views
}

/// Replaces the URI of each view in a tool's definition for which `rename` gives another.
pub fn rename_views(definition: &mut Object, mut rename: impl FnMut(&str) -> Option<String>) {
    let mut renamed = |holder: &Object, key| {
        let uri = holder.str(key).filter(|uri| uri.starts_with(VIEW_SCHEME))?;
        rename(&uri)
    };
    let mut meta = definition.child("_meta");
    let mut is_changed = false;
    let ui = meta.child("ui");
    if let Some(uri) = renamed(&ui, "resourceUri") {
        meta.set("ui", ui.with("resourceUri", &*uri));
        is_changed = true;
    }
    for key in FLAT_KEYS {
        if let Some(uri) = renamed(&meta, key) {
            meta.set(key, &*uri);
            is_changed = true;
        }
    }
    if is_changed {
        definition.set("_meta", meta);
    }
}
