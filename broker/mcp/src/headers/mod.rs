//! The HTTP headers that repeat parts of a modern request, for the end that writes them and the end
//! that checks them.

mod mirror;

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue};

pub use self::mirror::{MARK, Mirror, mirrors};
use crate::{Error, Method, Object, code};

pub const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub const METHOD: HeaderName = HeaderName::from_static("mcp-method");
pub const NAME: HeaderName = HeaderName::from_static("mcp-name");
pub const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");

/// What `Mcp-Name` repeats: the tool, prompt, resource or task that a request is about.
pub fn name<'a>(method: &Method, params: &'a Object) -> Option<Cow<'a, str>> {
    params.str(match method {
        Method::CallTool | Method::GetPrompt => "name",
        Method::ReadResource => "uri",
        Method::GetTask | Method::UpdateTask | Method::CancelTask => "taskId",
        _ => return None,
    })
}

/// The base64 in a header value, if the value is in the form for text that HTTP can't carry.
fn wrapped(value: &str) -> Option<&str> {
    value.strip_prefix("=?base64?")?.strip_suffix("?=")
}

/// `text` as a header value: as it is if it would arrive unchanged, and otherwise in base64.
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

/// The text that [`encode`] was given. `None` if the value is malformed.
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
    let mut headers = HeaderMap::from_iter([
        (VERSION, encode(version)),
        (METHOD, encode(method.as_str())),
    ]);
    headers.extend(name(method, params).map(|name| (NAME, encode(&name))));
    for mirror in mirrors {
        if let Some(argument) = mirror.argument(params) {
            headers.append(mirror.header.clone(), encode(&argument.into_text()));
        }
    }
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
    if let Some(name) = name(method, params) {
        expect(headers, &NAME, |value| value == Some(&name))?;
    }
    Ok(())
}

/// Checks that each mirrored argument of a call is in its header, and that an absent one is in none.
pub fn check_mirrors(
    headers: &HeaderMap,
    params: &Object,
    mirrors: &[Mirror],
) -> Result<(), Error> {
    for mirror in mirrors {
        let argument = mirror.argument(params);
        expect(headers, &mirror.header, |sent| match (&argument, sent) {
            (Some(argument), Some(sent)) => argument.is_written_as(sent),
            (None, None) => true,
            _ => false,
        })?;
    }
    Ok(())
}

/// Checks that the header comes at most once, and that its value, or its absence, `agrees`.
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
