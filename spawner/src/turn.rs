//! What a server works with while it takes its steps.

use std::os::fd::OwnedFd;
use std::time::Instant;

use broker_ipc::{Event, InstanceNews};

use crate::journal::Journal;
use crate::process::Process;
use crate::revisions::Revisions;
use crate::scrubber::Scrubber;
use crate::settings::Batch;

pub struct Turn<'a> {
    pub batch: Batch<'a>,
    pub scrubber: &'a mut Scrubber,
    pub revisions: &'a mut Revisions,
    pub journal: &'a Journal,
    /// The events that tunneld has yet to be sent, each with its descriptors.
    pub outbox: &'a mut Vec<(Event, Vec<OwnedFd>)>,
    pub now: Instant,
    /// Since when there has been no backend. No process starts without one.
    pub offline_since: Option<Instant>,
    /// How many processes the device has, and how many of those are being stopped.
    pub processes: usize,
    pub stopping: usize,
    /// How many launches have been planned or tried.
    pub starts: u32,
    /// A keeper has died without ending its tree, and what it left has yet to be killed.
    pub has_orphans: bool,
}

impl Turn<'_> {
    pub fn tell(&mut self, event: Event) {
        self.outbox.push((event, Vec::new()));
    }

    pub fn tell_of_instance(&mut self, server: &str, news: InstanceNews) {
        let server = server.into();
        self.tell(Event::Instance { server, news });
    }

    pub fn tell_denials(&mut self, process: &mut Process) {
        let denials = &mut process.supervisor.denials;
        self.tell(Event::Denials {
            server: process.launch.name.to_string(),
            process: Some(process.id),
            standing: denials.standing.clone(),
            fresh: std::mem::take(&mut denials.fresh),
        });
    }
}
