//! What a server says of its tools, as pages show it.

use broker_text::head;
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::Value;

use super::widgets::{Tone, badge};
use crate::devices::Tool;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct About {
    description: Value,
    annotations: Value,
}

impl About {
    pub fn of(tool: &Tool) -> Self {
        serde_json::from_str(&tool.definition).unwrap_or_default()
    }

    pub fn description(&self, characters: usize) -> &str {
        head(self.description.as_str().unwrap_or_default(), characters)
    }

    /// Only what the server has said outright. Nothing checks that it is true.
    pub fn hints(&self) -> Markup {
        html! {
            @if self.annotations["readOnlyHint"] == true {
                (badge(Tone::Good, "read-only"))
            } @else if self.annotations["destructiveHint"] == true {
                (badge(Tone::Bad, "destructive"))
            }
        }
    }
}
