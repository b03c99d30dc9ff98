//! The lines that `doctor` prints, and its count of faults.

use std::fmt::Display;
use std::process::ExitCode;

use anyhow::Result;
use broker_text::printable;

use crate::terminal::{BAD, GOOD, WARNING, paint, say};

/// Prints each finding as it is made, since some checks take long.
#[derive(Default)]
pub struct Report {
    faults: usize,
}

impl Report {
    pub fn record(&mut self, topic: &str, outcome: Result<String>) {
        match outcome {
            Ok(finding) => self.pass(topic, finding),
            Err(fault) => self.fail(topic, fault),
        }
    }

    pub fn pass(&self, topic: &str, finding: impl Display) {
        print_line(paint(GOOD, "ok  "), topic, finding);
    }

    pub fn fail(&mut self, topic: &str, fault: impl Display) {
        self.faults += 1;
        print_line(paint(BAD, "FAIL"), topic, fault);
    }

    /// Something that the owner should know, and that is no fault.
    pub fn note(&self, topic: &str, text: impl Display) {
        print_line(paint(WARNING, "note"), topic, text);
    }

    pub fn finish(self) -> ExitCode {
        if self.faults == 0 {
            return ExitCode::SUCCESS;
        }
        say(format_args!("{} check(s) failed.", self.faults));
        ExitCode::FAILURE
    }
}

fn print_line(verdict: String, topic: &str, text: impl Display) {
    say(format_args!(
        "{verdict}  {topic:<12} {}",
        printable(&text.to_string())
    ));
}
