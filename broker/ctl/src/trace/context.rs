//! What the viewer needs to know of the device's files.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

use anyhow::Result;
use broker_disk::state::DaemonState;
use broker_disk::stored::VersionedFile;
use broker_disk::{BackendValues, Places};
use broker_policy::TemporaryRule;
use broker_text::Secret;
use broker_text::secrets::{dsn_password, url_password};
use serde::{Deserialize, Serialize};

use crate::installation::Installation;
use crate::rules::store;

#[derive(Default, Serialize, Deserialize)]
pub struct Context {
    /// The owner's and the backend's values for the server.
    pub secrets: Vec<Secret>,
    /// A description of each of its processes, by the spawner's id.
    pub instances: BTreeMap<u64, String>,
}

impl Context {
    pub fn read(name: &str, daemons: &[Places], installation: &Installation) -> Result<Self> {
        let mut context = Self::default();
        let secrets = &mut context.secrets;
        secrets.extend(store::secrets(name, installation)?.into_values());
        for places in daemons {
            installation.as_spawner(|| {
                let values = BackendValues::load(&places.values())?.get(name);
                secrets.extend(values.env.into_values().chain(values.args.into_values()));
                let temporary = TemporaryRule::load(&places.temporary_rule())?;
                if temporary.name == name {
                    secrets.extend(temporary.secrets.into_values());
                }
                Ok(())
            })?;
            let servers = DaemonState::load(places).unwrap_or_default().servers;
            let server = servers.into_iter().find(|server| server.name == name);
            for instance in server.into_iter().flat_map(|server| server.instances) {
                let client = instance.client.as_deref().unwrap_or("no one client");
                let description = format!("pid {}, for {client}", instance.pid);
                context.instances.insert(instance.id, description);
            }
        }
        // A program often prints an address's password without the rest.
        let passwords: Vec<_> = secrets
            .iter()
            .map(Secret::expose)
            .filter_map(|value| url_password(value).or(dsn_password(value)))
            .map(Secret::from)
            .collect();
        secrets.extend(passwords);
        Ok(context)
    }

    /// A value that changes whenever the result of [`Self::read`] may have. Each file that it reads is
    /// replaced whole, so the inode and change time show every edit.
    pub fn version(daemons: &[Places]) -> Vec<Option<(u64, i64, i64)>> {
        let files = daemons.iter().flat_map(|places| {
            [
                places.secrets(),
                places.values(),
                places.temporary_rule(),
                places.live_state(),
            ]
        });
        let version = |file: std::fs::Metadata| (file.ino(), file.ctime(), file.ctime_nsec());
        files
            .map(|file| file.metadata().ok().map(version))
            .collect()
    }
}
