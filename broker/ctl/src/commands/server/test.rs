//! `server test`: one rule, started just as the daemon would start it, and asked for its tools.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use broker_mcp::Json;
use broker_policy::Planner;
use broker_text::head;
use broker_text::name::ServerName;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::installation::Installation;
use crate::probe;
use crate::rules::{rule_named, ungranted_argument_warnings};
use crate::terminal::{GOOD, paint, say, table, warn};

#[derive(clap::Args)]
pub struct Test {
    name: ServerName,
    /// How long to wait, which for a first start includes the download
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    timeout: u32,
}

impl Test {
    pub fn run(self, installation: &Installation) -> Result<()> {
        let name = &*self.name;
        let policy = installation.policy()?;
        let machine = installation.machine()?;
        let rule = rule_named(&policy, name)?;
        for warning in
            ungranted_argument_warnings(name, rule, &Planner::new(&machine, &policy), &machine)
        {
            warn(warning);
        }

        let mut spawner = installation
            .spawner_command()?
            .args(["serve", name])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("can't start broker-spawner")?;
        let stdin = spawner.stdin.take().expect("stdin is piped");
        let stdout = spawner.stdout.take().expect("stdout is piped");
        let tools = probe::list_tools(stdin, stdout, Duration::from_secs(self.timeout.into()));
        // SIGTERM rather than SIGKILL, so that the spawner ends the server's whole tree first.
        kill(Pid::from_raw(spawner.id().try_into()?), Signal::SIGTERM)?;
        spawner.wait()?;
        let tools = tools.with_context(|| format!("{name} doesn't work"))?;

        say(format_args!(
            "{name} {} and has {} tool(s).",
            paint(GOOD, "works"),
            tools.len()
        ));
        if !tools.is_empty() {
            let rows = tools.into_iter().map(|(name, tool)| [name, summary(&tool)]);
            table(["TOOL", "DESCRIPTION"], rows);
        }
        Ok(())
    }
}

/// The start of the first line of a tool's description.
fn summary(tool: &Json) -> String {
    let description: String = tool
        .at(&["description"])
        .and_then(|text| text.read())
        .unwrap_or_default();
    head(description.trim().lines().next().unwrap_or_default(), 80).into()
}
