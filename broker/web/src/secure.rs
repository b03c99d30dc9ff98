//! Which URLs a credential may be sent to.

use url::Url;

/// Whether what is sent to `url` stays private: it is https, or http to this machine.
pub fn is_secure(url: &Url) -> bool {
    match url.scheme() {
        "https" => true,
        "http" => url.host_str().is_some_and(broker_dial::is_loopback),
        _ => false,
    }
}
