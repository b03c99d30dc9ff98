//! A bound on what one credential's outboxes keep in case a client wants it: unread notifications,
//! and sent events for resuming.
//!
//! It is apart from the budget for requests and results, so that neither a chatty server nor
//! clients that have left can make a call fail. Past the bound, the oldest outboxes drop what
//! they keep.

use std::collections::BTreeMap;
use std::sync::Weak;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::Outbox;
use super::budget::{Budget, USER_FACTOR};

const LIMIT: usize = 32 << 20;
/// The limit of each credential while its user's are together over theirs.
const CROWDED_LIMIT: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Backlog(Mutex<Keepers>);

/// The outboxes that keep something, in the order in which they began to.
#[derive(Default)]
struct Keepers {
    by_place: BTreeMap<u64, Weak<Outbox>>,
    last_place: u64,
}

/// One outbox's part of the backlog.
#[derive(Default)]
pub(super) struct Part {
    weight: usize,
    place: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shed {
    /// What is kept for a client that is not there.
    Unattended,
    /// Also the notifications of a client that reads too slowly, and small results that nobody has
    /// come back for.
    All,
}

impl Budget {
    pub(super) fn set_part(&self, outbox: &Weak<Outbox>, part: &mut Part, weight: usize) {
        if weight == part.weight {
            return;
        }
        for total in [&self.own.backlog, &self.user.backlog] {
            // If the weight has fallen, the difference wraps around, and adding it subtracts.
            total.fetch_add(weight.wrapping_sub(part.weight), Relaxed);
        }
        if part.weight == 0 {
            let mut keepers = self.backlog.0.lock();
            keepers.last_place += 1;
            part.place = keepers.last_place;
            keepers.by_place.insert(part.place, outbox.clone());
        } else if weight == 0 {
            self.backlog.0.lock().by_place.remove(&part.place);
        }
        part.weight = weight;
    }

    /// It locks other outboxes, so the caller must hold the lock of none.
    pub(super) fn trim_backlog(&self) {
        let is_crowded = self.user.backlog.load(Relaxed) > USER_FACTOR * LIMIT;
        let limit = if is_crowded { CROWDED_LIMIT } else { LIMIT };
        if self.own.backlog.load(Relaxed) <= limit {
            return;
        }
        let keepers = Vec::from_iter(self.backlog.0.lock().by_place.values().cloned());
        for shed in [Shed::Unattended, Shed::All] {
            for outbox in keepers.iter().filter_map(Weak::upgrade) {
                // More than is needed goes, so that this doesn't run again for the next event.
                if self.own.backlog.load(Relaxed) <= limit / 4 * 3 {
                    return;
                }
                outbox.shed(shed);
            }
        }
    }
}
