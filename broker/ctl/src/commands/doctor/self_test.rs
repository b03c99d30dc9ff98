//! `doctor --self-test`: each promise of the sandbox, tried on this machine.

use std::process::ExitCode;

use anyhow::Result;
use broker_policy::Sandbox;

use super::report::Report;
use crate::system::promises::{Expect, Finding, try_all};
use crate::system::trial::Confinement;
use crate::system::{check_own_processes, check_sandbox};

pub fn run() -> Result<ExitCode> {
    let mut report = Report::default();
    // A failed attempt shows that the sandbox holds only if the same attempt works without it.
    let unconfined = try_all(Confinement::Server(Sandbox::Off))?;
    match check_sandbox() {
        Ok(()) => {
            let findings = try_all(Confinement::Server(Sandbox::Full))?;
            judge("server", &findings, &unconfined, &mut report);
        }
        Err(shortfall) => {
            report.fail("server", shortfall);
            if let Ok(findings) = try_all(Confinement::Server(Sandbox::Basic)) {
                judge("basic server", &findings, &unconfined, &mut report);
            }
        }
    }
    match check_own_processes().and_then(|()| try_all(Confinement::Tunneld)) {
        Ok(findings) => judge("tunneld", &findings, &unconfined, &mut report),
        Err(fault) => report.fail("tunneld", fault),
    }
    for gap in broker_sandbox::gaps() {
        report.note("sandbox", gap);
    }
    Ok(report.finish())
}

fn judge(topic: &str, findings: &[Finding], unconfined: &[Finding], report: &mut Report) {
    for (finding, control) in findings.iter().zip(unconfined) {
        let action = finding.action;
        match (finding.expect, &finding.outcome, &control.outcome) {
            (None, ..) => {}
            (_, _, Err(cause)) => report.note(
                topic,
                format_args!(
                    "can't {action} even without a sandbox ({cause}), so that shows nothing"
                ),
            ),
            (Some(Expect::Allowed), Ok(()), _) => report.pass(topic, format_args!("can {action}")),
            (Some(Expect::Denied), Err(_), _) => report.pass(topic, format_args!("can't {action}")),
            (Some(Expect::Allowed), Err(cause), _) => {
                report.fail(topic, format_args!("can't {action}: {cause}"));
            }
            (Some(Expect::Denied), Ok(()), _) => report.fail(topic, format_args!("can {action}")),
        }
    }
}
