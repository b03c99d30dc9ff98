//! VS Code's own sandbox for a server.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use broker_disk::paths;
use broker_policy::Rule;
use broker_sandbox::Host;
use serde_json::Value;

use crate::clients::entry::ServerEntry;
use crate::clients::entry::fields::text_list;
use crate::clients::variables::Expander;

pub struct ClientSandbox {
    hosts: Vec<Host>,
    writable: Vec<PathBuf>,
    unreadable: Vec<PathBuf>,
    unwritable: Vec<PathBuf>,
}

impl ClientSandbox {
    pub fn of(entry: &ServerEntry, expander: &mut Expander) -> Result<Option<Self>> {
        if entry.fields.flag("sandboxEnabled")? != Some(true) {
            return Ok(None);
        }
        // What is allowed stands in the entry. What is denied may also stand at the top of the file.
        let own = entry.fields.get("sandbox");
        let both = [own, &entry.source.settings["sandbox"]];
        let list = |sandboxes: &[&Value], section: &str, key: &str| -> Result<Vec<String>> {
            let mut items = Vec::new();
            for sandbox in sandboxes {
                items.extend(text_list(&sandbox[section][key], key)?.unwrap_or_default());
            }
            Ok(items)
        };
        let base = entry.project.as_ref().unwrap_or(&entry.source.home);
        let mut resolved = |sandboxes: &[&Value], key: &str| -> Result<Vec<PathBuf>> {
            let resolve = |path: &String| {
                let path = expander.expand(path)?;
                ensure!(
                    !path.contains('*'),
                    "its sandbox's `{key}` has a wildcard, which a rule can't keep"
                );
                Ok(paths::real(&base.join(path)))
            };
            list(sandboxes, "filesystem", key)?
                .iter()
                .map(resolve)
                .collect()
        };
        let hosts = list(&[own], "network", "allowedDomains")?;
        ensure!(
            hosts.is_empty() || list(&both, "network", "deniedDomains")?.is_empty(),
            "its sandbox has `deniedDomains`, which a rule can't keep"
        );
        Ok(Some(Self {
            hosts: hosts
                .iter()
                .map(|host| host.parse())
                .collect::<Result<_, _>>()?,
            writable: resolved(&[own], "allowWrite")?,
            unreadable: resolved(&both, "denyRead")?,
            unwritable: resolved(&both, "denyWrite")?,
        }))
    }

    /// The rule writes and connects only where the client's sandbox does.
    pub fn apply_to(&self, rule: &mut Rule) -> Result<()> {
        rule.read.append(&mut rule.write);
        rule.write
            .extend(self.writable.iter().map(|path| path.display().to_string()));
        rule.read.retain(|path| !rule.write.contains(path));
        if self.hosts.is_empty() {
            rule.hosts = None;
            rule.network = Some(false);
        } else {
            rule.hosts = Some(self.hosts.clone());
        }
        let overlaps = |grants: &[String], denied: &[PathBuf]| {
            grants.iter().any(|grant| {
                let grant = paths::real(Path::new(grant));
                denied
                    .iter()
                    .any(|it| it.starts_with(&grant) || grant.starts_with(it))
            })
        };
        ensure!(
            !overlaps(&rule.read, &self.unreadable)
                && !overlaps(&rule.write, &self.unreadable)
                && !overlaps(&rule.write, &self.unwritable),
            "its sandbox denies a part of what it would be granted, which a rule can't keep"
        );
        Ok(())
    }
}
