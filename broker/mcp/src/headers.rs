//! The HTTP headers that repeat parts of a modern request, for the end that writes them and the end
//! that checks them.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use crate::{Error, Json, Method, Object, code};

pub const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub const METHOD: HeaderName = HeaderName::from_static("mcp-method");
pub const NAME: HeaderName = HeaderName::from_static("mcp-name");
pub const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
/// The schema keyword that asks for a [`Mirror`].
pub const MARK: &str = "x-mcp-header";
const MAX_SAFE_INTEGER: f64 = 9_007_199_254_740_991.0;

/// An argument that a tool wants repeated in a header.
pub struct Mirror {
    header: HeaderName,
    path: Vec<String>,
}

/// The mirrored arguments of `tool`, a definition from `tools/list`. An error says which rule it breaks;
/// an HTTP client must then hide the tool.
pub fn mirrors(tool: &Json) -> Result<Vec<Mirror>, &'static str> {
    let mut found = Vec::new();
    if tool.text().contains(MARK)
        && let Some(schema) = tool.at(&["inputSchema"]).and_then(|schema| schema.read())
    {
        collect(&schema, Some(&[]), &mut found)?;
    }
    Ok(found)
}

/// `path` is the way here, if it led through `properties` alone.
fn collect(
    schema: &Value,
    path: Option<&[&str]>,
    found: &mut Vec<Mirror>,
) -> Result<(), &'static str> {
    if let Some(schemas) = schema.as_array() {
        return schemas
            .iter()
            .try_for_each(|schema| collect(schema, None, found));
    }
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        match keyword.as_str() {
            MARK => {
                let path = path
                    .filter(|path| !path.is_empty())
                    .ok_or("it isn't on a plain property")?;
                let name = value.as_str().filter(|name| !name.is_empty());
                let header =
                    name.and_then(|name| HeaderName::try_from(format!("mcp-param-{name}")).ok());
                let header = header.ok_or("its name isn't an HTTP token")?;
                if !matches!(
                    schema["type"].as_str(),
                    Some("string" | "boolean" | "integer")
                ) {
                    return Err("its property isn't a string, boolean or integer");
                }
                if found.iter().any(|other| other.header == header) {
                    return Err("its name is used twice");
                }
                found.push(Mirror {
                    header,
                    path: path.iter().map(|&key| key.into()).collect(),
                });
            }
            "properties" | "patternProperties" | "dependentSchemas" | "$defs" | "definitions" => {
                for (name, inner) in value.as_object().into_iter().flatten() {
                    let path = path
                        .filter(|_| keyword == "properties")
                        .map(|path| [path, &[name]].concat());
                    collect(inner, path.as_deref(), found)?;
                }
            }
            "const" | "default" | "enum" | "examples" => {}
            _ => collect(value, None, found)?,
        }
    }
    Ok(())
}

impl Mirror {
    /// The argument as text, and whether it is a number. Absent and `null` have no header.
    fn value(&self, params: &Object) -> Option<(String, bool)> {
        let path: Vec<_> = self.path.iter().map(String::as_str).collect();
        match params.get("arguments")?.at(&path)?.read()? {
            Value::String(text) => Some((text, false)),
            Value::Bool(flag) => Some((flag.to_string(), false)),
            Value::Number(n) => n
                .as_f64()
                .filter(|n| n.abs() <= MAX_SAFE_INTEGER)
                .map(|n| (n.to_string(), true)),
            _ => None,
        }
    }
}

/// What `Mcp-Name` repeats.
pub fn name<'a>(method: &Method, params: &'a Object) -> Option<Cow<'a, str>> {
    params.str(match method {
        Method::CallTool | Method::GetPrompt => "name",
        Method::ReadResource => "uri",
        Method::GetTask | Method::UpdateTask | Method::CancelTask => "taskId",
        _ => return None,
    })
}

fn wrapped(value: &str) -> Option<&str> {
    value.strip_prefix("=?base64?")?.strip_suffix("?=")
}

pub fn encode(text: &str) -> HeaderValue {
    let plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && text.trim() == text
        && wrapped(text).is_none();
    let text = if plain {
        text.into()
    } else {
        format!("=?base64?{}?=", BASE64_STANDARD.encode(text))
    };
    HeaderValue::try_from(text).expect("it is printable ASCII")
}

pub fn decode(value: &HeaderValue) -> Option<Cow<'_, str>> {
    let value = value.to_str().ok()?;
    match wrapped(value) {
        Some(encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?)
            .ok()
            .map(Cow::Owned),
        None => Some(value.into()),
    }
}

/// The headers of a modern request. `mirrors` are those of the tool that it calls.
pub fn for_request(
    version: &str,
    method: &Method,
    params: &Object,
    mirrors: &[Mirror],
) -> HeaderMap {
    let mut headers = HeaderMap::from_iter([(VERSION, encode(version)), (METHOD, encode(method))]);
    headers.extend(name(method, params).map(|name| (NAME, encode(&name))));
    headers.extend(
        mirrors
            .iter()
            .filter_map(|mirror| Some((mirror.header.clone(), encode(&mirror.value(params)?.0)))),
    );
    headers
}

/// Checks that a modern request's headers say what its body does.
pub fn check(
    headers: &HeaderMap,
    version: &str,
    method: &Method,
    params: &Object,
) -> Result<(), Error> {
    expect(headers, &VERSION, |value| value == Some(version))?;
    expect(headers, &METHOD, |value| value == Some(method.as_str()))?;
    name(method, params).map_or(Ok(()), |name| {
        expect(headers, &NAME, |value| value == Some(&name))
    })
}

pub fn check_mirrors(
    headers: &HeaderMap,
    params: &Object,
    mirrors: &[Mirror],
) -> Result<(), Error> {
    mirrors.iter().try_for_each(|mirror| {
        expect(headers, &mirror.header, |sent| {
            match (mirror.value(params), sent) {
                (Some((number, true)), Some(sent)) => {
                    sent.parse::<f64>().ok() == number.parse().ok()
                }
                (value, sent) => value.as_ref().map(|(text, _)| text.as_str()) == sent,
            }
        })
    })
}

fn expect(
    headers: &HeaderMap,
    name: &HeaderName,
    agrees: impl Fn(Option<&str>) -> bool,
) -> Result<(), Error> {
    let mut values = headers.get_all(name).into_iter().map(decode);
    let fault = match (values.next(), values.next()) {
        (None, _) if agrees(None) => return Ok(()),
        (Some(Some(value)), None) if agrees(Some(&value)) => return Ok(()),
        (None, _) => "is missing",
        (Some(Some(_)), None) => "differs from the body",
        _ => "is malformed or repeated",
    };
    Err(Error::new(
        code::HEADER_MISMATCH,
        format!("Header mismatch: {name} {fault}"),
    ))
}

/// The HTTP status that goes with an error in the modern revision.
pub fn status(error: &Error) -> http::StatusCode {
    match error.code() {
        code::METHOD_NOT_FOUND => http::StatusCode::NOT_FOUND,
        code::HEADER_MISMATCH | code::CAPABILITY_MISSING | code::VERSION_UNSUPPORTED => {
            http::StatusCode::BAD_REQUEST
        }
        _ => http::StatusCode::OK,
    }
}
