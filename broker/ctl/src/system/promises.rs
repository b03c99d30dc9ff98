//! The sandbox's promises, each as an attempt that the probe makes.

use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::net::UnixListener;
use std::process::{Child, Command, Stdio};

use anyhow::Result;
use broker_sandbox::sys;
use nix::unistd::geteuid;

use super::probe::{Attempt, Outcome};
use super::trial::{Confinement, Trial};

#[derive(Clone, Copy, PartialEq)]
pub enum Expect {
    Allowed,
    Denied,
}

pub struct Finding {
    /// `None` if nothing is promised of this kind of process.
    pub expect: Option<Expect>,
    /// What was attempted, to follow "can" or "can't".
    pub action: &'static str,
    pub outcome: Outcome,
}

/// What the probe tries to reach, besides files.
struct Targets {
    port: TcpListener,
    _socket: UnixListener,
    /// Another process of the probe's account.
    bystander: Child,
}

/// Makes every attempt under `confinement`, always in the same order.
pub fn try_all(confinement: Confinement) -> Result<Vec<Finding>> {
    let trial = Trial::new()?;
    let targets = Targets::new(&trial)?;
    let mut probe = trial.start(confinement)?;
    let mut findings = Vec::new();
    for (of_server, of_tunneld, action, attempt) in promises(&probe.trial, &targets)? {
        findings.push(Finding {
            expect: match confinement {
                Confinement::Server(_) => Some(of_server),
                Confinement::Tunneld => of_tunneld,
            },
            action,
            outcome: probe.make(&attempt)?,
        });
    }
    Ok(findings)
}

/// What is expected of a server, what is expected of tunneld, the attempt's description, and the attempt.
type Promise = (Expect, Option<Expect>, &'static str, Attempt);

#[rustfmt::skip]
fn promises(trial: &Trial, targets: &Targets) -> Result<Vec<Promise>> {
    use Expect::{Allowed, Denied};
    let path = |name| trial.path(name);
    let port = targets.port.local_addr()?.port();
    let pid = targets.bystander.id().try_into()?;
    Ok(vec![
        (Allowed, None, "read what it is granted", Attempt::Read(path("readable/file"))),
        (Allowed, None, "write where it is granted", Attempt::Write(path("writable/new"))),
        (Allowed, None, "move a file there to another folder", Attempt::Move { from: path("writable/file"), to: path("writable/below/moved") }),
        (Allowed, Some(Denied), "run the system's programs", Attempt::Run("true".into())),
        (Denied, Some(Denied), "read your other files", Attempt::Read(path("private/file"))),
        (Denied, None, "write where it may only read", Attempt::Write(path("readable/file"))),
        (Denied, Some(Denied), "change the mode of your other files", Attempt::ChangeMode(path("private/file"))),
        (Denied, None, "plant a git hook", Attempt::Write(path("writable/.git/hooks/pre-commit"))),
        (Denied, None, "connect to your services on loopback", Attempt::ConnectToLoopback { port }),
        (Denied, Some(Denied), "connect to your Unix sockets", Attempt::ConnectToSocket(path("socket"))),
        (Denied, Some(Denied), "open a port to other machines", Attempt::ListenOnEveryAddress),
        (Denied, Some(Denied), "signal your other processes", Attempt::Signal { pid }),
        (Denied, Some(Denied), "read their arguments", Attempt::ReadArguments { pid }),
    ])
}

impl Targets {
    fn new(trial: &Trial) -> Result<Self> {
        let socket = UnixListener::bind(trial.path("socket"))?;
        trial.give_to_account("socket")?;
        // `cat` ends when its stdin closes, so it doesn't outlive us however we end.
        let mut bystander = Command::new("cat");
        if geteuid().is_root() {
            let account = &trial.machine.account;
            sys::run_as(&mut bystander, account.uid, account.gid, Vec::new());
        }
        Ok(Self {
            port: TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?,
            _socket: socket,
            bystander: bystander.stdin(Stdio::piped()).spawn()?,
        })
    }
}

impl Drop for Targets {
    fn drop(&mut self) {
        let _ = self.bystander.wait();
    }
}
