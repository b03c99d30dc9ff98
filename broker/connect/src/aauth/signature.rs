//! HTTP message signatures (RFC 9421), in AAuth's profile.

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use ring::digest::{SHA256, digest};
use url::Position;

use super::jwt::Jwt;
use super::keys::PrivateKey;
use crate::error::Result;
use crate::web::{self, Request};

/// What is covered in a request to a resource. A header that the request lacks is left out.
pub const FOR_RESOURCE: [&str; 7] = [
    "@method",
    "@authority",
    "@path",
    "content-type",
    "authorization",
    "signature-key",
    "content-digest",
];
pub const FOR_PERSON_SERVER: [&str; 6] = [
    "@method",
    "@authority",
    "@path",
    "content-type",
    "content-digest",
    "signature-key",
];

/// Adds `Signature-Key`, which carries `token`, a `Content-Digest` of any body, and the signature.
pub fn sign(
    request: &mut Request,
    key: &PrivateKey,
    token: &Jwt,
    cover: &[&str],
    created: u64,
) -> Result<()> {
    request.headers.insert(
        "signature-key",
        web::sensitive_value(&format!(r#"sig=jwt;jwt="{}""#, token.text().expose()))?,
    );
    if let Some(body) = &request.body {
        let hash = BASE64.encode(digest(&SHA256, body));
        request.headers.insert(
            "content-digest",
            web::sensitive_value(&format!("sha-256=:{hash}:"))?,
        );
    }
    let (input, base) = base(&components(request, cover), &format!(";created={created}"));
    let signature = BASE64.encode(key.sign(base.as_bytes()));
    request.headers.insert(
        "signature-input",
        web::sensitive_value(&format!("sig={input}"))?,
    );
    request.headers.insert(
        "signature",
        web::sensitive_value(&format!("sig=:{signature}:"))?,
    );
    Ok(())
}

/// Each of `names` that `request` has, with its value.
pub fn components<'a>(request: &Request, names: &[&'a str]) -> Vec<(&'a str, String)> {
    let url = &request.url;
    let value = |name: &str| match name {
        "@method" => Some(request.method.to_string()),
        "@authority" => Some(url[Position::BeforeHost..Position::AfterPort].into()),
        "@path" => Some(url.path().into()),
        "@query" => Some(format!("?{}", url.query().unwrap_or_default())),
        "@scheme" => Some(url.scheme().into()),
        "@target-uri" => Some(url[..Position::AfterQuery].into()),
        header => web::field(&request.headers, header),
    };
    names
        .iter()
        .filter_map(|&name| Some((name, value(name)?)))
        .collect()
}

/// The value of `Signature-Input` after its label, and the text to sign.
pub fn base(components: &[(&str, String)], parameters: &str) -> (String, String) {
    let names: Vec<_> = components
        .iter()
        .map(|(name, _)| format!("\"{name}\""))
        .collect();
    let input = format!("({}){parameters}", names.join(" "));
    let lines: String = components
        .iter()
        .map(|(name, value)| format!("\"{name}\": {value}\n"))
        .collect();
    let base = format!("{lines}\"@signature-params\": {input}");
    (input, base)
}
