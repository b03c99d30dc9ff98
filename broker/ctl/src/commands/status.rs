//! `status`. It reads a few small files and asks no process, so it is quick and needs no rights.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::process::ExitCode;

use anyhow::Result;
use broker_disk::remote::Need;
use broker_disk::state::{self, Activity, ConnectionState, DaemonState, ServerState};
use broker_disk::{Denial, Places, log};
use broker_text::printable;
use serde::Serialize;
use serde_json::{Value, json};

use super::login;
use crate::backend::Credential;
use crate::installation::Installation;
use crate::local::Local;
use crate::rules::{denials, logins};
use crate::service::{Manager, Scope};
use crate::terminal::{self, BAD, GOOD, WARNING, duration, paint, say, table};

/// The exit code that init scripts use for a stopped service.
const NOT_RUNNING: u8 = 3;
/// How many of each server's latest denials are shown.
const SHOWN_DENIALS: usize = 5;

#[derive(clap::Args)]
pub struct Status {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum ServiceKind {
    None,
    User,
    Hardened,
}

/// What `status --json` prints: the members of `state.json`, and what the daemon can't say of itself.
#[derive(Serialize)]
struct StatusReport {
    #[serde(flatten)]
    state: DaemonState,
    service: ServiceKind,
    /// Where clients connect. Only the report of `broker up` has one.
    url: Option<String>,
    running: bool,
    healthy: bool,
    awaiting_approval: Vec<String>,
    /// Rules that the backend, though connected, has not asked for.
    not_started: Vec<String>,
    /// By server. An ordinary account can't read those of a hardened install.
    denied: BTreeMap<String, Vec<Denial>>,
    /// The remote servers that wait for their owner. Empty for an ordinary account when hardened.
    needs: BTreeMap<String, Need>,
    /// False if the credential's file can't be read, as by an ordinary account when hardened.
    #[serde(skip)]
    lacks_login: bool,
}

impl Status {
    pub fn run(self, installation: &Installation) -> Result<ExitCode> {
        let local = Local::of(installation);
        let mut reports = Vec::new();
        if !local.is_alone() {
            reports.push(StatusReport::of_backends_daemon(installation));
        }
        if local.is_in_use() {
            reports.push(StatusReport::of_local_daemon(&local, installation)?);
        }
        if self.json {
            print_json(&reports)?;
        } else if let [for_backend, local] = &reports[..] {
            say("For the backend:");
            for_backend.print();
            say("\nFor this machine's clients:");
            local.print();
        } else {
            reports[0].print();
        }
        // Both daemons run the same rules, with the same logins.
        if !self.json {
            reports[0].print_needs();
        }
        Ok(if !reports.iter().any(|report| report.running) {
            NOT_RUNNING.into()
        } else if reports.iter().all(|report| report.healthy) {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }
}

/// The first report, with that of `broker up` as its member `local`.
fn print_json(reports: &[StatusReport]) -> Result<()> {
    let mut json = reports[0].to_json()?;
    json["local"] = Value::Null;
    if let Some(local) = reports.iter().find(|report| report.url.is_some()) {
        json["url"] = json!(local.url);
        json["local"] = local.to_json()?;
    }
    Ok(terminal::print_json(&json)?)
}

impl StatusReport {
    fn of_backends_daemon(installation: &Installation) -> Self {
        let service = match installation.scope() {
            _ if !installation.has_services() => ServiceKind::None,
            Scope::User => ServiceKind::User,
            Scope::System => ServiceKind::Hardened,
        };
        Self {
            service,
            lacks_login: matches!(Credential::saved(&installation.places), Ok(None)),
            ..Self::of(&installation.places, installation)
        }
    }

    fn of_local_daemon(local: &Local, installation: &Installation) -> Result<Self> {
        let mut report = Self::of(&local.places, installation);
        report.url = Some(local.url()?);
        if local.has_service() {
            report.service = ServiceKind::User;
        }
        Ok(report)
    }

    /// What is the same for both daemons. `places` are the files of one.
    fn of(places: &Places, installation: &Installation) -> Self {
        // A new daemon clears its predecessor's state before it shows that it is running. Asking in
        // this order therefore never pairs a running daemon with an old state.
        let running = state::is_running(places);
        let mut state = DaemonState::load(places).unwrap_or_default();
        if !running {
            state.servers.clear();
            state.stopping.clear();
            state.log_error = None;
        }
        // The daemon learns of a fault only when it next writes. Hardened, the logs aren't ours.
        if installation.hardened.is_none() && state.log_error.is_none() {
            let logs = [
                places.audit_log(),
                places.changes_log(),
                places.calls_log(),
                places.daemon_log(),
            ];
            state.log_error = logs.iter().find_map(|path| log::probe(path));
        }
        let is_connected = running && state.connection_state == ConnectionState::Connected;
        let is_well = |server: &ServerState| {
            server.disabled || (server.state != Activity::Crashed && !server.awaits_approval)
        };
        let waiting = state.servers.iter().filter(|server| server.awaits_approval);
        let rules = installation
            .policy()
            .into_iter()
            .flat_map(|policy| policy.servers)
            .filter_map(|(name, rule)| rule.is_enabled().then_some(name));
        let is_unasked =
            |name: &String| is_connected && state.servers.iter().all(|it| it.name != *name);
        let needs = logins::needs(installation).unwrap_or_default();
        Self {
            service: ServiceKind::None,
            url: None,
            running,
            healthy: is_connected
                && state.policy_error.is_none()
                && state.log_error.is_none()
                && needs.is_empty()
                && state.servers.iter().all(is_well),
            awaiting_approval: waiting.map(|server| server.name.clone()).collect(),
            not_started: rules.filter(is_unasked).collect(),
            denied: denied(&state.servers, installation),
            needs,
            lacks_login: false,
            state,
        }
    }

    fn to_json(&self) -> Result<Value> {
        let mut report = serde_json::to_value(self)?;
        if !self.running {
            report["connection_state"] = "stopped".into();
            report["pid"] = json!(null);
        }
        for (index, server) in self.state.servers.iter().enumerate() {
            report["servers"][index]["uptime_seconds"] = json!(uptime(server));
        }
        Ok(report)
    }

    fn print(&self) {
        match self.service {
            ServiceKind::None => print_fact("Service", "not installed"),
            ServiceKind::User => print_fact("Service", format_args!("{} (user)", Manager::NATIVE)),
            ServiceKind::Hardened => {
                print_fact("Service", format_args!("{} (hardened)", Manager::NATIVE))
            }
        }
        if let Some(url) = &self.url {
            print_fact("URL", printable(url));
        }
        if !self.running {
            let fix = match self.service {
                ServiceKind::None => {
                    "Start it with `broker ctl install` or `broker run`. For this machine's clients alone: broker ctl install --local"
                }
                ServiceKind::User | ServiceKind::Hardened => "See: broker ctl doctor",
            };
            if self.lacks_login {
                print_fact(
                    "Login",
                    format_args!("{}. {}", paint(BAD, "none"), login::advice()),
                );
            }
            return print_fact(
                "Daemon",
                format_args!("{}. {fix}", paint(BAD, "not running")),
            );
        }
        let state = &self.state;
        print_fact("Daemon", format_args!("running (pid {})", state.pid));
        print_fact("Connection", self.connection());
        let last_error = state
            .last_error
            .as_ref()
            .filter(|_| state.last_error != state.policy_error);
        let is_local = self.url.is_some();
        if is_local {
            print_fact("Dashboard", "broker ctl dashboard");
        }
        let details = [
            ("Backend", state.backend_url.as_ref().filter(|_| !is_local)),
            ("Device", state.device_id.as_ref().filter(|_| !is_local)),
            ("Policy", state.policy_error.as_ref()),
            ("Logs", state.log_error.as_ref()),
            ("Last error", last_error),
        ];
        for (label, text) in details {
            if let Some(text) = text {
                print_fact(label, printable(text));
            }
        }
        for gap in &state.sandbox_gaps {
            print_fact("Sandbox gap", printable(gap));
        }
        self.print_servers();
    }

    fn connection(&self) -> String {
        match self.state.connection_state {
            ConnectionState::Connected => paint(GOOD, "connected"),
            ConnectionState::Starting => paint(WARNING, "starting"),
            ConnectionState::Reconnecting => {
                paint(WARNING, "reconnecting") + ". See: broker ctl doctor"
            }
            ConnectionState::NeedsReauth if self.url.is_some() => {
                paint(BAD, "refused") + ": see the last error"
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

    fn print_needs(&self) {
        for (name, need) in &self.needs {
            let advice = logins::advice(name, *need);
            say(format_args!("\n{} {advice}", paint(WARNING, "Login:")));
        }
    }

    fn print_instances(&self) {
        let mut rows = Vec::new();
        for server in &self.state.servers {
            for instance in &server.instances {
                let Some(client) = &instance.client else {
                    continue;
                };
                rows.push([
                    server.name.clone(),
                    client.clone(),
                    instance.pid.to_string(),
                    seconds_since(&instance.started_at).map_or("-".into(), duration),
                ]);
            }
        }
        if !rows.is_empty() {
            say("");
            table(["INSTANCE OF", "FOR CLIENT", "PID", "UPTIME"], rows);
        }
    }

    fn print_denials(&self) {
        for (name, denials) in &self.denied {
            say(format_args!(
                "\n{} {name}. To review: broker ctl server grant {name} --denied",
                paint(WARNING, "Denied:")
            ));
            let left_out = denials.len().saturating_sub(SHOWN_DENIALS);
            for denial in &denials[left_out..] {
                let caution = denial
                    .caution()
                    .map_or(String::new(), |caution| format!("  # {caution}"));
                say(format_args!("  {}{caution}", denial.command(name)));
            }
            if left_out > 0 {
                say(format_args!("  and {left_out} earlier"));
            }
        }
    }

    fn print_servers(&self) {
        if self.state.servers.is_empty() && self.not_started.is_empty() {
            return print_fact("Servers", "none running. See: broker ctl server list");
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
        self.print_instances();
        self.print_denials();
        if !self.awaiting_approval.is_empty() {
            let names = printable(&self.awaiting_approval.join(", "));
            say(format_args!(
                "\n{} {names}. See: broker ctl server pending",
                paint(WARNING, "Awaiting approval:")
            ));
        }
        // `broker up` asks for every rule, a moment after it is written.
        if !self.not_started.is_empty() && self.url.is_none() {
            say(format_args!(
                "\n{} the backend has not asked for {}. See why with `broker ctl server list`:\n  \
                pending or disabled  its admin has to approve it\n  \
                absent               ask for it: broker ctl server submit NAME",
                paint(WARNING, "Not started:"),
                self.not_started.join(", "),
            ));
        }
    }
}

fn denied(servers: &[ServerState], installation: &Installation) -> BTreeMap<String, Vec<Denial>> {
    let of = |server: &ServerState| {
        let recorded = denials::recorded(&server.name.parse().ok()?, installation).ok()?;
        let notable: Vec<_> = recorded.notable().cloned().collect();
        (!notable.is_empty()).then(|| (server.name.clone(), notable))
    };
    servers.iter().filter_map(of).collect()
}

fn print_fact(label: &str, text: impl Display) {
    say(format_args!("{label:<12}{text}"));
}

/// In seconds. `None` unless the server has a process.
fn uptime(server: &ServerState) -> Option<u64> {
    let started_at = server
        .started_at
        .as_ref()
        .filter(|_| server.pid.is_some())?;
    seconds_since(started_at)
}

fn seconds_since(time: &str) -> Option<u64> {
    let started = humantime::parse_rfc3339(time).ok()?;
    Some(started.elapsed().unwrap_or_default().as_secs())
}

fn row(server: &ServerState) -> [String; 6] {
    let activity = match server.state {
        Activity::Running => "running",
        _ if server.disabled => "disabled",
        Activity::Idle => "idle",
        Activity::Starting => "starting",
        Activity::Crashed if server.awaits_approval => "refused",
        Activity::Crashed => "crashed",
    };
    [
        server.name.clone(),
        activity.into(),
        uptime(server).map_or("-".into(), duration),
        server.restarts.to_string(),
        server.confinement.clone().unwrap_or("-".into()),
        server.last_error.clone().unwrap_or_default(),
    ]
}
