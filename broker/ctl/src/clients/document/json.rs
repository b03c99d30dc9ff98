//! Cutting members into and out of JSON that may have comments and trailing commas.
//!
//! Each function returns the new text, or `None` if `keys` don't lead through objects.

use std::path::Path;

use broker_disk::files::FileError;
use jsonc_parser::ast::{Object, ObjectProp};
use jsonc_parser::common::Ranged;
use jsonc_parser::tokens::Token;
use jsonc_parser::{ParseOptions, Scanner};
use serde::Serialize;
use serde_json::ser::PrettyFormatter;
use serde_json::{Value, json};

use super::{KeyPath, line_break, line_end, line_start};

pub fn parse(path: &Path, text: &str) -> Result<Value, FileError> {
    jsonc_parser::parse_to_serde_value(text, &options()).map_err(|error| {
        let message = format!("this is not JSON: {}", error.kind());
        FileError::at(path, text, error.range().start, message)
    })
}

fn options() -> ParseOptions {
    ParseOptions {
        allow_missing_commas: false,
        ..ParseOptions::default()
    }
}

/// The new member comes first in its object, where no other member needs a comma for it.
pub fn insert(text: &str, keys: &KeyPath, value: &Value) -> Option<String> {
    let tree = jsonc_parser::parse_to_ast(text, &Default::default(), &options()).ok()?;
    let Some(top) = tree.value else {
        let newline = line_break(text);
        let gap = if text.is_empty() || text.ends_with('\n') {
            ""
        } else {
            newline
        };
        return insert(&format!("{text}{gap}{{}}{newline}"), keys, value);
    };
    let top = top.as_object()?;
    let mut object = top;
    let mut missing = keys;
    while let Some(inner) = member(object, missing.first()?) {
        object = inner.value.as_object()?;
        missing = &missing[1..];
    }
    let (name, below) = missing.split_first()?;
    let value = below
        .iter()
        .rfold(value.clone(), |inner, key| json!({key: inner}));

    let layout = Layout::of(text, top, object);
    let name = Value::from(name.as_str());
    let written = match &layout {
        Some(layout) => format!("{name}: {}", layout.render(&value)?),
        None => format!("{name}: {value}"),
    };
    Some(splice_in(text, object, None, &written, layout))
}

/// The member follows the nearest of its old predecessors that is still there.
pub fn put_back(text: &str, keys: &KeyPath, old_text: &str) -> Option<String> {
    let (name, above) = keys.split_last()?;
    let old_top = top_object(old_text)?;
    let old_object = object_at(&old_top, above)?;
    let old = member(old_object, name)?;
    let top = top_object(text)?;
    let object = object_at(&top, above)?;
    let earlier = old_object
        .properties
        .iter()
        .filter(|it| it.start() < old.start());
    let predecessor = earlier
        .rev()
        .find_map(|it| member(object, it.name.as_str()));
    let written = &old_text[old.start()..old.end()];
    let layout = Layout::of(text, &top, object);
    Some(splice_in(text, object, predecessor, written, layout))
}

/// Removes each member of that name, since an earlier one would come into force without the last.
pub fn remove(text: &str, keys: &KeyPath) -> Option<String> {
    let (name, above) = keys.split_last()?;
    let mut text = text.to_owned();
    loop {
        let top = top_object(&text)?;
        let object = object_at(&top, above)?;
        let Some(found) = member(object, name) else {
            return Some(text);
        };
        text = splice_out(&text, object, found);
    }
}

fn top_object(text: &str) -> Option<Object<'_>> {
    let tree = jsonc_parser::parse_to_ast(text, &Default::default(), &options()).ok()?;
    match tree.value? {
        jsonc_parser::ast::Value::Object(object) => Some(object),
        _ => None,
    }
}

fn object_at<'a>(top: &'a Object<'a>, keys: &KeyPath) -> Option<&'a Object<'a>> {
    keys.iter()
        .try_fold(top, |object, key| member(object, key)?.value.as_object())
}

/// Of several members with one name, the last counts.
fn member<'a>(object: &'a Object<'a>, name: &str) -> Option<&'a ObjectProp<'a>> {
    object
        .properties
        .iter()
        .rfind(|it| it.name.as_str() == name)
}

/// The offset of the comma that follows `member`, if one does. A comment may stand in between.
fn comma_after(text: &str, member: &ObjectProp) -> Option<usize> {
    let mut scanner = Scanner::new(&text[member.end()..], &Default::default());
    loop {
        match scanner.scan().ok()?? {
            Token::Comma => return Some(member.end() + scanner.token_start()),
            Token::CommentLine(_) | Token::CommentBlock(_) => {}
            _ => return None,
        }
    }
}

