//! How much processor time each user has taken lately, and so which lane is theirs.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::ids::UserId;

/// A user in the light lane may take one part in this many of a processor's time.
const SHARE: u32 = 12;
/// On top of that they may cause this much work at once.
const BURST: Duration = Duration::from_millis(20);
/// However much a user has taken, they are back in the light lane this long after they have stopped.
const LONGEST_DEBT: Duration = Duration::from_secs(2);
/// The heavy lane costs its users a further wake-up for each event. So it is used only for this long after
/// another user has been served within their share.
const KEPT_FREE: Duration = Duration::from_secs(60);
/// Users are hashed to this many accounts, so that none has to be made or removed. Two who have one account
/// divide its share, and nobody can choose with whom that happens.
const ACCOUNTS: usize = 1 << 14;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lane {
    Light,
    Heavy,
}

/// Whose work a task is doing.
#[derive(Clone, Copy, PartialEq)]
pub struct Account(usize);

impl Account {
    pub const STRANGERS: Self = Self(0);

    pub fn of(user: &UserId) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(1 + HASHER.hash_one(user) as usize % (ACCOUNTS - 1))
    }
}

/// A leaky bucket of processor time.
struct Usage {
    /// When the work so far will have been within the share.
    repaid_at: Instant,
    is_over_share: bool,
}

impl Usage {
    fn new(now: Instant) -> Self {
        Self {
            repaid_at: now,
            is_over_share: false,
        }
    }

    fn add(&mut self, work: Duration, now: Instant) -> bool {
        // An account stays over its share until its whole debt is repaid, so that the tasks of one that
        // is near the limit don't keep changing lanes.
        if self.repaid_at <= now {
            *self = Self::new(now);
        }
        self.repaid_at = (self.repaid_at + work * SHARE).min(now + LONGEST_DEBT);
        self.is_over_share |= self.repaid_at > now + BURST * SHARE;
        self.is_over_share
    }
}

pub struct Ledger {
    accounts: Vec<Mutex<Usage>>,
    /// The last two users who were served within their share, and when. The latest is first.
    modest_users: Mutex<[Option<(Account, Instant)>; 2]>,
}

impl Ledger {
    pub fn new(now: Instant) -> Self {
        Self {
            accounts: Vec::from_iter((0..ACCOUNTS).map(|_| Usage::new(now).into())),
            modest_users: Mutex::default(),
        }
    }

    /// Counts `work` that has ended `now`, and returns the lane for the account's next.
    pub fn add(&self, account: Account, work: Duration, now: Instant) -> Lane {
        let is_over_share = self.accounts[account.0].lock().add(work, now);
        let mut modest = self.modest_users.lock();
        if is_over_share {
            let mut others = modest.iter().flatten().filter(|(user, _)| *user != account);
            if others.any(|(_, served)| now < *served + KEPT_FREE) {
                return Lane::Heavy;
            }
        } else if account != Account::STRANGERS {
            if modest[0].is_some_and(|(latest, _)| latest != account) {
                modest[1] = modest[0];
            }
            modest[0] = Some((account, now));
        }
        Lane::Light
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);
    const MUCH: Duration = Duration::from_hours(1);
    const ANN: Account = Account(1);
    const BOB: Account = Account(2);

    #[test]
    fn work_within_the_share_stays_light_and_more_is_heavy_until_it_is_repaid() {
        let mut now = Instant::now();
        let ledger = Ledger::new(now);
        ledger.add(BOB, MS, now);
        assert_eq!(ledger.add(ANN, BURST - MS, now), Lane::Light);
        for _ in 0..1000 {
            now += MS * SHARE;
            assert_eq!(ledger.add(ANN, MS, now), Lane::Light);
        }
        assert_eq!(ledger.add(ANN, MUCH, now), Lane::Heavy);
        assert_eq!(ledger.add(BOB, MS, now), Lane::Light);
        let lane_after = |pause| ledger.add(ANN, Duration::ZERO, now + pause);
        assert_eq!(lane_after(LONGEST_DEBT - MS), Lane::Heavy);
        assert_eq!(lane_after(LONGEST_DEBT), Lane::Light);
    }

    #[test]
    fn a_user_gives_way_only_while_another_is_there() {
        let now = Instant::now();
        let ledger = Ledger::new(now);
        ledger.add(Account::STRANGERS, MS, now);
        ledger.add(ANN, MS, now);
        assert_eq!(ledger.add(ANN, MUCH, now), Lane::Light);
        assert_eq!(ledger.add(Account::STRANGERS, MUCH, now), Lane::Heavy);
        ledger.add(BOB, MS, now);
        assert_eq!(ledger.add(ANN, MUCH, now), Lane::Heavy);
        assert_eq!(ledger.add(ANN, MUCH, now + KEPT_FREE), Lane::Light);
    }
}
