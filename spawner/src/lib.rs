//! The local half of the daemon: it starts what the policy allows, and nothing else.
//!
//! It treats tunneld as hostile, and links no network code. It never reads the token, and parses
//! neither an MCP message nor what a server prints: confined helpers do that.
//!
//! The program is the spawner when it is given `run` ([`daemon`]) or `serve` ([`serve`]). The
//! spawner starts the same program again for each of its [helpers](helper::Kind), whose code is in
//! crates of their own.
#![forbid(unsafe_code)]

mod crash_loop;
mod daemon;
mod denials;
mod digest;
mod error;
mod filter;
mod helper;
mod journal;
mod link;
mod options;
mod pool;
mod process;
mod process_id;
mod reconcile;
mod record;
mod revisions;
mod scrubber;
mod serve;
mod server;
mod servers;
mod settings;
mod single;
mod start;
mod supervisor;
mod turn;

use std::process::ExitCode;

use broker_disk::{Places, log, network};
use broker_keeper::platform;
use broker_policy::Machine;
use broker_sandbox::Account;

use self::error::Error;
use self::helper::Kind;
use self::options::{Command, Options};

/// The tunnel protocol's limit. It is restated so that none of the protocol's code is linked here.
const MAX_SERVERS: usize = 256;
#[cfg(test)]
const _: () = assert!(MAX_SERVERS == broker_schema::limit::SERVERS_PER_DEVICE);

pub fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("broker: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), Error> {
    let (command, options) = options::parse().map_err(Error::Usage)?;
    broker_sandbox::hide_memory()?;
    match command {
        Command::Run => {
            let outcome = prepare(&options).and_then(|machine| daemon::run(machine, &options));
            // Under launchd nobody sees our stderr.
            if let (Err(error), Ok(places)) = (&outcome, Places::from_env()) {
                log::append(&places.daemon_log(), [error.to_string()]);
            }
            outcome
        }
        Command::Serve(name) => serve::run(prepare(&options)?, &name),
        Command::Helper(kind) => run_helper(kind),
    }
}

/// Makes this process a helper, until its job is done.
fn run_helper(kind: Kind) -> Result<(), Error> {
    let (_, process_name) = kind.names();
    platform::set_name(process_name);
    // Ctrl-C then reaches only the spawner, which stops its helpers in the right order.
    nix::unistd::setsid().map_err(Error::Session)?;
    match kind {
        Kind::Keeper => broker_keeper::run()?,
        Kind::Filter => broker_filter::run()?,
        Kind::Scrubber => broker_scrubber::run()?,
        Kind::Digest => digest::run().map_err(Error::Digest)?,
    }
    Ok(())
}

/// Readies this process to be the ancestor of servers, and gathers the facts about the machine.
fn prepare(options: &Options) -> Result<Machine, Error> {
    broker_sandbox::keep_spawner_capabilities()?;
    platform::adopt_orphans().map_err(Error::Subreaper)?;
    let mut places = Places::from_env().map_err(Error::Places)?;
    places.is_local = options.under_up;
    let network = network::load(&places)?;
    let mut machine = Machine::new(places, Account::choose(options.user.as_deref())?, network);
    machine.private.extend(options.socket.clone());
    Ok(machine)
}
