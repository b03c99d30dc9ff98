//! Rewriting results for a legacy client, which would reject a whole result for one newer shape in it.

use crate::{Json, Method, Object, Revision};

/// The result of `method`, with nothing in it that a client of `revision` doesn't know.
pub fn result(method: &Method, mut result: Object, revision: Revision) -> Object {
    let lacks_content_types = revision < Revision::V2025_06_18;
    match method {
        Method::ListTools => edit_items(&mut result, "tools", without_modern_output_schema),
        Method::CallTool => {
            // Only in the modern era may this be something other than an object.
            if let Some(value) = result.get("structuredContent")
                && !value.is_object()
            {
                // Some servers write a member that they lack as `null`. Wrapped, that would
                // pass for the result with a client that prefers it to `content`.
                if value.text() == "null" {
                    result.remove("structuredContent");
                } else {
                    let wrapped = Object::new().with("result", value.clone());
                    result.set("structuredContent", wrapped);
                }
            }
            if lacks_content_types {
                edit_items(&mut result, "content", |block| content(&block, revision));
            }
        }
        Method::GetPrompt if lacks_content_types => {
            edit_items(&mut result, "messages", |message| {
                let older = content(&message.child("content"), revision)?;
                Some(message.with("content", older))
            });
        }
        _ => {}
    }
    result
}

/// Replaces each item of the array `member` for which `edit` gives a new one. If it gives none, the
/// array stays the text that it was.
fn edit_items(result: &mut Object, member: &'static str, edit: impl Fn(Object) -> Option<Object>) {
    let Some(mut items) = result.get(member).and_then(Json::items) else {
        return;
    };
    let mut is_edited = false;
    for item in &mut items {
        if let Some(new) = item.object().and_then(&edit) {
            *item = new.into();
            is_edited = true;
        }
    }
    if is_edited {
        result.set(member, items);
    }
}

/// The tool without its `outputSchema`, if that describes something other than an object.
fn without_modern_output_schema(mut tool: Object) -> Option<Object> {
    let kind = tool.remove("outputSchema")?.at(&["type"]);
    let is_object = kind.is_some_and(|kind| kind.as_str().as_deref() == Some("object"));
    (!is_object).then_some(tool)
}

/// A stand-in for a block of content, if its type is one that came after `revision`, which is from
/// before 2025-06-18.
fn content(block: &Object, revision: Revision) -> Option<Object> {
    match &*block.str("type")? {
        "resource_link" => {
            let uri = block.get("uri")?.clone();
            Some(Object::new().with("type", "text").with("text", uri))
        }
        "audio" if revision < Revision::V2025_03_26 => {
            let clip = Object::new()
                .with("uri", "audio:clip")
                .with("mimeType", block.get("mimeType")?.clone())
                .with("blob", block.get("data")?.clone());
            Some(
                Object::new()
                    .with("type", "resource")
                    .with("resource", clip),
            )
        }
        _ => None,
    }
}
