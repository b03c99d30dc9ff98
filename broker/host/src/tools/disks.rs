//! Block devices and mounts.

use anyhow::{Result, ensure};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::arguments::passes_filter;
use crate::call::Call;
use crate::output::{Format, Output};
use crate::system::disks::{self, unescape_mount_field};
use crate::system::kernel;
use crate::system::program::Program;
use crate::tool::{Effect, Tool, tool};

pub const TOOLS: &[Tool] = &[
    tool!(
        "disks_list",
        list,
        Effect::Reads,
        [Format, Human, Privileged],
        "List block devices with their partitions and mount points, like lsblk."
    ),
    tool!(
        "disks_mounts",
        mounts,
        Effect::Reads,
        [Format, Privileged, Paged],
        "List mounted file systems."
    ),
    tool!(
        "disks_performance",
        performance,
        Effect::Reads,
        [Format],
        "Show each block device's I/O counters since boot."
    ),
    tool!(
        "disks_health",
        health,
        Effect::Reads,
        [Privileged],
        "Give a disk's SMART report, as smartctl's JSON. Most disks show it only to root."
    ),
    tool!(
        "disks_partitions",
        partitions,
        Effect::Reads,
        [Format],
        "List partitions with their start and size."
    ),
];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct List {
    /// Include empty devices and RAM disks
    #[serde(default)]
    all: bool,
}

fn list(call: &Call, List { all }: List) -> Result<Output> {
    let devices = disks::tree(all)?;
    Ok(call.style.output(json!({"blockdevices": devices}), |data| {
        let mut rows = Vec::new();
        flatten(&data["blockdevices"], 0, &mut rows);
        call.style.table(
            &rows.into(),
            &[
                "name",
                "maj:min",
                "rm",
                "size_bytes",
                "ro",
                "type",
                "mountpoints",
            ],
        )
    }))
}

/// Turns a tree of devices into rows, with each name indented by its depth.
fn flatten(devices: &Value, depth: usize, rows: &mut Vec<Value>) {
    for device in devices.as_array().into_iter().flatten() {
        let mut row = device.clone();
        row["name"] = ("  ".repeat(depth) + device["name"].as_str().unwrap_or_default()).into();
        rows.push(row);
        flatten(&device["children"], depth + 1, rows);
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Mounts {
    /// Only this type, such as ext4
    fs_type: Option<String>,
}

fn mounts(call: &Call, args: Mounts) -> Result<Output> {
    const KEYS: [&str; 4] = ["device", "mount_point", "fs_type", "options"];
    let table = kernel::text("/proc/self/mounts")?;
    let rows = table.lines().map(|line| {
        Value::from_iter(
            KEYS.into_iter()
                .zip(line.split(' ').map(unescape_mount_field)),
        )
    });
    let rows = rows
        .filter(|row| passes_filter(&args.fs_type, row["fs_type"].as_str().unwrap_or_default()));
    Ok(call.style.rows(rows.collect(), &KEYS))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DiskFilter {
    /// A whole disk's name, such as sda. Default: all
    device: Option<String>,
}

impl DiskFilter {
    fn name(&self) -> Option<&str> {
        self.device
            .as_deref()
            .map(|name| name.trim_start_matches("/dev/"))
    }
}

fn performance(call: &Call, args: DiskFilter) -> Result<Output> {
    let data = disks::io_counters(args.name())?;
    let columns = [
        "device_name",
        "reads_completed",
        "sectors_read",
        "time_reading_ms",
        "writes_completed",
        "sectors_written",
        "time_writing_ms",
        "ios_in_progress",
        "time_doing_ios_ms",
    ];
    Ok(match call.style.output_format {
        Format::Json => Output::json(data),
        Format::Yaml => Output::new(serde_norway::to_string(&data)?, data),
        _ => Output::new(call.style.table(&data, &columns), data),
    })
}

fn partitions(call: &Call, args: DiskFilter) -> Result<Output> {
    let rows = disks::partitions(args.name())?;
    let columns = [
        "device",
        "parent_disk",
        "number",
        "start_sector",
        "size_sectors",
        "size_bytes",
    ];
    Ok(call
        .style
        .output(rows.into(), |rows| call.style.table(rows, &columns)))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Health {
    /// A disk's bare name, such as sda or nvme0n1
    device: String,
}

fn health(call: &Call, Health { device }: Health) -> Result<Output> {
    ensure!(
        !device.is_empty() && device.chars().all(|letter| letter.is_ascii_alphanumeric()),
        "`device` is a bare name, such as sda"
    );
    let smartctl = Program::new("smartctl", "smartmontools").flags(&["-j", "-a"]);
    let done = smartctl
        .operand("device", &format!("/dev/{device}"))?
        .run(call)?;
    let report: Value = serde_json::from_str(&done.stdout).unwrap_or_default();

    let messages = report["smartctl"]["messages"]
        .as_array()
        .into_iter()
        .flatten();
    let complaints = messages
        .filter_map(|message| message["string"].as_str())
        .chain([done.stderr.as_str()]);
    let complaints = Vec::from_iter(complaints).join(" ");
    // The two low bits of the exit status mean that the disk wasn't read. The others are findings
    // about the disk, which the report holds.
    ensure!(
        report.is_object() && done.status.code().is_some_and(|code| code & 3 == 0),
        "smartctl can't read /dev/{device} ({}): {}",
        done.status,
        complaints.trim()
    );
    Ok(Output::json(report))
}
