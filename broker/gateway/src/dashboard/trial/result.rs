//! Showing what a tool has answered. All of it is the server's, so nothing in it may run or be fetched.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use broker_mcp::{Json, Object, Outcome};
use broker_text::head;
use maud::{Markup, html};
use serde::de::IgnoredAny;
use url::Url;

use crate::dashboard::widgets::{Tone, badge, dotted, duration, grouped, output};

/// In characters. A longer text is cut, and offered whole as a download.
const LONGEST_TEXT: usize = 100_000;
/// In bytes. A larger picture or sound is only offered as a download.
const LARGEST_MEDIA: usize = 2 << 20;
/// A result with more is shown as JSON.
const MOST_BLOCKS: usize = 100;
/// JSON is indented this far, and shown on one line below that.
const DEEPEST_INDENT: usize = 16;

/// The types that a browser shows without running anything, each with a file's extension. SVG can hold
/// scripts, so it is not among them.
const MEDIA: [(&str, &str); 12] = [
    ("image/png", "png"),
    ("image/jpeg", "jpg"),
    ("image/gif", "gif"),
    ("image/webp", "webp"),
    ("audio/wav", "wav"),
    ("audio/x-wav", "wav"),
    ("audio/mpeg", "mp3"),
    ("audio/mp3", "mp3"),
    ("audio/mp4", "m4a"),
    ("audio/ogg", "ogg"),
    ("audio/flac", "flac"),
    ("audio/webm", "webm"),
];

/// Members keep their order and numbers their digits, which they wouldn't by way of `serde_json::Value`.
fn indent(json: &Json, depth: usize) -> String {
    let inner = |value: &Json| indent(value, depth + 1);
    let (lines, open, close) = match (json.object(), json.items()) {
        _ if depth == DEEPEST_INDENT => return json.text().into(),
        (Some(object), _) => {
            let members = object.iter();
            let lines = members
                .map(|(name, value)| format!("{}: {}", Json::from(&**name).text(), inner(value)));
            (Vec::from_iter(lines), '{', '}')
        }
        (None, Some(items)) => (items.iter().map(inner).collect(), '[', ']'),
        (None, None) => return json.text().into(),
    };
    if lines.is_empty() {
        return format!("{open}{close}");
    }
    let margin = "  ".repeat(depth);
    let lines = lines.join(&format!(",\n{margin}  "));
    format!("{open}\n{margin}  {lines}\n{margin}{close}")
}

/// Large JSON stays as it came.
pub fn indented(json: &Json) -> String {
    let text = json.text();
    if text.len() > LONGEST_TEXT {
        return text.into();
    }
    indent(json, 0)
}

/// Its type is always that of plain bytes, so that the browser only saves it.
fn download(bytes: &[u8], extension: &str) -> Markup {
    html! {
        a.button download={ "result." (extension) }
            href={ "data:application/octet-stream;base64," (BASE64_STANDARD.encode(bytes)) } {
            "Download " (grouped(bytes.len() as i64)) " bytes"
        }
    }
}

fn text(whole: &str, extension: &str) -> Markup {
    let shown = head(whole, LONGEST_TEXT);
    html! {
        (output(shown))
        @if shown.len() < whole.len() {
            p.muted { "Only the start is shown." }
            (download(whole.as_bytes(), extension))
        }
    }
}

fn json(value: &Json) -> Markup {
    text(&indented(value), "json")
}

/// `None` if `data` isn't base64.
fn media(data: &str, declared_type: &str) -> Option<Markup> {
    let bytes = BASE64_STANDARD.decode(data).ok()?;
    let bare_type = declared_type.split(';').next().unwrap_or_default().trim();
    let known = MEDIA
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(bare_type));
    let shown = known.filter(|_| bytes.len() <= LARGEST_MEDIA);
    Some(html! {
        @if let Some((name, _)) = shown {
            @let source = format!("data:{name};base64,{data}");
            @if name.starts_with("image/") {
                img src=(source) alt="The picture that the tool returned";
            } @else {
                audio controls src=(source) {}
            }
        } @else {
            p.muted { "A file of the type " code { (head(declared_type, 100)) } ", which isn't shown here." }
            (download(&bytes, known.map_or("bin", |(_, extension)| extension)))
        }
    })
}

/// Only a web page can be followed, and its address is what is shown.
fn link(uri: &str) -> Markup {
    let page = Url::parse(uri).ok();
    html! {
        @match page.filter(|url| matches!(url.scheme(), "http" | "https")) {
            Some(url) => a href=(url) target="_blank" rel="noopener noreferrer" { (head(url.as_str(), 2000)) },
            None => code { (head(uri, 2000)) },
        }
    }
}

/// `None` for a kind that we don't know, or a block that lacks what its kind needs.
fn block(block: &Object) -> Option<Markup> {
    let declared_type = |of: &Object| of.str("mimeType").unwrap_or_default().into_owned();
    match &*block.str("type")? {
        "text" => Some(text(&block.str("text")?, "txt")),
        "image" | "audio" => media(&block.str("data")?, &declared_type(block)),
        "resource_link" => {
            let about =
                ["name", "description", "mimeType"].map(|key| block.str(key).unwrap_or_default());
            let about = dotted(&about.each_ref().map(|text| head(text, 500)));
            Some(html! { p { (link(&block.str("uri")?)) br; span.muted { (about) } } })
        }
        "resource" => {
            let resource = block.child("resource");
            let content = match resource.str("text") {
                Some(content) => text(&content, "txt"),
                None => media(&resource.str("blob")?, &declared_type(&resource))?,
            };
            Some(html! { p { (link(&resource.str("uri")?)) } (content) })
        }
        _ => None,
    }
}

fn content(result: &Object) -> Markup {
    // The blocks are counted before they are parsed, since a huge list of them would take much memory.
    // `IgnoredAny` has no size, so counting allocates nothing.
    let count = |list: &Json| list.read::<Vec<IgnoredAny>>().map_or(0, |all| all.len());
    let blocks = match result.get("content") {
        Some(list) if count(list) > MOST_BLOCKS => return json(&result.clone().into()),
        list => list.and_then(Json::items).unwrap_or_default(),
    };
    let structured = result.get("structuredContent");
    html! {
        @for item in &blocks {
            (item.object().as_ref().and_then(block).unwrap_or_else(|| json(item)))
        }
        @if let Some(structured) = structured { h3 { "Structured content" } (json(structured)) }
        @if blocks.is_empty() && structured.is_none() { (json(&result.clone().into())) }
    }
}

pub fn render(outcome: &Outcome, took: Duration) -> Markup {
    let has_failed = match outcome {
        Ok(result) => result.get("isError").and_then(Json::read) == Some(true),
        Err(_) => true,
    };
    html! {
        div.padded {
            p {
                @if has_failed { (badge(Tone::Bad, "Failed")) } @else { (badge(Tone::Good, "Done")) }
                span.muted { " in " (duration(took.as_micros() as i64)) }
            }
            div #result {
                @match outcome {
                    Ok(result) => (content(result)),
                    Err(error) => (text(&error.to_string(), "txt")),
                }
            }
        }
    }
}
