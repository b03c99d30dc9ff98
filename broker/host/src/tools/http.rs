//! Making an HTTP request.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use broker_web::{Clients, describe};
use reqwest::header::{self, HeaderMap, HeaderName};
use reqwest::{ClientBuilder, Method, Response, StatusCode, Url};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::arguments::parse_timeout;
use crate::call::Call;
use crate::output::Output;
use crate::tool::{Effect, Tool, tool};

pub const TOOLS: &[Tool] = &[tool!(
    "network_curl",
    request,
    Effect::Sends,
    [],
    "Make an HTTP request from this host, following up to 10 redirects. Any status is a result, not an error."
)];

const MAX_REDIRECTS: usize = 10;
const MAX_BODY: usize = 10 << 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Curl {
    /// An http or https URL
    url: String,
    /// Default: GET
    method: Option<String>,
    /// The text to send
    body: Option<String>,
    /// Header names and values
    #[serde(default)]
    headers: BTreeMap<String, String>,
    /// Accept any TLS certificate
    #[serde(default)]
    insecure: bool,
    /// Seconds. Default: 10
    timeout: Option<f64>,
    /// Most bytes of the body to return, up to 10 MiB. Default: 1 MiB
    max_body: Option<usize>,
}

fn request(call: &Call, args: Curl) -> Result<Output> {
    let time_limit = parse_timeout(args.timeout, 10.0)?;
    let max_body = args
        .max_body
        .filter(|&bytes| bytes > 0)
        .unwrap_or(1 << 20)
        .min(MAX_BODY);
    let exchange = async {
        let mut response = send_following_redirects(&args).await?;
        let mut body = Vec::new();
        while body.len() <= max_body {
            match response.chunk().await {
                Ok(Some(chunk)) => body.extend(chunk),
                Ok(None) => break,
                // Many small TLS servers end a whole answer by just closing, so what came is kept.
                Err(error) => return Ok((response, body, Some(describe(error)))),
            }
        }
        Ok((response, body, None))
    };
    let (response, mut body, read_error) = call.wait(async {
        let outcome = tokio::time::timeout(time_limit, exchange).await;
        outcome.map_err(|_| anyhow!("no whole answer within {time_limit:?}: raise `timeout`"))?
    })?;
    let truncated = body.len() > max_body;
    body.truncate(max_body);
    let headers = response.headers().keys().map(|name| {
        let values = response
            .headers()
            .get_all(name)
            .iter()
            .map(|value| String::from_utf8_lossy(value.as_bytes()));
        (name.as_str(), Vec::from_iter(values).join(", "))
    });
    let data = json!({
        "status_code": response.status().as_u16(),
        "status": response.status().to_string(),
        "headers": BTreeMap::from_iter(headers),
        "body": String::from_utf8_lossy(&body),
        "truncated": truncated || read_error.is_some(),
    });
    let cut = format!(
        "The body was cut to {max_body} bytes. Raise max_body, up to 10 MiB, or send a Range header."
    );
    let read_error = read_error.map(|why| format!("The body may be incomplete: {why}."));
    Ok(Output::json(data)
        .note(truncated.then_some(cut))
        .note(read_error))
}

async fn send_following_redirects(args: &Curl) -> Result<Response> {
    let settings = broker_disk::network::from_env();
    let clients = if args.insecure {
        Clients::adjusted(settings, trust_anyone)
    } else {
        Clients::new(settings)
    };
    let mut url: Url = args.url.parse().context("`url` is not a URL")?;
    let mut method: Method = args
        .method
        .as_deref()
        .unwrap_or("GET")
        .to_uppercase()
        .parse()
        .context("`method`")?;
    let mut body = args.body.as_deref();
    let mut headers = parse_headers(&args.headers)?;
    for _ in 0..=MAX_REDIRECTS {
        ensure!(
            matches!(url.scheme(), "http" | "https"),
            "only http and https URLs are fetched"
        );
        let mut request = clients
            .to(&url)?
            .request(method.clone(), url.clone())
            .headers(headers.clone());
        if let Some(body) = body {
            request = request.body(body.to_owned());
        }
        let response = request
            .send()
            .await
            .map_err(|error| anyhow!("the request failed: {}", describe(error)))?;
        let Some(next) = redirect_target(&response, &url) else {
            return Ok(response);
        };
        if next.origin() != url.origin() {
            headers = without_credentials(headers);
        }
        if redirects_as_get(response.status(), &method) {
            method = Method::GET;
            body = None;
            headers.remove(header::CONTENT_LENGTH);
        }
        url = next;
    }
    bail!("more than {MAX_REDIRECTS} redirects")
}

fn parse_headers(given: &BTreeMap<String, String>) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (name, value) in given {
        let name: HeaderName = name.parse().context("a header's name")?;
        let value = value
            .parse()
            .with_context(|| format!("the header {name}"))?;
        headers.append(name, value);
    }
    Ok(headers)
}

/// Where the `response` from `url` redirects to, if it does.
fn redirect_target(response: &Response, url: &Url) -> Option<Url> {
    if !matches!(response.status().as_u16(), 301..=303 | 307 | 308) {
        return None;
    }
    let location = response.headers().get(header::LOCATION)?;
    url.join(str::from_utf8(location.as_bytes()).ok()?).ok()
}

/// Whether the next request is a GET with no body, as it would be in a browser.
fn redirects_as_get(status: StatusCode, method: &Method) -> bool {
    match status {
        StatusCode::SEE_OTHER => method != Method::HEAD,
        StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND => method == Method::POST,
        _ => false,
    }
}

/// The headers that may go on to another origin. Any other could be a credential for the first.
fn without_credentials(mut headers: HeaderMap) -> HeaderMap {
    [
        header::ACCEPT,
        header::CONTENT_TYPE,
        header::RANGE,
        header::USER_AGENT,
    ]
    .into_iter()
    .filter_map(|name| headers.remove(&name).map(|value| (name, value)))
    .collect()
}

/// Turns the certificate check off. reqwest can do that only in a TLS configuration that it makes
/// itself, and for that it needs a default crypto provider in the process.
fn trust_anyone(builder: ClientBuilder) -> ClientBuilder {
    let _already_installed = Arc::unwrap_or_clone(broker_dial::crypto()).install_default();
    builder
        .tls_backend_rustls()
        .tls_danger_accept_invalid_certs(true)
}
