//! The kernel's settings, under `/proc/sys`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::call::Call;
use crate::output::Output;
use crate::system::kernel;
use crate::tool::{Effect, Tool, tool};

pub const TOOLS: &[Tool] = &[tool!(
    "kernel_system-control",
    sysctl,
    Effect::ChangesWith("value"),
    [Privileged, Paged],
    "Read kernel settings, or set one if the kernel lets this account, like sysctl."
)];

const SETTINGS: &str = "/proc/sys";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Sysctl {
    /// A setting or a subtree, such as vm.swappiness or net/ipv4
    key: Option<String>,
    /// The value to set
    value: Option<String>,
    /// With no key, read every setting
    #[serde(default)]
    read_all: bool,
}

fn sysctl(call: &Call, args: Sysctl) -> Result<Output> {
    kernel::require_linux()?;
    let path = match args.key.as_deref() {
        Some(key) => setting_path(key)?,
        None if args.read_all && args.value.is_none() => SETTINGS.into(),
        None => bail!("give a `key`, or read_all: true"),
    };
    ensure!(path.exists(), "the kernel has no setting {}", key_of(&path));
    if let Some(value) = args.value.as_deref() {
        fs::write(&path, value)
            .with_context(|| format!("the kernel refused to set {}", key_of(&path)))?;
    }
    let mut rows = Vec::new();
    read_settings(call, &path, &mut rows)?;
    let (page, cut) = call.style.page_of(rows);
    let lines = page.as_array().into_iter().flatten().flat_map(|row| {
        let [key, value] = ["key", "value"].map(|name| row[name].as_str().unwrap_or_default());
        value
            .split('\n')
            .map(move |line| format!("{key} = {line}\n"))
    });
    Ok(Output::new(lines.collect(), page).note(cut))
}

/// The file of a setting. As in sysctl(8), a key is written with dots or with slashes, and its
/// first separator says which. In a dotted key, a slash stands for a dot within a name.
fn setting_path(key: &str) -> Result<PathBuf> {
    let dotted = key.matches(['.', '/']).next() == Some(".");
    let relative = if dotted {
        swap_separators(key)
    } else {
        key.trim_matches('/').into()
    };
    ensure!(
        relative
            .split('/')
            .all(|name| !["", ".", ".."].contains(&name)),
        "{key:?} is not a setting's name"
    );
    Ok(Path::new(SETTINGS).join(relative))
}

fn key_of(path: &Path) -> String {
    swap_separators(
        &path
            .strip_prefix(SETTINGS)
            .unwrap_or(path)
            .to_string_lossy(),
    )
}

/// Turns dots into slashes, and slashes into dots.
fn swap_separators(text: &str) -> String {
    Vec::from_iter(text.split('.').map(|part| part.replace('/', "."))).join("/")
}

/// Adds a row for the setting at `path`, or for each one below it.
fn read_settings(call: &Call, path: &Path, rows: &mut Vec<Value>) -> Result<()> {
    if !path.is_dir() {
        rows.push(
            json!({"key": key_of(path), "value": kernel::text(path)?.trim_end_matches('\n')}),
        );
        return Ok(());
    }
    for name in kernel::names(path)? {
        // Some settings are write-only, or root's alone.
        let _ = read_settings(call, &path.join(name), rows);
        call.check_stopped()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_stays_inside_the_settings() {
        for key in [
            "net.ipv4.conf.eth0/1.rp_filter",
            "net/ipv4/conf/eth0.1/rp_filter",
        ] {
            assert_eq!(
                setting_path(key).unwrap(),
                Path::new("/proc/sys/net/ipv4/conf/eth0.1/rp_filter")
            );
        }
        for key in [
            "../self/environ",
            "vm/../../self/environ",
            "vm.//.//.self.environ",
            "/../1",
            "/",
        ] {
            assert!(setting_path(key).is_err(), "{key}");
        }
    }
}
