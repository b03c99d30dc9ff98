//! What the machine is busy with.

use std::cmp::Reverse;
use std::time::Duration;

use anyhow::{Result, ensure};
use procfs_core::{CpuTime, KernelStats, Uptime};
use rustix::param::clock_ticks_per_second;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::call::Call;
use crate::output::{Format, Output, Style, percent};
use crate::system::accounts::{self, NameCache};
use crate::system::kernel;
use crate::system::machine;
use crate::system::processes::{Process, sample};
use crate::system::program::Program;
use crate::tool::{Effect, Tool, tool};

pub const TOOLS: &[Tool] = &[tool!(
    "processes_top",
    top,
    Effect::Reads,
    [Format, Human, Privileged, Paged],
    "Measure load, CPU, memory and each process's share over an interval, like top."
)];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Top {
    /// Default: cpu
    sort_by: Option<Sort>,
    /// Only this user's, by name or id
    user: Option<String>,
    /// How long to measure, up to 10000. Default: 1000
    interval_ms: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Sort {
    Cpu,
    Mem,
    Res,
    Time,
    Pid,
}

fn top(call: &Call, args: Top) -> Result<Output> {
    let interval = args
        .interval_ms
        .filter(|&interval| interval > 0)
        .unwrap_or(1000);
    ensure!(interval <= 10_000, "`interval_ms` may be 10000 at most");
    let uid = args.user.as_deref().map(accounts::uid).transpose()?;
    let before = cpu_ticks()?;
    let mut processes = sample(call, None, Duration::from_millis(interval))?;
    let summary = summary(call, &processes, before)?;
    processes.retain(|process| uid.is_none_or(|uid| uid == process.uid));
    match args.sort_by.unwrap_or(Sort::Cpu) {
        Sort::Cpu => {}
        Sort::Mem | Sort::Res => processes.sort_by_key(|process| Reverse(process.resident_bytes())),
        Sort::Time => processes.sort_by_key(|process| Reverse(process.ticks())),
        Sort::Pid => processes.sort_by_key(|process| process.stat.pid),
    }
    let style = &call.style;
    let mut names = NameCache::default();
    let memory = summary["mem_bytes"]["total"].as_f64().unwrap_or_default();
    let rows = processes
        .iter()
        .skip(style.offset)
        .map(|process| row(process, &mut names, memory));
    let (page, cut) = style.page(processes.len(), rows);
    let data = json!({"summary": summary, "processes": page});
    let output = match style.output_format {
        Format::Json | Format::Yaml => Output::json(data),
        Format::Text | Format::Table | Format::Wide => Output::new(text(style, &data), data),
    };
    Ok(output.note(cut))
}

/// The time that all CPUs have spent in each state since boot, under the labels of top(1).
fn cpu_ticks() -> Result<[(&'static str, u64); 8]> {
    let CpuTime {
        user,
        nice,
        system,
        idle,
        iowait,
        irq,
        softirq,
        steal,
        ..
    } = kernel::parsed_with_system_info::<KernelStats>("/proc/stat")?.total;
    let [wa, hi, si, st] = [iowait, irq, softirq, steal].map(Option::unwrap_or_default);
    Ok([
        ("us", user),
        ("sy", system),
        ("ni", nice),
        ("id", idle),
        ("wa", wa),
        ("hi", hi),
        ("si", si),
        ("st", st),
    ])
}

/// The heading of top(1). `before` is what [`cpu_ticks`] gave at the start of the interval.
fn summary(call: &Call, processes: &[Process], before: [(&str, u64); 8]) -> Result<Value> {
    let spent = cpu_ticks()?
        .into_iter()
        .zip(before)
        .map(|((key, now), (_, then))| (key, now.saturating_sub(then) as f64));
    let all: f64 = spent.clone().map(|(_, ticks)| ticks).sum();
    let count = |states: &str| {
        processes
            .iter()
            .filter(|process| states.contains(process.stat.state))
            .count()
    };
    let up = kernel::parsed::<Uptime>("/proc/uptime")?.uptime as u64;
    let memory = machine::memory()?;
    let who = Program::new("who", "coreutils").run(call).ok();
    Ok(json!({
        "time": jiff::ZonedDateTime::now().strftime("%H:%M:%S").to_string(),
        "uptime": format!("{} days, {}:{:02}", up / 86_400, up / 3600 % 24, up / 60 % 60),
        "uptime_seconds": up,
        "users": who.map(|who| who.stdout.lines().count()),
        "load_average": machine::load()?,
        "tasks": {
            "total": processes.len(),
            "running": count("R"),
            "sleeping": count("SDI"),
            "stopped": count("Tt"),
            "zombie": count("Z"),
        },
        "cpu_percent": Value::from_iter(spent.map(|(key, ticks)| (key, percent(ticks, all)))),
        "mem_bytes": {
            "total": memory.total,
            "free": memory.free,
            "used": memory.used,
            "buff_cache": memory.cache,
            "available": memory.available,
        },
        "swap_bytes": {
            "total": memory.swap_total,
            "free": memory.swap_free,
            "used": memory.swap_used,
        },
    }))
}

fn row(process: &Process, names: &mut NameCache, total_memory: f64) -> Value {
    let stat = &process.stat;
    let hundredths = process.ticks() * 100 / clock_ticks_per_second();
    let cpu_time = format!(
        "{}:{:02}.{:02}",
        hundredths / 6000,
        hundredths / 100 % 60,
        hundredths % 100
    );
    json!({
        "pid": stat.pid,
        "ppid": stat.ppid,
        "user": names.user(process.uid),
        "pr": stat.priority,
        "ni": stat.nice,
        "s": stat.state,
        "threads": stat.num_threads,
        "virt_bytes": stat.vsize,
        "res_bytes": process.resident_bytes(),
        "shr_bytes": process.shared_bytes(),
        "cpu_percent": process.cpu_percent,
        "mem_percent": percent(process.resident_bytes() as f64, total_memory),
        "time_plus": cpu_time,
        "command": stat.comm,
        "cmdline": process.cmdline,
    })
}

fn text(style: &Style, data: &Value) -> String {
    let summary = &data["summary"];
    let mut text = style.table(summary, &["time", "uptime", "users", "load_average"]);
    for (title, key) in [
        ("Tasks", "tasks"),
        ("CPU %", "cpu_percent"),
        ("Memory", "mem_bytes"),
        ("Swap", "swap_bytes"),
    ] {
        let parts = summary[key]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, value)| {
                let bytes = value.as_u64().filter(|_| key.ends_with("_bytes"));
                format!(
                    "{} {name}",
                    bytes.map_or_else(|| value.to_string(), |bytes| style.size(bytes))
                )
            });
        text += &format!("{title}: {}\n", Vec::from_iter(parts).join(", "));
    }
    let mut columns = vec![
        "pid",
        "user",
        "pr",
        "ni",
        "virt_bytes",
        "res_bytes",
        "shr_bytes",
        "s",
        "cpu_percent",
        "mem_percent",
        "time_plus",
    ];
    columns.extend(if style.output_format == Format::Wide {
        &["ppid", "threads", "cmdline"][..]
    } else {
        &["command"]
    });
    text + "\n" + &style.table(&data["processes"], &columns)
}
