//! HTTP requests to the services that the operator has named: an identity provider and a
//! certificate authority. Their libraries build the requests, and this sends them with broker's
//! proxy and CA settings.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use broker_disk::network;
use broker_web::Clients;
use http::{Request, Response};
use url::Url;

const SLOWEST: Duration = Duration::from_secs(15);
const LARGEST: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct FetchError(String);

pub type Fetching = Pin<Box<dyn Future<Output = Result<Response<Vec<u8>>, FetchError>> + Send>>;

#[derive(Clone)]
pub struct Fetcher(Arc<Clients>);

impl Fetcher {
    pub fn from_env() -> Self {
        let clients = Clients::adjusted(network::from_env(), |http| http.timeout(SLOWEST));
        Self(Arc::new(clients))
    }

    /// Redirects are not followed.
    pub fn send(&self, request: Request<Vec<u8>>) -> Fetching {
        let clients = self.0.clone();
        Box::pin(async move {
            let url = Url::parse(&request.uri().to_string())
                .map_err(|error| FetchError(format!("a URL is not valid: {error}")))?;
            let origin = url.origin().ascii_serialization();
            exchange(&clients, url, request)
                .await
                .map_err(|why| FetchError(format!("the request to {origin} failed: {why}")))
        })
    }
}

async fn exchange(
    clients: &Clients,
    url: Url,
    request: Request<Vec<u8>>,
) -> Result<Response<Vec<u8>>, String> {
    if !broker_web::is_secure(&url) {
        return Err("it must be https, or http on loopback".into());
    }
    let (parts, body) = request.into_parts();
    let client = clients.to(&url).map_err(|error| error.to_string())?;
    let sending = client
        .request(parts.method, url)
        .headers(parts.headers)
        .body(body);
    let mut reply = sending.send().await.map_err(broker_web::describe)?;
    let mut response = Response::new(Vec::new());
    *response.status_mut() = reply.status();
    *response.headers_mut() = reply.headers().clone();
    while let Some(chunk) = reply.chunk().await.map_err(broker_web::describe)? {
        response.body_mut().extend(chunk);
        if response.body().len() > LARGEST {
            return Err("the answer is larger than 1 MiB".into());
        }
    }
    Ok(response)
}
