//! Hardware and kernel modules, as any account can see them.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::system::kernel::{self, attribute};

pub fn usb() -> Result<Value> {
    let keys = [
        ("vendor_id", "idVendor"),
        ("product_id", "idProduct"),
        ("manufacturer", "manufacturer"),
        ("product", "product"),
    ];
    bus("usb", "bus_id", &keys)
}

pub fn pci() -> Result<Value> {
    bus(
        "pci",
        "slot",
        &[
            ("vendor_id", "vendor"),
            ("device_id", "device"),
            ("class", "class"),
        ],
    )
}

/// The devices on a bus. `keys` pairs each JSON key with the attribute in `/sys` that it shows. An
/// entry that lacks the first attribute is only an interface of a device, and is left out.
fn bus(name: &str, id_key: &str, keys: &[(&str, &str)]) -> Result<Value> {
    let folder = Path::new("/sys/bus").join(name).join("devices");
    let ids = kernel::names(&folder)
        .with_context(|| format!("this host has no {} bus", name.to_uppercase()))?;
    let devices = ids
        .into_iter()
        .filter(|id| folder.join(id).join(keys[0].1).exists())
        .map(|id| {
            let device = folder.join(&id);
            Value::from_iter(
                keys.iter()
                    .map(|&(key, name)| (key, attribute(&device, name)))
                    .chain([(id_key, id)]),
            )
        });
    Ok(devices.collect())
}

pub fn dmi() -> Result<Value> {
    kernel::require_linux()?;
    let folder = Path::new("/sys/class/dmi/id");
    ensure!(folder.exists(), "this host has no DMI tables");
    let keys = [
        "sys_vendor",
        "product_name",
        "product_version",
        "bios_version",
        "bios_date",
        "board_name",
        "board_vendor",
    ];
    Ok(Value::from_iter(
        keys.map(|key| (key, attribute(folder, key))),
    ))
}

pub fn modules() -> Result<Value> {
    Ok(kernel::text("/proc/modules")
        .context("this host has no loadable modules")?
        .lines()
        .filter_map(module)
        .collect())
}

fn module(line: &str) -> Option<Value> {
    let [name, size, count, users, state, address, ..] = Vec::from_iter(line.split(' '))[..] else {
        return None;
    };
    let users = users.split(',').filter(|user| !["", "-"].contains(user));
    Some(json!({
        "name": name,
        "size": size.parse::<u64>().ok(),
        "used_by_count": count.parse::<i64>().ok(),
        "used_by": Value::from_iter(users),
        "state": state,
        "address": address,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_lists_its_users() {
        let found = module("mbcache 16384 2 ext4,ext2, Live 0x0000000000000000 (E)").unwrap();
        assert_eq!(
            (&found["size"], &found["used_by"]),
            (&json!(16384), &json!(["ext4", "ext2"]))
        );
        assert_eq!(module("loop 1 0 - Live 0x0").unwrap()["used_by"], json!([]));
    }
}
