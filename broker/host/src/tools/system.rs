//! Kernel settings and installed packages.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::pattern;
use crate::call::Call;
use crate::kernel;
use crate::output::Output;
use crate::tool::{Effect, Tool, tool};

pub const TOOLS: &[Tool] = &[
    tool!(
        "kernel/system-control",
        sysctl,
        Effect::ChangesWith("value"),
        [Privileged, Paged],
        "Read kernel settings, or set one if the kernel lets this account, like sysctl."
    ),
    tool!(
        "system/packages",
        packages,
        Effect::Reads,
        [Format, Privileged, Paged],
        "List the packages that dpkg or apk has installed."
    ),
];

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
    let (page, cut) = call
        .style
        .page(rows.len(), rows.into_iter().skip(call.style.offset));
    let lines = page.as_array().into_iter().flatten().flat_map(|row| {
        let [key, value] = ["key", "value"].map(|name| row[name].as_str().unwrap_or_default());
        value
            .split('\n')
            .map(move |line| format!("{key} = {line}\n"))
    });
    Ok(Output::new(lines.collect(), page).note(cut))
}

/// As in sysctl(8), the first separator decides: after a dot, a slash stands for a dot in a name.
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

fn swap_separators(text: &str) -> String {
    Vec::from_iter(text.split('.').map(|part| part.replace('/', "."))).join("/")
}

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
        call.go_on()?;
    }
    Ok(())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Packages {
    /// A glob, such as libssl*
    name: Option<String>,
}

/// Each database is paragraphs of `Key:value` lines. These are its keys for name, version and architecture.
const DATABASES: [(&str, [&str; 3]); 2] = [
    (
        "/var/lib/dpkg/status",
        ["Package:", "Version:", "Architecture:"],
    ),
    ("/lib/apk/db/installed", ["P:", "V:", "A:"]),
];

fn packages(call: &Call, args: Packages) -> Result<Output> {
    let glob = pattern(args.name.as_deref().unwrap_or("*"))?;
    let database = DATABASES
        .into_iter()
        .find(|(path, _)| Path::new(path).exists());
    let (path, keys) = database.context(
        "this host has neither dpkg nor apk, and other package managers are not supported",
    )?;
    let text = kernel::text(path)?;
    let matching = installed(&text, keys)
        .into_iter()
        .filter(|[name, ..]| glob.matches(name));
    const COLUMNS: [&str; 3] = ["name", "version", "architecture"];
    Ok(call.style.rows(
        matching
            .map(|package| COLUMNS.into_iter().zip(package).collect())
            .collect(),
        &COLUMNS,
    ))
}

fn installed<'a>(database: &'a str, keys: [&str; 3]) -> Vec<[&'a str; 3]> {
    let package = |paragraph: &'a str| {
        let field = |key: &str| {
            paragraph
                .lines()
                .find_map(|line| line.strip_prefix(key))
                .map(str::trim)
        };
        let gone =
            |status: &str| status.ends_with("not-installed") || status.ends_with("config-files");
        field(keys[0]).filter(|_| !field("Status:").is_some_and(gone))?;
        Some(keys.map(|key| field(key).unwrap_or_default()))
    };
    let mut packages: Vec<_> = database.split("\n\n").filter_map(package).collect();
    packages.sort_unstable();
    packages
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

    #[test]
    fn both_package_databases_are_read_and_removed_packages_left_out() {
        let dpkg = "Package: b\nStatus: install ok installed\nVersion: 1:2\nArchitecture: all\n\nPackage: a\nStatus: deinstall ok config-files\n";
        assert_eq!(installed(dpkg, DATABASES[0].1), [["b", "1:2", "all"]]);
        let apk = "C:Q1x\nP:musl\nV:1.2.5-r0\nA:x86_64\np:so:libc\n\n";
        assert_eq!(
            installed(apk, DATABASES[1].1),
            [["musl", "1.2.5-r0", "x86_64"]]
        );
    }
}
