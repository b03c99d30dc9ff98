//! `broker stdio --server NAME`: one rule on our own stdin and stdout, with no tunnel.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::thread;
use std::time::Instant;

use broker_ipc::signals::{self, Signals, readable, wait};
use broker_keeper::Ending;
use broker_policy::Machine;
use nix::poll::{PollFd, PollFlags};

use crate::Error;
use crate::daemon::Watch;
use crate::helper::end_orphans;
use crate::journal::Journal;
use crate::process::{Change, Process};
use crate::scrubber::Scrubber;
use crate::settings::Settings;

pub fn run(machine: Machine, name: &str) -> Result<(), Error> {
    let stop = Signals::catch(&signals::STOP).map_err(Error::Signals)?;
    // The watch starts before the policy is read, so that no change falls in between.
    let watch = Watch::new(&machine.places).map_err(Error::Watch)?;
    let settings = Settings::load(machine, false)?;
    let Machine {
        places, account, ..
    } = &settings.machine;
    let Some(rule) = settings.policy.servers.get(name) else {
        return Err(Error::NoRule {
            policy: places.policy(),
            name: name.into(),
        });
    };
    let launch = settings.batch().plan(&rule.as_desired(name))?;
    let journal = Journal {
        path: places.server_log(&launch.name),
        echo: true,
    };
    let mut scrubber = Scrubber::start(account.clone(), journal);
    let mut process = Process::start(launch, places, &mut scrubber, true)?;

    // The server gets pipes and not our own descriptors, which may be a terminal.
    let pipes = process.take_pipes().expect("a new process has its pipes");
    let stdin = io::stdin()
        .as_fd()
        .try_clone_to_owned()
        .map_err(Error::Stdio)?;
    let stdout = io::stdout()
        .as_fd()
        .try_clone_to_owned()
        .map_err(Error::Stdio)?;
    thread::spawn(move || copy(stdin, pipes.input));
    let output = thread::spawn(move || copy(pipes.output, stdout));

    let mut rule = RuleWatch {
        name,
        settings,
        watch,
    };
    let was_stopped =
        wait_for_end(&mut process, &mut scrubber, &stop, &mut rule).map_err(Error::Wait)?;
    let report = process.finish(&mut scrubber);
    drop(scrubber);
    end_orphans(&[]);
    if was_stopped {
        return Ok(());
    }
    // The client is still there, and gets the server's last reply.
    let _ = output.join();
    match report.ending {
        Some(Ending::Exited(0)) => Ok(()),
        _ => Err(Error::ServerFailed(report.headline)),
    }
}

/// Notices when the owner removes, disables or changes the rule that is being served, or its secrets. The
/// process would otherwise keep rights that the owner has taken away.
struct RuleWatch<'a> {
    name: &'a str,
    settings: Settings,
    watch: Watch,
}

impl RuleWatch<'_> {
    fn is_withdrawn(&mut self) -> bool {
        if !self.watch.changes(Instant::now(), 1).settings {
            return false;
        }
        let before = self.settings.terms_of(self.name);
        // A reload that fails can still disable the rule, and `broker ctl` reports the fault.
        let _ = self.settings.reload();
        self.settings.terms_of(self.name) != before
    }
}

/// Returns whether we stopped the server: on a signal, or because its client or its rule has gone.
fn wait_for_end(
    process: &mut Process,
    scrubber: &mut Scrubber,
    stop: &Signals,
    rule: &mut RuleWatch,
) -> io::Result<bool> {
    let stdout = io::stdout();
    let can_be_closed = is_pipe_or_socket(stdout.as_fd())?;
    let mut was_stopped = false;
    loop {
        scrubber.tend(Instant::now());
        match process.advance(Instant::now()) {
            Some(Change::Started) => continue,
            Some(Change::Ended) => return Ok(was_stopped),
            None => {}
        }
        // Here a denial goes only to the log, which our stderr shows.
        process.supervisor.denials.fresh.clear();
        process.supervisor.acknowledge();
        let mut polled: Vec<_> = process
            .descriptors()
            .map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN))
            .collect();
        polled.extend(scrubber.poll_fd());
        polled.extend([readable(stop), readable(&rule.watch)]);
        // A client that has died sends no signal, and a server may ignore the end of its input. So
        // we watch for the client's end of our stdout to close.
        let watches_client = can_be_closed && !was_stopped;
        if watches_client {
            polled.push(PollFd::new(stdout.as_fd(), PollFlags::POLLHUP));
        }
        wait(
            &mut polled,
            process
                .deadline()
                .into_iter()
                .chain(scrubber.deadline())
                .chain(rule.watch.deadline())
                .min(),
        )?;
        let client_has_gone = watches_client
            && polled
                .last()
                .is_some_and(|client| client.any() == Some(true));
        let is_withdrawn = rule.is_withdrawn();
        if is_withdrawn {
            eprintln!(
                "{} is being stopped: the policy no longer allows it as it was started",
                rule.name
            );
        }
        if stop.arrived() || client_has_gone || is_withdrawn {
            was_stopped = true;
            process.stop();
        }
    }
}

/// Nothing else has a client at its other end, and macOS answers a `poll` of a device such as
/// /dev/null with an error, which would pass for the client's going.
fn is_pipe_or_socket(descriptor: BorrowedFd) -> io::Result<bool> {
    let file = File::from(descriptor.try_clone_to_owned()?);
    let kind = file.metadata()?.file_type();
    Ok(kind.is_fifo() || kind.is_socket())
}

/// `io::copy` would use `splice`, which holds a pipe's lock while it waits on a socket, and so
/// blocks the process that reads the pipe.
fn copy(from: OwnedFd, to: OwnedFd) -> io::Result<()> {
    let mut from = File::from(from);
    let mut to = File::from(to);
    let mut buffer = vec![0; 64 << 10];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            count => to.write_all(&buffer[..count])?,
        }
    }
}
