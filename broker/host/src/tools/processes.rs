//! Listing and signalling processes.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs_core::FromRead;
use procfs_core::process::Stat;
use rustix::fs::{Mode, OFlags, openat};
use rustix::param::{clock_ticks_per_second, page_size};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::accounts::{self, Names};
use crate::call::{Call, threads};
use crate::kernel;
use crate::output::{Output, clip, percent};
use crate::tool::{Effect, Tool, tool};

pub const TOOLS: &[Tool] = &[
    tool!(
        "processes/list",
        list,
        Effect::Reads,
        [Format, Human, Privileged, Paged],
        "List processes, like ps. process://PID/cmdline has the whole of a long command line."
    ),
    tool!(
        "processes/delete",
        signal,
        Effect::Changes,
        [Format, Privileged],
        "Send a signal to one process, like kill."
    ),
];

const MAX_CMDLINE: usize = 4000;

pub struct Process {
    pub uid: u32,
    pub stat: Stat,
    pub cmdline: String,
    /// In pages. The counts in `stat` are only estimates.
    resident: u64,
    shared: u64,
    /// Of one CPU; known after [`sample`].
    pub cpu_percent: f64,
}

impl Process {
    /// None if it has gone, or is hidden from this account.
    fn read(pid: i32) -> Option<Self> {
        let folder = File::open(format!("/proc/{pid}")).ok()?;
        let mut buffer = [0; MAX_CMDLINE + 1];
        // The kernel gives each of these whole in one read.
        let mut text = |name: &str| {
            let file = openat(
                &folder,
                name,
                OFlags::RDONLY | OFlags::CLOEXEC,
                Mode::empty(),
            )
            .ok()?;
            let length = File::from(file).read(&mut buffer).ok()?;
            Some(String::from_utf8_lossy(&buffer[..length]).into_owned())
        };
        let stat = Stat::from_read(text("stat")?.as_bytes()).ok()?;
        // A kernel thread or a zombie has neither memory nor arguments.
        let (statm, cmdline) = if stat.vsize == 0 {
            Default::default()
        } else {
            (text("statm")?, text("cmdline")?)
        };
        let pages = |column| {
            statm
                .split(' ')
                .nth(column)
                .and_then(|pages| pages.parse().ok())
                .unwrap_or(0)
        };
        let cmdline = match cmdline.trim_end_matches('\0') {
            "" => format!("[{}]", stat.comm),
            words => clip(&words.replace('\0', " "), MAX_CMDLINE),
        };
        let uid = folder.metadata().ok()?.uid();
        Some(Self {
            uid,
            stat,
            cmdline,
            resident: pages(1),
            shared: pages(2),
            cpu_percent: 0.0,
        })
    }

    pub fn ticks(&self) -> u64 {
        self.stat.utime + self.stat.stime
    }

    pub fn resident_bytes(&self) -> u64 {
        self.resident * page_size() as u64
    }

    pub fn shared_bytes(&self) -> u64 {
        self.shared * page_size() as u64
    }
}

pub fn pids() -> Result<Vec<i32>> {
    let mut pids: Vec<_> = kernel::names("/proc")?
        .iter()
        .filter_map(|name| name.parse().ok())
        .collect();
    pids.sort_unstable();
    Ok(pids)
}

/// Each descriptor, and what it leads to.
pub fn open_files(pid: i32) -> Result<Vec<(u32, String)>> {
    let folder = Path::new("/proc").join(pid.to_string()).join("fd");
    let file = |fd: &String| {
        Some((
            fd.parse().ok()?,
            folder.join(fd).read_link().ok()?.to_string_lossy().into(),
        ))
    };
    let mut files: Vec<_> = kernel::names(&folder)?.iter().filter_map(file).collect();
    files.sort_unstable();
    Ok(files)
}

fn snapshot(call: &Call, only: Option<i32>) -> Result<Vec<Process>> {
    let mut pids = pids()?;
    pids.retain(|&pid| only.is_none_or(|only| only == pid));
    let read = |pids: &[i32]| {
        Vec::from_iter(
            pids.iter()
                .take_while(|_| !call.stopped())
                .filter_map(|&pid| Process::read(pid)),
        )
    };
    // Most of the time goes to the kernel, writing each process's files, and that can be shared out.
    let mut shares = pids.chunks(pids.len().div_ceil(threads()).max(64));
    let processes = thread::scope(|scope| {
        let own = shares.next().unwrap_or_default();
        let others = Vec::from_iter(shares.map(|share| scope.spawn(move || read(share))));
        read(own)
            .into_iter()
            .chain(
                others
                    .into_iter()
                    .flat_map(|other| other.join().expect("reading doesn't panic")),
            )
            .collect()
    });
    call.go_on().map(|()| processes)
}

/// Looks twice, to learn how much CPU each process uses.
pub fn sample(call: &Call, only: Option<i32>, interval: Duration) -> Result<Vec<Process>> {
    let identity = |process: &Process| (process.stat.pid, process.stat.starttime);
    let started = Instant::now();
    let before: HashMap<_, _> = snapshot(call, only)?
        .iter()
        .map(|process| (identity(process), process.ticks()))
        .collect();
    call.sleep(interval)?;
    let elapsed_ticks = started.elapsed().as_secs_f64() * clock_ticks_per_second() as f64;
    let mut processes = snapshot(call, only)?;
    for process in &mut processes {
        let used = process
            .ticks()
            .saturating_sub(before.get(&identity(process)).copied().unwrap_or(0));
        process.cpu_percent = percent(used as f64, elapsed_ticks);
    }
    processes.sort_by(|a, b| b.cpu_percent.total_cmp(&a.cpu_percent));
    Ok(processes)
}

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
    let (uid, pid) = (
        args.user.as_deref().map(accounts::uid).transpose()?,
        args.pid.filter(|&pid| pid != 0),
    );
    let by_cpu = args.sort_by == Some(Sort::Cpu);
    let mut processes = if by_cpu {
        sample(call, pid, Duration::from_millis(500))
    } else {
        snapshot(call, pid)
    }?;
    processes.retain(|process| uid.is_none_or(|uid| uid == process.uid));
    if args.sort_by == Some(Sort::Mem) {
        processes.sort_by_key(|process| Reverse(process.resident));
    }
    let mut names = Names::default();
    let rows = processes.iter().map(|process| {
        let Stat {
            pid,
            comm,
            state,
            ppid,
            ..
        } = &process.stat;
        let mut row = json!({
            "pid": pid, "user": names.user(process.uid), "comm": comm, "state": state, "ppid": ppid,
            "rss_bytes": process.resident_bytes(), "cmdline": process.cmdline,
        });
        if by_cpu {
            row["cpu_percent"] = process.cpu_percent.into();
        }
        row
    });
    let columns = [
        "cpu_percent",
        "pid",
        "ppid",
        "user",
        "state",
        "rss_bytes",
        "cmdline",
    ];
    Ok(call
        .style
        .rows(rows.collect(), &columns[usize::from(!by_cpu)..]))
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
        [signal.as_str(), &signal.as_str()[3..]]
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
