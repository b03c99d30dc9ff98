//! What `broker up` tells its user. Progress goes to stderr, and what to paste to stdout.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use broker_disk::Places;
use broker_text::printable;
use serde::Deserialize;
use serde_json::json;

const REMINDER: Duration = Duration::from_secs(10);
/// After this long, a server from the policy no longer holds back the others.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
struct Status {
    servers: Vec<Server>,
}

#[derive(Deserialize)]
struct Server {
    name: String,
    device: String,
    state: String,
    error: Option<String>,
    tools: Option<u64>,
}

/// Follows the servers' start through the gateway, as a client would see it.
pub struct Progress {
    runtime: tokio::runtime::Runtime,
    request: reqwest::RequestBuilder,
    guest: Option<String>,
    began: Instant,
    reminded: Instant,
    /// Each server seen so far, and whether its outcome has been told.
    told: BTreeMap<String, bool>,
}

impl Progress {
    pub fn new(origin: &str, token: &str, guest: Option<String>) -> Result<Self> {
        let url = format!("{origin}/api/v1/status").parse()?;
        let clients = broker_web::Clients::new(Default::default());
        let request = clients
            .to(&url)?
            .get(url)
            .bearer_auth(token)
            .timeout(Duration::from_secs(2));
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        Ok(Self {
            runtime,
            request,
            guest,
            began: Instant::now(),
            reminded: Instant::now(),
            told: BTreeMap::new(),
        })
    }

    /// Tells what is new. True once there is no more to wait for.
    pub fn look(&mut self) -> Result<bool> {
        let Some(status) = self.runtime.block_on(self.fetch()) else {
            return Ok(false);
        };
        for Server {
            name,
            state,
            error,
            tools,
            ..
        } in status
            .servers
            .into_iter()
            .filter(|server| server.device == super::DEVICE)
        {
            let name = printable(&name);
            let told = self.told.entry(name.clone()).or_insert_with(|| {
                eprintln!("Starting {name}...");
                false
            });
            let why = error
                .unwrap_or_default()
                .lines()
                .map(printable)
                .collect::<Vec<_>>()
                .join("\n  ");
            match state.as_str() {
                "ready" if !*told => {
                    eprintln!("{name} is ready, with {} tools.", tools.unwrap_or(0))
                }
                "failed" | "refused" if self.guest.as_ref() == Some(&name) => {
                    bail!(
                        "{}",
                        why.replace(
                            &format!("run on the device: broker ctl server grant {name} "),
                            "give broker up the option "
                        )
                    )
                }
                "failed" | "refused" if !*told => eprintln!("{name} is not running: {why}"),
                _ => continue,
            }
            *told = true;
        }
        let waiting: Vec<_> = self
            .told
            .iter()
            .filter(|(_, told)| !**told)
            .map(|(name, _)| name.as_str())
            .collect();
        if !waiting.is_empty() && self.reminded.elapsed() > REMINDER {
            self.reminded = Instant::now();
            let seconds = self.began.elapsed().as_secs();
            eprintln!(
                "Still waiting for {} ({seconds} s). A first download can take a minute.",
                waiting.join(", ")
            );
        }
        Ok(waiting.is_empty()
            || self.began.elapsed() > PATIENCE
                && self
                    .guest
                    .as_deref()
                    .is_none_or(|guest| !waiting.contains(&guest)))
    }

    async fn fetch(&self) -> Option<Status> {
        serde_json::from_slice(
            &self
                .request
                .try_clone()?
                .send()
                .await
                .ok()?
                .bytes()
                .await
                .ok()?,
        )
        .ok()
    }
}

pub fn ready(origin: &str, token: &str, places: &Places, as_json: bool) -> Result<()> {
    let (url, mut stdout) = (format!("{origin}/mcp"), std::io::stdout());
    if as_json {
        return Ok(writeln!(stdout, "{}", json!({"url": url, "token": token}))?);
    }
    let headers = json!({"Authorization": format!("Bearer {token}")});
    let cursor = json!({"mcpServers": {"broker": {"url": url, "headers": headers}}});
    let code = json!({"servers": {"broker": {"type": "http", "url": url, "headers": headers}}});
    let (logs, link) = (
        places.logs.display(),
        broker_gateway::local::sign_in_link(&places.gateway())?,
    );
    Ok(writeln!(
        stdout,
        "
  URL        {url}
  Token      {token}
  Dashboard  {origin}{link}

Claude Code:
  claude mcp add --transport http broker {url} --header \"Authorization: Bearer {token}\"

Cursor, in ~/.cursor/mcp.json:
  {cursor}

VS Code, in .vscode/mcp.json:
  {code}

Logs are in {logs}. Ctrl-C stops everything."
    )?)
}
