//! Block devices and mounts.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use procfs_core::DiskStats;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::passes;
use crate::call::Call;
use crate::kernel::{self, attribute, number};
use crate::output::{Format, Output};
use crate::program::Program;
use crate::tool::{Effect, Tool, tool};

pub const TOOLS: &[Tool] = &[
    tool!(
        "disks/list",
        list,
        Effect::Reads,
        [Format, Human, Privileged],
        "List block devices with their partitions and mount points, like lsblk."
    ),
    tool!(
        "disks/mounts",
        mounts,
        Effect::Reads,
        [Format, Privileged, Paged],
        "List mounted file systems."
    ),
    tool!(
        "disks/performance",
        performance,
        Effect::Reads,
        [Format],
        "Show each block device's I/O counters since boot."
    ),
    tool!(
        "disks/health",
        health,
        Effect::Reads,
        [Privileged],
        "Give a disk's SMART report, as smartctl's JSON. Most disks show it only to root."
    ),
    tool!(
        "disks/partitions",
        partitions,
        Effect::Reads,
        [Format],
        "List partitions with their start and size."
    ),
];

const BLOCK: &str = "/sys/class/block";
/// sysfs counts in these whatever the device's own sector is.
const SECTOR: u64 = 512;

fn folder(name: &str) -> PathBuf {
    Path::new(BLOCK).join(name)
}

