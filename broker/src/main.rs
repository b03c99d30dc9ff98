//! The `broker` command. Each subcommand lives in a crate or module of its own.

#[cfg(test)]
#[path = "../../tests/project/manual.rs"]
mod manual;
mod run;
mod up;

use std::process::ExitCode;

use broker_text::printable;
use clap::{CommandFactory, Parser, Subcommand};

/// Use the MCP servers on your machine from any AI client, with no open port and nothing started
/// that you didn't allow.
#[derive(Parser)]
#[command(name = "broker", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve this machine's servers to clients on it: a gateway and the daemon pair together
    Up(up::Args),
    #[command(hide = true)]
    UpGateway(up::gateway::Args),
    /// Run the daemon pair in the foreground
    ///
    /// A flag beats its variable, which beats config.toml. Each BROKER_ variable may also be
    /// spelled SEALGATE_ or EDISON_. BROKER_SECRET_KEY has no flag.
    Run(run::Args),
    /// Log in, add servers, install the services, and find what is wrong
    Ctl(Box<broker_ctl::Args>),
    /// Serve a remote HTTP MCP server on stdin and stdout, with AAuth, OAuth or a token
    Connect(Box<broker_connect::Args>),
    /// Run and administer the self-hosted backend
    Gateway(broker_gateway::Args),
    /// Serve the host tools, or one allowed server, on stdin and stdout
    Stdio(broker_host::Args),
    /// Print a shell's completion script
    Completions(broker_ctl::manual::Completions),
    /// Print a man page, or write them all
    Man(broker_ctl::manual::Pages),
}

fn main() -> ExitCode {
    let outcome: anyhow::Result<ExitCode> = match Cli::parse().command {
        Command::Up(args) => up::run(args),
        Command::UpGateway(args) => up::gateway::run(args),
        Command::Run(args) => run::run(args),
        Command::Ctl(args) => broker_ctl::run(*args),
        Command::Connect(args) => broker_connect::run(*args),
        Command::Gateway(args) => broker_gateway::run(args),
        Command::Stdio(args) => broker_host::run(args),
        Command::Completions(args) => args.run(Cli::command()),
        Command::Man(args) => args.run(Cli::command()),
    };
    outcome.unwrap_or_else(|error| {
        // An error may quote a file or a peer, so whatever a terminal would obey is escaped.
        let lines: Vec<_> = format!("{error:#}").lines().map(printable).collect();
        eprintln!("broker: {}", lines.join("\n"));
        ExitCode::FAILURE
    })
}
