//! The resources and their templates. Each read goes through the same checks as a tool.

mod catalog;
mod devices;
mod file;
mod identity;
mod process;

use anyhow::{Context, Result};
pub use catalog::{listing, templates};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::call::Call;
use crate::output::{MAX_BYTES, clip, warning};
use crate::system::systemd::{Systemd, unit_name};
use crate::system::{disks, network};

/// Room for the longest command line that Linux allows by default.
const MAX_TEXT: usize = 4 * MAX_BYTES;

/// A URI that we serve, taken apart.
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
        if let Some(fixed) = catalog::FIXED.iter().find(|fixed| fixed.uri == uri) {
            return Some(Self::Fixed(fixed.read));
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

    /// An item for the `contents` of `resources/read`. A string is served as plain text, and any other
    /// value as JSON.
    pub fn read(&self, call: &Call, uri: &str) -> Result<Value> {
        let (mut mime, mut text) = match self.value(call)? {
            Value::String(text) => ("text/plain", text),
            data => ("application/json", data.to_string()),
        };
        if text.len() > MAX_TEXT {
            let note = warning(
                "Cut at 4 MiB. files_list and files_read can page through its source in /proc or /sys.",
            );
            mime = "text/plain";
            text = format!("{}\n{note}", clip(&text, MAX_TEXT));
        }
        Ok(json!({"uri": uri, "mimeType": mime, "text": text}))
    }

    fn value(&self, call: &Call) -> Result<Value> {
        match self {
            Self::Fixed(read) => read(),
            Self::File(path) => file::read(call, path),
            Self::Interface(name) => network::interfaces()?
                .into_iter()
                .find(|interface| interface["name"] == **name)
                .with_context(|| {
                    format!("there is no interface {name:?}: network://interfaces names them")
                }),
            Self::Service(name) => {
                let unit = unit_name(name)?;
                call.wait(async { Systemd::connect().await?.status(&unit).await })
            }
            Self::Disk(name) => disks::io_counters(Some(name)),
            Self::Process(pid, view) => view(*pid),
        }
    }
}
