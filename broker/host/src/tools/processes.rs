//! Listing and signalling processes.

use std::cmp::Reverse;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::call::Call;
use crate::output::Output;
use crate::system::accounts::{self, NameCache};
use crate::system::processes::{sample, snapshot};
use crate::tool::{Effect, Tool, tool};

pub const TOOLS: &[Tool] = &[
    tool!(
        "processes_list",
        list,
        Effect::Reads,
        [Format, Human, Privileged, Paged],
        "List processes, like ps. process://PID/cmdline has the whole of a long command line."
    ),
    tool!(
        "processes_delete",
        signal,
        Effect::Changes,
        [Format, Privileged],
        "Send a signal to one process, like kill."
    ),
];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct List {
    /// Only this user's, by name or id
    user: Option<String>,
    /// Only this process
    pid: Option<i32>,
    /// Default: pid. Sorting by cpu takes half a second, and adds cpu_percent
    sort_by: Option<Sort>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Sort {
    Pid,
    Mem,
    Cpu,
}

fn list(call: &Call, args: List) -> Result<Output> {
    let uid = args.user.as_deref().map(accounts::uid).transpose()?;
    let pid = args.pid.filter(|&pid| pid != 0);
    let by_cpu = args.sort_by == Some(Sort::Cpu);
    let mut processes = if by_cpu {
        sample(call, pid, Duration::from_millis(500))
    } else {
        snapshot(call, pid)
    }?;
    processes.retain(|process| uid.is_none_or(|uid| uid == process.uid));
    if args.sort_by == Some(Sort::Mem) {
        processes.sort_by_key(|process| Reverse(process.resident_bytes()));
    }
    let mut names = NameCache::default();
    let rows = processes.iter().map(|process| {
        let stat = &process.stat;
        let mut row = json!({
            "pid": stat.pid,
            "user": names.user(process.uid),
            "comm": stat.comm,
            "state": stat.state,
            "ppid": stat.ppid,
            "rss_bytes": process.resident_bytes(),
            "cmdline": process.cmdline,
        });
        if by_cpu {
            row["cpu_percent"] = process.cpu_percent.into();
        }
        row
    });
    let mut columns = vec!["pid", "ppid", "user", "state", "rss_bytes", "cmdline"];
    if by_cpu {
        columns.insert(0, "cpu_percent");
    }
    Ok(call.style.rows(rows.collect(), &columns))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Kill {
    /// The process's id
    pid: i32,
    /// TERM (the default), KILL, HUP, INT, QUIT, USR1, USR2, STOP, CONT or ABRT
    signal: Option<String>,
}

fn signal(_: &Call, Kill { pid, signal }: Kill) -> Result<Output> {
    let signal = checked_signal(pid, signal.as_deref().unwrap_or("TERM"))?;
    kill(Pid::from_raw(pid), signal).with_context(|| format!("can't signal process {pid}"))?;
    Ok(Output::new(
        format!("Sent {signal} to process {pid}"),
        json!({"pid": pid, "signal": signal.as_str()}),
    ))
}

/// The signal called `name`, if it may be sent to `pid`.
fn checked_signal(pid: i32, name: &str) -> Result<Signal> {
    use Signal::*;
    // To kill(2), zero and below mean whole groups, and a thread's id means its process.
    ensure!(pid > 1, "`pid` must be one process's id, above 1");
    let ours =
        pid as u32 == std::process::id() || Path::new(&format!("/proc/self/task/{pid}")).exists();
    ensure!(!ours, "process {pid} is this server");
    let known = [
        SIGTERM, SIGKILL, SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGSTOP, SIGCONT, SIGABRT,
    ];
    let named = |signal: &Signal| {
        [signal.as_str(), signal.as_str().trim_start_matches("SIG")]
            .iter()
            .any(|own| own.eq_ignore_ascii_case(name))
    };
    known
        .into_iter()
        .find(named)
        .context("`signal` is TERM, KILL, HUP, INT, QUIT, USR1, USR2, STOP, CONT or ABRT")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_init_and_this_server_are_never_signalled() {
        for pid in [i32::MIN, -2, -1, 0, 1, std::process::id() as i32] {
            assert!(checked_signal(pid, "CONT").is_err(), "{pid}");
        }
        assert_eq!(checked_signal(i32::MAX, "sigHup").unwrap(), Signal::SIGHUP);
        assert!(checked_signal(i32::MAX, "SEGV").is_err());
    }
}
