//! `doctor`: every check that can be made from here, each fault with its fix.

mod connection;
mod permissions;
mod report;
mod self_test;
mod servers;

use std::process::ExitCode;

use anyhow::Result;
use broker_disk::sibling;
use broker_policy::Sandbox;
use broker_sandbox::Mode;

use self::report::Report;
use crate::installation::Installation;
use crate::local::Local;
use crate::system;

#[derive(clap::Args)]
pub struct Doctor {
    /// Instead, start a probe in the real sandbox, and report each of its promises as held or not
    #[arg(long)]
    self_test: bool,
}

impl Doctor {
    pub fn run(self) -> Result<ExitCode> {
        match self.self_test {
            true => self_test::run(),
            false => Ok(check_all(&Installation::find_as_owner()?)),
        }
    }
}

fn check_all(installation: &Installation) -> ExitCode {
    let mut report = Report::default();
    report.record("programs", check_programs());
    permissions::check(installation, &mut report);
    check_sandbox(installation, &mut report);
    if let Err(fault) = servers::check(installation, &mut report) {
        report.fail("policy", fault);
    }
    if let Err(fault) = connection::check_backend(installation, &mut report) {
        report.fail("login", fault);
    }
    let local = Local::of(installation);
    if !local.is_alone() {
        report.record("daemon", connection::check_daemon(installation));
    }
    if local.is_in_use() {
        report.record("local", connection::check_local(&local));
    }
    report.finish()
}

fn check_programs() -> Result<String> {
    sibling("broker-spawner")?;
    sibling("broker-tunneld")?;
    Ok("all three are in one folder".into())
}

fn check_sandbox(installation: &Installation, report: &mut Report) {
    let is_weaker_way_chosen = installation.policy().is_ok_and(|policy| {
        let mut rules = policy.servers.values();
        !policy.servers.is_empty() && rules.all(|rule| rule.sandbox != Sandbox::Full)
    });
    let supervised = Mode::Supervised(Default::default());
    match system::check_own_processes().map(|()| system::check_sandbox()) {
        Ok(Ok(())) => report.pass("sandbox", broker_sandbox::mechanism(supervised)),
        Ok(Err(shortfall)) if is_weaker_way_chosen => report.note("sandbox", shortfall),
        Ok(Err(fault)) | Err(fault) => report.fail("sandbox", fault),
    }
    for gap in broker_sandbox::gaps() {
        report.note("sandbox", gap);
    }
}
