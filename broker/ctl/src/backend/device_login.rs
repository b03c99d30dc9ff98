//! Logging in with a browser: OAuth's device flow (RFC 8628), with PKCE (RFC 7636).

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use broker_disk::Config;
use broker_text::Secret;
use reqwest::{Method, StatusCode};
use ring::digest::{SHA256, digest};
use ring::rand::{SecureRandom, SystemRandom};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::http::{HttpClient, Reply};

/// Backends know the daemon by this name.
const CLIENT_ID: &str = "stdiod";
const SCOPES: [&str; 4] = [
    "tunnel:connect",
    "mcp_requests:create",
    "mcp_requests:read",
    "servers:self:read",
];
/// RFC 8628's default for the seconds between polls, and what it adds when told to slow down.
const POLL_STEP: u64 = 5;

/// A login that the user has yet to confirm.
pub struct PendingLogin {
    http: HttpClient,
    code: DeviceCode,
    verifier: Secret,
}

#[derive(Deserialize)]
struct DeviceCode {
    device_code: Secret,
    user_code: String,
    verification_uri: String,
    verification_uri_complete: Option<String>,
    expires_in: u64,
    interval: Option<u64>,
}

/// What the backend issues for a confirmed login.
#[derive(Deserialize)]
pub struct Token {
    access_token: Secret,
    token_type: String,
    client_installation_id: String,
    device_id: String,
    /// A string of words, or a list of such strings.
    #[serde(default)]
    scope: Value,
    /// This and `org_id` are strings or numbers.
    #[serde(default)]
    user_id: Value,
    #[serde(default)]
    org_id: Value,
}

impl PendingLogin {
    /// Asks for a code. With the `installation_id` of an earlier login, the backend knows the device.
    pub fn start(
        http: HttpClient,
        device_label: &str,
        installation_id: Option<&str>,
    ) -> Result<Self> {
        let mut random = [0; 32];
        SystemRandom::new()
            .fill(&mut random)
            .ok()
            .context("no randomness")?;
        let verifier = BASE64_URL_SAFE_NO_PAD.encode(random);
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes()));
        let mut request = json!({
            "client_id": CLIENT_ID,
            "scope": SCOPES,
            "code_challenge": challenge,
            "code_challenge_method": "S256",
            "device_label": device_label,
            "platform": std::env::consts::OS,
            "client_version": env!("CARGO_PKG_VERSION"),
        });
        if let Some(id) = installation_id {
            request["client_installation_id"] = id.into();
        }
        let code = http
            .request(Method::POST, "auth/device/code", Some(request), None)?
            .parse()?;
        Ok(Self {
            http,
            code,
            verifier: verifier.into(),
        })
    }

    /// The code that the user should see on the page.
    pub fn user_code(&self) -> &str {
        &self.code.user_code
    }

    /// Where the user confirms the login.
    pub fn page(&self) -> Result<Url> {
        let complete = self.code.verification_uri_complete.as_ref();
        Url::parse(complete.unwrap_or(&self.code.verification_uri))
            .ok()
            .filter(broker_web::is_secure)
            .context("the backend's login page is not an https address, so it was not opened")
    }

    /// Polls until the user has confirmed or denied the login, or the code has expired.
    pub fn wait(self) -> Result<Token> {
        let deadline = Instant::now() + Duration::from_secs(self.code.expires_in.min(3600));
        let mut interval = self.code.interval.unwrap_or(POLL_STEP).clamp(1, 60);
        let mut next_wait = interval;
        let mut last_error = None;
        while Duration::from_secs(next_wait) < deadline.saturating_duration_since(Instant::now()) {
            thread::sleep(Duration::from_secs(next_wait));
            next_wait = interval;
            // The user may be halfway through the page, so a passing fault doesn't end the login.
            let reply = match self.poll() {
                Ok(reply) if !reply.status.is_server_error() => reply,
                failed => {
                    last_error = failed.and_then(Reply::into_body).err();
                    continue;
                }
            };
            last_error = None;
            if reply.status == StatusCode::TOO_MANY_REQUESTS {
                next_wait = reply
                    .retry_after
                    .unwrap_or(interval + POLL_STEP)
                    .max(interval);
                continue;
            }
            match reply.body["error"].as_str() {
                Some("authorization_pending") => {}
                Some("slow_down") => {
                    interval += POLL_STEP;
                    next_wait = interval;
                }
                Some("access_denied") => bail!("the login was denied"),
                Some("expired_token") => break,
                _ => return Token::of(reply),
            }
        }
        Err(last_error
            .unwrap_or_else(|| anyhow!("the code expired unconfirmed. Run: broker ctl login")))
    }

    fn poll(&self) -> Result<Reply> {
        let request = json!({
            "client_id": CLIENT_ID,
            "device_code": self.code.device_code.expose(),
            "code_verifier": self.verifier.expose(),
        });
        self.http
            .request(Method::POST, "auth/device/token", Some(request), None)
    }
}

impl Token {
    fn of(reply: Reply) -> Result<Self> {
        let token: Self = reply.parse()?;
        ensure!(
            token.token_type.eq_ignore_ascii_case("bearer"),
            "the backend's token is not a bearer token"
        );
        Ok(token)
    }

    pub fn store_in(self, config: &mut Config) {
        let scopes = match self.scope {
            Value::Array(list) => list,
            single => vec![single],
        };
        config.scopes = scopes
            .iter()
            .filter_map(Value::as_str)
            .flat_map(str::split_whitespace)
            .map(String::from)
            .collect();
        config.authenticated_user_id = id_as_text(self.user_id);
        config.authenticated_org_id = id_as_text(self.org_id);
        config.client_access_token = Some(self.access_token);
        config.client_installation_id = Some(self.client_installation_id);
        config.device_id = Some(self.device_id);
    }
}

fn id_as_text(id: Value) -> Option<String> {
    match id {
        Value::String(text) => Some(text),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}
