//! What becomes of each line between a client and a server. No I/O.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use broker_disk::stored::Pins;
use broker_policy::Tools;
use broker_text::host_tools::{self, other_spelling};
use broker_text::name::ServerName;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::access::{permits_method, permits_tool};
use crate::strict::Object;
use crate::{Finding, Outcome, pinning};

/// A call beyond this many in flight, or with a longer id, is logged at once and without an outcome.
const MAX_IN_FLIGHT: usize = 4096;
const MAX_ID: usize = 256;
const AMBIGUOUS: &str =
    "the device's tool filter refuses a message that could be read in more than one way";

/// JSON-RPC's error codes.
const INVALID_REQUEST: i32 = -32600;
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;
const INTERNAL_ERROR: i32 = -32603;

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Pass,
    /// Send this to the client in the line's place.
    Answer(String),
    /// Drop the line. A server's goes to its log.
    Drop,
}

pub struct Guard {
    server: ServerName,
    tools: Tools,
    pins: Pins,
    /// Whether the server has introduced itself as `broker stdio`. One that lies gains nothing, since
    /// a server can do as it likes under any name that is allowed.
    is_host_tools: bool,
    /// Each unanswered call's tool and start, by its id as that was written.
    in_flight: HashMap<String, (String, Instant)>,
    /// The id and the cursor of the last request for a later page of tools, as they were written.
    page_asked: Option<(String, String)>,
    /// What the spawner has yet to be told.
    pub findings: Vec<Finding>,
}

impl Guard {
    pub fn new(server: ServerName, tools: Tools, pins: Pins) -> Self {
        Self {
            server,
            tools,
            pins,
            is_host_tools: false,
            in_flight: HashMap::new(),
            page_asked: None,
            findings: Vec::new(),
        }
    }

    /// Judges a line from the client, given without its line ending.
    pub fn request(&mut self, line: &str) -> Verdict {
        // To some servers a CR ends a line, and what follows it would be a message that we never saw.
        let Some(message) = Object::read(line).filter(|_| !line.contains('\r')) else {
            let id = Object::read_loosely(line).and_then(|message| message.get("id"));
            return refuse(id.or(Some("null")), INVALID_REQUEST, AMBIGUOUS);
        };
        let id = message.get("id");
        if message.get("method").is_none() {
            // It is the client's answer to a request of the server's.
            return Verdict::Pass;
        }
        let Some(method) = message.name("method") else {
            return refuse(id, INVALID_REQUEST, AMBIGUOUS);
        };
        let params = || message.get("params").and_then(Object::read);
        match &*method {
            "tools/call" => match params().and_then(|params| params.name("name")) {
                Some(tool) => self.call(id, &tool),
                None => refuse(id, INVALID_PARAMS, AMBIGUOUS),
            },
            "tools/list" => {
                let cursor = params().and_then(|params| params.get("cursor"));
                if let (Some(id), Some(cursor)) = (id, cursor) {
                    self.page_asked = Some((id.into(), cursor.into()));
                }
                Verdict::Pass
            }
            "notifications/cancelled" => {
                self.finish(
                    params().and_then(|params| params.get("requestId")),
                    Outcome::Cancelled,
                );
                Verdict::Pass
            }
            method if permits_method(&self.tools, method) => Verdict::Pass,
            // Clients list these unasked, and some give up on a server that answers with an error.
            "resources/list" => empty_list(id, "resources"),
            "resources/templates/list" => empty_list(id, "resourceTemplates"),
            "prompts/list" => empty_list(id, "prompts"),
            method => {
                let why = format!(
                    "the device's policy doesn't allow {method} on {}",
                    self.server
                );
                refuse(id, METHOD_NOT_FOUND, &why)
            }
        }
    }

    fn call(&mut self, id: Option<&str>, tool: &str) -> Verdict {
        if let Some(why) = self.reason_to_refuse(tool) {
            self.record_untimed(tool, Outcome::Refused);
            return refuse(id, INVALID_PARAMS, &why);
        }
        // A client that calls has listed all that it is going to, whatever pages the server still offers.
        if self.tools.pin && !self.pins.complete {
            self.pins.complete = true;
            self.findings.push(Finding::Pins(self.pins.clone()));
        }
        match id {
            Some(id) if self.can_track(id) => {
                self.in_flight
                    .insert(id.into(), (tool.into(), Instant::now()));
            }
            _ => self.record_untimed(tool, Outcome::Unknown),
        }
        Verdict::Pass
    }

    fn reason_to_refuse(&self, tool: &str) -> Option<String> {
        let server = &self.server;
        let other = other_spelling(tool);
        let other_is_in = |pins: &BTreeMap<String, String>| {
            other.as_ref().is_some_and(|name| pins.contains_key(name))
        };
        let is_withheld = self.pins.withheld.contains_key(tool)
            || tool.contains('/') && other_is_in(&self.pins.withheld);
        // The host tools list `files_read`, and its pin also covers a call of `files/read`. The reverse
        // doesn't hold: a pin of `files/read` is of a definition that is no longer listed.
        let is_pinned = self.pins.approved.contains_key(tool)
            || self.is_host_tools && tool.contains('/') && other_is_in(&self.pins.approved);
        if !permits_tool(&self.tools, tool, self.is_host_tools) {
            Some(format!(
                "the device's policy doesn't allow the tool {tool} on {server}"
            ))
        } else if is_withheld {
            Some(format!(
                "{tool} is new or has changed since it was pinned. The device's owner can run: broker ctl server approve {server}"
            ))
        } else if self.tools.pin && !is_pinned {
            Some(format!(
                "{tool} is not among {server}'s pinned tools: list its tools first"
            ))
        } else {
            None
        }
    }

