//! Reading the process table from `/proc`.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use procfs_core::FromRead;
use procfs_core::process::Stat;
use rustix::fs::{Mode, OFlags, openat};
use rustix::param::{clock_ticks_per_second, page_size};

use super::kernel;
use crate::call::{Call, max_threads};
use crate::output::{clip, percent};

const MAX_CMDLINE: usize = 4000;

pub struct Process {
    pub uid: u32,
    pub stat: Stat,
    pub cmdline: String,
    /// This and `shared` are in pages, from `statm`. The counts in `stat` are only estimates.
    resident: u64,
    shared: u64,
    /// Its share of one CPU. Only [`sample`] sets it.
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

    /// The CPU time that it has used, in clock ticks.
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

/// Every process that this account can see, or `only` that one, by rising id.
pub fn snapshot(call: &Call, only: Option<i32>) -> Result<Vec<Process>> {
    let mut pids = pids()?;
    pids.retain(|&pid| only.is_none_or(|only| only == pid));
    let read = |pids: &[i32]| {
        Vec::from_iter(
            pids.iter()
                .take_while(|_| !call.is_stopped())
                .filter_map(|&pid| Process::read(pid)),
        )
    };
    // Most of the time is the kernel's, generating each process's files, so threads help. This one
    // takes the first share, and starts no other for a short list.
    let mut shares = pids.chunks(pids.len().div_ceil(max_threads()).max(64));
    let processes = thread::scope(|scope| {
        let own_share = shares.next().unwrap_or_default();
        let threads: Vec<_> = shares
            .map(|share| scope.spawn(move || read(share)))
            .collect();
        let mut processes = read(own_share);
        for thread in threads {
            processes.extend(thread.join().expect("reading doesn't panic"));
        }
        processes
    });
    call.check_stopped()?;
    Ok(processes)
}

/// Takes two snapshots, `interval` apart, to learn how much CPU each process uses. The busiest
/// comes first.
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
