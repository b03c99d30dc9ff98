//! systemd's services, over the system bus.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::TryStreamExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use zbus::connection::Builder;
use zbus::{Connection, Message, MessageStream, fdo};
use zbus::{DynamicType, OwnedObjectPath, OwnedVariant};

use super::{passes, pattern};
use crate::call::Call;
use crate::output::Output;
use crate::tool::{Effect, Tool, tool};

pub const TOOLS: &[Tool] = &[
    tool!(
        "services/list",
        list,
        Effect::Reads,
        [Format, Privileged, Paged],
        "List the services that systemd has loaded."
    ),
    tool!(
        "services/manage",
        manage,
        Effect::Changes,
        [Privileged],
        "Start, stop, restart, reload, enable or disable a systemd service, and wait for the outcome. polkit decides whether this account may."
    ),
];

const SYSTEM_BUS: &str = "unix:path=/var/run/dbus/system_bus_socket";
const SYSTEMD: &str = "org.freedesktop.systemd1";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";
const MANAGER_PATH: &str = "/org/freedesktop/systemd1";

struct Systemd(Connection);

impl Systemd {
    async fn connect() -> Result<Self> {
        // An empty variable counts as unset, but zbus would take it for an address.
        let named = std::env::var("DBUS_SYSTEM_BUS_ADDRESS")
            .ok()
            .filter(|address| !address.is_empty());
        let bus = Builder::address(named.as_deref().unwrap_or(SYSTEM_BUS))
            .build()
            .await;
        bus.map(Self).map_err(|error| {
            anyhow!("this host has no systemd to ask: can't reach the system bus: {error}")
        })
    }

    async fn ask(&self, method: &str, body: &(impl Serialize + DynamicType)) -> Result<Message> {
        self.ask_at(MANAGER_PATH, MANAGER, method, body).await
    }

    async fn ask_at(
        &self,
        path: &str,
        interface: &str,
        method: &str,
        body: &(impl Serialize + DynamicType),
    ) -> Result<Message> {
        let answer = self
            .0
            .call_method(Some(SYSTEMD), path, Some(interface), method, body)
            .await;
        answer.map_err(|error| match fdo::Error::from(error) {
            fdo::Error::ServiceUnknown(_) => anyhow!("this host has no systemd on its system bus"),
            error => anyhow!("systemd refused: {error}"),
        })
    }

    /// Queues a job, and returns its id and result.
    async fn job(&self, method: &str, unit: &str) -> Result<(u32, String)> {
        // Listening starts first, since a job can end before its path arrives.
        let rule =
            format!("type='signal',sender='{SYSTEMD}',interface='{MANAGER}',member='JobRemoved'");
        let mut ended =
            MessageStream::for_match_rule(rule.as_str(), &self.0, 4096.try_into().ok()).await?;
        self.ask("Subscribe", &()).await?;
        let job: OwnedObjectPath = self
            .ask(method, &(unit, "replace"))
            .await?
            .body()
            .deserialize()?;
        loop {
            let signal = ended
                .try_next()
                .await?
                .context("the system bus closed before the job ended")?;
            let (id, path, _unit, result): (u32, OwnedObjectPath, String, String) =
                signal.body().deserialize()?;
            if path == job {
                return Ok((id, result));
            }
        }
    }
}

/// A service's full name. A path is refused, since enabling one would link that file in as a unit.
fn unit_name(service: &str) -> Result<String> {
    let plain = |letter: char| letter.is_ascii_alphanumeric() || ":_.@-\\".contains(letter);
    ensure!(
        !service.is_empty() && service.chars().all(plain),
        "{service:?} is not a service's name"
    );
    Ok(format!(
        "{}.service",
        service.strip_suffix(".service").unwrap_or(service)
    ))
}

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
    type Unit = (
        String,
        String,
        String,
        String,
        String,
        String,
        OwnedObjectPath,
        u32,
        String,
        OwnedObjectPath,
    );
    let glob = pattern(args.pattern.as_deref().unwrap_or("*"))?;
    let mut units: Vec<Unit> = call.wait(async {
        Ok(Systemd::connect()
            .await?
            .ask("ListUnits", &())
            .await?
            .body()
            .deserialize()?)
    })?;
    units.sort_by(|a, b| a.0.cmp(&b.0));
    let rows = units.iter().filter_map(|(name, description, load, active, sub, ..)| {
        let named = glob.matches(name.strip_suffix(".service")?) || glob.matches(name);
        (named && passes(&args.load_state, load) && passes(&args.active_state, active) && passes(&args.sub_state, sub)).then(|| {
            json!({"name": name, "description": description, "load_state": load, "active_state": active, "sub_state": sub})
        })
    });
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
        let (job, result) = systemd.job(method, &unit).await?;
        let text = format!("{unit}: job {job} ended with the result {result:?}");
        ensure!(result == "done", "{text}. logs/journal-control may say why");
        Ok(Output::new(
            text,
            json!({"service": unit, "job": job, "result": result}),
        ))
    })
}

async fn set_enabled(systemd: &Systemd, unit: &str, enable: bool) -> Result<Output> {
    type Changes = Vec<(String, String, String)>;
    let changes: Changes = if enable {
        let reply = systemd
            .ask("EnableUnitFiles", &(vec![unit], false, false))
            .await?;
        let (installable, changes): (bool, Changes) = reply.body().deserialize()?;
        ensure!(
            installable || !changes.is_empty(),
            "{unit} has no [Install] section, so it can't be enabled"
        );
        changes
    } else {
        systemd
            .ask("DisableUnitFiles", &(vec![unit], false))
            .await?
            .body()
            .deserialize()?
    };
    let stale = systemd
        .ask("Reload", &())
        .await
        .err()
        .map(|error| format!("systemd hasn't reloaded its units: {error}."));
    let changes = Vec::from_iter(
        changes
            .iter()
            .map(|(what, link, _)| format!("{what} {link}")),
    );
    let text = format!(
        "{unit} is {}\n{}",
        if enable { "enabled" } else { "disabled" },
        changes.join("\n")
    );
    Ok(Output::new(text, json!({"service": unit, "changes": changes})).note(stale))
}

pub fn status(call: &Call, service: &str) -> Result<Value> {
    let unit = unit_name(service)?;
    let mut properties: HashMap<String, OwnedVariant> = call.wait(async {
        let systemd = Systemd::connect().await?;
        let path: OwnedObjectPath = systemd
            .ask("LoadUnit", &(&unit,))
            .await?
            .body()
            .deserialize()?;
        let reply = systemd.ask_at(
            &path,
            "org.freedesktop.DBus.Properties",
            "GetAll",
            &("org.freedesktop.systemd1.Unit",),
        );
        Ok(reply.await?.body().deserialize()?)
    })?;
    let keys = [
        ("name", "Id"),
        ("description", "Description"),
        ("load_state", "LoadState"),
        ("active_state", "ActiveState"),
        ("sub_state", "SubState"),
        ("fragment_path", "FragmentPath"),
    ];
    Ok(Value::from_iter(keys.map(|(key, name)| {
        (
            key,
            properties
                .remove(name)
                .and_then(|value| String::try_from(value).ok()),
        )
    })))
}
