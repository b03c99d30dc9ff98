//! goose's `permission.yaml`.

use anyhow::Result;

use super::patterns::after_prefix;
use super::{Limits, list};
use crate::clients::entry::ServerEntry;

impl Limits {
    pub(super) fn read_goose(&mut self, entry: &ServerEntry) -> Result<()> {
        let permissions = entry
            .source
            .neighbour(&entry.source.path.with_file_name("permission.yaml"))?;
        let prefix = format!("{}__", entry.name);
        let tools = |key: &str| -> Result<Vec<String>> {
            let names = list(&permissions["user"][key], key)?;
            Ok(names
                .iter()
                .flat_map(|name| after_prefix(name, &prefix))
                .collect())
        };
        self.deny(tools("never_allow")?);
        self.confirmed_tools.extend(tools("ask_before")?);
        Ok(())
    }
}
