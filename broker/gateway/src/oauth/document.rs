//! Clients whose id is the URL of their metadata.
//!
//! A stranger chooses that URL, so the fetch must not reach into the gateway's own network. The
//! name is resolved once, every address must be public, and the connection goes to those addresses:
//! through no proxy, and after no redirect.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use broker_disk::network;
use broker_web::Clients;
use http::{StatusCode, header};
use ipnet::IpNet;
use url::{Host, Url};

use super::client::{Client, Metadata};

const LARGEST: usize = 16 << 10;
const SLOWEST: Duration = Duration::from_secs(5);

/// From IANA's special-purpose registries, with multicast and the reserved block.
const NOT_PUBLIC: [&str; 19] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.0.2.0/24",
    "192.88.99.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "224.0.0.0/3",
    // Azure's platform services.
    "168.63.129.16/32",
    "2001::/23",
    "2001:db8::/32",
    "2002::/16",
    "3fff::/20",
];

fn is_public(address: IpAddr) -> bool {
    let within = |block: &str| {
        block
            .parse::<IpNet>()
            .expect("a valid block")
            .contains(&address)
    };
    // Outside 2000::/3 are loopback, local and multicast addresses, and those that embed an IPv4
    // one.
    (address.is_ipv4() || within("2000::/3")) && !NOT_PUBLIC.into_iter().any(within)
}

/// `id` as a URL, if it has the form that a document's must.
pub fn url(id: &str) -> Option<Url> {
    let url = Url::parse(id).ok()?;
    let plain = url.as_str() == id && url.fragment().is_none() && !url.authority().contains('@');
    (plain && url.scheme() == "https" && url.path() != "/").then_some(url)
}

pub async fn client(url: &Url) -> Result<Client, String> {
    let body = tokio::time::timeout(SLOWEST, fetch(url, is_public)).await;
    parse(url, &body.map_err(|_| "it took too long")??)
}

async fn fetch(url: &Url, allowed: fn(IpAddr) -> bool) -> Result<Vec<u8>, String> {
    let port = url.port_or_known_default().unwrap_or_default();
    let addresses: Vec<SocketAddr> = match url.host() {
        Some(Host::Domain(name)) => tokio::net::lookup_host((name, port))
            .await
            .into_iter()
            .flatten()
            .collect(),
        Some(Host::Ipv4(address)) => vec![(address, port).into()],
        Some(Host::Ipv6(address)) => vec![(address, port).into()],
        None => Vec::new(),
    };
    // A name with no address and one with a private address get the same error, so that it doesn't
    // tell which names exist inside the network.
    if addresses.is_empty() || !addresses.iter().all(|address| allowed(address.ip())) {
        return Err("its host has no public address".into());
    }
    let host = url.host_str().unwrap_or_default().to_owned();
    let clients = Clients::adjusted(network::from_env(), move |http| {
        http.no_proxy().resolve_to_addrs(&host, &addresses)
    });
    let request = clients
        .to(url)
        .map_err(|error| error.to_string())?
        .get(url.clone());
    let mut response = request
        .header(header::ACCEPT, "application/json")
        .send()
        .await
        .map_err(broker_web::describe)?;
    if response.status() != StatusCode::OK {
        return Err(format!("the answer was {}", response.status()));
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(broker_web::describe)? {
        body.extend(chunk);
        if body.len() > LARGEST {
            return Err("it is larger than 16 KiB".into());
        }
    }
    Ok(body)
}

fn parse(url: &Url, body: &[u8]) -> Result<Client, String> {
    let metadata: Metadata =
        serde_json::from_slice(body).map_err(|_| "it is not a client's metadata")?;
    if metadata.client_id.as_deref() != Some(url.as_str()) {
        return Err("its client_id is not its own URL".into());
    }
    let mut offered = metadata
        .token_endpoint_auth_methods_supported
        .iter()
        .flatten();
    let insists = metadata
        .token_endpoint_auth_method
        .as_ref()
        .is_some_and(|method| method != "none");
    if insists && !offered.any(|method| method == "none") {
        return Err("it asks for a client authentication method other than none".into());
    }
    Ok(metadata.into_client())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use axum::Router;
    use axum::response::Redirect;
    use axum::routing::get;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_public_addresses_pass() {
        let private = "0.0.0.0 10.1.2.3 100.100.100.200 127.9.9.9 169.254.169.254 172.31.255.255 192.168.0.1 \
            198.19.0.1 224.0.0.1 255.255.255.255 :: ::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 \
            fd00:ec2::254 fe80::1 ff02::1 2002:a00:1:: 2001::1";
        for address in private.split_whitespace() {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
        for address in [
            "1.1.1.1",
            "172.32.0.1",
            "100.128.0.1",
            "223.255.255.255",
            "2606:4700::1",
        ] {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
    }

    #[test]
    fn an_id_is_a_plain_https_url_with_a_path() {
        assert!(url("https://a.example/client.json").is_some());
        let bad = "http://a.example/c https://a.example https://a.example/ https://u@a.example/c \
            https://a.example/c#x https://a.example/x/../c https://0x7f.1/c file:///c";
        for id in bad.split_whitespace() {
            assert!(url(id).is_none(), "{id}");
        }
    }

    #[test]
    fn a_document_must_name_itself_and_accept_being_a_public_client() {
        let id = url("https://a.example/c").unwrap();
        let with = |name: &str, value| {
            let mut document =
                json!({"client_id": id.as_str(), "redirect_uris": ["https://a.example/cb"]});
            document[name] = value;
            parse(&id, document.to_string().as_bytes())
        };
        let client = with("client_name", json!("A")).unwrap();
        assert!(client.name == "A" && client.redirect("https://a.example/cb").is_some());
        assert!(with("client_id", json!("https://b.example/c")).is_err());
        assert!(with("token_endpoint_auth_method", json!("private_key_jwt")).is_err());
    }

    #[tokio::test]
    async fn a_fetch_is_small_direct_and_never_to_a_refused_address() {
        let hits = Arc::new(AtomicUsize::new(0));
        let counted = hits.clone();
        let routes = Router::new()
            .route(
                "/small",
                get(async move || counted.fetch_add(1, Ordering::Relaxed).to_string()),
            )
            .route("/large", get(async || "x".repeat(LARGEST + 1)))
            .route("/moved", get(async || Redirect::to("/small")));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(axum::serve(listener, routes).into_future());
        let at =
            |host: &str, path: &str| Url::parse(&format!("http://{host}:{port}{path}")).unwrap();

        for host in ["localhost", "127.0.0.1"] {
            assert!(
                fetch(&at(host, "/small"), is_public)
                    .await
                    .unwrap_err()
                    .contains("no public address")
            );
        }
        assert!(
            fetch(&at("127.0.0.1", "/large"), |_| true)
                .await
                .unwrap_err()
                .contains("larger")
        );
        assert!(
            fetch(&at("127.0.0.1", "/moved"), |_| true)
                .await
                .unwrap_err()
                .contains("303")
        );
        assert_eq!(hits.load(Ordering::Relaxed), 0);
        assert_eq!(
            fetch(&at("127.0.0.1", "/small"), |_| true).await.unwrap(),
            b"0"
        );
    }
}
