//! `login` and `logout`.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use broker_dial::login::{hostname, origin};
use broker_disk::Config;
use broker_text::printable;
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use crate::backend::{Backend, Session, Unauthorized};
use crate::credential::{self, Credential, Kind};
use crate::device::Device;
use crate::terminal::{self, GOOD, paint, say, warn};
use crate::typed;

/// Backends know the daemon by this name.
const CLIENT_ID: &str = "stdiod";
const SCOPES: [&str; 4] = [
    "tunnel:connect",
    "mcp_requests:create",
    "mcp_requests:read",
    "servers:self:read",
];

#[derive(clap::Args)]
pub struct Login {
    /// The backend's origin, such as https://gateway.example.com [default: the last one used]
    #[arg(long, value_name = "URL", env = "BROKER_BACKEND_URL")]
    backend: Option<String>,
    /// Print the address to confirm the login at, without starting a browser
    #[arg(long)]
    no_open: bool,
    /// Use this key instead of a browser. `-` reads it from a prompt or stdin, out of the process list
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    api_key: Option<String>,
    /// With --api-key: the device that the key is for [default: the hostname]
    #[arg(long, value_name = "ID")]
    device_id: Option<String>,
    /// How the backend shows this device [default: the hostname]
    #[arg(long, value_name = "LABEL", alias = "label")]
    device_label: Option<String>,
}

#[derive(Deserialize)]
struct Code {
    device_code: String,
    user_code: String,
    verification_uri: String,
    verification_uri_complete: Option<String>,
    expires_in: u64,
    interval: Option<u64>,
}

#[derive(Deserialize)]
struct Token {
    access_token: String,
    token_type: String,
    client_installation_id: String,
    device_id: String,
    #[serde(default)]
    scope: Value,
    #[serde(default)]
    user_id: Value,
    #[serde(default)]
    org_id: Value,
}

impl Login {
    pub fn run(self, device: &Device) -> Result<()> {
        let old = credential::load(&device.places.credential())?;
        let backend = self.backend.as_deref().or(old.backend_url.as_deref());
        let backend = origin(backend.context("name the backend: broker ctl login --backend URL")?)?;
        let mut new = credential::carried_to(&old, &backend);
        new.device_label = self.device_label.clone().or(new.device_label);
        match &self.api_key {
            Some(key) => self.with_key(key, &mut new, device)?,
            None => self.with_browser(&Backend::new(backend.parse()?, device)?, &mut new)?,
        }
        let Credential { device_id, .. } =
            Credential::of(&new)?.context("the credential is empty")?;
        credential::save(&new, &device.places)?;
        say(format_args!(
            "{} to {backend} as the device {}.",
            paint(GOOD, "Logged in"),
            printable(&device_id)
        ));
        if !broker_disk::state::is_running(&device.places) {
            say(
                "Start the daemon with `broker ctl install`, or with `broker run` in this terminal.",
            );
        }
        Ok(())
    }

    fn with_key(&self, key: &str, new: &mut Config, device: &Device) -> Result<()> {
        let key = if key == "-" {
            terminal::read_secret("API key")?
        } else {
            key.into()
        };
        new.api_key = Some(key.trim().into());
        new.client_installation_id = None;
        new.device_id = self.device_id.clone().or(new.device_id.take());
        match Session::new(Credential::of(new)?.context("the key is empty")?, device)?.list() {
            Err(error) if error.is::<Unauthorized>() => {
                bail!("the backend refuses this key, so it was not saved")
            }
            // A machine may be set up before its backend can be reached.
            Err(error) => warn(format_args!("the key could not be checked: {error:#}")),
            Ok(_) => {}
        }
        Ok(())
    }

