//! Which URLs can be a backend's, and the one way to spell each.

use http::Uri;

use crate::address::is_loopback;

/// Why a URL can't be a backend's. Each message completes a sentence that begins "the backend URL".
/// None quotes the URL, which could hold a password.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum OriginError {
    #[error("is not a URL")]
    NotAUrl,
    #[error("has a user name in it")]
    HasUser,
    #[error("is plain http beyond this machine, which would expose the token")]
    PlainHttp,
    #[error("doesn't begin with https://")]
    OtherScheme,
    #[error("has a path, query or fragment")]
    HasPath,
    #[error("has a bad host or port")]
    BadHostOrPort,
}

/// The origin in lower case, with no default port and no trailing slash. Two URLs are the same backend
/// if this gives the same text for both.
pub fn normalize(url: &str) -> Result<String, OriginError> {
    let parsed: Uri = url.trim().parse().map_err(|_| OriginError::NotAUrl)?;
    let host = parsed.host().unwrap_or_default().to_ascii_lowercase();
    let authority = parsed
        .authority()
        .map_or("", |authority| authority.as_str());
    if authority.contains('@') {
        return Err(OriginError::HasUser);
    }
    let (scheme, default_port) = match parsed.scheme_str() {
        Some("https") => ("https", 443),
        Some("http") if is_loopback(&host) => ("http", 80),
        Some("http") => return Err(OriginError::PlainHttp),
        _ => return Err(OriginError::OtherScheme),
    };
    // `Uri` drops a fragment in silence.
    if parsed.path() != "/" || parsed.query().is_some() || url.contains('#') {
        return Err(OriginError::HasPath);
    }
    match parsed.port_u16() {
        // Something follows the host, and it is no port number.
        None if host.is_empty() || authority.len() > host.len() => Err(OriginError::BadHostOrPort),
        Some(port) if port != default_port => Ok(format!("{scheme}://{host}:{port}")),
        _ => Ok(format!("{scheme}://{host}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_origin_is_a_backend() {
        assert_eq!(
            normalize(" HTTPS://Gateway.example:443/ ").unwrap(),
            "https://gateway.example"
        );
        assert_eq!(normalize("http://[::1]:7878").unwrap(), "http://[::1]:7878");
        for (url, error) in [
            ("https://a b", OriginError::NotAUrl),
            ("gateway.example", OriginError::OtherScheme),
            ("wss://c", OriginError::OtherScheme),
            ("http://gateway.example", OriginError::PlainHttp),
            ("https://a:b@c", OriginError::HasUser),
            ("https://c/mcp", OriginError::HasPath),
            ("https://c?x", OriginError::HasPath),
            ("https://c#x", OriginError::HasPath),
            ("https://c:99999", OriginError::BadHostOrPort),
        ] {
            assert_eq!(normalize(url), Err(error), "{url}");
        }
    }
}
