//! `doctor`: every check that can be made from here, each fault with its fix.

mod connection;
mod permissions;
mod report;
mod servers;

use std::process::ExitCode;

use anyhow::{Result, anyhow};
use broker_disk::sibling;
use broker_sandbox::Grant;

use self::report::Report;
use crate::installation::Installation;
use crate::local::Local;

pub fn run(installation: &Installation) -> ExitCode {
    let mut report = Report::default();
    report.record("programs", check_programs());
    permissions::check(installation, &mut report);
    report.record("sandbox", check_sandbox());
    for gap in broker_sandbox::gaps() {
        report.note("sandbox", gap);
    }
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

fn check_sandbox() -> Result<String> {
    broker_sandbox::can_enforce(&Grant::default()).map_err(|fault| anyhow!(fault))?;
    Ok(broker_sandbox::mechanism(broker_sandbox::Mode::Supervised(
        Default::default(),
    )))
}
