//! systemd's manager, over the system bus. org.freedesktop.systemd1(5) describes the methods.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::TryStreamExt;
use serde::Serialize;
use serde_json::Value;
use zbus::connection::Builder;
use zbus::{Connection, DynamicType, Message, MessageStream, OwnedObjectPath, OwnedVariant, fdo};

const SYSTEM_BUS: &str = "unix:path=/var/run/dbus/system_bus_socket";
const SYSTEMD: &str = "org.freedesktop.systemd1";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";
const MANAGER_PATH: &str = "/org/freedesktop/systemd1";

/// A row of `ListUnits`: the fields of [`Unit`], then the unit that it follows, its object, and the
/// id, type and object of its queued job.
type UnitRow = (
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
/// A link that enabling or disabling changed: `symlink` or `unlink`, the link, and its target.
type LinkChange = (String, String, String);

/// A unit that systemd has loaded.
#[derive(Serialize)]
pub struct Unit {
    pub name: String,
    pub description: String,
    pub load_state: String,
    pub active_state: String,
    pub sub_state: String,
}

/// A service's full name. A path is refused, since enabling one would link that file in as a unit.
pub fn unit_name(service: &str) -> Result<String> {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || ":_.@-\\".contains(letter);
    ensure!(
        !service.is_empty() && service.chars().all(is_allowed),
        "{service:?} is not a service's name"
    );
    let short_name = service.strip_suffix(".service").unwrap_or(service);
    Ok(format!("{short_name}.service"))
}

/// A connection to the system bus.
pub struct Systemd(Connection);

impl Systemd {
    pub async fn connect() -> Result<Self> {
        // An empty variable counts as unset, but zbus would take it for an address.
        let address = std::env::var("DBUS_SYSTEM_BUS_ADDRESS")
            .ok()
            .filter(|address| !address.is_empty());
        let bus = Builder::address(address.as_deref().unwrap_or(SYSTEM_BUS))
            .build()
            .await;
        bus.map(Self).map_err(|error| {
            anyhow!("this host has no systemd to ask: can't reach the system bus: {error}")
        })
    }

    pub async fn units(&self) -> Result<Vec<Unit>> {
        let reply = self.call_manager("ListUnits", &()).await?;
        let rows: Vec<UnitRow> = reply.body().deserialize()?;
        let unit = |(name, description, load_state, active_state, sub_state, ..): UnitRow| Unit {
            name,
            description,
            load_state,
            active_state,
            sub_state,
        };
        Ok(rows.into_iter().map(unit).collect())
    }

    /// A unit's state, whether or not it was loaded before.
    pub async fn status(&self, unit: &str) -> Result<Value> {
        const KEYS: [(&str, &str); 6] = [
            ("name", "Id"),
            ("description", "Description"),
            ("load_state", "LoadState"),
            ("active_state", "ActiveState"),
            ("sub_state", "SubState"),
            ("fragment_path", "FragmentPath"),
        ];
        let reply = self.call_manager("LoadUnit", &(unit,)).await?;
        let path: OwnedObjectPath = reply.body().deserialize()?;
        let interface = ("org.freedesktop.systemd1.Unit",);
        let reply = self
            .call(
                &path,
                "org.freedesktop.DBus.Properties",
                "GetAll",
                &interface,
            )
            .await?;
        let mut properties: HashMap<String, OwnedVariant> = reply.body().deserialize()?;
        let mut text_of = |property| String::try_from(properties.remove(property)?).ok();
        Ok(Value::from_iter(
            KEYS.map(|(key, property)| (key, text_of(property))),
        ))
    }

    /// Queues a job with `method`, such as `StartUnit`, and waits for it. Returns its id and result.
    pub async fn run_job(&self, method: &str, unit: &str) -> Result<(u32, String)> {
        // Listening starts first, since a job can end before the reply that names it arrives.
        let rule =
            format!("type='signal',sender='{SYSTEMD}',interface='{MANAGER}',member='JobRemoved'");
        let mut ended =
            MessageStream::for_match_rule(rule.as_str(), &self.0, 4096.try_into().ok()).await?;
        self.call_manager("Subscribe", &()).await?;
        let reply = self.call_manager(method, &(unit, "replace")).await?;
        let job: OwnedObjectPath = reply.body().deserialize()?;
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

    /// Has `unit` start at boot. Returns a line for each link that was made.
    pub async fn enable(&self, unit: &str) -> Result<Vec<String>> {
        // The flags mean: not just until the next boot, and without replacing other units' links.
        let reply = self
            .call_manager("EnableUnitFiles", &(vec![unit], false, false))
            .await?;
        let (has_install_section, changes): (bool, Vec<LinkChange>) = reply.body().deserialize()?;
        ensure!(
            has_install_section || !changes.is_empty(),
            "{unit} has no [Install] section, so it can't be enabled"
        );
        Ok(describe_changes(&changes))
    }

    /// Keeps `unit` from starting at boot. Returns a line for each link that was removed.
    pub async fn disable(&self, unit: &str) -> Result<Vec<String>> {
        let reply = self
            .call_manager("DisableUnitFiles", &(vec![unit], false))
            .await?;
        let changes: Vec<LinkChange> = reply.body().deserialize()?;
        Ok(describe_changes(&changes))
    }

    /// Has systemd read its unit files again.
    pub async fn reload(&self) -> Result<()> {
        self.call_manager("Reload", &()).await?;
        Ok(())
    }

    async fn call_manager(
        &self,
        method: &str,
        body: &(impl Serialize + DynamicType),
    ) -> Result<Message> {
        self.call(MANAGER_PATH, MANAGER, method, body).await
    }

    async fn call(
        &self,
        path: &str,
        interface: &str,
        method: &str,
        body: &(impl Serialize + DynamicType),
    ) -> Result<Message> {
        let reply = self
            .0
            .call_method(Some(SYSTEMD), path, Some(interface), method, body)
            .await;
        reply.map_err(|error| match fdo::Error::from(error) {
            fdo::Error::ServiceUnknown(_) => anyhow!("this host has no systemd on its system bus"),
            error => anyhow!("systemd refused: {error}"),
        })
    }
}

fn describe_changes(changes: &[LinkChange]) -> Vec<String> {
    changes
        .iter()
        .map(|(action, link, _target)| format!("{action} {link}"))
        .collect()
}
