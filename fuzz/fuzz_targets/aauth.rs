//! What is read from an AAuth header is printable ASCII, so it can't end a header or drive a terminal.
#![no_main]

#[expect(dead_code)]
#[path = "../../broker/connect/src/aauth/headers.rs"]
mod headers;

use headers::{Requirement, SignatureError, is_access_token};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(value) = str::from_utf8(input) else {
        return;
    };
    let mut read = match Requirement::parse(value) {
        Some(Requirement::AuthToken { resource_token }) => vec![resource_token.into_exposed()],
        Some(Requirement::Interaction { url, code }) => vec![url, code],
        _ => Vec::new(),
    };
    if let Some(SignatureError {
        code,
        required_input,
    }) = SignatureError::parse(value)
    {
        read.extend(required_input.into_iter().chain([code]));
    }
    read.extend(is_access_token(value).then(|| value.into()));
    assert!(
        read.concat()
            .bytes()
            .all(|byte| matches!(byte, b' '..=b'~')),
        "{read:?}"
    );
});
