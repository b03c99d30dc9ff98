//! The REST calls that a logged-in device makes.

use anyhow::{Result, ensure};
use broker_policy::Rule;
use broker_text::withheld;
use reqwest::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::catalog::{Catalog, CatalogEntry};
use super::credential::{Credential, CredentialKind};
use super::http::{HttpClient, Reply};
use super::status::{ServerStatus, Status};
use crate::installation::Installation;
use crate::rules::outline;

const PAGE_SIZE: usize = 200;
const MAX_PAGES: usize = 50;

/// A server as the backend lists it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ListedServer {
    pub name: String,
    pub display_name: Option<String>,
    pub enabled: Option<bool>,
    pub tool_count: Option<u64>,
    pub transport_type: Option<String>,
    pub device_id: Option<String>,
}

/// The servers that the backend has for this device.
#[derive(Default, Deserialize)]
pub struct Listing {
    pub items: Vec<ListedServer>,
    /// Those that wait for an admin. Not every backend lists them.
    #[serde(default)]
    pub pending: Vec<ListedServer>,
}

/// What came of asking the backend for a server.
pub enum Submission {
    Approved,
    AwaitsAdmin,
}

/// A backend, with this device's credential for it.
pub struct Api {
    http: HttpClient,
    credential: Credential,
}

impl Api {
    pub fn new(credential: Credential, installation: &Installation) -> Result<Self> {
        let http = HttpClient::new(credential.origin.clone(), installation.network()?)?;
        Ok(Self { http, credential })
    }

    /// `None` if the device is not logged in.
    pub fn with_saved_login(installation: &Installation) -> Result<Option<Self>> {
        Credential::saved(&installation.places)?
            .map(|credential| Self::new(credential, installation))
            .transpose()
    }

    /// Asks for a server. Of the rule, only its program and the outline of its arguments are sent.
    pub fn submit(
        &self,
        name: &str,
        display_name: Option<&str>,
        rule: &Rule,
    ) -> Result<Submission> {
        let mut body = json!({"name": name, "command": rule.program(), "args": outline(rule)});
        if let Some(display_name) = display_name {
            body["display_name"] = display_name.into();
        }
        self.send_request(body)
    }

    /// Asks for a server whose rule was made from `entry`. The backend knows the entry's arguments, so only
    /// those that differ on this device are withheld.
    pub fn submit_from_catalog(
        &self,
        name: &str,
        rule: &Rule,
        entry: &CatalogEntry,
    ) -> Result<Submission> {
        let mut args = rule.requested_args();
        for (index, arg) in args.iter_mut().enumerate() {
            if entry.args.get(index) != Some(arg) {
                *arg = withheld::marker(index);
            }
        }
        self.send_request(json!({
            "name": name,
            "command": rule.program(),
            "args": args,
            "catalog": {"name": entry.name, "version": entry.version},
        }))
    }

    pub fn catalog(&self) -> Result<Vec<CatalogEntry>> {
        let reply = self.request(Method::GET, "catalog", None)?;
        ensure!(
            reply.status != StatusCode::NOT_FOUND,
            "this backend has no catalog"
        );
        Ok(reply.parse::<Catalog>()?.entries)
    }

    fn send_request(&self, mut body: Value) -> Result<Submission> {
        let path = match self.credential.kind {
            CredentialKind::Login => "client/mcp-requests",
            CredentialKind::ApiKey => {
                body["hostname"] = self.credential.device_id.as_str().into();
                "mcp-requests"
            }
        };
        let answer = self.request(Method::POST, path, Some(body))?.into_body()?;
        Ok(if answer["auto_approved"] == true {
            Submission::Approved
        } else {
            Submission::AwaitsAdmin
        })
    }

    /// Withdraws the request for a server, or removes the server. Returns whether there was either.
    pub fn remove(&self, name: &str) -> Result<bool> {
        let delete =
            |collection| self.request(Method::DELETE, &format!("{collection}/{name}"), None);
        let is_login = self.credential.kind == CredentialKind::Login;
        if is_login && was_found(delete("client/mcp-requests")?)? {
            return Ok(true);
        }
        let reply = delete("servers")?;
        ensure!(
            !(is_login && reply.is_unauthorized()),
            "only the backend's admin can remove an approved server there"
        );
        was_found(reply)
    }

    pub fn list(&self) -> Result<Listing> {
        if self.credential.kind == CredentialKind::Login {
            return self.request(Method::GET, "client/servers", None)?.parse();
        }
        // An API key is not tied to a device, so it lists other devices' servers too.
        let is_ours = |server: &ListedServer| {
            server.transport_type.as_deref() == Some("stdio_tunnel")
                && server.device_id.as_ref() == Some(&self.credential.device_id)
        };
        let mut all = Listing::default();
        for page in 1..=MAX_PAGES {
            let path = format!("servers?page={page}&per_page={PAGE_SIZE}");
            let Listing { items, pending } = self.request(Method::GET, &path, None)?.parse()?;
            let is_last = items.len() < PAGE_SIZE;
            all.items.extend(items.into_iter().filter(is_ours));
            all.pending = pending;
            if is_last {
                break;
            }
        }
        Ok(all)
    }

    /// Only our own gateway has this, and only for a client's token.
    pub fn statuses(&self) -> Result<Vec<ServerStatus>> {
        let status: Status = self.request(Method::GET, "status", None)?.parse()?;
        Ok(status.servers)
    }

    /// Opens the tunnel's WebSocket, and closes it again before any hello.
    pub fn try_upgrade(&self) -> Result<()> {
        let status = self.http.upgrade(&self.credential)?;
        ensure!(
            status == StatusCode::SWITCHING_PROTOCOLS,
            "the request for a WebSocket got {status}. A proxy or firewall on the way must let the Upgrade header through"
        );
        Ok(())
    }

    /// Has the backend revoke the credential. If it doesn't know the credential, that is done.
    pub fn revoke(&self) -> Result<()> {
        let reply = self.request(Method::POST, "auth/device/revoke", None)?;
        if reply.status != StatusCode::UNAUTHORIZED {
            reply.into_body()?;
        }
        Ok(())
    }

    fn request(&self, method: Method, path: &str, body: Option<Value>) -> Result<Reply> {
        self.http
            .request(method, path, body, Some(&self.credential))
    }
}

/// True for a success and false for a 404. Any other status is an error.
fn was_found(reply: Reply) -> Result<bool> {
    if reply.status == StatusCode::NOT_FOUND {
        return Ok(false);
    }
    reply.into_body()?;
    Ok(true)
}
