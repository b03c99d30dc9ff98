//! The arguments that each tool of a modern server wants repeated in HTTP headers (`x-mcp-header`).

use std::collections::HashMap;
use std::sync::Mutex;

use broker_mcp::headers::{self, Mirror};
use broker_mcp::{Json, Method, Object};
use http::HeaderMap;

use crate::error::{excerpt, say};

/// By the tool's name. It is learned from the results of `tools/list` that pass by.
#[derive(Default)]
pub struct ToolHeaders(Mutex<HashMap<String, Vec<Mirror>>>);

impl ToolHeaders {
    /// Learns from a page of `tools/list`. A tool whose `x-mcp-header` is invalid can't be called
    /// over HTTP, so it is removed from the page.
    pub fn learn_and_filter(&self, page: &mut Object) {
        let Some(mut tools) = page.get("tools").and_then(Json::items) else {
            return;
        };
        let listed = tools.len();
        tools.retain(|tool| self.learn(tool));
        if tools.len() < listed {
            page.set("tools", tools);
        }
    }

    /// Returns whether the tool can be called.
    fn learn(&self, tool: &Json) -> bool {
        let name: String = tool
            .at(&["name"])
            .and_then(|name| name.read())
            .unwrap_or_default();
        let mirrors = match headers::mirrors(tool) {
            Ok(mirrors) => mirrors,
            Err(why) => {
                let name = excerpt(&name);
                say(format_args!(
                    "hiding the tool {name}, for its x-mcp-header: {why}"
                ));
                return false;
            }
        };
        let mut known = self.0.lock().unwrap();
        if mirrors.is_empty() {
            known.remove(&name);
        } else {
            known.insert(name, mirrors);
        }
        true
    }

    /// All of MCP's headers for a modern request: the standard ones, and those of the tool that it
    /// calls.
    pub fn for_request(&self, version: &str, method: &Method, params: &Object) -> HeaderMap {
        let known = self.0.lock().unwrap();
        let mut mirrors: &[Mirror] = &[];
        if *method == Method::CallTool
            && let Some(name) = params.str("name")
            && let Some(of_tool) = known.get(&*name)
        {
            mirrors = of_tool;
        }
        headers::for_request(version, method, params, mirrors)
    }
}
