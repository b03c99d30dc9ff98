//! What a `tools` table makes of each line. No I/O.

use std::collections::HashMap;
use std::time::Instant;

use broker_disk::stored::Pins;
use broker_policy::Tools;
use serde_json::Value;
use serde_json::value::RawValue;

use super::strict::Object;
use super::{Finding, MAX_PINNED, Outcome};

/// Calls beyond this many in flight are logged at once, without an outcome.
const MAX_IN_FLIGHT: usize = 4096;
const AMBIGUOUS: &str =
    "the device's tool filter refuses a message that could be read in more than one way";
/// Open whatever `allow` says, since they reach nothing by themselves.
const PLUMBING: [&str; 6] = [
    "initialize",
    "ping",
    "server/discover",
    "logging/setLevel",
    "subscriptions/listen",
    "tools/list",
];

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Pass,
    /// Send this to the client in the line's place.
    Answer(String),
    /// Drop the line; a server's goes to its log.
    Drop,
}

pub struct Guard {
    server: String,
    tools: Tools,
    pins: Pins,
    in_flight: HashMap<String, (String, Instant)>,
    pub findings: Vec<Finding>,
}

impl Guard {
    pub fn new(server: String, tools: Tools, pins: Pins) -> Self {
        Self {
            server,
            tools,
            pins,
            in_flight: HashMap::new(),
            findings: Vec::new(),
        }
    }

    /// `line` is without its line ending.
    pub fn request(&mut self, line: &str) -> Verdict {
        // To some servers a CR ends a line, and what follows it would be a message that we never saw.
        let Some(message) = Object::read(line).filter(|_| !line.contains('\r')) else {
            return refuse(
                Object::read_loosely(line)
                    .and_then(|message| message.get("id"))
                    .or(Some("null")),
                -32600,
                AMBIGUOUS,
            );
        };
        let id = message.get("id");
        if message.get("method").is_none() {
            return Verdict::Pass;
        }
        let Some(method) = message.name("method") else {
            return refuse(id, -32600, AMBIGUOUS);
        };
        let params = || message.get("params").and_then(Object::read);
        match &*method {
            "tools/call" => match params().and_then(|params| params.name("name")) {
                Some(tool) => self.call(id, &tool),
                None => refuse(id, -32602, AMBIGUOUS),
            },
            "notifications/cancelled" => {
                self.finish(
                    params().and_then(|params| params.get("requestId")),
                    Outcome::Cancelled,
                );
                Verdict::Pass
            }
            method if self.opens(method) => Verdict::Pass,
            "resources/list" => empty_list(id, "resources"),
            "resources/templates/list" => empty_list(id, "resourceTemplates"),
            "prompts/list" => empty_list(id, "prompts"),
            method => refuse(
                id,
                -32601,
                &format!(
                    "the device's policy doesn't allow {method} on {}",
                    self.server
                ),
            ),
        }
    }

    fn opens(&self, method: &str) -> bool {
        let letters: String = method.chars().filter(char::is_ascii_alphabetic).collect();
        match method.split_once('/') {
            _ if PLUMBING.contains(&method) => true,
            // Some servers route `Tools/Call` or `tools.call` like the real thing.
            _ if letters.to_ascii_lowercase().starts_with("tool") => false,
            Some(("notifications" | "tasks", _)) => true,
            Some(("completion", _)) => {
                self.tools.opens("prompts/get") || self.tools.opens("resources/read")
            }
            _ => self.tools.opens(method),
        }
    }

    fn call(&mut self, id: Option<&str>, tool: &str) -> Verdict {
        let server = &self.server;
        let refusal = if !self.tools.permits(tool) {
            Some(format!(
                "the device's policy doesn't allow the tool {tool} on {server}"
            ))
        } else if self.pins.withheld.contains_key(tool) {
            Some(format!(
                "{tool} is new or has changed since it was pinned. The device's owner can run: broker ctl server approve {server}"
            ))
        } else {
            (self.tools.pin && !self.pins.approved.contains_key(tool)).then(|| {
                format!("{tool} is not among {server}'s pinned tools: list its tools first")
            })
        };
        if let Some(refusal) = refusal {
            self.findings.push(Finding::Call {
                tool: tool.into(),
                outcome: Outcome::Refused,
                milliseconds: 0,
            });
            return refuse(id, -32602, &refusal);
        }
        match id.filter(|id| {
            id.len() <= 256
                && self.in_flight.len() < MAX_IN_FLIGHT
                && !self.in_flight.contains_key(*id)
        }) {
            Some(id) => drop(
                self.in_flight
                    .insert(id.into(), (tool.into(), Instant::now())),
            ),
            None => self.findings.push(Finding::Call {
                tool: tool.into(),
                outcome: Outcome::Unknown,
                milliseconds: 0,
            }),
        }
        Verdict::Pass
    }