/// How the members of an object are put on lines of their own.
struct Layout {
    /// A line break, and the indentation of the object's closing brace.
    before_end: String,
    /// Likewise, of a member.
    before_member: String,
    /// One level of indentation.
    step: String,
}

impl Layout {
    /// `None` if `object`, or the whole file, is written on one line.
    fn of(text: &str, top: &Object, object: &Object) -> Option<Self> {
        let indent_of_members = |object: &Object| {
            let start = object.properties.first()?.start();
            let before = &text[line_start(text, start)..start];
            before.trim().is_empty().then_some(before)
        };
        let step = indent_of_members(top);
        let newline = line_break(text);
        let line = &text[line_start(text, object.start())..];
        let outer = &line[..line.len() - line.trim_start_matches([' ', '\t']).len()];
        let inner = match indent_of_members(object) {
            Some(indent) => indent.to_owned(),
            None if !object.properties.is_empty() => return None,
            None if step.is_none() && !top.properties.is_empty() => return None,
            None => format!("{outer}{}", step.unwrap_or("  ")),
        };
        Some(Self {
            before_end: format!("{newline}{outer}"),
            before_member: format!("{newline}{inner}"),
            step: step.unwrap_or("  ").into(),
        })
    }

    fn render(&self, value: &Value) -> Option<String> {
        let formatter = PrettyFormatter::with_indent(self.step.as_bytes());
        let mut writer = serde_json::Serializer::with_formatter(Vec::new(), formatter);
        value.serialize(&mut writer).ok()?;
        let rendered = String::from_utf8(writer.into_inner()).ok()?;
        Some(rendered.replace('\n', &self.before_member))
    }
}

/// Puts the member `written` into `object`, after `predecessor` or else first.
fn splice_in(
    text: &str,
    object: &Object,
    predecessor: Option<&ObjectProp>,
    written: &str,
    layout: Option<Layout>,
) -> String {
    let comma = predecessor.and_then(|it| comma_after(text, it));
    let anchor = match (predecessor, comma) {
        (_, Some(comma)) => comma + 1,
        (Some(predecessor), None) => predecessor.end(),
        (None, None) => object.start() + 1,
    };
    let becomes_last = predecessor.is_some() && comma.is_none();
    let comma_before = if becomes_last { "," } else { "" };
    let comma_behind = if becomes_last || object.properties.is_empty() {
        ""
    } else {
        ","
    };

    let mut at = anchor;
    let mut addition = format!("{written}{comma_behind}");
    if let Some(layout) = layout {
        addition.insert_str(0, &layout.before_member);
        // A comment at the end of the anchor's line stays there.
        let rest_of_line = text[anchor..line_end(text, anchor)].trim();
        if rest_of_line.is_empty() || rest_of_line.starts_with("//") {
            at = line_end(text, anchor);
        } else if rest_of_line.starts_with('}') {
            addition += &layout.before_end;
        }
    }
    [
        &text[..anchor],
        comma_before,
        &text[anchor..at],
        &addition,
        &text[at..],
    ]
    .concat()
}

/// Takes `member` out of `object`, with one comma, and with its lines if it has them to itself.
fn splice_out(text: &str, object: &Object, member: &ObjectProp) -> String {
    let mut start = member.start();
    let mut end = member.end();
    let mut lone_comma = comma_after(text, member);
    if lone_comma.is_none() {
        let predecessor = object.properties.iter().rfind(|it| it.start() < start);
        lone_comma = predecessor.and_then(|it| comma_after(text, it));
    }
    if let Some(comma) = lone_comma.take_if(|at| *at >= end && text[end..*at].trim().is_empty()) {
        end = comma + 1;
    }
    let before = text[..start].trim_end_matches([' ', '\t']);
    if let Some(line_before) = before.strip_suffix('\n')
        && text[end..line_end(text, end)].trim().is_empty()
    {
        start = line_before.strip_suffix('\r').unwrap_or(line_before).len();
        end = line_end(text, end);
    }
    let inside = object.start() + 1..object.end() - 1;
    if text[inside.start..start].trim().is_empty() && text[end..inside.end].trim().is_empty() {
        start = inside.start;
        end = inside.end;
    }
    match lone_comma {
        Some(comma) if comma < start => {
            [&text[..comma], &text[comma + 1..start], &text[end..]].concat()
        }
        Some(comma) => [&text[..start], &text[end..comma], &text[comma + 1..]].concat(),
        None => [&text[..start], &text[end..]].concat(),
    }
}
