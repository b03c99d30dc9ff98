//! The backend's REST calls. What it answers is other people's text.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use broker_policy::Rule;
use broker_text::{head, printable};
use broker_web::{Clients, describe};
use reqwest::{Method, StatusCode, header};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use url::Url;

use crate::credential::{Credential, Kind};
use crate::device::Device;

const MAX_REPLY: usize = 4 << 20;
const PAGE: usize = 200;

pub struct Backend {
    origin: Url,
    clients: Clients,
    runtime: Runtime,
}

pub struct Reply {
    pub status: StatusCode,
    pub retry_after: Option<u64>,
    /// Text that isn't JSON is a string.
    pub body: Value,
}

impl Backend {
    pub fn new(origin: Url, device: &Device) -> Result<Self> {
        let clients = Clients::adjusted(device.network()?, |client| {
            client.timeout(Duration::from_secs(30))
        });
        Ok(Self {
            origin,
            clients,
            runtime: crate::runtime()?,
        })
    }

    pub fn post(&self, path: &str, body: Value) -> Result<Reply> {
        self.call(Method::POST, path, Some(body), None)
    }

    fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
        who: Option<&Credential>,
    ) -> Result<Reply> {
        let url = self.origin.join(&format!("/api/v1/{path}"))?;
        let mut request = self.clients.to(&url)?.request(method, url);
        if let Some(body) = body {
            request = request.json(&body);
        }
        if let Some(credential) = who {
            request = request.bearer_auth(&credential.token);
            for (key, name) in credential
                .secret_key
                .iter()
                .flat_map(|key| broker_schema::SECRET_KEY_HEADERS.map(|name| (key, name)))
            {
                request = request.header(name, key);
            }
        }
        let unreachable = |error| {
            let origin = self.origin.origin().ascii_serialization();
            anyhow!(
                "can't reach {origin}: {}. See: broker ctl doctor",
                describe(error)
            )
        };
        self.runtime.block_on(async {
            let (mut response, mut bytes) =
                (request.send().await.map_err(unreachable)?, Vec::new());
            while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
                bytes.extend(chunk);
                ensure!(
                    bytes.len() <= MAX_REPLY,
                    "the backend's answer is over 4 MiB: is the URL right?"
                );
            }
            let mut text = String::from_utf8_lossy(&bytes).into_owned();
            if let Some(credential) = who.filter(|_| !response.status().is_success()) {
                for secret in credential.secret_key.iter().chain([&credential.token]) {
                    text = text.replace(secret, "[secret]");
                }
            }
            let wait = response.headers().get(header::RETRY_AFTER);
            Ok(Reply {
                status: response.status(),
                retry_after: wait.and_then(|seconds| seconds.to_str().ok()?.parse().ok()),
                body: serde_json::from_str(&text).unwrap_or(text.into()),
            })
        })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the backend refuses this device's credential ({0}). Run: broker ctl login")]
pub struct Unauthorized(String);

impl Reply {
    pub fn success(self) -> Result<Value> {
        let said = ["error_description", "detail", "message", "error"].map(|key| &self.body[key]);
        let said = said
            .into_iter()
            .chain([&self.body])
            .find_map(Value::as_str)
            .unwrap_or_default();
        let said = format!(
            "{} {}",
            self.status.as_u16(),
            printable(head(said.trim(), 300))
        );
        match self.status.as_u16() {
            200..300 => Ok(self.body),
            300..=399 => {
                bail!(
                    "the backend answered with a redirect, which is never followed. Give its final URL"
                )
            }
            401 | 403 => Err(Unauthorized(said.trim().into()).into()),
            _ => bail!("the backend answered {}", said.trim()),
        }
    }

    /// The parser's own message could quote a token.
    pub fn read<T: DeserializeOwned>(self) -> Result<T> {
        let read = serde_json::from_value(self.success()?).ok();
        read.context(
            "the backend's answer is not what the tunnel protocol describes: is the URL right?",
        )
    }
}

/// A server as the backend lists it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Listed {
    pub name: String,
    pub display_name: Option<String>,
    pub enabled: Option<bool>,
    pub tool_count: Option<u64>,
    pub transport_type: Option<String>,
    pub device_id: Option<String>,
}

#[derive(Default, Deserialize)]
pub struct Listing {
    pub items: Vec<Listed>,
    /// Those that wait for an admin, if the backend tells.
    #[serde(default)]
    pub pending: Vec<Listed>,
}

/// A backend, with this device's credential for it.
pub struct Session {
    backend: Backend,
    pub credential: Credential,
}

impl Session {
    pub fn new(credential: Credential, device: &Device) -> Result<Self> {
        Ok(Self {
            backend: Backend::new(credential.origin.clone(), device)?,
            credential,
        })
    }

    /// `None` if the device is not logged in.
    pub fn saved(device: &Device) -> Result<Option<Self>> {
        Credential::saved(&device.places)?
            .map(|credential| Self::new(credential, device))
            .transpose()
    }

    fn call(&self, method: Method, path: &str, body: Option<Value>) -> Result<Reply> {
        self.backend
            .call(method, path, body, Some(&self.credential))
    }

    /// Whether the server is approved already. Of the rule, only its command and arguments are sent.
    pub fn submit(&self, name: &str, display_name: Option<&str>, rule: &Rule) -> Result<bool> {
        let mut body = json!({"name": name, "command": rule.command, "args": rule.args});
        if let Some(display_name) = display_name {
            body["display_name"] = display_name.into();
        }
        let path = match self.credential.kind {
            Kind::Login => "client/mcp-requests",
            Kind::ApiKey => {
                body["hostname"] = self.credential.device_id.as_str().into();
                "mcp-requests"
            }
        };
        Ok(self.call(Method::POST, path, Some(body))?.success()?["auto_approved"] == true)
    }

    /// Whether the backend knew the name.
    pub fn remove(&self, name: &str) -> Result<bool> {
        let request = (self.credential.kind == Kind::Login).then_some("client/mcp-requests");
        for collection in request.into_iter().chain(["servers"]) {
            let reply = self.call(Method::DELETE, &format!("{collection}/{name}"), None)?;
            let is_for_admins = request.is_some()
                && collection == "servers"
                && [401, 403].contains(&reply.status.as_u16());
            ensure!(
                !is_for_admins,
                "only the backend's admin can remove an approved server there"
            );
            if reply.status != StatusCode::NOT_FOUND {
                return reply.success().map(|_| true);
            }
        }
        Ok(false)
    }

    pub fn list(&self) -> Result<Listing> {
        if self.credential.kind == Kind::Login {
            return self.call(Method::GET, "client/servers", None)?.read();
        }
        let is_ours = |item: &Listed| {
            item.transport_type.as_deref() == Some("stdio_tunnel")
                && item.device_id.as_ref() == Some(&self.credential.device_id)
        };
        let mut all = Listing::default();
        for page in 1..=50 {
            let Listing { items, pending } = self
                .call(
                    Method::GET,
                    &format!("servers?page={page}&per_page={PAGE}"),
                    None,
                )?
                .read()?;
            let is_last = items.len() < PAGE;
            all.items.extend(items.into_iter().filter(is_ours));
            all.pending = pending;
            if is_last {
                break;
            }
        }
        Ok(all)
    }

    pub fn revoke(&self) -> Result<()> {
        let reply = self.call(Method::POST, "auth/device/revoke", None)?;
        if reply.status != StatusCode::UNAUTHORIZED {
            reply.success()?;
        }
        Ok(())
    }
}