/// The disk that a partition is on.
fn disk_of(name: &str) -> Option<String> {
    let real = folder(name)
        .canonicalize()
        .ok()
        .filter(|real| real.join("partition").exists())?;
    Some(real.parent()?.file_name()?.to_string_lossy().into())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct List {
    /// Include empty devices and RAM disks
    #[serde(default)]
    all: bool,
}

fn list(call: &Call, List { all }: List) -> Result<Output> {
    let mounts = kernel::text("/proc/self/mountinfo")?;
    let is_top = |name: &&String| {
        let (folder, stacked) = (folder(name), |folder: &Path| {
            kernel::names(folder.join("slaves")).is_ok_and(|below| !below.is_empty())
        });
        disk_of(name).is_none()
            && !stacked(&folder)
            && (all || number(&folder, "size") > 0 && !name.starts_with("ram"))
    };
    let devices: Vec<_> = kernel::names(BLOCK)?
        .iter()
        .filter(is_top)
        .map(|name| device(name, &mounts))
        .collect();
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

fn device(name: &str, mountinfo: &str) -> Value {
    let folder = folder(name);
    let (id, mapped, size) = (
        attribute(&folder, "dev"),
        attribute(&folder, "dm/name"),
        number(&folder, "size") * SECTOR,
    );
    let kind = match (
        attribute(&folder, "dm/uuid").split_once('-'),
        attribute(&folder, "md/level"),
    ) {
        _ if folder.join("partition").exists() => "part".into(),
        (Some((owner, _)), _) => owner.to_lowercase(),
        _ if !mapped.is_empty() => "dm".into(),
        (_, level) if !level.is_empty() => level,
        _ if name.starts_with("loop") => "loop".into(),
        _ if attribute(&folder, "device/type") == "5" => "rom".into(),
        _ => "disk".into(),
    };
    // btrfs mounts have a made-up device number, and are known by their source.
    let sources = [format!("/dev/{name}"), format!("/dev/mapper/{mapped}")];
    let mountpoints = mountinfo.lines().filter_map(|line| {
        let (fields, source) = (
            Vec::from_iter(line.split(' ')),
            line.split_once(" - ")?.1.split(' ').nth(1)?,
        );
        (*fields.get(2)? == id || sources.iter().any(|own| own == source))
            .then_some(unescape(fields.get(4)?))
    });
    let parts = kernel::names(&folder)
        .unwrap_or_default()
        .into_iter()
        .filter(|part| folder.join(part).join("partition").exists());
    let children = parts.chain(kernel::names(folder.join("holders")).unwrap_or_default());
    json!({
        "name": if mapped.is_empty() { name } else { &mapped },
        "kname": name,
        "maj:min": id,
        "rm": number(&folder, "removable") == 1,
        "size": crate::output::human(size),
        "size_bytes": size,
        "ro": number(&folder, "ro") == 1,
        "type": kind,
        "mountpoints": Value::from_iter(mountpoints),
        "children": Value::from_iter(children.map(|child| device(&child, mountinfo))),
    })
}

fn flatten(devices: &Value, depth: usize, rows: &mut Vec<Value>) {
    for device in devices.as_array().into_iter().flatten() {
        let mut row = device.clone();
        row["name"] = ("  ".repeat(depth) + device["name"].as_str().unwrap_or_default()).into();
        rows.push(row);
        flatten(&device["children"], depth + 1, rows);
    }
}

/// Undoes the escapes of the kernel's mount tables. The backslash must come last.
fn unescape(field: &str) -> String {
    let escapes = [
        ("\\040", " "),
        ("\\011", "\t"),
        ("\\012", "\n"),
        ("\\043", "#"),
        ("\\134", "\\"),
    ];
    escapes
        .into_iter()
        .fold(field.into(), |field, (escape, plain)| {
            field.replace(escape, plain)
        })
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
    let rows = table
        .lines()
        .map(|line| Value::from_iter(KEYS.into_iter().zip(line.split(' ').map(unescape))));
    let rows =
        rows.filter(|row| passes(&args.fs_type, row["fs_type"].as_str().unwrap_or_default()));
    Ok(call.style.rows(rows.collect(), &KEYS))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct OneOrAll {
    /// A whole disk's name, such as sda. Default: all
    device: Option<String>,
}

impl OneOrAll {
    fn name(&self) -> Option<&str> {
        self.device
            .as_deref()
            .map(|name| name.trim_start_matches("/dev/"))
    }
}

fn performance(call: &Call, args: OneOrAll) -> Result<Output> {
    let data = disk_counters(args.name())?;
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

pub fn disk_counters(device: Option<&str>) -> Result<Value> {
    let DiskStats(mut disks) = kernel::parsed("/proc/diskstats")?;
    disks.retain(|disk| {
        device.map_or(
            !disk.name.starts_with("loop") && !disk.name.starts_with("ram"),
            |name| disk.name == name,
        )
    });
    if let Some(name) = device {
        ensure!(
            !disks.is_empty(),
            "there is no block device {name:?}: disks/list names them"
        );
    }
    Ok(Value::from_iter(disks.into_iter().map(|disk| {
        json!({
            "major": disk.major, "minor": disk.minor, "device_name": disk.name,
            "reads_completed": disk.reads, "reads_merged": disk.merged,
            "sectors_read": disk.sectors_read, "time_reading_ms": disk.time_reading,
            "writes_completed": disk.writes, "writes_merged": disk.writes_merged,
            "sectors_written": disk.sectors_written, "time_writing_ms": disk.time_writing,
            "ios_in_progress": disk.in_progress, "time_doing_ios_ms": disk.time_in_progress,
            "weighted_time_ios_ms": disk.weighted_time_in_progress,
        })
    })))
}

fn partitions(call: &Call, args: OneOrAll) -> Result<Output> {
    let names = kernel::names(BLOCK)?;
    if let Some(name) = args.name() {
        ensure!(
            names.iter().any(|known| known == name),
            "there is no block device {name:?}: disks/list names them"
        );
    }
    let rows = names.iter().filter_map(|name| {
        let disk = disk_of(name).filter(|disk| args.name().is_none_or(|wanted| wanted == disk))?;
        let [part, start, size] =
            ["partition", "start", "size"].map(|key| number(&folder(name), key));
        Some(json!({
            "device": name, "parent_disk": disk, "number": part,
            "start_sector": start, "size_sectors": size, "size_bytes": size * SECTOR,
        }))
    });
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
        .output(rows.collect(), |rows| call.style.table(rows, &columns)))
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
    // The two low bits mean that the disk wasn't read. The others are findings about it.
    let messages = report["smartctl"]["messages"]
        .as_array()
        .into_iter()
        .flatten();
    let said = messages
        .filter_map(|message| message["string"].as_str())
        .chain([done.stderr.as_str()]);
    let said = Vec::from_iter(said).join(" ");
    ensure!(
        report.is_object() && done.status.code().is_some_and(|code| code & 3 == 0),
        "smartctl can't read /dev/{device} ({}): {}",
        done.status,
        said.trim()
    );
    Ok(Output::json(report))
}
