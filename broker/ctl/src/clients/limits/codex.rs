//! Codex's projects, which can change single keys of a server of the account's.

use anyhow::Result;

use super::{Limits, layers};
use crate::clients::client::Client;
use crate::clients::entry::ServerEntry;
use crate::clients::entry::fields::Fields;

impl Limits {
    pub(super) fn read_codex(&mut self, entry: &ServerEntry) -> Result<()> {
        for settings in layers(entry, Client::Codex)? {
            let amendment = Fields::new(&settings["mcp_servers"][entry.name]);
            if amendment.body.is_object() && !amendment.has("command") && !amendment.has("url") {
                self.read_entry(&amendment)?;
                self.is_amended = true;
            }
        }
        Ok(())
    }
}
