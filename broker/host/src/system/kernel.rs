//! Reading what Linux publishes under `/proc` and `/sys`.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use procfs_core::{ExplicitSystemInfo, FromRead, FromReadSI};

pub fn require_linux() -> Result<()> {
    ensure!(
        cfg!(target_os = "linux"),
        "this needs Linux, and the host runs {}",
        std::env::consts::OS
    );
    Ok(())
}

pub fn bytes(path: impl AsRef<Path>) -> Result<Vec<u8>> {
    require_linux()?;
    let path = path.as_ref();
    let mut bytes = Vec::with_capacity(4096);
    // `take` keeps std from asking for a size, which these files don't have.
    File::open(path)
        .and_then(|file| file.take(u64::MAX).read_to_end(&mut bytes))
        .with_context(|| format!("can't read {}", path.display()))?;
    Ok(bytes)
}

pub fn text(path: impl AsRef<Path>) -> Result<String> {
    Ok(String::from_utf8_lossy(&bytes(path)?).into_owned())
}

pub fn parsed<T: FromRead>(path: &str) -> Result<T> {
    T::from_read(text(path)?.as_bytes()).with_context(|| format!("can't parse {path}"))
}

/// As [`parsed`], for the files whose meaning depends on the clock rate or byte order.
pub fn parsed_with_system_info<T: FromReadSI>(path: &str) -> Result<T> {
    let system = ExplicitSystemInfo {
        boot_time_secs: 0,
        ticks_per_second: rustix::param::clock_ticks_per_second(),
        page_size: rustix::param::page_size() as u64,
        is_little_endian: cfg!(target_endian = "little"),
    };
    T::from_read(text(path)?.as_bytes(), &system).with_context(|| format!("can't parse {path}"))
}

/// A one-line attribute of a device; empty if it has none.
pub fn attribute(device: &Path, name: &str) -> String {
    text(device.join(name)).unwrap_or_default().trim().into()
}

/// A numeric attribute of a device; 0 if it has none.
pub fn number(device: &Path, name: &str) -> u64 {
    attribute(device, name).parse().unwrap_or(0)
}

/// The names in `folder`, sorted.
pub fn names(folder: impl AsRef<Path>) -> Result<Vec<String>> {
    require_linux()?;
    let folder = folder.as_ref();
    let entries =
        fs::read_dir(folder).with_context(|| format!("can't list {}", folder.display()))?;
    let mut names: Vec<String> = entries
        .flatten()
        .map(|entry| entry.file_name().to_string_lossy().into())
        .collect();
    names.sort_unstable();
    Ok(names)
}
