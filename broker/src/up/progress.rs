//! Following the servers' start through the gateway, as a client would see it. Reports go to
//! stderr.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use broker_ctl::local::{ServerState, ServerStatus, Status};
use broker_ctl::rules::host_arguments;
use broker_ctl::system;
use broker_gateway::local::DEVICE;
use broker_policy::TemporaryRule;
use broker_text::{Secret, printable};

use super::args::Args;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// A server whose lists are stored is ready sooner than this, and is not started at all.
const QUIET_START: Duration = Duration::from_millis(200);
const REMINDER_INTERVAL: Duration = Duration::from_secs(10);
/// After this long, we stop waiting for the servers from the policy, so that one slow server
/// doesn't keep the user from the others. The command line's server is waited for however long it
/// takes.
const START_TIMEOUT: Duration = Duration::from_secs(60);

/// What the user has last been told about a server.
#[derive(PartialEq)]
enum Reported {
    Nothing,
    Starting,
    /// That it is ready, or why it is not running. Nothing more is said about it.
    Outcome,
}

pub struct Progress {
    runtime: tokio::runtime::Runtime,
    request: reqwest::RequestBuilder,
    command_server: Option<CommandServer>,
    began: Instant,
    last_reminder: Instant,
    reported: BTreeMap<String, Reported>,
    /// What this system lacks for the sandbox. It is looked for once a server has failed.
    shortfall: OnceCell<Option<anyhow::Error>>,
}

impl Progress {
    pub fn new(
        origin: &str,
        token: &Secret,
        command_server: Option<CommandServer>,
    ) -> Result<Self> {
        let url = format!("{origin}/api/v1/status").parse()?;
        let clients = broker_web::Clients::new(Default::default());
        let request = clients
            .to(&url)?
            .get(url)
            .bearer_auth(token.expose())
            .timeout(REQUEST_TIMEOUT);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        Ok(Self {
            runtime,
            request,
            command_server,
            began: Instant::now(),
            last_reminder: Instant::now(),
            reported: BTreeMap::new(),
            shortfall: OnceCell::new(),
        })
    }

    /// Asks the gateway once, and reports what is new. Returns true once there is no more to wait
    /// for, and an error if the command line's server can't run.
    pub fn poll(&mut self) -> Result<bool> {
        let Some(status) = self.runtime.block_on(self.fetch_status()) else {
            return Ok(false);
        };
        for server in status.servers {
            if server.device == DEVICE {
                self.report(server)?;
            }
        }
        let starting = self.still_starting();
        if starting.is_empty() {
            return Ok(true);
        }
        if self.last_reminder.elapsed() > REMINDER_INTERVAL {
            self.last_reminder = Instant::now();
            let names = starting.join(", ");
            let seconds = self.began.elapsed().as_secs();
            eprintln!(
                "Still waiting for {names} ({seconds} s). A first download can take a minute."
            );
        }
        if let Some(server) = &self.command_server
            && starting.contains(&server.name)
        {
            return Ok(false);
        }
        Ok(self.began.elapsed() > START_TIMEOUT)
    }

    fn report(&mut self, server: ServerStatus) -> Result<()> {
        let name = printable(&server.name);
        let reported = self
            .reported
            .entry(name.clone())
            .or_insert(Reported::Nothing);
        if *reported == Reported::Nothing && self.began.elapsed() > QUIET_START {
            eprintln!("Starting {name}...");
            *reported = Reported::Starting;
        }
        let outcome = match server.state {
            ServerState::Offline | ServerState::Starting => return Ok(()),
            ServerState::Ready => format!("is ready, with {} tools.", server.tools.unwrap_or(0)),
            ServerState::Failed | ServerState::Refused => {
                let error = server.error.unwrap_or_default();
                let lines: Vec<_> = error.lines().map(printable).collect();
                let mut error = lines.join("\n  ");
                // The cause may be the system, which only we are in a position to advise on.
                if let Some(shortfall) =
                    self.shortfall.get_or_init(|| system::check_sandbox().err())
                {
                    error += &format!("\n  {}", printable(&shortfall.to_string()));
                }
                if let Some(server) = &self.command_server
                    && server.name == name
                {
                    bail!(server.reword_advice(&error));
                }
                format!("is not running: {error}")
            }
        };
        if self.reported[&name] != Reported::Outcome {
            eprintln!("{name} {outcome}");
            self.reported.insert(name, Reported::Outcome);
        }
        Ok(())
    }

    fn still_starting(&self) -> Vec<String> {
        self.reported
            .iter()
            .filter(|(_, reported)| **reported != Reported::Outcome)
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// `None` on any failure. The caller asks again, and notices by itself if the gateway has
    /// ended.
    async fn fetch_status(&self) -> Option<Status> {
        let response = self.request.try_clone()?.send().await.ok()?;
        let body = response.bytes().await.ok()?;
        serde_json::from_slice(&body).ok()
    }
}

/// The server that was given on the command line.
pub struct CommandServer {
    name: String,
    /// The hosts that it has without any `--host`, as options. The first `--host` takes their
    /// place, so advice to give one must repeat them.
    unnamed_hosts: String,
}

impl CommandServer {
    pub fn new(temporary: &TemporaryRule, args: &Args) -> Self {
        let has_unnamed = temporary.rule.network.is_none() && !args.grants.names_hosts();
        Self {
            name: temporary.name.clone(),
            unnamed_hosts: match has_unnamed {
                true => host_arguments(&temporary.rule.listed_hosts()),
                false => String::new(),
            },
        }
    }

    /// The daemon advises `broker ctl server grant` when a sandbox denies something. That command
    /// edits policy.toml, where this server has no rule. `broker up` has the same options, so the
    /// advice is reworded. Only the message depends on this text, and no decision does.
    fn reword_advice(&self, error: &str) -> String {
        let command = format!("run on the device: broker ctl server grant {} ", self.name);
        let with_hosts = format!("give broker up the options{} --host ", self.unnamed_hosts);
        error
            .replace(&format!("{command}--host "), &with_hosts)
            .replace(&command, "give broker up the option ")
    }
}
