//! Fitting results to an older client, which would reject a whole result for one newer shape in it.

use crate::{Json, Method, Object, Revision};

pub(super) fn to_legacy(method: &Method, mut result: Object, version: Revision) -> Object {
    match method {
        Method::ListTools => edit_items(&mut result, "tools", |mut tool| {
            let kind = tool.remove("outputSchema")?.at(&["type"]);
            (kind.and_then(|kind| kind.read::<String>()).as_deref() != Some("object"))
                .then_some(tool)
        }),
        Method::CallTool => {
            if let Some(value) = result
                .get("structuredContent")
                .filter(|value| !value.is_object())
                .cloned()
            {
                result.set("structuredContent", Object::new().with("result", value));
            }
            if version < Revision::V2025_06_18 {
                edit_items(&mut result, "content", |block| {
                    older_content(&block, version)
                });
            }
        }
        Method::GetPrompt if version < Revision::V2025_06_18 => {
            edit_items(&mut result, "messages", |message| {
                let content = older_content(&message.child("content"), version)?;
                Some(message.with("content", content))
            })
        }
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

fn older_content(block: &Object, version: Revision) -> Option<Object> {
    match &*block.str("type")? {
        "resource_link" => Some(
            Object::new()
                .with("type", "text")
                .with("text", block.get("uri")?.clone()),
        ),
        "audio" if version < Revision::V2025_03_26 => {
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
