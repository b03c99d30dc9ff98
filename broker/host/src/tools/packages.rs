//! Installed packages.

use std::path::Path;

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::Deserialize;

use super::arguments::parse_glob;
use crate::call::Call;
use crate::output::Output;
use crate::system::kernel;
use crate::tool::{Effect, Tool, tool};

pub const TOOLS: &[Tool] = &[tool!(
    "system_packages",
    packages,
    Effect::Reads,
    [Format, Privileged, Paged],
    "List the packages that dpkg or apk has installed."
)];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Packages {
    /// A glob, such as libssl*
    name: Option<String>,
}

/// Each package database, with its keys for a package's name, version and architecture. Both are
/// made of paragraphs of `Key:value` lines.
const DATABASES: [(&str, [&str; 3]); 2] = [
    (
        "/var/lib/dpkg/status",
        ["Package:", "Version:", "Architecture:"],
    ),
    ("/lib/apk/db/installed", ["P:", "V:", "A:"]),
];

fn packages(call: &Call, args: Packages) -> Result<Output> {
    let glob = parse_glob(args.name.as_deref().unwrap_or("*"))?;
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

/// The values of `keys` for each package, sorted by name. dpkg also lists packages that have been
/// removed, and those are left out.
fn installed<'a>(database: &'a str, keys: [&str; 3]) -> Vec<[&'a str; 3]> {
    let package = |paragraph: &'a str| {
        let field = |key: &str| {
            paragraph
                .lines()
                .find_map(|line| line.strip_prefix(key))
                .map(str::trim)
        };
        let is_removed =
            |status: &str| status.ends_with("not-installed") || status.ends_with("config-files");
        if field(keys[0]).is_none() || field("Status:").is_some_and(is_removed) {
            return None;
        }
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
