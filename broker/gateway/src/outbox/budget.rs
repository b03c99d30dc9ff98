//! What one credential may make the gateway hold, however many connections it opens.
//!
//! Large requests and results come out of one pool. A credential may hold only as much as it leaves
//! free, so alone it gets half, and however many take their fill, some is left for the next.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use broker_mcp::{Error, code};
use bytes::Bytes;
use parking_lot::Mutex;

use super::backlog::Backlog;
use super::pace::Pace;
use crate::ids::{HolderId, UserId};

/// A message up to this size isn't counted: it costs about what its call does.
pub const FREE: usize = 16 << 10;
const POOL: usize = 1 << 30;
/// A credential may hold this much even when the pool is spent.
const ASSURED: usize = 16 << 20;
/// A credential's calls in flight.
const CALLS: usize = 8192;
/// A user can make any number of credentials. Together they get this many times the limits of one.
pub(super) const USER_FACTOR: usize = 3;

#[derive(Default)]
pub struct Budgets {
    pool: Arc<AtomicUsize>,
    holders: Mutex<HashMap<HolderId, Arc<Budget>>>,
    users: Mutex<HashMap<UserId, Arc<Usage>>>,
}

#[derive(Default)]
pub(super) struct Usage {
    bytes: AtomicUsize,
    calls: AtomicUsize,
    pub backlog: AtomicUsize,
}

/// One credential's.
pub struct Budget {
    pool: Arc<AtomicUsize>,
    pub(super) user: Arc<Usage>,
    pub(super) own: Usage,
    pub(super) backlog: Backlog,
    /// The weight of its sessions that are in memory.
    pub sessions: AtomicUsize,
    pub pace: Pace,
    /// Held during work that takes a processor or the database's writer from everyone, so that a
    /// credential does one such thing at a time.
    pub turn: tokio::sync::Mutex<()>,
}

/// A part of a budget, which returns when this is dropped.
pub struct Charge {
    budget: Arc<Budget>,
    bytes: usize,
    calls: usize,
}

pub fn spent(what: &str) -> Error {
    let why = "this token has its share of requests and unread results, which is at most 512 MiB";
    Error::new(code::OVER_LIMIT, format!("{what}: {why}"))
}

impl Budgets {
    pub fn of(&self, user: &UserId, holder: &HolderId) -> Arc<Budget> {
        let mut holders = self.holders.lock();
        if let Some(budget) = holders.get(holder) {
            return budget.clone();
        }
        let budget = Arc::new(Budget {
            pool: self.pool.clone(),
            user: self.users.lock().entry(user.clone()).or_default().clone(),
            own: Usage::default(),
            backlog: Backlog::default(),
            sessions: 0.into(),
            pace: Pace::default(),
            turn: Default::default(),
        });
        holders.insert(holder.clone(), budget.clone());
        budget
    }

    pub fn sweep(&self) {
        self.holders
            .lock()
            .retain(|_, budget| Arc::strong_count(budget) > 1 || !budget.pace.wait().is_zero());
        self.users
            .lock()
            .retain(|_, usage| Arc::strong_count(usage) > 1);
    }
}

impl Budget {
    /// A charge of nothing, which can grow.
    pub fn charge(self: &Arc<Self>) -> Charge {
        Charge {
            budget: self.clone(),
            bytes: 0,
            calls: 0,
        }
    }
}

/// Returns the new sum.
fn add(counter: &AtomicUsize, amount: usize) -> usize {
    counter.fetch_add(amount, Relaxed) + amount
}

/// What is added is counted at once, so that two threads can't take the same room. A charge that
/// fails must therefore be dropped.
impl Charge {
    pub fn add_bytes(&mut self, bytes: usize) -> bool {
        self.bytes += bytes;
        let own = add(&self.budget.own.bytes, bytes);
        let user = add(&self.budget.user.bytes, bytes);
        let free = POOL.saturating_sub(add(&self.budget.pool, bytes));
        let share = free.max(ASSURED);
        own <= share && user <= USER_FACTOR * share
    }

    pub fn add_calls(&mut self, calls: usize) -> Result<(), Error> {
        self.calls += calls;
        let own = add(&self.budget.own.calls, calls);
        let user = add(&self.budget.user.calls, calls);
        if calls == 0 || own <= CALLS && user <= USER_FACTOR * CALLS {
            return Ok(());
        }
        let why = "The call was not sent: this token or its user has too many calls in flight";
        Err(Error::new(code::OVER_LIMIT, why))
    }

    /// The charge lasts for as long as any slice of these bytes does.
    pub fn attach(self: &Arc<Self>, bytes: Bytes) -> Bytes {
        Bytes::from_owner(Charged {
            bytes,
            _charge: self.clone(),
        })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let Budget {
            own, user, pool, ..
        } = &*self.budget;
        if self.bytes > 0 {
            for counter in [&own.bytes, &user.bytes, pool] {
                counter.fetch_sub(self.bytes, Relaxed);
            }
        }
        if self.calls > 0 {
            for counter in [&own.calls, &user.calls] {
                counter.fetch_sub(self.calls, Relaxed);
            }
        }
    }
}

struct Charged {
    bytes: Bytes,
    _charge: Arc<Charge>,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take(budgets: &Budgets, user: &str, holder: &str, bytes: usize) -> Option<Charge> {
        let mut charge = budgets.of(&user.into(), &holder.into()).charge();
        charge.add_bytes(bytes).then_some(charge)
    }

    /// Takes all that it can, a mebibyte at a time.
    fn fill(budgets: &Budgets, user: &str, holder: &str) -> Vec<Charge> {
        std::iter::from_fn(|| take(budgets, user, holder, 1 << 20)).collect()
    }

    #[test]
    fn room_returns_with_the_last_slice() {
        let budgets = Budgets::default();
        let charge = Arc::new(take(&budgets, "alice", "a", POOL / 2).unwrap());
        let slice = charge.attach(Bytes::from_static(b"text")).slice(1..);
        drop(charge);
        budgets.sweep();
        assert!(take(&budgets, "alice", "a", 1).is_none());
        drop(slice);
        assert!(take(&budgets, "alice", "a", POOL / 2).is_some());
    }

    #[test]
    fn a_users_many_tokens_leave_room_for_other_users() {
        let budgets = Budgets::default();
        let tokens: Vec<_> = (0..50)
            .map(|token| fill(&budgets, "alice", &token.to_string()))
            .collect();
        let mebibytes: Vec<_> = tokens.iter().map(Vec::len).collect();
        assert_eq!(mebibytes[..3], [512, 256, 0]);
        assert_eq!(fill(&budgets, "bob", "bob's").len(), 128);
    }

    #[test]
    fn a_spent_pool_still_gives_each_token_its_assured_part() {
        let budgets = Budgets::default();
        let names = (0..12).map(|user| user.to_string());
        let users: Vec<_> = names.map(|name| fill(&budgets, &name, &name)).collect();
        assert_eq!(users[11].len() << 20, ASSURED);
    }
}
