//! `broker stdio`: an MCP server on stdin and stdout, whose tools look at and manage this machine.
//!
//! It never runs as root, writes nothing but MCP to stdout, and changes or sends nothing unless a flag
//! said so. Little happens before the first answer: schemas, clients and paths all wait until a call
//! needs them.
//!
//! A call comes in through `transport`, is dispatched by `service`, passes the checks in `tool`, and
//! runs in `tools` or `resources`. Those open files only through `access`, and reach the rest of the
//! machine through `system`.
#![forbid(unsafe_code)]

mod access;
mod call;
mod config;
mod log;
mod output;
mod resources;
mod search_path;
mod service;
mod settings;
mod system;
mod tool;
mod tools;
mod transport;
mod walk;

use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::slice;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use broker_sandbox::Account;
use glob::Pattern;

use crate::access::FileAccess;
use crate::config::Config;
use crate::service::HostService;
use crate::settings::Settings;
use crate::tool::Tool;

const EXAMPLES: &str = r#"With no flags, the tools only read. An MCP client starts this command. In its settings:
  { "command": "broker", "args": ["stdio", "--write", "~/notes"] }
  { "command": "ssh", "args": ["HOST", ".cargo/bin/broker", "stdio"] }"#;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Become this account for good. Required when started as root
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Let the file tools change what is in this folder. Repeatable
    #[arg(long, value_name = "DIR")]
    write: Vec<PathBuf>,
    /// Let the file tools read this dot-entry of the home folder, or a path inside one. Repeatable
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Enable the matching tools among those that send requests or change more than files, as in 'network_*'. Repeatable
    #[arg(long, value_name = "TOOL")]
    allow: Vec<Pattern>,
    /// List and serve only the matching tools, and no resources. Repeatable
    #[arg(long, value_name = "GLOB")]
    only: Vec<Pattern>,
    /// A folder with mcpd's daemon.yaml, for timeouts and logging [default: $MCPD_CONFIG_DIR, or ./configs]
    #[arg(long, value_name = "DIR")]
    config_dir: Option<PathBuf>,
    /// Serve this rule of policy.toml, in its sandbox, instead of the host tools
    #[arg(long, value_name = "NAME", conflicts_with_all = ["write", "read", "allow", "only", "config_dir"])]
    server: Option<String>,
}

/// Serves until stdin ends.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    ensure!(
        args.user.is_some() || !nix::unistd::geteuid().is_root(),
        "nothing runs as root here: name an ordinary account with --user NAME"
    );
    if std::io::stdin().is_terminal() {
        eprintln!(
            "Waiting for JSON-RPC on stdin. An MCP client is meant to start this command: see --help"
        );
    }
    if let Some(name) = &args.server {
        return Err(exec_spawner(name, args.user.as_deref()));
    }
    require_matches("--allow", &args.allow, Tool::needs_allow)?;
    require_matches("--only", &args.only, |_| true)?;
    let account = Account::choose(args.user.as_deref())?;
    let config = Config::load(args.config_dir, &account.home)?;
    account
        .assume()
        .with_context(|| format!("can't become {}", account.name))?;
    let settings = Settings {
        user: account.name.clone(),
        config,
        files: FileAccess::new(account, &args.read, &args.write)?,
        allow: args.allow,
        only: args.only,
    };
    // The settings are needed until the process ends, and by every call's thread.
    let service = HostService::new(Box::leak(Box::new(settings)));
    transport::serve(Arc::new(service)).context("can't serve on stdin")?;
    Ok(ExitCode::SUCCESS)
}

/// Refuses a glob that matches no tool, which is probably a typing mistake. The error lists the
/// tools that `flag` applies to.
fn require_matches(
    flag: &str,
    globs: &[Pattern],
    applies_to: fn(&Tool) -> bool,
) -> anyhow::Result<()> {
    let unmatched = |glob: &&Pattern| !tools::all().any(|tool| tool.matches(slice::from_ref(glob)));
    let Some(glob) = globs.iter().find(unmatched) else {
        return Ok(());
    };
    let names = Vec::from_iter(
        tools::all()
            .filter(|tool| applies_to(tool))
            .map(|tool| tool.name),
    );
    bail!(
        "{flag} '{glob}' matches no tool. It takes {}",
        names.join(", ")
    )
}

/// Replaces this process with `broker-spawner serve`. Returns only if that fails.
fn exec_spawner(server: &str, user: Option<&str>) -> anyhow::Error {
    let spawner = match broker_disk::sibling("broker-spawner") {
        Ok(spawner) => spawner,
        Err(error) => return error.into(),
    };
    let user = user.map(|name| ["--user", name]);
    let error = Command::new(&spawner)
        .args(["serve", server])
        .args(user.iter().flatten())
        .exec();
    anyhow::Error::new(error).context(format!("can't start {}", spawner.display()))
}
