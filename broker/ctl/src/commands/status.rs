//! `status`. It reads a few small files and asks no process, so it is quick and needs no rights.

use std::fmt::Display;
use std::process::ExitCode;

use anyhow::Result;
use broker_disk::state::{self, Activity, ConnectionState, DaemonState, ServerState};
use broker_text::printable;
use serde::Serialize;
use serde_json::json;

use crate::credential::Credential;
use crate::device::Device;
use crate::login;
use crate::service::Manager;
use crate::terminal::{self, BAD, GOOD, ODD, paint, say, span, table};

const NOT_RUNNING: u8 = 3;

#[derive(clap::Args)]
pub struct Status {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum Service {
    None,
    User,
    Hardened,
}

/// The members of `state.json`, and what only a reader can know.
#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    state: DaemonState,
    service: Service,
    running: bool,
    healthy: bool,
    awaiting_approval: Vec<String>,
    /// Rules that the backend, though connected, has not asked for.
    not_started: Vec<String>,
    /// An account that can't read the credential's file assumes that there is a login.
    #[serde(skip)]
    lacks_login: bool,
}

impl Status {
    pub fn run(self, device: &Device) -> Result<ExitCode> {
        let report = Report::of(device);
        match self.json {
            true => report.print_json()?,
            false => report.print(),
        }
        Ok(if report.running {
            u8::from(!report.healthy)
        } else {
            NOT_RUNNING
        }
        .into())
    }
}

impl Report {
    fn of(device: &Device) -> Self {
        // In this order: a new daemon clears its predecessor's state before it shows that it is alive.
        let running = state::is_running(&device.places);
        let mut state = DaemonState::load(&device.places).unwrap_or_default();
        if !running {
            state.servers.clear();
        }
        let service = match (
            Manager::NATIVE.is_installed(device.hardened.is_some()),
            &device.hardened,
        ) {
            (false, _) => Service::None,
            (true, None) => Service::User,
            (true, Some(_)) => Service::Hardened,
        };
        let is_connected = running && state.connection_state == ConnectionState::Connected;
        let is_well =
            |server: &ServerState| server.state != Activity::Crashed && !server.awaits_approval;
        let waiting = state.servers.iter().filter(|server| server.awaits_approval);
        let rules = device
            .policy()
            .into_iter()
            .flat_map(|policy| policy.servers.into_keys());
        let is_unasked =
            |name: &String| is_connected && state.servers.iter().all(|it| it.name != *name);
        Self {
            service,
            running,
            healthy: is_connected
                && state.policy_error.is_none()
                && state.servers.iter().all(is_well),
            awaiting_approval: waiting.map(|server| server.name.clone()).collect(),
            not_started: rules.filter(is_unasked).collect(),
            lacks_login: matches!(Credential::saved(&device.places), Ok(None)),
            state,
        }
    }

    fn print_json(&self) -> Result<()> {
        let mut report = serde_json::to_value(self)?;
        if !self.running {
            (report["connection_state"], report["pid"]) = ("stopped".into(), json!(null));
        }
        for (index, server) in self.state.servers.iter().enumerate() {
            report["servers"][index]["uptime_seconds"] = json!(uptime(server));
        }
        Ok(terminal::json(&report)?)
    }

    fn print(&self) {
        match self.service {
            Service::None => fact("Service", "not installed"),
            Service::User => fact("Service", format_args!("{} (user)", Manager::NATIVE)),
            Service::Hardened => fact("Service", format_args!("{} (hardened)", Manager::NATIVE)),
        }
        if !self.running {
            let fix = match self.service {
                Service::None => "Start it with `broker ctl install` or `broker run`",
                Service::User | Service::Hardened => "See: broker ctl doctor",
            };
            if self.lacks_login {
                fact(
                    "Login",
                    format_args!("{}. {}", paint(BAD, "none"), login::advice()),
                );
            }
            return fact(
                "Daemon",
                format_args!("{}. {fix}", paint(BAD, "not running")),
            );
        }
        let state = &self.state;
        fact("Daemon", format_args!("running (pid {})", state.pid));
        fact("Connection", self.connection());
        let told = |label, text: Option<&String>| {
            text.iter().for_each(|text| fact(label, printable(text)))
        };
        told("Backend", state.backend_url.as_ref());
        told("Device", state.device_id.as_ref());
        told("Policy", state.policy_error.as_ref());
        told(
            "Last error",
            state
                .last_error
                .as_ref()
                .filter(|&error| Some(error) != state.policy_error.as_ref()),
        );
        state
            .sandbox_gaps
            .iter()
            .for_each(|gap| fact("Sandbox gap", printable(gap)));
        self.print_servers();
    }

    fn connection(&self) -> String {
        match self.state.connection_state {
            ConnectionState::Connected => paint(GOOD, "connected"),
            ConnectionState::Starting => paint(ODD, "starting"),
            ConnectionState::Reconnecting => {
                paint(ODD, "reconnecting") + ". See: broker ctl doctor"
            }
            ConnectionState::NeedsReauth if self.lacks_login => {
                format!("{}. {}", paint(BAD, "needs a login"), login::advice())
            }
            ConnectionState::NeedsReauth => paint(BAD, "needs a login") + ": see the last error",
            ConnectionState::BadSettings => {
                paint(BAD, "needs corrected settings") + ": see the last error"
            }
            ConnectionState::NeedsUpgrade => {
                paint(BAD, "needs an upgrade") + ": the backend speaks another protocol version"
            }
        }
    }

    fn print_servers(&self) {
        if self.state.servers.is_empty() && self.not_started.is_empty() {
            return fact("Servers", "none running. See: broker ctl server list");
        }
        let unasked = |name: &String| [name, "not started", "-", "-", "-", ""].map(String::from);
        say("");
        table(
            [
                "SERVER",
                "STATE",
                "UPTIME",
                "RESTARTS",
                "CONFINEMENT",
                "LAST ERROR",
            ],
            self.state
                .servers
                .iter()
                .map(row)
                .chain(self.not_started.iter().map(unasked)),
        );
        if !self.awaiting_approval.is_empty() {
            let names = printable(&self.awaiting_approval.join(", "));
            say(format_args!(
                "\n{} {names}. See: broker ctl server pending",
                paint(ODD, "Awaiting approval:")
            ));
        }
        if !self.not_started.is_empty() {
            say(format_args!(
                "\n{} the backend has not asked for {}. See why with `broker ctl server list`:\n  \
                pending or disabled  its admin has to approve it\n  \
                absent               ask for it: broker ctl server submit NAME",
                paint(ODD, "Not started:"),
                self.not_started.join(", "),
            ));
        }
    }
}

fn fact(label: &str, text: impl Display) {
    say(format_args!("{label:<12}{text}"));
}

fn uptime(server: &ServerState) -> Option<u64> {
    let started = humantime::parse_rfc3339(
        server
            .started_at
            .as_ref()
            .filter(|_| server.pid.is_some())?,
    )
    .ok()?;
    Some(started.elapsed().unwrap_or_default().as_secs())
}

fn row(server: &ServerState) -> [String; 6] {
    let activity = match server.state {
        Activity::Running => "running",
        Activity::Starting => "starting",
        Activity::Crashed if server.awaits_approval => "refused",
        Activity::Crashed => "crashed",
    };
    [
        server.name.clone(),
        activity.into(),
        uptime(server).map_or("-".into(), span),
        server.restarts.to_string(),
        server.confinement.clone().unwrap_or("-".into()),
        server.last_error.clone().unwrap_or_default(),
    ]
}
