//! Blocking requests to a backend's `/api/v1`.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use broker_disk::network::Settings;
use broker_schema::{DEVICE_ID_HEADERS, SECRET_KEY_HEADERS, TUNNEL_PATH};
use broker_text::{head, printable};
use broker_web::{Clients, describe};
use reqwest::{Method, RequestBuilder, StatusCode, header};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};
use url::Url;

use super::credential::Credential;

const MAX_REPLY: usize = 4 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct HttpClient {
    origin: Url,
    clients: Clients,
    runtime: Runtime,
}

pub struct Reply {
    pub status: StatusCode,
    /// In seconds.
    pub retry_after: Option<u64>,
    /// A body that isn't JSON is held as a JSON string.
    pub body: Value,
}

#[derive(Debug, thiserror::Error)]
#[error("the backend refuses this device's credential ({0}). Run: broker ctl login")]
pub struct Unauthorized(String);

impl HttpClient {
    pub fn new(origin: Url, network: Settings) -> Result<Self> {
        Ok(Self {
            origin,
            clients: Clients::adjusted(network, |client| client.timeout(TIMEOUT)),
            runtime: Builder::new_current_thread().enable_all().build()?,
        })
    }

    /// Any status is a reply. An error means that no whole reply came.
    pub(super) fn request(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
        credential: Option<&Credential>,
    ) -> Result<Reply> {
        let mut request = self.build(method, &format!("/api/v1/{path}"), credential)?;
        if let Some(body) = body {
            request = request.json(&body);
        }
        self.runtime.block_on(self.exchange(request, credential))
    }

    /// Asks for the tunnel's WebSocket as a daemon does, and returns the status. It sends no hello.
    pub(super) fn upgrade(&self, credential: &Credential) -> Result<StatusCode> {
        let mut request = self
            .build(Method::GET, TUNNEL_PATH, Some(credential))?
            .version(reqwest::Version::HTTP_11)
            .header(header::CONNECTION, "Upgrade")
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_VERSION, "13")
            // Any 16 bytes in base64 will do, since the answer to them isn't read.
            .header(header::SEC_WEBSOCKET_KEY, "YnJva2VyIGN0bCBjaGVjaw==");
        for name in DEVICE_ID_HEADERS {
            request = request.header(name, &credential.device_id);
        }
        let response = self.runtime.block_on(async { request.send().await });
        Ok(response.map_err(|error| anyhow!(describe(error)))?.status())
    }

    fn build(
        &self,
        method: Method,
        path: &str,
        credential: Option<&Credential>,
    ) -> Result<RequestBuilder> {
        let url = self.origin.join(path)?;
        let mut request = self.clients.to(&url)?.request(method, url);
        if let Some(credential) = credential {
            request = request.bearer_auth(credential.token.expose());
            if let Some(key) = &credential.secret_key {
                for name in SECRET_KEY_HEADERS {
                    request = request.header(name, key.expose());
                }
            }
        }
        Ok(request)
    }

    async fn exchange(
        &self,
        request: RequestBuilder,
        credential: Option<&Credential>,
    ) -> Result<Reply> {
        let unreachable = |error| {
            let origin = self.origin.origin().ascii_serialization();
            anyhow!(
                "can't reach {origin}: {}. See: broker ctl doctor",
                describe(error)
            )
        };
        let mut response = request.send().await.map_err(unreachable)?;
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            bytes.extend(chunk);
            ensure!(
                bytes.len() <= MAX_REPLY,
                "the backend's answer is over 4 MiB: is the URL right?"
            );
        }
        let mut text = String::from_utf8_lossy(&bytes).into_owned();
        // An error's body is printed, and a backend may quote the credential in it.
        if let Some(credential) = credential
            && !response.status().is_success()
        {
            for secret in credential.secret_key.iter().chain([&credential.token]) {
                text = text.replace(secret.expose(), "[secret]");
            }
        }
        let retry_after = response.headers().get(header::RETRY_AFTER);
        Ok(Reply {
            status: response.status(),
            retry_after: retry_after.and_then(|seconds| seconds.to_str().ok()?.parse().ok()),
            body: serde_json::from_str(&text).unwrap_or(text.into()),
        })
    }
}

impl Reply {
    pub fn is_unauthorized(&self) -> bool {
        matches!(
            self.status,
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN
        )
    }

    /// The body of a success. Any other status is an error.
    pub fn into_body(self) -> Result<Value> {
        if self.status.is_success() {
            Ok(self.body)
        } else if self.status.is_redirection() {
            bail!(
                "the backend answered with a redirect, which is never followed. Give its final URL"
            )
        } else if self.is_unauthorized() {
            Err(Unauthorized(self.describe_error()).into())
        } else {
            bail!("the backend answered {}", self.describe_error())
        }
    }

    /// The body of a success, as a `T`. serde's error is dropped, since it could quote a token.
    pub fn parse<T: DeserializeOwned>(self) -> Result<T> {
        serde_json::from_value(self.into_body()?).ok().context(
            "the backend's answer is not what the tunnel protocol describes: is the URL right?",
        )
    }

    /// The status, and the backend's message from wherever in the body it has put one.
    fn describe_error(&self) -> String {
        let message = ["error_description", "detail", "message", "error"]
            .iter()
            .find_map(|&key| self.body[key].as_str())
            .or(self.body.as_str())
            .unwrap_or_default();
        let message = printable(head(message.trim(), 300));
        format!("{} {message}", self.status.as_u16()).trim().into()
    }
}
