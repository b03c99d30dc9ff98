//! `server test`: one rule, started just as the daemon would start it, and asked for its tools.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use broker_mcp::{Era, Error, Json, List, Message, Options, Upstream, Wire};
use broker_policy::Planner;
use broker_text::{head, printable};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::device::Device;
use crate::terminal::{GOOD, paint, say, table, warn};
use crate::vet::unreached;

#[derive(clap::Args)]
pub struct Trial {
    #[arg(value_parser = super::name)]
    name: String,
    /// How long to wait, which for a first start includes the download
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    timeout: u32,
}

struct Lines(mpsc::Sender<String>);

impl Wire for Lines {
    fn send(&self, message: Message) -> Result<(), Error> {
        self.0
            .send(message.to_text().into_string() + "\n")
            .map_err(|_| Error::unavailable("It has ended"))
    }
}

impl Trial {
    pub fn run(self, device: &Device) -> Result<()> {
        let name = &self.name;
        let (policy, machine) = (device.policy()?, device.machine()?);
        unreached(
            name,
            super::rule(&policy, name)?,
            &Planner::new(&machine, &policy),
            &machine,
        )
        .iter()
        .for_each(warn);
        let mut spawner = device.spawner_command()?;
        let spawner = spawner
            .args(["serve", name])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut child = spawner.spawn().context("can't start broker-spawner")?;

        let tools =
            crate::runtime()?.block_on(ask(&mut child, Duration::from_secs(self.timeout.into())));
        // TERM, so that it ends the server's whole tree before it goes.
        kill(Pid::from_raw(child.id().try_into()?), Signal::SIGTERM)?;
        child.wait()?;
        let tools = tools.with_context(|| format!("{name} doesn't work"))?;

        say(format_args!(
            "{name} {} and has {} tool(s).",
            paint(GOOD, "works"),
            tools.len()
        ));
        let row = |(name, tool): (String, Json)| {
            let text: String = tool
                .at(&["description"])
                .and_then(|text| text.read())
                .unwrap_or_default();
            [
                name,
                head(text.trim().lines().next().unwrap_or_default(), 80).into(),
            ]
        };
        if !tools.is_empty() {
            table(["TOOL", "DESCRIPTION"], tools.into_iter().map(row));
        }
        Ok(())
    }
}

async fn ask(child: &mut Child, timeout: Duration) -> Result<Vec<(String, Json)>> {
    let (mut stdin, stdout) = child
        .stdin
        .take()
        .zip(child.stdout.take())
        .context("its pipes are missing")?;
    let (to_server, outgoing) = mpsc::channel::<String>();
    thread::spawn(move || {
        outgoing
            .iter()
            .try_for_each(|line| stdin.write_all(line.as_bytes()))
    });
    let (incoming, mut from_server) = tokio::sync::mpsc::channel(1);
    thread::spawn(move || {
        let (mut reader, mut line) = (BufReader::new(stdout), Vec::new());
        while (&mut reader)
            .take(broker_schema::limit::FRAME as u64)
            .read_until(b'\n', &mut line)
            .is_ok_and(|n| n > 0)
        {
            let _ = incoming.blocking_send(
                String::from_utf8_lossy(&line)
                    .trim_matches(['\u{feff}', '\r', '\n'])
                    .to_owned(),
            );
            line.clear();
        }
    });

    // Most servers are of the older era, and some end when they are probed for the newer.
    let upstream = Upstream::new(
        Lines(to_server),
        Options {
            shared: true,
            timeout,
        },
        Some(Era::Legacy),
    );
    upstream.started();
    let list = async {
        let has_tools = upstream.ready().await?.has(&["tools"]);
        if has_tools {
            List::Tools.fetch(&*upstream).await
        } else {
            Ok(Vec::new())
        }
    };
    let listen = async {
        while let Some(line) = from_server.recv().await {
            upstream.receive(line.into(), None);
        }
    };
    tokio::select! {
        biased;
        tools = list => tools.map_err(|error| anyhow!(printable(&error.to_string()))),
        () = listen => Err(anyhow!("it ended before it had listed its tools")),
        () = tokio::time::sleep(timeout) => Err(anyhow!("no answer in {} s. Does it speak MCP on stdio?", timeout.as_secs())),
    }
}
