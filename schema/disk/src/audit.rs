//! The device's audit logs, in JSON lines.
//!
//! A log is bounded, so whoever can fill it can push older records out. There is therefore one for
//! each party that can cause records at will:
//!
//! | Log | Holds | Can be filled by |
//! |---|---|---|
//! | `calls.log` | Calls through a tool filter | A client |
//! | `audit.log` | Launches, refusals, pins, and the owner's changes | The backend |
//! | `changes.log` | The owner's changes again | Only the owner |

use std::path::Path;

use serde_json::{Value, json};

use crate::{Places, log};

/// Records something that the daemon did.
pub fn event(places: &Places, event: &str, server: &str, details: Value) {
    append(&places.audit_log(), event, server, [details]);
}

/// Records something that the owner did.
pub fn change(places: &Places, event: &str, server: &str, details: Value) {
    for path in [places.changes_log(), places.audit_log()] {
        append(&path, event, server, [details.clone()]);
    }
}

/// Records what clients' requests led to, in one write.
pub fn calls(places: &Places, event: &str, server: &str, records: Vec<Value>) {
    append(&places.calls_log(), event, server, records);
}

/// Each record has the members of its details, the time, the event and the server.
fn append(path: &Path, event: &str, server: &str, records: impl IntoIterator<Item = Value>) {
    let mut text = String::new();
    for details in records {
        let mut record = json!({"time": log::now(), "event": event, "server": server});
        for (key, value) in details.as_object().into_iter().flatten() {
            record[key] = value.clone();
        }
        text += &format!("{record}\n");
    }
    log::write(path, &text, log::Kind::Audit);
}
