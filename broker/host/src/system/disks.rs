//! Block devices, from `/sys` and `/proc`.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use procfs_core::DiskStats;
use serde_json::{Value, json};

use super::kernel::{self, attribute, number};
use crate::output::human_size;

const DEVICES: &str = "/sys/class/block";
/// sysfs counts in sectors of this many bytes, whatever the device's own sector size is.
const SECTOR: u64 = 512;
/// The SCSI type of an optical drive.
const SCSI_ROM: &str = "5";

/// The devices that are built on no other, each with its partitions and the devices built on it, as
/// lsblk(8) gives them. Empty devices and RAM disks are left out, unless `all` is set.
pub fn tree(all: bool) -> Result<Vec<Value>> {
    let mountinfo = kernel::text("/proc/self/mountinfo")?;
    let mut devices = Vec::new();
    for name in kernel::names(DEVICES)? {
        let folder = folder(&name);
        let is_child = parent_disk(&name).is_some()
            || kernel::names(folder.join("slaves")).is_ok_and(|below| !below.is_empty());
        if !is_child && (all || (number(&folder, "size") > 0 && !name.starts_with("ram"))) {
            devices.push(describe(&name, &mountinfo));
        }
    }
    Ok(devices)
}

/// The partitions of `disk`, or of every disk.
pub fn partitions(disk: Option<&str>) -> Result<Vec<Value>> {
    let names = kernel::names(DEVICES)?;
    if let Some(disk) = disk
        && !names.iter().any(|name| name == disk)
    {
        return Err(no_such_device(disk));
    }
    let rows = names.iter().filter_map(|name| {
        let parent = parent_disk(name).filter(|parent| disk.is_none_or(|disk| disk == parent))?;
        let folder = folder(name);
        let sectors = number(&folder, "size");
        Some(json!({
            "device": name,
            "parent_disk": parent,
            "number": number(&folder, "partition"),
            "start_sector": number(&folder, "start"),
            "size_sectors": sectors,
            "size_bytes": sectors * SECTOR,
        }))
    });
    Ok(rows.collect())
}

/// The I/O counters of `device`, or of all but the loop devices and RAM disks.
pub fn io_counters(device: Option<&str>) -> Result<Value> {
    let DiskStats(mut disks) = kernel::parsed("/proc/diskstats")?;
    if let Some(name) = device {
        disks.retain(|disk| disk.name == name);
        if disks.is_empty() {
            return Err(no_such_device(name));
        }
    } else {
        disks.retain(|disk| !disk.name.starts_with("loop") && !disk.name.starts_with("ram"));
    }
    let rows = disks.into_iter().map(|disk| {
        json!({
            "major": disk.major,
            "minor": disk.minor,
            "device_name": disk.name,
            "reads_completed": disk.reads,
            "reads_merged": disk.merged,
            "sectors_read": disk.sectors_read,
            "time_reading_ms": disk.time_reading,
            "writes_completed": disk.writes,
            "writes_merged": disk.writes_merged,
            "sectors_written": disk.sectors_written,
            "time_writing_ms": disk.time_writing,
            "ios_in_progress": disk.in_progress,
            "time_doing_ios_ms": disk.time_in_progress,
            "weighted_time_ios_ms": disk.weighted_time_in_progress,
        })
    });
    Ok(rows.collect())
}

/// Undoes the octal escapes of the kernel's mount tables.
pub fn unescape_mount_field(field: &str) -> String {
    // The backslash comes last, or it could make a new escape out of the text after it.
    field
        .replace(r"\040", " ")
        .replace(r"\011", "\t")
        .replace(r"\012", "\n")
        .replace(r"\043", "#")
        .replace(r"\134", r"\")
}

fn no_such_device(name: &str) -> anyhow::Error {
    anyhow!("there is no block device {name:?}: disks_list names them")
}

fn folder(name: &str) -> PathBuf {
    Path::new(DEVICES).join(name)
}

fn is_partition(folder: &Path) -> bool {
    folder.join("partition").exists()
}

/// The disk that `name` is a partition of, if it is one.
fn parent_disk(name: &str) -> Option<String> {
    let real = folder(name)
        .canonicalize()
        .ok()
        .filter(|real| is_partition(real))?;
    Some(real.parent()?.file_name()?.to_string_lossy().into())
}

fn describe(name: &str, mountinfo: &str) -> Value {
    let folder = folder(name);
    let device_number = attribute(&folder, "dev");
    let mapper_name = attribute(&folder, "dm/name");
    let size = number(&folder, "size") * SECTOR;
    let sources = [format!("/dev/{name}"), format!("/dev/mapper/{mapper_name}")];

    let mut children = kernel::names(&folder).unwrap_or_default();
    children.retain(|child| is_partition(&folder.join(child)));
    children.extend(kernel::names(folder.join("holders")).unwrap_or_default());
    json!({
        "name": if mapper_name.is_empty() { name } else { &mapper_name },
        "kname": name,
        "maj:min": device_number,
        "rm": number(&folder, "removable") == 1,
        "size": human_size(size),
        "size_bytes": size,
        "ro": number(&folder, "ro") == 1,
        "type": device_type(name, &folder),
        "mountpoints": mount_points(mountinfo, &device_number, &sources),
        "children": Value::from_iter(children.iter().map(|child| describe(child, mountinfo))),
    })
}

/// The TYPE column of lsblk(8).
fn device_type(name: &str, folder: &Path) -> String {
    if is_partition(folder) {
        return "part".into();
    }
    // A mapped device's UUID begins with the subsystem that made it, as in `LVM-` or `CRYPT-`.
    if let Some((subsystem, _)) = attribute(folder, "dm/uuid").split_once('-') {
        return subsystem.to_lowercase();
    }
    let raid_level = attribute(folder, "md/level");
    if !attribute(folder, "dm/name").is_empty() {
        "dm".into()
    } else if !raid_level.is_empty() {
        raid_level
    } else if name.starts_with("loop") {
        "loop".into()
    } else if attribute(folder, "device/type") == SCSI_ROM {
        "rom".into()
    } else {
        "disk".into()
    }
}

/// Where a device is mounted. btrfs mounts have a made-up device number, so a mount also counts if
/// its source is one of `sources`.
fn mount_points(mountinfo: &str, device_number: &str, sources: &[String]) -> Vec<String> {
    let mount_point = |line: &str| {
        let (mount, file_system) = line.split_once(" - ")?;
        let [_id, _parent, number, _root, path, ..] = Vec::from_iter(mount.split(' '))[..] else {
            return None;
        };
        let source = file_system.split(' ').nth(1)?;
        let is_ours = number == device_number || sources.iter().any(|own| own == source);
        is_ours.then(|| unescape_mount_field(path))
    };
    mountinfo.lines().filter_map(mount_point).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_is_found_by_its_device_number_or_its_source() {
        let mountinfo = r"20 1 8:1 / /my\040files rw shared:1 - ext4 /dev/root rw
21 1 0:33 /home /a\134040 rw - btrfs /dev/sda1 rw
22 1 8:2 / /other rw - ext4 /dev/sda2 rw";
        assert_eq!(
            mount_points(mountinfo, "8:1", &["/dev/sda1".into()]),
            ["/my files", r"/a\040"]
        );
    }
}
