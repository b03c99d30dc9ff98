//! `doctor`: every check that can be made from here, each fault with its fix.
//!
//! The credential is tried on a REST call. Opening the tunnel would close the daemon's own.

use std::fmt::Display;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use broker_dial::{Proxies, Route};
use broker_disk::state::{self, Activity, ConnectionState, DaemonState};
use broker_disk::stored::{OwnerSecrets, VersionedFile};
use broker_disk::{BackendValues, files, network, sibling};
use broker_policy::{Planner, Policy, decide};
use broker_sandbox::Grant;
use broker_text::{printable, shell_word};

use crate::backend::Session;
use crate::credential::Credential;
use crate::device::Device;
use crate::service::{Manager, layout};
use crate::terminal::{BAD, GOOD, ODD, paint, say};

#[derive(Default)]
struct Report {
    faults: usize,
}

impl Report {
    /// Returns whether the check passed.
    fn check(&mut self, topic: &str, outcome: Result<String>) -> bool {
        match &outcome {
            Ok(finding) => line(paint(GOOD, "ok  "), topic, finding),
            Err(fault) => line(paint(BAD, "FAIL"), topic, fault),
        }
        self.faults += usize::from(outcome.is_err());
        outcome.is_ok()
    }
}

fn line(verdict: String, topic: &str, text: impl Display) {
    say(format_args!(
        "{verdict}  {topic:<12} {}",
        printable(&text.to_string())
    ));
}

fn note(topic: &str, text: impl Display) {
    line(paint(ODD, "note"), topic, text);
}

pub fn run(device: &Device) -> ExitCode {
    let mut report = Report::default();
    let programs = sibling("broker-spawner").and(sibling("broker-tunneld"));
    report.check(
        "programs",
        programs
            .map(|_| "all three are in one folder".into())
            .map_err(Into::into),
    );
    modes(device, &mut report);
    report.check(
        "sandbox",
        broker_sandbox::can_enforce(&Grant::default())
            .map(|()| broker_sandbox::mechanism())
            .map_err(anyhow::Error::msg),
    );
    broker_sandbox::gaps()
        .into_iter()
        .for_each(|gap| note("sandbox", gap));
    if let Err(fault) = servers(device, &mut report) {
        report.check("policy", Err(fault));
    }
    if let Err(fault) = backend(device, &mut report) {
        report.check("login", Err(fault));
    }
    report.check("daemon", daemon(device));
    if report.faults > 0 {
        say(format_args!("{} check(s) failed.", report.faults));
    }
    u8::from(report.faults > 0).into()
}

fn modes(device: &Device, report: &mut Report) {
    let (places, before) = (&device.places, report.faults);
    let word = |path: &Path| shell_word(&path.to_string_lossy()).into_owned();
    if let Some(accounts) = &device.hardened {
        let entries = layout(places, accounts).map_err(|fault| report.check("files", Err(fault)));
        for entry in entries.unwrap_or_default() {
            let found = fs::symlink_metadata(&entry.path)
                .map(|it| (it.uid(), it.gid(), it.mode() & 0o7777));
            if found.ok() != Some((entry.uid, entry.gid, entry.mode)) {
                let fix = "Fix: sudo broker ctl install --hardened";
                let (path, wanted) = (
                    word(&entry.path),
                    format!("{}:{} {:o}", entry.uid, entry.gid, entry.mode),
                );
                report.check(
                    "files",
                    Err(anyhow::anyhow!(
                        "{path} should have the owner and mode {wanted}. {fix}"
                    )),
                );
            }
        }
    } else {
        for path in [
            places.credential(),
            places.network(),
            places.secrets(),
            places.values(),
        ] {
            let is_open = fs::metadata(&path).is_ok_and(|about| about.mode() & 0o077 != 0);
            let is_harmless = path == places.network()
                && files::read_text(&path)
                    .is_ok_and(|text| !text.lines().any(crate::secrecy::is_secret_value));
            if is_open && !is_harmless {
                let path = word(&path);
                report.check(
                    "files",
                    Err(anyhow::anyhow!(
                        "{path} is open to other accounts. Fix: chmod 600 {path}"
                    )),
                );
            }
        }
    }
    if report.faults == before {
        report.check(
            "files",
            Ok(format!(
                "no secret in {} is open to other accounts",
                word(&places.config)
            )),
        );
    }
}

