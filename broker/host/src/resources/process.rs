//! Views of one process.

use anyhow::Result;
use broker_text::secrets::MASK;
use serde_json::{Value, json};

use crate::system::{kernel, processes};

/// Reads one aspect of the process with this id.
pub type View = fn(i32) -> Result<Value>;

/// The variables whose values are shown. All others are masked: this is any process's environment,
/// and no test for secrets could find them all.
const HARMLESS: [&str; 42] = [
    "COLORTERM",
    "DISPLAY",
    "EDITOR",
    "GOPATH",
    "HOME",
    "HOSTNAME",
    "JAVA_HOME",
    "LANG",
    "LANGUAGE",
    "LC_ALL",
    "LC_COLLATE",
    "LC_CTYPE",
    "LC_MESSAGES",
    "LC_NUMERIC",
    "LC_TIME",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "LOGNAME",
    "LOG_LEVEL",
    "NODE_ENV",
    "NODE_PATH",
    "OLDPWD",
    "PAGER",
    "PATH",
    "PORT",
    "PWD",
    "PYTHONPATH",
    "RUST_BACKTRACE",
    "RUST_LOG",
    "SHELL",
    "SHLVL",
    "TERM",
    "TMPDIR",
    "TZ",
    "USER",
    "VIRTUAL_ENV",
    "WAYLAND_DISPLAY",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_RUNTIME_DIR",
    "XDG_SESSION_TYPE",
];

pub fn view(name: &str) -> Option<View> {
    Some(match name {
        "status" => |pid| Ok(text(pid, "status")?.into()),
        "cmdline" => |pid| Ok(text(pid, "cmdline")?.split_terminator('\0').collect()),
        "environ" => |pid| Ok(masked(&text(pid, "environ")?)),
        "limits" => |pid| {
            Ok(text(pid, "limits")?
                .lines()
                .skip(1)
                .filter_map(limit)
                .collect())
        },
        "open_files" => |pid| {
            Ok(processes::open_files(pid)?
                .iter()
                .map(|(fd, target)| json!({"fd": fd, "target": target}))
                .collect())
        },
        _ => return None,
    })
}

fn text(pid: i32, name: &str) -> Result<String> {
    kernel::text(format!("/proc/{pid}/{name}"))
}

fn masked(environment: &str) -> Value {
    let variables = environment
        .split('\0')
        .filter_map(|variable| variable.split_once('='));
    variables
        .map(|(name, value)| {
            (
                name,
                if value.is_empty() || HARMLESS.contains(&name) {
                    value
                } else {
                    MASK
                },
            )
        })
        .collect()
}

/// A line of `/proc/PID/limits`. The name has spaces in it, and is padded to 26 columns.
fn limit(line: &str) -> Option<Value> {
    let (name, rest) = line.split_at_checked(26)?;
    let mut words = rest.split_whitespace();
    Some(json!({
        "name": name.trim(),
        "soft": words.next()?,
        "hard": words.next()?,
        "units": words.next().unwrap_or_default(),
    }))
}
