//! The resources and their templates. Each read goes through the same checks as a tool.

mod devices;
mod process;
mod system;

use std::path::Path;

use anyhow::{Context, Result};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::call::Call;
use crate::output::{MAX_BYTES, clip, warning};
use crate::reach::Access;
use crate::tools::content::{self, ReadFile};
use crate::tools::{disk_counters, list, machine, network, services};

/// A string is served as plain text, and anything else as JSON.
type Fixed = (&'static str, &'static str, fn() -> Result<Value>);

const FIXED: [Fixed; 11] = [
    (
        "os://uname",
        "The kernel's name, release and version",
        system::uname,
    ),
    (
        "os://release",
        "The operating system's os-release file",
        || Ok(machine::os_release()?.into()),
    ),
    ("system://hostname", "The host's name", system::hostname),
    (
        "system://timezone",
        "The time zone and local time",
        system::timezone,
    ),
    (
        "system://locale",
        "The system's locale settings",
        system::locale,
    ),
    (
        "network://interfaces",
        "Network interfaces, with addresses and counters",
        || Ok(network::interfaces()?.into()),
    ),
    (
        "network://routes",
        "The IPv4 routing table",
        network::routes,
    ),
    ("devices://usb", "USB devices", devices::usb),
    ("devices://pci", "PCI devices", devices::pci),
    (
        "devices://dmi",
        "The maker, model and firmware",
        devices::dmi,
    ),
    (
        "kernel://modules",
        "Loaded kernel modules",
        devices::modules,
    ),
];

const TEMPLATES: [(&str, &str); 6] = [
    (
        "file:///{path}",
        "The first 10 KiB of a text file. Add /stat for its size and mode, or /type for its MIME type",
    ),
    ("devices://{type}", "Hardware: usb, pci or dmi"),
    ("network://interfaces/{name}", "One network interface"),
    ("service://{name}/status", "The state of a systemd service"),
    (
        "disks://{name}/stats",
        "A block device's I/O counters since boot",
    ),
    (
        "process://{pid}/{target}",
        "A process's status, cmdline, environ (secrets masked), limits or open_files",
    ),
];

pub fn listing() -> Vec<Value> {
    FIXED
        .iter()
        .map(|(uri, about, _)| json!({"uri": uri, "name": uri, "description": about}))
        .collect()
}

pub fn templates() -> Vec<Value> {
    TEMPLATES
        .iter()
        .map(|(uri, about)| json!({"uriTemplate": uri, "name": uri, "description": about}))
        .collect()
}

/// A URI that names something.
pub enum Resource {
    Fixed(fn() -> Result<Value>),
    File(String),
    Interface(String),
    Service(String),
    Disk(String),
    Process(i32, process::View),
}

impl Resource {
    pub fn parse(uri: &str) -> Option<Self> {
        if let Some((.., read)) = FIXED.iter().find(|(known, ..)| *known == uri) {
            return Some(Self::Fixed(*read));
        }
        let (scheme, rest) = uri.split_once("://")?;
        let rest = percent_decode_str(rest).decode_utf8().ok()?;
        Some(match (scheme, rest.split_once('/')?) {
            ("file", ("" | "localhost", path)) => {
                Self::File(format!("/{}", path.trim_start_matches('/')))
            }
            ("network", ("interfaces", name)) => Self::Interface(name.into()),
            ("service", (name, "status")) => Self::Service(name.into()),
            ("disks", (name, "stats")) => Self::Disk(name.into()),
            ("process", (pid, view)) => Self::Process(pid.parse().ok()?, process::view(view)?),
            _ => return None,
        })
    }

    pub fn read(&self, call: &Call, uri: &str) -> Result<Value> {
        let value = match self {
            Self::Fixed(read) => read(),
            Self::File(path) => file(call, path),
            Self::Interface(name) => (network::interfaces()?
                .into_iter()
                .find(|found| found["name"] == **name))
            .with_context(|| {
                format!("there is no interface {name:?}: network://interfaces names them")
            }),
            Self::Service(name) => services::status(call, name),
            Self::Disk(name) => disk_counters(Some(name)),
            Self::Process(pid, view) => view(*pid),
        };
        let (mut mime, mut text) = match value? {
            Value::String(text) => ("text/plain", text),
            data => ("application/json", data.to_string()),
        };
        // Room for the longest command line that Linux allows by default.
        if text.len() > 4 * MAX_BYTES {
            let cut = warning(
                "Cut at 4 MiB. files/list and files/read can page through its source in /proc or /sys.",
            );
            (mime, text) = (
                "text/plain",
                format!("{}\n{cut}", clip(&text, 4 * MAX_BYTES)),
            );
        }
        Ok(json!({"uri": uri, "mimeType": mime, "text": text}))
    }
}

/// A file that is really called `stat`, `type` or `content` wins over the view of that name.
fn file(call: &Call, whole: &str) -> Result<Value> {
    let reach = &call.host.reach;
    let exists = || {
        reach
            .target(whole, Access::Inspect)
            .and_then(|target| target.stat())
            .is_ok()
    };
    let view = whole
        .rsplit_once('/')
        .filter(|(_, view)| ["stat", "type", "content"].contains(view) && !exists());
    match view.map_or((whole, "content"), |(path, view)| {
        (if path.is_empty() { "/" } else { path }, view)
    }) {
        (path, "stat") => {
            let stat = reach.target(path, Access::Read)?.stat()?;
            Ok(json!({
                "name": Path::new(path).file_name().map_or("/".into(), |name| name.to_string_lossy()),
                "size": stat.st_size, "mode": list::mode_text(&stat),
                "modified_time": list::modified(&stat), "is_dir": list::is_dir(&stat),
            }))
        }
        (path, "type") => Ok(content::mime_type(call, path)?.into()),
        (path, _) => {
            let output = content::read(call, ReadFile::start_of(path))?;
            Ok(output
                .notes
                .iter()
                .fold(output.text, |text, note| text + "\n" + &warning(note))
                .into())
        }
    }
}
