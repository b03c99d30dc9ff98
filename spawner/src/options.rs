//! The command line. Users don't type it: `broker` and the service definitions do.

use std::path::PathBuf;

use lexopt::prelude::*;

use crate::helper::Kind;

pub const USAGE: &str =
    "this program is started by `broker run`, `broker up`, `broker stdio --server` or a service:
  broker-spawner run [--user ACCOUNT] [--socket PATH [--peer ACCOUNT]]
  broker-spawner serve NAME [--user ACCOUNT]";

pub enum Command {
    Run,
    Serve(String),
    Helper(Kind),
}

#[derive(Default)]
pub struct Options {
    /// Under root, the account that tunneld and servers run as.
    pub user: Option<String>,
    /// Wait on this socket for a tunneld that a service manager starts, rather than start one.
    pub socket: Option<PathBuf>,
    /// The account that may connect to `socket`.
    pub peer: Option<String>,
    /// Our stdin is a sealed file of settings, which we pass on to tunneld unread.
    pub sealed: bool,
    /// There is one more rule in `Places::temporary_rule`.
    pub temporary_rule: bool,
    /// Our parent is `broker up`. Our stdin is a socket to its gateway, which stands in for tunneld. We log
    /// only to files, and stop when it lets go of our stdout.
    pub under_up: bool,
}

pub fn parse() -> Result<(Command, Options), lexopt::Error> {
    let mut parser = lexopt::Parser::from_env();
    let mut options = Options::default();
    let mut words = Vec::new();
    while let Some(argument) = parser.next()? {
        match argument {
            Long("user") => options.user = Some(parser.value()?.string()?),
            Long("socket") => options.socket = Some(parser.value()?.into()),
            Long("peer") => options.peer = Some(parser.value()?.string()?),
            Long("sealed") => options.sealed = true,
            Long("temporary-rule") => options.temporary_rule = true,
            Long("under-up") => options.under_up = true,
            Value(word) => words.push(word.string()?),
            other => return Err(other.unexpected()),
        }
    }
    let command = match &words[..] {
        [run] if run == "run" => Some(Command::Run),
        [serve, name] if serve == "serve" => Some(Command::Serve(name.clone())),
        // A server's name may follow, which is only there for `ps` to show.
        [helper, ..] => Kind::named(helper).map(Command::Helper),
        [] => None,
    };
    Ok((command.ok_or("no known command was given")?, options))
}
