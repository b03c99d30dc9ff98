//! Memory, CPUs and the operating system. These work on macOS too.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::call::Call;
use crate::output::{Format, Output};
use crate::system::{kernel, machine};
use crate::tool::{Effect, NoArguments, Tool, tool};

pub const TOOLS: &[Tool] = &[
    tool!(
        "memory_usage",
        memory_usage,
        Effect::Reads,
        [Format, Human],
        "Show memory and swap use in bytes, like free."
    ),
    tool!(
        "cpu_list",
        cpus,
        Effect::Reads,
        [Format, Paged],
        "Describe each logical CPU."
    ),
    tool!(
        "cpu_load-average",
        load_average,
        Effect::Reads,
        [Format],
        "Give the load averages over 1, 5 and 15 minutes."
    ),
    tool!(
        "system_os-release",
        os,
        Effect::Reads,
        [Format],
        "Name the operating system and its kernel."
    ),
];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct MemoryUsage {
    /// In the text form, give all of /proc/meminfo
    #[serde(default)]
    detailed: bool,
}

fn memory_usage(call: &Call, args: MemoryUsage) -> Result<Output> {
    let style = &call.style;
    let memory = machine::memory()?;
    let data = serde_json::to_value(&memory)?;
    if args.detailed && style.output_format == Format::Text {
        return Ok(Output::new(kernel::text("/proc/meminfo")?, data));
    }
    Ok(style.output(data, |data| {
        // The column with the empty name holds each row's label.
        let swap = json!({
            "": "Swap:",
            "total": memory.swap_total,
            "used": memory.swap_used,
            "free": memory.swap_free,
        });
        let mut rows = json!([data, swap]);
        rows[0][""] = "Mem:".into();
        style.table(
            &rows,
            &[
                "",
                "total",
                "used",
                "free",
                "shared",
                "buffCache",
                "available",
            ],
        )
    }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Cpus {
    /// Has no effect
    #[serde(default)]
    #[serde(rename = "topology_only")]
    _topology_only: bool,
}

fn cpus(call: &Call, _: Cpus) -> Result<Output> {
    let cpus = machine::cpus()?;
    // Each architecture has keys of its own.
    let mut columns = vec![
        "processor",
        "physical id",
        "core id",
        "cpu MHz",
        "cache size",
        "CPU implementer",
        "CPU part",
        "model name",
    ];
    columns.retain(|&key| {
        cpus.first()
            .is_some_and(|cpu: &Value| cpu.get(key).is_some())
    });
    Ok(call.style.rows(cpus, &columns))
}

fn load_average(call: &Call, _: NoArguments) -> Result<Output> {
    let [one, five, fifteen] = machine::load()?;
    let data = json!({"1_min": one, "5_min": five, "15_min": fifteen});
    Ok(call.style.output(data, |_| {
        format!("load average: {one:.2}, {five:.2}, {fifteen:.2}\n")
    }))
}

fn os(call: &Call, _: NoArguments) -> Result<Output> {
    let release = machine::os_release()?;
    let names = nix::sys::utsname::uname()?;
    let kernel = [names.sysname(), names.release(), names.machine()]
        .map(|name| name.to_string_lossy())
        .join(" ");
    let data = json!({"os_release": release, "kernel": kernel});
    Ok(call.style.output(data, |_| {
        format!("{}\nKernel: {kernel}\n", release.trim_end())
    }))
}
