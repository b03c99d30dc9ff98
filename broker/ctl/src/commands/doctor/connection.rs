//! Checking the way to the backend, the credential, and the daemon's own connection.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use broker_dial::{Proxies, Route};
use broker_disk::network::{self, Settings};
use broker_disk::state::{self, Activity, ConnectionState, DaemonState};
use broker_disk::{Places, files};

use super::report::Report;
use crate::backend::{Api, Credential};
use crate::commands::login;
use crate::installation::Installation;
use crate::local::Local;
use crate::service::Scope;

/// An error is a fault of the login's or the network's settings.
pub fn check_backend(installation: &Installation, report: &mut Report) -> Result<()> {
    let places = &installation.places;
    let is_connected = state::is_running(places)
        && DaemonState::load(places)
            .is_some_and(|state| state.connection_state == ConnectionState::Connected);
    let Some(credential) = Credential::saved(places)? else {
        if Local::of(installation).is_alone() {
            return Ok(());
        }
        ensure!(is_connected, "not logged in. {}", login::advice());
        report.note(
            "login",
            "none is saved: the daemon was given its credential when it started",
        );
        return Ok(());
    };
    let settings = installation.network()?;
    for fault in broker_dial::ignored_proxies(&settings) {
        report.note("network", fault);
    }
    match dial(&credential.backend(), &settings) {
        Ok(finding) => {
            report.pass("network", finding);
            let api = Api::new(credential, installation)?;
            match api.list() {
                Ok(_) => {
                    report.pass("login", "the backend accepts the credential");
                    check_upgrade(&api, is_connected, report);
                }
                Err(fault) => report.fail("login", fault),
            }
        }
        Err(fault) => report.fail("network", fault),
    }
    if installation.has_services() {
        note_unsaved_settings(installation, report)?;
    }
    Ok(())
}

/// Our gateway replaces a device's tunnel only at a hello, but another backend may do so at the upgrade.
/// So while the daemon has its WebSocket, that one is the proof.
fn check_upgrade(api: &Api, is_connected: bool, report: &mut Report) {
    if is_connected {
        return report.pass("tunnel", "the daemon's WebSocket is open");
    }
    match api.try_upgrade() {
        Ok(()) => report.pass("tunnel", "a WebSocket can be opened"),
        Err(fault) => report.fail("tunnel", fault),
    }
}

/// Connects as tunneld would, up to and including TLS, and says which way it went.
fn dial(backend: &str, settings: &Settings) -> Result<String> {
    let origin = backend.parse()?;
    let way = match Proxies::new(settings).to(&origin) {
        Some(proxy) => format!("through the proxy {}", proxy.uri()),
        None => "directly".into(),
    };
    let route = Route::new(origin, settings)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let opened = runtime.block_on(async {
        tokio::time::timeout(Duration::from_secs(20), route.open(|stream| stream)).await
    });
    // Dropping the runtime would wait for a name lookup that hangs.
    runtime.shutdown_background();
    opened.with_context(|| {
        format!("{backend} gave no answer in 20 s. Check the firewall and HTTPS_PROXY")
    })??;
    let tls = if backend.starts_with("https") {
        ", and its certificate is trusted"
    } else {
        ""
    };
    Ok(format!("{backend} is reached {way}{tls}"))
}

/// The checks above ran with this shell's variables, and the services have only the saved ones.
fn note_unsaved_settings(installation: &Installation, report: &Report) -> Result<()> {
    let path = installation.places.network();
    let saved: Settings = files::parse_toml(&path, &files::read_settings(&path)?)?;
    for name in network::from_env().keys() {
        if !saved.keys().any(|saved| saved.eq_ignore_ascii_case(name)) {
            report.note(
                "network",
                format_args!(
                    "{name} is set here but not for the services. To carry it over, install again"
                ),
            );
        }
    }
    Ok(())
}

/// Reports the first thing that the daemon's own state shows to be wrong.
pub fn check_daemon(installation: &Installation) -> Result<String> {
    if !state::is_running(&installation.places) {
        let install = match installation.scope() {
            Scope::User => "broker ctl install",
            Scope::System => "broker ctl install --hardened",
        };
        if installation.has_services() {
            bail!("its services are not running. Start them again: {install}");
        }
        bail!("none is running. Start it with `{install}` or `broker run`");
    }
    check_running_daemon(&installation.places)
}

/// Likewise, for `broker up`.
pub fn check_local(local: &Local) -> Result<String> {
    ensure!(
        local.is_running(),
        "its service is not running. See why with `broker ctl logs`, and start it again: broker ctl install --local"
    );
    let finding = check_running_daemon(&local.places)?;
    Ok(format!("{finding}, at {}", local.url()?))
}

fn check_running_daemon(places: &Places) -> Result<String> {
    let state = DaemonState::load(places).unwrap_or_default();
    ensure!(
        state.connection_state == ConnectionState::Connected,
        "it runs, but is not connected: {}",
        state.last_error.as_deref().unwrap_or("it is starting")
    );
    let servers = &state.servers;
    if let Some(server) = servers.iter().find(|server| server.awaits_approval) {
        bail!(
            "{} awaits your approval. See: broker ctl server pending",
            server.name
        );
    }
    if let Some(server) = servers
        .iter()
        .find(|server| server.state == Activity::Crashed)
    {
        let name = &server.name;
        let why = server.last_error.as_deref().unwrap_or_default();
        bail!("{name} is down: {why} See: broker ctl logs {name}");
    }
    Ok(format!("it is connected, with {} server(s)", servers.len()))
}
