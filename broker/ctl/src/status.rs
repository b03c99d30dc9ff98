//! `status`. It reads a few small files and asks no process, so it is quick and needs no rights.

use std::process::ExitCode;

use anyhow::Result;
use broker_ipc::ConnectionState;
use broker_policy::text::printable;
use broker_spawner::state::{self, Activity, ServerState, State};
use serde_json::json;

use crate::device::Device;
use crate::service::Manager;
use crate::terminal::{self, BAD, GOOD, ODD, paint, say, span, table};

const NOT_RUNNING: u8 = 3;

#[derive(clap::Args)]
pub struct Status {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Status {
    pub fn run(self, device: &Device) -> Result<ExitCode> {
        // In this order: a new daemon clears its predecessor's state before it shows that it is alive.
        let is_running = state::is_running(&device.places);
        let mut state = State::load(&device.places).unwrap_or_default();
        if !is_running {
            state.servers.clear();
        }
        let service = match (Manager::NATIVE.is_installed(device.hardened.is_some()), &device.hardened) {
            (false, _) => "none",
            (true, None) => "user",
            (true, Some(_)) => "hardened",
        };
        let is_well = |server: &ServerState| server.state != Activity::Crashed && !server.awaits_approval;
        let is_healthy = is_running
            && state.connection_state == ConnectionState::Connected
            && state.policy_error.is_none()
            && state.servers.iter().all(is_well);

        match self.json {
            true => print_json(&state, service, is_running, is_healthy)?,
            false => print(&state, service, is_running),
        }
        Ok(if is_running { u8::from(!is_healthy) } else { NOT_RUNNING }.into())
    }
}

fn waiting(state: &State) -> Vec<&str> {
    state.servers.iter().filter(|server| server.awaits_approval).map(|server| server.name.as_str()).collect()
}

fn uptime(server: &ServerState) -> Option<u64> {
    let started =
        humantime::parse_rfc3339(server.started_at.as_ref().filter(|_| server.pid.is_some())?).ok()?;
    Some(started.elapsed().unwrap_or_default().as_secs())
}

/// The members of `state.json`, and what only a reader can know.
fn print_json(state: &State, service: &str, is_running: bool, is_healthy: bool) -> Result<()> {
    let mut report = serde_json::to_value(state)?;
    (report["service"], report["running"], report["healthy"]) =
        (service.into(), is_running.into(), is_healthy.into());
    report["awaiting_approval"] = json!(waiting(state));
    if !is_running {
        (report["connection_state"], report["pid"]) = ("stopped".into(), json!(null));
    }
    for (index, server) in state.servers.iter().enumerate() {
        report["servers"][index]["uptime_seconds"] = json!(uptime(server));
    }
    Ok(terminal::json(&report)?)
}

fn print(state: &State, service: &str, is_running: bool) {
    let fact = |label: &str, text: &str| say(format_args!("{label:<12}{text}"));
    let told =
        |label: &str, text: Option<&String>| text.iter().for_each(|text| fact(label, &printable(text)));
    fact(
        "Service",
        &match service {
            "none" => "not installed".into(),
            kind => format!("{} ({kind})", Manager::NATIVE),
        },
    );
    if !is_running {
        let fix = if service == "none" {
            "After `broker ctl login` or `import`, start it with `broker ctl install` or `broker run`"
        } else {
            "See: broker ctl doctor"
        };
        return fact("Daemon", &format!("{}. {fix}", paint(BAD, "not running")));
    }
    fact("Daemon", &format!("running (pid {})", state.pid));
    fact(
        "Connection",
        &match state.connection_state {
            ConnectionState::Connected => paint(GOOD, "connected"),
            ConnectionState::Starting => paint(ODD, "starting"),
            ConnectionState::Reconnecting => paint(ODD, "reconnecting") + ". See: broker ctl doctor",
            ConnectionState::NeedsReauth => paint(BAD, "needs a login") + ". Run: broker ctl login",
            ConnectionState::NeedsUpgrade => {
                paint(BAD, "needs an upgrade") + ": the backend speaks another protocol version"
            }
        },
    );
    told("Backend", state.backend_url.as_ref());
    told("Device", state.device_id.as_ref());
    told("Policy", state.policy_error.as_ref());
    told("Last error", state.last_error.as_ref().filter(|&error| Some(error) != state.policy_error.as_ref()));
    state.sandbox_gaps.iter().for_each(|gap| fact("Sandbox gap", &printable(gap)));
    if state.servers.is_empty() {
        return fact(
            "Servers",
            "none. For those that await the backend's admin, see: broker ctl server list",
        );
    }

    let row = |server: &ServerState| {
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
    };
    say("");
    table(
        ["SERVER", "STATE", "UPTIME", "RESTARTS", "CONFINEMENT", "LAST ERROR"],
        state.servers.iter().map(row),
    );
    if let names @ [_, ..] = &waiting(state)[..] {
        let names = printable(&names.join(", "));
        say(format_args!("\n{} {names}. See: broker ctl server pending", paint(ODD, "Awaiting approval:")));
    }
}
