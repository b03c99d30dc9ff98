//! The local half of the daemon: it starts what the policy allows, and nothing else.
//!
//! It treats tunneld as hostile, never reads the token, never carries an MCP message in its own
//! process, and links no network code. One program plays four parts:
//!
//! - `run`: the spawner ([`daemon`]), one thread around `poll`;
//! - `keep`: one server's parent, which ends its whole tree ([`keeper`]);
//! - `filter`: the confined guard of a server whose rule has `tools` ([`filter`]);
//! - `serve`: one rule on our own stdin and stdout ([`serve`]).
#![forbid(unsafe_code)]

mod daemon;
pub mod filter;
mod fleet;
mod helper;
mod hint;
mod inputs;
mod journal;
mod keeper;
mod link;
mod platform;
mod process;
mod reconcile;
mod serve;
mod server;
mod stderr;

use std::path::PathBuf;
use std::process::ExitCode;

use broker_disk::{Places, log, network};
use broker_policy::Machine;
use broker_sandbox::Account;
use lexopt::prelude::*;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The protocol's limits. They are restated so that none of the protocol's code is linked here.
const MAX_SERVERS: usize = 256;
const MAX_FRAME: usize = 64 << 20;
#[cfg(test)]
const _: () = assert!(
    MAX_SERVERS == broker_schema::limit::SERVERS_PER_DEVICE
        && MAX_FRAME == broker_schema::limit::FRAME
);

const USAGE: &str =
    "this program is started by `broker run`, `broker up`, `broker stdio --server` or a service:
  broker-spawner run [--user ACCOUNT] [--socket PATH [--peer ACCOUNT]]
  broker-spawner serve NAME [--user ACCOUNT]";

#[derive(Default)]
struct Options {
    words: Vec<String>,
    user: Option<String>,
    /// Wait here for a tunneld that a service manager starts, rather than start one.
    socket: Option<PathBuf>,
    peer: Option<String>,
    /// Standard input is the sealed file of settings for tunneld.
    sealed: bool,
    /// `Places::guest` holds one more rule: the command given to `broker up`.
    guest: bool,
    /// Under `broker up`: log only to files, and stop when nobody holds our stdout any more.
    supervised: bool,
}

pub fn main() -> ExitCode {
    dispatch().unwrap_or_else(|error| {
        eprintln!("broker: {error}");
        ExitCode::FAILURE
    })
}

fn dispatch() -> Result<ExitCode> {
    let options = Options::parse().map_err(|error| format!("{error}; {USAGE}"))?;
    broker_sandbox::hide_memory()?;
    match options.words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["run"] => options
            .machine()
            .and_then(|machine| daemon::run(machine, &options))
            .inspect_err(|error| {
                // Under launchd nobody sees our stderr.
                let _ = Places::from_env()
                    .map(|places| log::append(&places.daemon_log(), [error.to_string()]));
            }),
        ["serve", name] => serve::run(options.machine()?, name),
        ["keep", _name] => keeper::run(),
        ["filter", _name] => filter::run(),
        _ => Err(USAGE.into()),
    }
}

impl Options {
    fn parse() -> std::result::Result<Self, lexopt::Error> {
        let (mut parser, mut options) = (lexopt::Parser::from_env(), Self::default());
        while let Some(argument) = parser.next()? {
            match argument {
                Long("user") => options.user = Some(parser.value()?.string()?),
                Long("socket") => options.socket = Some(parser.value()?.into()),
                Long("peer") => options.peer = Some(parser.value()?.string()?),
                Long("guest") => options.guest = true,
                Long("sealed") => options.sealed = true,
                Long("supervised") => options.supervised = true,
                Value(word) => options.words.push(word.string()?),
                other => return Err(other.unexpected()),
            }
        }
        Ok(options)
    }

    /// Also readies this process to be the ancestor of servers.
    fn machine(&self) -> Result<Machine> {
        broker_sandbox::keep_spawner_capabilities()?;
        platform::adopt_orphans()?;
        let places = Places::from_env()?;
        let network = network::load(&places)?;
        let mut machine = Machine::new(places, Account::choose(self.user.as_deref())?, network);
        machine.private.extend(self.socket.clone());
        Ok(machine)
    }
}
