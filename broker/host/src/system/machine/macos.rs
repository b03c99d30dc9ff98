//! Memory, CPUs and the version, from macOS.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use sysinfo::{CpuRefreshKind, System};

use super::memory::Memory;

pub fn memory() -> Result<Memory> {
    let mut system = System::new()?;
    system.refresh_memory();
    let total = system.total_memory();
    let used = system.used_memory();
    let free = system.free_memory();
    Ok(Memory {
        total,
        used,
        free,
        shared: 0,
        cache: total.saturating_sub(used + free),
        available: system.available_memory(),
        swap_total: system.total_swap(),
        swap_used: system.used_swap(),
        swap_free: system.free_swap(),
    })
}

/// With the keys that Linux uses.
pub fn cpus() -> Result<Vec<Value>> {
    let mut system = System::new()?;
    system.refresh_cpu_list(CpuRefreshKind::nothing().with_frequency());
    let cpus = system.cpus().iter().enumerate().map(|(index, cpu)| {
        json!({
            "processor": index.to_string(), "vendor_id": cpu.vendor_id(),
            "model name": cpu.brand(), "cpu MHz": cpu.frequency().to_string(),
        })
    });
    Ok(cpus.collect())
}

pub fn load() -> Result<[f64; 3]> {
    let load = System::load_average()?;
    Ok([load.one, load.five, load.fifteen])
}

pub fn os_release() -> Result<String> {
    let version = System::os_version().context("macOS doesn't give its version")?;
    Ok(format!(
        "NAME=macOS\nID=macos\nVERSION_ID={version}\nPRETTY_NAME=\"macOS {version}\"\n"
    ))
}
