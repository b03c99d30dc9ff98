//! Reporting each denial once.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use broker_disk::Denial;

/// A server that walks a closed tree would otherwise fill its log. Each kind has this many of its
/// own, so that such a walk doesn't hide a denied host.
const MAX_OF_A_KIND: usize = 32;

pub struct Denials {
    reported: Mutex<BTreeSet<Denial>>,
    report: Box<dyn Fn(Denial) + Send + Sync>,
}

impl Denials {
    pub fn new(report: impl Fn(Denial) + Send + Sync + 'static) -> Self {
        Self {
            reported: Mutex::default(),
            report: Box::new(report),
        }
    }

    pub fn report(&self, denial: Denial) {
        let mut reported = self.reported.lock().unwrap_or_else(PoisonError::into_inner);
        let of_its_kind = reported.iter().filter(|other| other.kind == denial.kind);
        if of_its_kind.count() < MAX_OF_A_KIND && reported.insert(denial.clone()) {
            (self.report)(denial);
        }
    }
}
