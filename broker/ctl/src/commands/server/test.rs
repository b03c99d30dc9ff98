//! `server test`: one rule, started just as the daemon would start it, and asked for its tools.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use broker_disk::log;
use broker_mcp::{Json, Object};
use broker_policy::Planner;
use broker_text::name::ServerName;
use broker_text::{Masker, head, printable};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::installation::Installation;
use crate::probe::{self, Findings, ToolCall};
use crate::rules::store::secrets;
use crate::rules::{denials, rule_named, ungranted_argument_warnings};
use crate::terminal::{GOOD, WARNING, paint, say, table, warn};

#[derive(clap::Args)]
pub struct Test {
    name: ServerName,
    /// Also call this tool, with these arguments as a JSON object. The call is real
    #[arg(long, num_args = 1..=2, value_names = ["TOOL", "JSON"])]
    call: Vec<String>,
    /// How long to wait, which for a first start includes the download
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    timeout: u32,
}

impl Test {
    pub fn run(self, installation: &Installation) -> Result<()> {
        let name = &*self.name;
        let call = self.tool_call()?;
        let policy = installation.policy()?;
        let machine = installation.machine()?;
        let rule = rule_named(&policy, name)?;
        for warning in
            ungranted_argument_warnings(name, rule, &Planner::new(&machine, &policy), &machine)
        {
            warn(warning);
        }

        let began = log::now();
        let outcome = self
            .probe(call, installation)
            .and_then(|findings| self.show(findings));
        let mut denials = denials::open(&self.name, &policy, installation)?.denied;
        // What runtimes try as a matter of course is worth a look only if nothing else explains a failure.
        denials.retain(|denied| denied.time >= began);
        let shows_routine = outcome.is_err() && denials.iter().all(|denied| denied.is_routine);
        for denied in denials
            .iter()
            .filter(|denied| shows_routine || !denied.is_routine)
        {
            say(format_args!(
                "{} {}",
                paint(WARNING, "Denied:"),
                denied.denial.advice(name)
            ));
        }
        // A server's error may quote a secret, and people paste what this prints.
        let secrets = Vec::from_iter(secrets(name, installation)?.into_values());
        outcome.map_err(|error| anyhow!(Masker::new(&secrets).mask(&format!("{error:#}"))))
    }

    fn tool_call(&self) -> Result<Option<ToolCall>> {
        let Some((tool, arguments)) = self.call.split_first() else {
            return Ok(None);
        };
        let text = arguments.first().map_or("{}", String::as_str);
        let example = r#"the arguments of --call must be a JSON object, as in '{"path": "/tmp"}'"#;
        serde_json::from_str::<serde_json::Value>(text).context(example)?;
        Ok(Some(ToolCall {
            tool: tool.clone(),
            arguments: Json::parse(text.to_owned())
                .and_then(|json| json.object())
                .context(example)?,
        }))
    }

    fn probe(&self, call: Option<ToolCall>, installation: &Installation) -> Result<Findings> {
        let mut spawner = installation
            .spawner_command()?
            .args(["serve", &self.name])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("can't start broker-spawner")?;
        let stdin = spawner.stdin.take().expect("stdin is piped");
        let stdout = spawner.stdout.take().expect("stdout is piped");
        let findings = probe::run(
            stdin,
            stdout,
            call,
            Duration::from_secs(self.timeout.into()),
        );
        // SIGTERM rather than SIGKILL, so that the spawner ends the server's whole tree first.
        kill(Pid::from_raw(spawner.id().try_into()?), Signal::SIGTERM)?;
        spawner.wait()?;
        findings.with_context(|| format!("{} doesn't work", self.name))
    }

    /// Fails if the call did.
    fn show(&self, Findings { tools, result }: Findings) -> Result<()> {
        let name = &self.name;
        if let Some(result) = result {
            show_result(&result);
            let has_failed = result.get("isError").and_then(Json::read) == Some(true);
            ensure!(!has_failed, "{name} answered the call with an error");
            say(format_args!(
                "{name} {}, and answered the call.",
                paint(GOOD, "works")
            ));
            return Ok(());
        }
        say(format_args!(
            "{name} {} and has {} tool(s).",
            paint(GOOD, "works"),
            tools.len()
        ));
        if !tools.is_empty() {
            let rows = tools.into_iter().map(|(name, tool)| [name, summary(&tool)]);
            table(["TOOL", "DESCRIPTION"], rows);
            warn(format_args!(
                "a tool may still be denied something. To try one: broker ctl server test {name} --call TOOL JSON"
            ));
        }
        Ok(())
    }
}

fn show_result(result: &Object) {
    let content = result
        .get("content")
        .and_then(Json::items)
        .unwrap_or_default();
    for item in &content {
        let member = |key| item.at(&[key]).and_then(|value| value.read::<String>());
        match member("text") {
            Some(text) => text.lines().for_each(|line| say(printable(line))),
            None => say(format_args!(
                "[{}, {} bytes]",
                printable(&member("type").unwrap_or_default()),
                item.text().len()
            )),
        }
    }
    if let Some(structured) = result
        .get("structuredContent")
        .filter(|_| content.is_empty())
    {
        say(printable(&structured.text()));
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
