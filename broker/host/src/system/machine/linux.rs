//! Memory, CPUs and the distribution, from Linux.

use anyhow::{Context, Result};
use procfs_core::{LoadAverage, Meminfo};
use serde_json::Value;

use super::memory::Memory;
use crate::system::kernel;

/// Counted as free(1) does.
pub fn memory() -> Result<Memory> {
    let info: Meminfo = kernel::parsed("/proc/meminfo")?;
    let available = info.mem_available.unwrap_or(info.mem_free);
    Ok(Memory {
        total: info.mem_total,
        used: info.mem_total.saturating_sub(available),
        free: info.mem_free,
        shared: info.shmem.unwrap_or(0),
        cache: info.buffers + info.cached + info.s_reclaimable.unwrap_or(0),
        available,
        swap_total: info.swap_total,
        swap_used: info.swap_total.saturating_sub(info.swap_free),
        swap_free: info.swap_free,
    })
}

pub fn cpus() -> Result<Vec<Value>> {
    let cpu = |block: &str| {
        let fields = block.lines().filter_map(|line| line.split_once(':'));
        Value::from_iter(fields.map(|(key, value)| (key.trim(), value.trim())))
    };
    Ok(kernel::text("/proc/cpuinfo")?
        .split("\n\n")
        .map(cpu)
        .filter(|cpu| cpu.get("processor").is_some())
        .collect())
}

pub fn load() -> Result<[f64; 3]> {
    let LoadAverage {
        one, five, fifteen, ..
    } = kernel::parsed("/proc/loadavg")?;
    Ok([one, five, fifteen].map(|load| (f64::from(load) * 100.0).round() / 100.0))
}

pub fn os_release() -> Result<String> {
    kernel::text("/etc/os-release")
        .or_else(|_| kernel::text("/usr/lib/os-release"))
        .context("this host has no os-release file")
}
