//! Running the system's own tools, such as `systemctl` and `useradd`.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Fails with what the program wrote to stderr, unless it exits with success.
pub fn run(program: &str, args: &[&str]) -> Result<()> {
    let output = Command::new(program)
        .args(args)
        .stdin(Stdio::null())
        .output()
        .with_context(|| format!("can't run {program}"))?;
    ensure!(
        output.status.success(),
        "`{program} {}` failed: {}",
        args.join(" "),
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}