    fn with_browser(&self, backend: &Backend, new: &mut Config) -> Result<()> {
        let random: [u8; 32] = ring::rand::generate(&ring::rand::SystemRandom::new())
            .ok()
            .context("no randomness")?
            .expose();
        let verifier = BASE64_URL_SAFE_NO_PAD.encode(random);
        let mut request = json!({
            "client_id": CLIENT_ID,
            "scope": SCOPES,
            "code_challenge": BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes())),
            "code_challenge_method": "S256",
            "device_label": new.device_label.as_ref().or(self.device_id.as_ref()).cloned().unwrap_or_else(hostname),
            "platform": std::env::consts::OS,
            "client_version": env!("CARGO_PKG_VERSION"),
        });
        if let Some(installation) = &new.client_installation_id {
            request["client_installation_id"] = installation.as_str().into();
        }
        let code: Code = backend.post("auth/device/code", request)?.read()?;

        let page = Url::parse(
            code.verification_uri_complete
                .as_ref()
                .unwrap_or(&code.verification_uri),
        );
        let page = page.ok().filter(broker_web::is_secure);
        let page =
            page.context("the backend's login page is not an https address, so it was not opened")?;
        say(format_args!(
            "Confirm the code {} at {page}",
            printable(&code.user_code)
        ));
        // Under sudo the browser would run as root.
        if !self.no_open && typed::sudo_caller().is_none() {
            broker_web::browser::open(&page).unwrap_or_else(warn);
        }

        let token = poll(backend, &code, &verifier)?;
        ensure!(
            token.token_type.eq_ignore_ascii_case("bearer"),
            "the backend's token is not a bearer token"
        );
        let text = |value: &Value| {
            value
                .as_str()
                .map(String::from)
                .or(value.as_number().map(ToString::to_string))
        };
        let scopes = token
            .scope
            .as_array()
            .into_iter()
            .flatten()
            .chain([&token.scope])
            .filter_map(Value::as_str);
        new.scopes = scopes
            .flat_map(str::split_whitespace)
            .map(String::from)
            .collect();
        (new.authenticated_user_id, new.authenticated_org_id) =
            (text(&token.user_id), text(&token.org_id));
        new.client_access_token = Some(token.access_token.into());
        new.client_installation_id = Some(token.client_installation_id);
        new.device_id = Some(token.device_id);
        Ok(())
    }
}

fn poll(backend: &Backend, code: &Code, verifier: &str) -> Result<Token> {
    let deadline = Instant::now() + Duration::from_secs(code.expires_in.min(3600));
    let mut interval = code.interval.unwrap_or(5).clamp(1, 60);
    let (mut wait, mut trouble) = (interval, None);
    while Duration::from_secs(wait) < deadline.saturating_duration_since(Instant::now()) {
        thread::sleep(Duration::from_secs(wait));
        wait = interval;
        let request = json!({"client_id": CLIENT_ID, "device_code": code.device_code, "code_verifier": verifier});
        // The user may be halfway through the page, so a passing fault doesn't end the login.
        let reply = match backend.post("auth/device/token", request) {
            Ok(reply) if !reply.status.is_server_error() => reply,
            failed => {
                trouble = failed.and_then(|reply| reply.success()).err();
                continue;
            }
        };
        trouble = None;
        match (reply.status.as_u16(), reply.body["error"].as_str()) {
            (429, _) => wait = reply.retry_after.unwrap_or(interval + 5).max(interval),
            (_, Some("authorization_pending")) => {}
            (_, Some("slow_down")) => (interval, wait) = (interval + 5, interval + 5),
            (_, Some("access_denied")) => bail!("the login was denied"),
            (_, Some("expired_token")) => break,
            _ => return reply.read(),
        }
    }
    Err(trouble
        .unwrap_or_else(|| anyhow::anyhow!("the code expired unconfirmed. Run: broker ctl login")))
}

/// What to do on a device that has no login.
pub fn advice() -> &'static str {
    match typed::home().is_some_and(|home| crate::import::stdiod_settings(&home).next().is_some()) {
        true => "To take over stdiod's login, run: broker ctl import",
        false => "Run: broker ctl login --backend URL",
    }
}

/// The credential is gone from the device before the backend is asked anything.
pub fn logout(device: &Device) -> Result<()> {
    let old = credential::load(&device.places.credential())?;
    if credential::logged_out(&old) == old {
        say("Not logged in.");
        return Ok(());
    }
    credential::save(&credential::logged_out(&old), &device.places)?;
    say("Logged out.");
    let revoke = || match Credential::of(&old)? {
        Some(credential) if credential.kind == Kind::Login => {
            Session::new(credential, device)?.revoke()
        }
        _ => Ok(()),
    };
    revoke().unwrap_or_else(|error| {
        warn(format_args!(
            "the backend has not revoked the credential: {error:#}"
        ))
    });
    Ok(())
}
