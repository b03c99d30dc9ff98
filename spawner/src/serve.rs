//! `broker stdio --server NAME`: one rule on our own stdin and stdout, with no tunnel.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::thread;
use std::time::Instant;

use broker_ipc::signals::{self, Signals, readable, wait};
use broker_policy::Machine;
use broker_text::printable;
use nix::poll::{PollFd, PollFlags};

use crate::Result;
use crate::helper::end_orphans;
use crate::inputs::Inputs;
use crate::process::{News, Process};

pub fn run(machine: Machine, name: &str) -> Result<ExitCode> {
    let stop = Signals::catch(&signals::STOP)?;
    let inputs = Inputs::load(machine, false)?;
    let places = &inputs.machine.places;
    let rule = inputs.policy.servers.get(name).ok_or_else(|| {
        format!(
            "{} has no rule named {}. Add one with: broker ctl server add NAME -- COMMAND...",
            places.policy().display(),
            printable(name)
        )
    })?;
    let mut process = Process::start(inputs.plans().launch(&rule.as_desired(name))?, places)?;
    process.echo = true;

    // The server gets pipes and not our own descriptors, which may be a terminal.
    let [to_server, from_server] = <[_; 2]>::try_from(process.pipes()?)
        .map_err(|_| "its pipes are missing")?
        .map(File::from);
    process.close_pipes();
    let (stdin, stdout) = (
        File::from(io::stdin().as_fd().try_clone_to_owned()?),
        File::from(io::stdout().as_fd().try_clone_to_owned()?),
    );
    thread::spawn(move || copy(stdin, to_server));
    let output = thread::spawn(move || copy(from_server, stdout));

    let (mut stopped, mut deserted, stdout) = (false, false, io::stdout());
    loop {
        if stop.arrived() || deserted {
            stopped = true;
            process.stop();
        }
        match process.advance(Instant::now()) {
            Some(News::Started) => continue,
            Some(News::Ended { .. }) => break,
            None => {}
        }
        let mut descriptors: Vec<_> = process
            .descriptors()
            .map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN))
            .collect();
        descriptors.push(readable(&stop));
        // A client that has died sends no signal, and a server may ignore the end of its input.
        descriptors.extend((!stopped).then(|| PollFd::new(stdout.as_fd(), PollFlags::POLLHUP)));
        wait(&mut descriptors, process.deadline())?;
        deserted = !stopped
            && descriptors
                .last()
                .is_some_and(|client| client.any() == Some(true));
    }
    let (succeeded, obituary) = (process.succeeded(), process.obituary());
    drop(process);
    end_orphans(&[]);
    if !stopped {
        let _ = output.join();
    }
    if stopped || succeeded {
        Ok(ExitCode::SUCCESS)
    } else {
        Err(obituary.lines().next().unwrap_or_default().into())
    }
}

/// Not `io::copy`: its `splice` holds a pipe's lock while it waits on a socket, which blocks the reader.
fn copy(mut from: File, mut to: File) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            count => to.write_all(&buffer[..count])?,
        }
    }
}