    fn can_track(&self, id: &str) -> bool {
        id.len() <= MAX_ID
            && self.in_flight.len() < MAX_IN_FLIGHT
            && !self.in_flight.contains_key(id)
    }

    /// Judges a line from the server, given without its line ending.
    pub fn reply(&mut self, line: &str) -> Verdict {
        let Some(message) = Object::read(line) else {
            return Verdict::Drop;
        };
        let id = message.get("id");
        let Some(result) = message.get("result") else {
            if message.get("method").is_none() {
                self.finish(id, Outcome::Error);
            }
            // An update names a resource, which the client may not learn of if resources are closed.
            let is_update = message
                .name("method")
                .is_some_and(|method| method == "notifications/resources/updated");
            if is_update && !permits_method(&self.tools, "resources/read") {
                return Verdict::Drop;
            }
            return Verdict::Pass;
        };
        let Some(result) = Object::read(result) else {
            self.finish(id, Outcome::Error);
            return refuse(id, INTERNAL_ERROR, AMBIGUOUS);
        };
        self.finish(
            id,
            if result.get("isError") == Some("true") {
                Outcome::Error
            } else {
                Outcome::Ok
            },
        );

        if result.get("capabilities").is_some() {
            self.is_host_tools = server_title(&result).as_deref() == Some(host_tools::SERVER_TITLE);
        }

        // Any result that lists tools is filtered, whatever request its id belongs to. Otherwise a
        // client could get past by using one id for a listing and for something else.
        let Some(listed) = result.get("tools") else {
            return Verdict::Pass;
        };
        // Some servers name a cursor on every page, and on the last it is the one that they were given.
        let leads_back = |cursor: &str| {
            let asked = self.page_asked.as_ref();
            asked.is_some_and(|(request, given)| Some(request.as_str()) == id && given == cursor)
        };
        let is_last_page = result
            .get("nextCursor")
            .is_none_or(|cursor| cursor == "null" || leads_back(cursor));
        let Some(kept) = self.filter_listing(listed, is_last_page) else {
            return refuse(id, INTERNAL_ERROR, AMBIGUOUS);
        };
        // `listed` is a slice of `line`. Replacing just that leaves all else as the server wrote it.
        let start = listed.as_ptr() as usize - line.as_ptr() as usize;
        Verdict::Answer([&line[..start], &kept, &line[start + listed.len()..]].concat())
    }

    /// The JSON array `listed` with only the tools that clients may see. `None` if it is no array.
    fn filter_listing(&mut self, listed: &str, is_last_page: bool) -> Option<String> {
        let definitions: Vec<&RawValue> = serde_json::from_str(listed).ok()?;
        let pins_before = self.pins.clone();
        let kept: Vec<_> = definitions
            .iter()
            .filter_map(|definition| self.admit(definition.get()))
            .collect();
        self.pins.complete |= self.tools.pin && is_last_page;
        if self.pins != pins_before {
            self.findings.push(Finding::Pins(self.pins.clone()));
        }
        Some(format!("[{}]", kept.join(",")))
    }

    /// The definition to list in place of this one, if any.
    fn admit(&mut self, definition: &str) -> Option<String> {
        let name = Object::read(definition)?.name("name")?;
        if !permits_tool(&self.tools, &name, self.is_host_tools) {
            None
        } else if self.tools.pin {
            pinning::admit(&mut self.pins, name.into_owned(), definition)
        } else {
            Some(definition.into())
        }
    }

    fn record_untimed(&mut self, tool: &str, outcome: Outcome) {
        self.findings.push(Finding::Call {
            tool: tool.into(),
            outcome,
            milliseconds: 0,
        });
    }

    /// Records the end of the call with this id, if there is one in flight.
    fn finish(&mut self, id: Option<&str>, outcome: Outcome) {
        if let Some((tool, since)) = id.and_then(|id| self.in_flight.remove(id)) {
            let milliseconds = since.elapsed().as_millis() as u64;
            self.findings.push(Finding::Call {
                tool,
                outcome,
                milliseconds,
            });
        }
    }

    /// Records every call in flight as unanswered, since the server is gone.
    pub fn abandon(&mut self) {
        for id in self.in_flight.keys().cloned().collect::<Vec<_>>() {
            self.finish(Some(&id), Outcome::Unknown);
        }
    }
}

/// The title that a server gives itself in the result of `initialize` or `server/discover`.
fn server_title(result: &Object) -> Option<String> {
    let modern = || Object::read(result.get("_meta")?)?.get("io.modelcontextprotocol/serverInfo");
    let info = Object::read(result.get("serverInfo").or_else(modern)?)?;
    serde_json::from_str(info.get("title")?).ok()
}

/// A response with `member` in it. A notification has no id and gets none.
fn answer(id: Option<&str>, member: String) -> Verdict {
    let Some(id) = id else { return Verdict::Drop };
    // The id is any JSON, as it was written, and so may have a CR as white space.
    let id = id.replace('\r', " ");
    Verdict::Answer(format!(r#"{{"jsonrpc":"2.0","id":{id},{member}}}"#))
}

fn refuse(id: Option<&str>, code: i32, message: &str) -> Verdict {
    answer(
        id,
        format!(
            r#""error":{{"code":{code},"message":{}}}"#,
            Value::from(message)
        ),
    )
}

/// The extra members are those that the newest revision requires, and older clients ignore them.
fn empty_list(id: Option<&str>, key: &str) -> Verdict {
    answer(
        id,
        format!(
            r#""result":{{"{key}":[],"resultType":"complete","ttlMs":0,"cacheScope":"private"}}"#
        ),
    )
}

#[cfg(test)]
#[path = "guard_tests.rs"]
mod tests;
