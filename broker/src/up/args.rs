//! The command line of `broker up`.

use std::net::SocketAddr;

use broker_ctl::local::DEFAULT_ADDRESS;
use broker_ctl::rules::GrantOptions;

#[derive(clap::Args)]
pub struct Args {
    /// The loopback address to serve on; port 0 picks a free one
    #[arg(long, default_value_t = DEFAULT_ADDRESS, value_name = "ADDRESS:PORT")]
    pub(super) listen: SocketAddr,
    /// How long a call may go without its answer or progress; by default an hour
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) call_timeout: Option<u32>,
    /// Print one line of JSON, with `url` and `token`, once it can serve
    #[arg(long)]
    pub(super) json: bool,
    /// Run for a service manager: print no link or token, and add no rule
    #[arg(long, conflicts_with_all = ["json", "command"])]
    pub(super) service: bool,
    /// Under root, the account that tunneld and servers run as; by default sudo's caller, else nobody
    #[arg(long, value_name = "NAME")]
    pub(super) user: Option<String>,
    /// A name for COMMAND's server; by default its package's or program's
    #[arg(long, requires = "command")]
    pub(super) name: Option<String>,
    #[command(flatten)]
    pub(super) grants: GrantOptions,
    /// Set a variable for COMMAND; a bare NAME passes yours on, as a secret
    #[arg(long, value_name = "NAME[=VALUE]", requires = "command")]
    pub(super) env: Vec<String>,
    /// A stdio MCP server to serve for this run, beside those in policy.toml
    #[arg(last = true)]
    pub(super) command: Vec<String>,
}
