//! `server trace`.

use std::process::{Command, Stdio};
use std::{env, io};

use anyhow::{Context, Result, ensure};
use broker_disk::state::DaemonState;
use broker_sandbox::Role;
use broker_text::name::ServerName;
use serde_json::json;

use crate::installation::Installation;
use crate::rules::rule_named;
use crate::trace::feed;
use crate::trace::view::View;

#[derive(clap::Args)]
pub struct Trace {
    name: ServerName,
    /// Show each message whole, up to 1 MiB
    #[arg(long)]
    full: bool,
    /// Be the confined process that prints what its parent passes it
    #[arg(long, hide = true)]
    viewer: bool,
}

impl Trace {
    pub fn run(self, installation: &Installation) -> Result<()> {
        let name = &*self.name;
        if self.viewer {
            installation.machine()?.account.assume_alone()?;
            broker_sandbox::confine(&Role::Filter)?;
            return View::new(name, self.full).run(io::stdin().lock(), io::stdout().lock());
        }
        let daemons = installation.running_daemons();
        ensure!(
            !daemons.is_empty(),
            "no daemon is running. See: broker ctl status"
        );
        // The server that was given to `broker up` on its command line has no rule in the policy.
        let states = daemons.iter().filter_map(DaemonState::load);
        if !states.flat_map(|it| it.servers).any(|it| it.name == name) {
            rule_named(&installation.policy()?, name)?;
        }
        installation.audit("trace", name, json!({}))?;

        let mut viewer = Command::new(env::current_exe()?)
            .args(["ctl", "server", "trace", "--viewer"])
            .args(self.full.then_some("--full"))
            .args(["--", name])
            .stdin(Stdio::piped())
            .spawn()
            .context("can't start the viewer")?;
        let input = viewer.stdin.take().expect("stdin is piped");
        feed::run(name, &daemons, input, installation)?;
        ensure!(viewer.wait()?.success(), "the viewer has failed");
        Ok(())
    }
}
