//! What the merged endpoint says of itself.

use broker_mcp::revision::key;
use broker_mcp::{Object, extension};

use super::Merged;

/// A client puts the instructions before its model with every request.
const MAX_INSTRUCTIONS: usize = 128 << 10;

impl Merged {
    /// Servers come and go, so every capability is declared whatever they have now.
    pub(super) async fn describe(&self) -> Object {
        let changing = Object::new().with("listChanged", true);
        let extensions = Object::new()
            .with(extension::APPS, Object::new())
            .with(extension::TASKS, Object::new());
        let capabilities = Object::new()
            .with("tools", changing.clone())
            .with("prompts", changing.clone())
            .with("resources", changing.with("subscribe", true))
            .with("completions", Object::new())
            .with("logging", Object::new())
            .with("extensions", extensions);
        let info = Object::new()
            .with("name", "broker")
            .with("version", env!("CARGO_PKG_VERSION"));
        let mut description = Object::new()
            .with("capabilities", capabilities)
            .with("_meta", Object::new().with(key::SERVER_INFO, info));
        let instructions = self.instructions().await;
        if !instructions.is_empty() {
            description.set("instructions", instructions.trim_end());
        }
        description
    }

    /// Those of each server that the token may use, under its name.
    async fn instructions(&self) -> String {
        let mut joined = String::new();
        // A client can do without them, so it is not turned away while the store is down.
        let Ok(catalog) = self.catalog().await else {
            return joined;
        };
        for server in &catalog.servers {
            let slug = &server.slug;
            let status = server.status.as_ref();
            if let Some(text) = status.and_then(|status| status.instructions.as_deref())
                && !text.trim().is_empty()
                && self.principal.limits.allows_server(slug)
                && joined.len() + text.len() <= MAX_INSTRUCTIONS
            {
                joined += &format!("## Server {slug}\n\n");
                joined += &format!("Here its tools' and prompts' names begin with `{slug}_`.\n\n");
                joined += &format!("{}\n\n", text.trim());
            }
        }
        joined
    }
}
