//! A bound on the requests and unread replies of one credential, however many connections it opens.

use std::collections::HashMap;
use std::sync::Arc;

use broker_mcp::{Error, code};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::ids::HolderId;

/// Messages up to this size aren't counted: they cost about what their connection does.
pub const FREE: usize = 16 << 10;
const BUDGET: usize = 512 << 20;

#[derive(Default)]
pub struct Budgets(Mutex<HashMap<HolderId, Arc<Semaphore>>>);

pub struct Charge(Option<Arc<OwnedSemaphorePermit>>);

pub fn spent(what: &str) -> Error {
    Error::new(
        code::OVER_LIMIT,
        format!("{what}: this token has 512 MiB of requests and unread results"),
    )
}

impl Budgets {
    /// `None` if the holder's budget has no room.
    pub fn charge(&self, holder: &HolderId, size: usize) -> Option<Charge> {
        if size <= FREE {
            return Some(Charge(None));
        }
        let budget = self
            .0
            .lock()
            .entry(holder.clone())
            .or_insert_with(|| Semaphore::new(BUDGET).into())
            .clone();
        Some(Charge(Some(
            budget
                .try_acquire_many_owned(size.try_into().ok()?)
                .ok()?
                .into(),
        )))
    }

    pub fn sweep(&self) {
        self.0
            .lock()
            .retain(|_, budget| Arc::strong_count(budget) > 1);
    }
}

impl Charge {
    /// The charge lasts for as long as any slice of these bytes does.
    pub fn attach(&self, bytes: Bytes) -> Bytes {
        match &self.0 {
            Some(permit) => Bytes::from_owner(Charged {
                bytes,
                _permit: permit.clone(),
            }),
            None => bytes,
        }
    }
}

struct Charged {
    bytes: Bytes,
    _permit: Arc<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_returns_with_the_last_slice_and_holders_dont_share() {
        let budgets = Budgets::default();
        let slice = budgets
            .charge(&"a".into(), BUDGET)
            .unwrap()
            .attach(Bytes::from_static(b"text"))
            .slice(1..);
        budgets.sweep();
        assert!(budgets.charge(&"a".into(), FREE + 1).is_none());
        assert!(
            budgets.charge(&"a".into(), FREE).is_some()
                && budgets.charge(&"b".into(), BUDGET).is_some()
        );
        drop(slice);
        assert!(budgets.charge(&"a".into(), BUDGET).is_some());
    }
}
