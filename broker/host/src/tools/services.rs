//! Listing and managing systemd's services.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::arguments::{parse_glob, passes_filter};
use crate::call::Call;
use crate::output::Output;
use crate::system::systemd::{Systemd, Unit, unit_name};
use crate::tool::{Effect, Tool, tool};

pub const TOOLS: &[Tool] = &[
    tool!(
        "services_list",
        list,
        Effect::Reads,
        [Format, Privileged, Paged],
        "List the services that systemd has loaded."
    ),
    tool!(
        "services_manage",
        manage,
        Effect::Changes,
        [Privileged],
        "Start, stop, restart, reload, enable or disable a systemd service, and wait for the outcome. polkit decides whether this account may."
    ),
];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct List {
    /// A glob for the name, such as ssh*
    pattern: Option<String>,
    /// Such as active or failed
    active_state: Option<String>,
    /// Such as loaded or not-found
    load_state: Option<String>,
    /// Such as running or exited
    sub_state: Option<String>,
}

fn list(call: &Call, args: List) -> Result<Output> {
    let glob = parse_glob(args.pattern.as_deref().unwrap_or("*"))?;
    let mut units = call.wait(async { Systemd::connect().await?.units().await })?;
    units.sort_by(|a, b| a.name.cmp(&b.name));
    let is_wanted = |unit: &&Unit| {
        let Some(short_name) = unit.name.strip_suffix(".service") else {
            return false;
        };
        (glob.matches(short_name) || glob.matches(&unit.name))
            && passes_filter(&args.load_state, &unit.load_state)
            && passes_filter(&args.active_state, &unit.active_state)
            && passes_filter(&args.sub_state, &unit.sub_state)
    };
    let rows = units.iter().filter(is_wanted).map(|unit| json!(unit));
    Ok(call.style.rows(
        rows.collect(),
        &[
            "name",
            "load_state",
            "active_state",
            "sub_state",
            "description",
        ],
    ))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Manage {
    /// Its name, with or without .service
    service: String,
    /// What to do. enable and disable decide whether it starts at boot
    action: Action,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Action {
    Start,
    Stop,
    Restart,
    Reload,
    Enable,
    Disable,
}

fn manage(call: &Call, Manage { service, action }: Manage) -> Result<Output> {
    let unit = unit_name(&service)?;
    call.wait(async {
        let systemd = Systemd::connect().await?;
        let method = match action {
            Action::Start => "StartUnit",
            Action::Stop => "StopUnit",
            Action::Restart => "RestartUnit",
            Action::Reload => "ReloadUnit",
            Action::Enable => return set_enabled(&systemd, &unit, true).await,
            Action::Disable => return set_enabled(&systemd, &unit, false).await,
        };
        let (job, result) = systemd.run_job(method, &unit).await?;
        let text = format!("{unit}: job {job} ended with the result {result:?}");
        ensure!(result == "done", "{text}. logs_journal-control may say why");
        Ok(Output::new(
            text,
            json!({"service": unit, "job": job, "result": result}),
        ))
    })
}

async fn set_enabled(systemd: &Systemd, unit: &str, enable: bool) -> Result<Output> {
    let changes = if enable {
        systemd.enable(unit).await?
    } else {
        systemd.disable(unit).await?
    };
    let note = systemd
        .reload()
        .await
        .err()
        .map(|error| format!("systemd hasn't reloaded its units: {error}."));
    let state = if enable { "enabled" } else { "disabled" };
    let text = format!("{unit} is {state}\n{}", changes.join("\n"));
    Ok(Output::new(text, json!({"service": unit, "changes": changes})).note(note))
}
