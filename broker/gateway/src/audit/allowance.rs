//! How fast one credential may grow the audit trail.
//!
//! A client chooses its own name, the method and the tool, so a loop can make every call differ.
//! Past its allowance such calls are still all counted, but under one name.

use std::collections::HashSet;
use std::hash::BuildHasher;

use broker_mcp::Method;

use super::{Call, Kind};
use crate::metrics::Outcome;

const VARIOUS: &str = "(various)";
/// About what the database takes for an entry, and for a new subject beyond its text.
const ENTRY_BYTES: i64 = 64;
const SUBJECT_BYTES: i64 = 400;
const MOST_KNOWN: usize = 4096;

/// A leaky bucket: `BURST` KiB at once, and then `RATE` KiB a second. Times are in microseconds.
#[derive(Default)]
struct Bucket<const BURST: i64, const RATE: i64> {
    drained_at: i64,
}

impl<const BURST: i64, const RATE: i64> Bucket<BURST, RATE> {
    fn take(&mut self, now: i64, bytes: i64) -> bool {
        let time_for = |bytes: i64| bytes * 1_000_000 / (RATE << 10);
        let full = now + time_for(BURST << 10);
        // The upper bound matters only when the clock has been set back.
        let drained_at = self.drained_at.clamp(now, full) + time_for(bytes);
        let fits = drained_at <= full;
        self.drained_at = if fits {
            drained_at
        } else {
            self.drained_at.min(full)
        };
        fits
    }
}

#[derive(Default)]
pub struct Allowance {
    pub last_used: i64,
    /// The hashes of subjects that have been paid for.
    known: HashSet<u64>,
    /// For new subjects, and for the first entry of each failure in a batch.
    details: Bucket<256, 2>,
    /// For the tools that ran, once `details` is spent. It is apart so that a flood of refused
    /// calls can't hide one that succeeded.
    tools: Bucket<1024, 2>,
    /// For the first entry of each success in a batch.
    successes: Bucket<1024, 32>,
    /// For the further entries of a subject in a batch.
    repeats: Bucket<1024, 8>,
}

impl Allowance {
    /// Whether a call that is like one in this batch may have an entry of its own.
    pub fn allows_repeat(&mut self, now: i64) -> bool {
        self.repeats.take(now, ENTRY_BYTES)
    }

    /// Charges for the first call of its kind in a batch. If the allowance doesn't cover it, the texts
    /// that the client chose are replaced with [`VARIOUS`], so that it shares an entry with others.
    pub fn fit(&mut self, call: &mut Call, now: i64) {
        let succeeded = call.outcome == Outcome::Ok;
        let has_entry = if succeeded {
            self.successes.take(now, ENTRY_BYTES)
        } else {
            self.details.take(now, ENTRY_BYTES)
        };
        if has_entry && admit(&mut self.known, call, |bytes| self.details.take(now, bytes)) {
            return;
        }
        if !call.client.is_empty() {
            call.client = VARIOUS.into();
        }
        if has_entry
            && succeeded
            && admit(&mut self.known, call, |bytes| self.tools.take(now, bytes))
        {
            return;
        }
        call.name = VARIOUS.into();
        // Without a device, the server is only a name that the client gave.
        if call.device.is_empty() && call.shared.is_none() && !call.server.is_empty() {
            call.server = VARIOUS.into();
        }
        if call.kind == Kind::Call && matches!(Method::from(&*call.method), Method::Other(_)) {
            call.method = VARIOUS.into();
        }
    }
}

/// Whether the call's subject has been paid for, or can be now.
fn admit(known: &mut HashSet<u64>, call: &Call, pay: impl FnOnce(i64) -> bool) -> bool {
    let hash = known.hasher().hash_one(call);
    if known.contains(&hash) {
        return true;
    }
    // A subject's text is stored twice: as it is, and for searching.
    let text: usize = call.likeness().0.iter().map(|part| part.len()).sum();
    if !pay(SUBJECT_BYTES + 2 * text as i64) {
        return false;
    }
    if known.len() >= MOST_KNOWN {
        known.clear();
    }
    known.insert(hash);
    true
}
