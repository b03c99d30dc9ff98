//! The journal, the kernel's messages and the record of logins.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::call::Call;
use crate::output::{Format, MAX_BYTES, Output};
use crate::system::kernel;
use crate::system::program::{Keep, Program};
use crate::tool::{Effect, Tool, tool};

pub const TOOLS: &[Tool] = &[
    tool!(
        "logs_journal-control",
        journal,
        Effect::Reads,
        [Format, Privileged],
        "Read the systemd journal, as far as this account may. The JSON form has one object on each line."
    ),
    tool!(
        "logs_dmesg",
        dmesg,
        Effect::Reads,
        [Format, Privileged],
        "Read the last 30 KiB of the kernel's messages. Many hosts show them only to root."
    ),
    tool!(
        "logs_logins",
        logins,
        Effect::Reads,
        [Privileged],
        "List recent logins, newest first, like last. Most hosts show failed ones only to root."
    ),
];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Journal {
    /// Only this unit, such as ssh.service
    unit: Option<String>,
    /// How many entries. Default: 100
    lines: Option<u32>,
    /// Such as "2026-01-31 12:00", "yesterday" or "-1h"
    since: Option<String>,
    /// In the same forms as since
    until: Option<String>,
    /// Newest first
    #[serde(default)]
    reverse: bool,
    /// Only the current boot
    #[serde(default)]
    boot: bool,
    /// Only that boot: -1 is the one before this
    #[serde(default)]
    boot_offset: i32,
}

fn journal(call: &Call, args: Journal) -> Result<Output> {
    let limit = args.lines.filter(|&lines| lines > 0).unwrap_or(100);
    let has_period = args.since.is_some() || args.until.is_some();
    let output = Program::new("journalctl", "systemd")
        .flags(&["--no-pager"])
        .option("--lines", Some(limit))
        .option("--unit", args.unit)
        .option("--since", args.since)
        .option("--until", args.until)
        .option(
            "--boot",
            (args.boot || args.boot_offset != 0).then_some(args.boot_offset),
        )
        .flag_if(args.reverse, "--reverse")
        .flag_if(call.style.output_format != Format::Text, "--output=json")
        .keep(if args.reverse {
            Keep::First(MAX_BYTES)
        } else {
            Keep::Last(MAX_BYTES)
        })
        .output(call, "Use since and until to read older entries.")?;
    // A message's further lines are indented, and journalctl's own begin with dashes.
    let entries = output.text.lines().filter(|it| !it.starts_with([' ', '-']));
    let may_be_cut = has_period && entries.count() >= limit as usize;
    let cut = format!("The period may have more than these {limit} entries. Raise lines for more.");
    Ok(output.note(may_be_cut.then_some(cut)))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Dmesg {
    /// Any of emerg, alert, crit, err, warn, notice, info and debug, separated by commas
    level: Option<String>,
}

fn dmesg(call: &Call, args: Dmesg) -> Result<Output> {
    kernel::require_linux()?;
    Program::new("dmesg", "util-linux")
        .flags(&["--human", "--nopager", "--color=never"])
        .option("--level", args.level)
        .keep(Keep::Last(30 << 10))
        .output(
            call,
            "Name a level to see older messages, or use logs_journal-control.",
        )
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Logins {
    /// Default: success
    r#type: Option<LoginOutcome>,
    /// How many entries. Default: 1000
    limit: Option<u32>,
    /// Only this user's
    user: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum LoginOutcome {
    Success,
    Failed,
}

fn logins(call: &Call, args: Logins) -> Result<Output> {
    let name = if args.r#type == Some(LoginOutcome::Failed) {
        "lastb"
    } else {
        "last"
    };
    let limit = args.limit.filter(|&limit| limit > 0).unwrap_or(1000);
    ensure!(limit < i32::MAX as u32, "`limit` is too large");
    // One more than asked for shows whether there are more.
    let mut last = Program::new(name, "util-linux or wtmpdb")
        .flags(&["-n"])
        .operand("limit", &(limit + 1).to_string())?;
    if let Some(user) = args.user.as_deref() {
        last = last.operand("user", user)?;
    }
    let Output { text, notes, .. } = last.output(call, "Name a user to see older logins.")?;
    let mut lines = Vec::from_iter(text.split_inclusive('\n'));
    // A blank line separates the entries from the closing "wtmp begins" line.
    let more = lines.iter().take_while(|line| **line != "\n").count() > limit as usize;
    if more {
        lines.truncate(limit as usize);
    }
    let cut = more.then(|| format!("Cut to the newest {limit}. Raise limit for more."));
    Ok(Output {
        notes,
        ..Output::text(lines.concat())
    }
    .note(cut))
}