/// Plans each rule's launch as the spawner would, and starts nothing.
fn servers(device: &Device, report: &mut Report) -> Result<()> {
    let (places, machine) = (&device.places, device.machine()?);
    let policy = Policy::load(&places.policy())?;
    report.check(
        "policy",
        Ok(format!(
            "{} has {} rule(s)",
            places.policy().display(),
            policy.servers.len()
        )),
    );
    let (secrets, store) = device.as_spawner(|| {
        Ok((
            OwnerSecrets::load(&places.secrets())?,
            BackendValues::load(&places.values())?,
        ))
    })?;
    let planner = Planner::new(&machine, &policy);
    for (name, rule) in &policy.servers {
        let plan = || {
            let secrets = secrets.servers.get(name).cloned().unwrap_or_default();
            let allowed = decide(
                &policy,
                &rule.as_desired(name),
                &store.get(name),
                &secrets,
                |it| machine.resolve(it),
            )?;
            Ok(format!(
                "{name} runs {}",
                planner.launch(allowed)?.program.display()
            ))
        };
        report.check(
            "server",
            plan().map_err(|fault: anyhow::Error| anyhow::anyhow!("{name}: {fault}")),
        );
        crate::vet::unreached(name, rule, &planner, &machine)
            .iter()
            .for_each(|text| note("server", text));
        if !rule.sandbox {
            note("server", format_args!("{name} runs without a sandbox"));
        }
    }
    Ok(())
}

fn backend(device: &Device, report: &mut Report) -> Result<()> {
    let Some(credential) = Credential::saved(&device.places)? else {
        let is_connected =
            |state: DaemonState| state.connection_state == ConnectionState::Connected;
        let has_its_own = state::is_running(&device.places)
            && DaemonState::load(&device.places).is_some_and(is_connected);
        ensure!(has_its_own, "not logged in. {}", crate::login::advice());
        note(
            "login",
            "none is saved: the daemon was given its credential when it started",
        );
        return Ok(());
    };
    let (backend, settings) = (credential.backend(), device.network()?);
    broker_dial::ignored_proxies(&settings).for_each(|fault| note("network", fault));
    let reach = || {
        let origin = backend.parse()?;
        let proxy = Proxies::new(&settings)
            .to(&origin)
            .map(|proxy| proxy.uri().clone());
        let route = Route::new(origin, &settings)?;
        let open = async {
            tokio::time::timeout(Duration::from_secs(20), route.open(|stream| stream)).await
        };
        let runtime = crate::runtime()?;
        let opened = runtime.block_on(open);
        // A resolver that hangs must not hold us too.
        runtime.shutdown_background();
        opened.with_context(|| {
            format!("{backend} gave no answer in 20 s. Check the firewall and HTTPS_PROXY")
        })??;
        let tls = if backend.starts_with("https") {
            ", and its certificate is trusted"
        } else {
            ""
        };
        let way = proxy.map_or("directly".into(), |proxy| {
            format!("through the proxy {proxy}")
        });
        Ok(format!("{backend} is reached {way}{tls}"))
    };
    if report.check("network", reach()) {
        let listing = Session::new(credential, device)?.list();
        report.check(
            "login",
            listing.map(|_| "the backend accepts the credential".into()),
        );
    }

    if Manager::NATIVE.is_installed(device.hardened.is_some()) {
        let path = device.places.network();
        let saved: network::Settings = files::parse_toml(&path, &files::read_text(&path)?)?;
        for name in network::from_env()
            .keys()
            .filter(|&name| !saved.keys().any(|it| it.eq_ignore_ascii_case(name)))
        {
            note(
                "network",
                format_args!(
                    "{name} is set here but not for the services. To carry it over, install again"
                ),
            );
        }
    }
    Ok(())
}

fn daemon(device: &Device) -> Result<String> {
    if !state::is_running(&device.places) {
        let is_installed = Manager::NATIVE.is_installed(device.hardened.is_some());
        let hardened = if device.hardened.is_some() {
            " --hardened"
        } else {
            ""
        };
        ensure!(
            !is_installed,
            "its services are not running. Start them again: broker ctl install{hardened}"
        );
        bail!("none is running. Start it with `broker ctl install{hardened}` or `broker run`");
    }
    let state = DaemonState::load(&device.places).unwrap_or_default();
    let why = state.last_error.as_deref().unwrap_or("it is starting");
    ensure!(
        state.connection_state == ConnectionState::Connected,
        "it runs, but is not connected: {why}"
    );
    if let Some(server) = state.servers.iter().find(|server| server.awaits_approval) {
        bail!(
            "{} awaits your approval. See: broker ctl server pending",
            server.name
        );
    }
    if let Some(server) = state
        .servers
        .iter()
        .find(|server| server.state == Activity::Crashed)
    {
        let (name, why) = (
            &server.name,
            server.last_error.as_deref().unwrap_or_default(),
        );
        bail!("{name} is down: {why} See: broker ctl logs {name}");
    }
    Ok(format!(
        "it is connected, with {} server(s)",
        state.servers.len()
    ))
}