    /// Any result that lists tools is filtered, whatever its id: a client could reuse one to get past.
    pub fn reply(&mut self, line: &str) -> Verdict {
        let Some(message) = Object::read(line) else {
            return Verdict::Drop;
        };
        let id = message.get("id");
        let Some(result) = message.get("result") else {
            if message.get("method").is_none() {
                self.finish(id, Outcome::Error);
            }
            let closed = message.name("method").is_some_and(|method| {
                method == "notifications/resources/updated" && !self.opens("resources/read")
            });
            return if closed { Verdict::Drop } else { Verdict::Pass };
        };
        let Some(result) = Object::read(result) else {
            self.finish(id, Outcome::Error);
            return refuse(id, -32603, AMBIGUOUS);
        };
        self.finish(
            id,
            if result.get("isError") == Some("true") {
                Outcome::Error
            } else {
                Outcome::Ok
            },
        );
        let Some(listed) = result.get("tools") else {
            return Verdict::Pass;
        };
        let Ok(tools) = serde_json::from_str::<Vec<&RawValue>>(listed) else {
            return refuse(id, -32603, AMBIGUOUS);
        };

        let before = self.pins.clone();
        let kept: Vec<_> = tools
            .iter()
            .filter_map(|tool| self.admit(tool.get()))
            .collect();
        self.pins.complete |= self.tools.pin
            && result
                .get("nextCursor")
                .is_none_or(|cursor| cursor == "null");
        if self.pins != before {
            self.findings.push(Finding::Pins(self.pins.clone()));
        }
        let start = listed.as_ptr() as usize - line.as_ptr() as usize;
        Verdict::Answer(format!(
            "{}[{}]{}",
            &line[..start],
            kept.join(","),
            &line[start + listed.len()..]
        ))
    }

    /// The definition to list, if any. For a pinned tool that is the approved text itself.
    fn admit(&mut self, definition: &str) -> Option<String> {
        let name = Object::read(definition)?
            .name("name")
            .filter(|name| self.tools.permits(name))?
            .into_owned();
        if !self.tools.pin {
            return Some(definition.into());
        }
        let Pins {
            complete,
            approved,
            withheld,
        } = &mut self.pins;
        let tree = |text| serde_json::from_str::<Value>(text).ok();
        if let Some(pinned) = approved.get(&name).filter(|pinned| {
            *pinned == definition
                || tree(pinned).is_some_and(|pinned| Some(pinned) == tree(definition))
        }) {
            withheld.remove(&name);
            return Some(pinned.clone());
        }
        let room = MAX_PINNED.saturating_sub(
            approved
                .iter()
                .chain(&*withheld)
                .map(|(name, text)| name.len() + text.len())
                .sum(),
        );
        if !*complete && !approved.contains_key(&name) && definition.len() <= room {
            approved.insert(name, definition.into());
            return Some(definition.into());
        }
        if definition.len() <= room {
            withheld.insert(name, definition.into());
        } else if approved.contains_key(&name) {
            withheld.insert(name, "null".into());
        }
        None
    }

    fn finish(&mut self, id: Option<&str>, outcome: Outcome) {
        if let Some((tool, since)) = id.and_then(|id| self.in_flight.remove(id)) {
            self.findings.push(Finding::Call {
                tool,
                outcome,
                milliseconds: since.elapsed().as_millis() as u64,
            });
        }
    }

    /// The server is gone.
    pub fn abandon(&mut self) {
        for id in self.in_flight.keys().cloned().collect::<Vec<_>>() {
            self.finish(Some(&id), Outcome::Unknown);
        }
    }
}

fn answer(id: Option<&str>, member: String) -> Verdict {
    id.map_or(Verdict::Drop, |id| {
        Verdict::Answer(format!(
            r#"{{"jsonrpc":"2.0","id":{},{member}}}"#,
            id.replace('\r', " ")
        ))
    })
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

/// Valid in every revision.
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
