//! Fitting results to an older client, which would reject a whole result for one newer shape in it.

use crate::{Json, Object};

pub(super) fn to_legacy(method: &str, mut result: Object, version: &str) -> Object {
    match method {
        "tools/list" => edit_items(&mut result, "tools", |mut tool| {
            let kind = tool.remove("outputSchema")?.at(&["type"]);
            (kind.and_then(|kind| kind.read::<String>()).as_deref() != Some("object"))
                .then_some(tool)
        }),
        "tools/call" => {
            if let Some(value) = result
                .get("structuredContent")
                .filter(|value| !value.is_object())
                .cloned()
            {
                result.set("structuredContent", Object::new().with("result", value));
            }
            if version < "2025-06-18" {
                edit_items(&mut result, "content", |block| {
                    older_content(&block, version)
                });
            }
        }
        "prompts/get" if version < "2025-06-18" => edit_items(&mut result, "messages", |message| {
            let content = older_content(&message.child("content"), version)?;
            Some(message.with("content", content))
        }),
        _ => {}
    }
    result
}

/// Replaces each item of the array `member` for which `edit` gives a new one.
fn edit_items(result: &mut Object, member: &'static str, edit: impl Fn(Object) -> Option<Object>) {
    let Some(mut items) = result.get(member).and_then(Json::items) else {
        return;
    };
    let edits = items
        .iter_mut()
        .filter_map(|item| edit(item.object()?).map(|new| *item = new.into()));
    if edits.count() > 0 {
        result.set(member, items);
    }
}

fn older_content(block: &Object, version: &str) -> Option<Object> {
    match &*block.str("type")? {
        "resource_link" => Some(
            Object::new()
                .with("type", "text")
                .with("text", block.get("uri")?.clone()),
        ),
        "audio" if version < "2025-03-26" => {
            let audio = Object::new()
                .with("uri", "audio:clip")
                .with("mimeType", block.get("mimeType")?.clone());
            Some(
                Object::new()
                    .with("type", "resource")
                    .with("resource", audio.with("blob", block.get("data")?.clone())),
            )
        }
        _ => None,
    }
}
