//! One launch of one server, as the spawner holds it: its keeper, its filter, its pipes and its log.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use broker_disk::Places;
use broker_policy::Launch;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::json;

use crate::filter::Filter;
use crate::helper::Helper;
use crate::keeper::{Fate, Order, Report};
use crate::stderr::Stderr;
use crate::{Result, hint};
use broker_disk::log;

/// A keeper needs 3 s at most. One that takes longer has been stopped, and its work falls to us.
const STOP_LIMIT: Duration = Duration::from_secs(4);

pub enum News {
    Started,
    /// `orphans` if the keeper didn't live to end the tree: see [`crate::helper::end_orphans`].
    Ended {
        orphans: bool,
    },
}

pub struct Process {
    pub launch: Launch,
    pub pid: Option<Pid>,
    pub filter: Option<Filter>,
    places: Places,
    keeper: Option<Helper<Order, Report>>,
    /// Our copies of its stdin and stdout, which let it outlive a tunneld.
    pipes: Vec<OwnedFd>,
    stderr: Stderr,
    /// Also show its stderr on ours.
    pub echo: bool,
    /// tunneld's word that its stdin may end in half a line.
    pub torn: bool,
    /// Its keeper's last word, if it lived to say it.
    fate: Option<Fate>,
    give_up_at: Option<Instant>,
}

impl Process {
    pub fn start(launch: Launch, places: &Places) -> Result<Self> {
        let ((stdin, to_server), (from_server, stdout)) = (io::pipe()?, io::pipe()?);
        let (stderr, log_pipe) = Stderr::new(&Vec::from_iter(
            launch.secrets.iter().map(|secret| secret.expose().clone()),
        ))?;
        let mut pipes = vec![to_server.into(), from_server.into()];
        let filter = launch
            .tools
            .as_ref()
            .map(|tools| Filter::insert(&launch, tools, places, &mut pipes, &log_pipe))
            .transpose()?;
        let ends = vec![stdin.into(), stdout.into(), log_pipe.into()];
        let keeper = Some(Helper::start(
            "keep",
            &launch.name,
            &Order(launch.clone()),
            ends,
        )?);
        let places = places.clone();
        Ok(Self {
            launch,
            pid: None,
            filter,
            places,
            keeper,
            pipes,
            stderr,
            echo: false,
            torn: false,
            fate: None,
            give_up_at: None,
        })
    }

    /// Copies of its stdin and stdout.
    pub fn pipes(&self) -> io::Result<Vec<OwnedFd>> {
        self.pipes.iter().map(OwnedFd::try_clone).collect()
    }

    pub fn close_pipes(&mut self) {
        self.pipes.clear();
    }

    pub fn stop(&mut self) {
        self.close_pipes();
        self.give_up_at.get_or_insert(Instant::now() + STOP_LIMIT);
        if let Some(keeper) = &self.keeper {
            let _ = keeper.channel.socket().shutdown(Shutdown::Write);
        }
    }

    pub fn helpers(&self) -> impl Iterator<Item = Pid> {
        self.keeper
            .iter()
            .map(Helper::pid)
            .chain(self.filter.as_ref().and_then(Filter::pid))
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let keeper = self.keeper.iter().map(|keeper| keeper.channel.as_fd());
        keeper
            .chain(self.stderr.descriptor())
            .chain(self.filter.as_ref().and_then(Filter::descriptor))
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.give_up_at
    }

    /// Does what is ready. Call it until it has no more news.
    pub fn advance(&mut self, now: Instant) -> Option<News> {
        self.drain();
        let late = self.give_up_at.is_some_and(|at| at <= now);
        if let Some(filter) = &mut self.filter
            && !filter.advance(late)
        {
            // It is also gone, and rightly, once the server has closed its output.
            self.stop();
        }
        if let Some(keeper) = &mut self.keeper {
            match keeper.channel.receive() {
                Ok(None) if !late => return None,
                Ok(Some((Report::Started { pid }, _))) => {
                    self.pid = Some(Pid::from_raw(pid));
                    let (program, sandbox) = (
                        self.launch.program.to_string_lossy(),
                        self.launch.grant.is_some(),
                    );
                    log::audit(
                        &self.places,
                        "launch",
                        &self.launch.name,
                        json!({"program": program, "pid": pid, "sandbox": sandbox}),
                    );
                    return Some(News::Started);
                }
                Ok(Some((Report::Ended(fate), _))) => self.fate = Some(fate),
                _ => {
                    let _ = self.pid.map(|group| killpg(group, Signal::SIGKILL));
                }
            }
            self.keeper = None;
            self.stop();
        }
        let orphans = self.fate.is_none();
        // The filter may still be passing on the server's last reply.
        if !orphans
            && self
                .filter
                .as_ref()
                .is_some_and(|filter| filter.pid().is_some())
        {
            return None;
        }
        self.drain();
        Some(News::Ended { orphans })
    }

    fn drain(&mut self) {
        let lines = self.stderr.read();
        self.record(lines);
    }

    /// A line of its stdout that was no message.
    pub fn noise(&mut self, line: &str, is_cut: bool) {
        let line = self.stderr.accept(line, is_cut);
        self.record(
            line.map(|line| format!("stdout: {line}"))
                .into_iter()
                .collect(),
        );
    }

    fn record(&self, lines: Vec<String>) {
        let text = log::append(&self.places.server_log(&self.launch.name), lines);
        if self.echo {
            let _ = io::Write::write_all(&mut io::stderr(), text.as_bytes());
        }
    }

    pub fn succeeded(&self) -> bool {
        self.fate == Some(Fate::Exited(0))
    }

    /// How it ended and what would fix that, on one line, and then its last output.
    pub fn obituary(&self) -> String {
        let how = match &self.fate {
            _ if self.filter.as_ref().is_some_and(|filter| filter.failed) => {
                "lost its tool filter".into()
            }
            Some(fate) => fate.to_string(),
            None => "lost its keeper".into(),
        };
        let (name, tail) = (&self.launch.name, self.stderr.tail());
        let mut text = if self.pid.is_some() {
            format!("{name} {how}.")
        } else {
            format!("{name}: {how}.")
        };
        if let Some(hint) = self
            .launch
            .grant
            .as_ref()
            .and_then(|grant| hint::denied_path(name, grant, &tail))
        {
            text = format!("{text} {hint}");
        }
        if !tail.is_empty() {
            text = format!("{text}\nIts last output:\n{}", tail.join("\n"));
        }
        text
    }
}
