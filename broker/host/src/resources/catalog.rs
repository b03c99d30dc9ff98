//! The lists of resources and templates.

use anyhow::Result;
use serde_json::{Value, json};

use super::{devices, identity};
use crate::system::{machine, network};

/// A resource whose URI has no variable part.
pub struct FixedResource {
    pub uri: &'static str,
    description: &'static str,
    pub read: fn() -> Result<Value>,
}

pub const FIXED: [FixedResource; 11] = [
    FixedResource {
        uri: "os://uname",
        description: "The kernel's name, release and version",
        read: identity::uname,
    },
    FixedResource {
        uri: "os://release",
        description: "The operating system's os-release file",
        read: || Ok(machine::os_release()?.into()),
    },
    FixedResource {
        uri: "system://hostname",
        description: "The host's name",
        read: identity::hostname,
    },
    FixedResource {
        uri: "system://timezone",
        description: "The time zone and local time",
        read: identity::timezone,
    },
    FixedResource {
        uri: "system://locale",
        description: "The system's locale settings",
        read: identity::locale,
    },
    FixedResource {
        uri: "network://interfaces",
        description: "Network interfaces, with addresses and counters",
        read: || Ok(network::interfaces()?.into()),
    },
    FixedResource {
        uri: "network://routes",
        description: "The IPv4 routing table",
        read: network::routes,
    },
    FixedResource {
        uri: "devices://usb",
        description: "USB devices",
        read: devices::usb,
    },
    FixedResource {
        uri: "devices://pci",
        description: "PCI devices",
        read: devices::pci,
    },
    FixedResource {
        uri: "devices://dmi",
        description: "The maker, model and firmware",
        read: devices::dmi,
    },
    FixedResource {
        uri: "kernel://modules",
        description: "Loaded kernel modules",
        read: devices::modules,
    },
];

/// Each URI template, and its description.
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
        .map(
            |FixedResource {
                 uri, description, ..
             }| json!({"uri": uri, "name": uri, "description": description}),
        )
        .collect()
}

pub fn templates() -> Vec<Value> {
    TEMPLATES
        .iter()
        .map(|(uri, description)| json!({"uriTemplate": uri, "name": uri, "description": description}))
        .collect()
}
