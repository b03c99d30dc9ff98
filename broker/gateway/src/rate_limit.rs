//! Rate limits for what anyone may try. Each replica counts for itself.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A rate's keys share this many counters, so memory is fixed however many keys are made up.
const COUNTERS: usize = 1 << 13;

/// A leaky bucket: `burst` tries at once, then one for each `interval`.
#[derive(Clone, Copy)]
pub struct Rate {
    name: &'static str,
    burst: u32,
    interval: Duration,
}

impl Rate {
    pub const DEVICE_CODE: Self = Self::new("device code", 30, 2000);
    pub const DEVICE_POLL: Self = Self::new("device poll", 200, 20);
    pub const REGISTRATION: Self = Self::new("registration", 30, 1000);
    /// A hosted client refreshes all its users' tokens from a few addresses.
    pub const TOKEN: Self = Self::new("token", 200, 20);
    pub const PASSWORD_FROM: Self = Self::new("password from", 20, 5000);
    /// Looser than the rate from one address, so that one address can't lock a user out.
    pub const PASSWORD_FOR: Self = Self::new("password for", 40, 2000);
    /// Forms from browsers that are not signed in. Each is written down while it is handled.
    pub const GUEST_FORM: Self = Self::new("guest form", 100, 1000);
    pub const USER_CODE: Self = Self::new("user code", 30, 5000);
    pub const CLIENT_DOCUMENT: Self = Self::new("client document", 20, 3000);
    /// Requests without a credential. Past this rate they are slowed rather than refused, since the
    /// address may be a whole company's.
    pub const STRANGER: Self = Self::new("stranger", 1000, 10);
    /// The changes of one user and their devices. Each adds to the audit trail.
    pub const EDIT: Self = Self::new("edit", 2000, 200);

    const fn new(name: &'static str, burst: u32, milliseconds: u64) -> Self {
        Self {
            name,
            burst,
            interval: Duration::from_millis(milliseconds),
        }
    }
}

/// The seconds until another try is allowed.
#[derive(Debug, PartialEq)]
pub struct RetryAfter(pub u64);

pub struct RateLimiter {
    hasher: RandomState,
    start: Instant,
    /// When each counter will have drained, in milliseconds from `start`.
    drained: Mutex<HashMap<&'static str, Vec<u64>>>,
}

impl Default for RateLimiter {
    fn default() -> Self {
        Self {
            hasher: RandomState::new(),
            start: Instant::now(),
            drained: Mutex::default(),
        }
    }
}

impl RateLimiter {
    pub fn admit(&self, rate: Rate, key: impl Hash) -> Result<(), RetryAfter> {
        self.admit_at(self.start.elapsed().as_millis() as u64, rate, key)
    }

    fn admit_at(&self, now: u64, rate: Rate, key: impl Hash) -> Result<(), RetryAfter> {
        let interval = rate.interval.as_millis() as u64;
        let mut rates = self.drained.lock();
        let counters = rates.entry(rate.name).or_insert_with(|| vec![0; COUNTERS]);
        let drained = &mut counters[self.hasher.hash_one(key) as usize % COUNTERS];
        let next = now.max(*drained) + interval;
        match next.saturating_sub(now + interval * u64::from(rate.burst)) {
            0 => *drained = next,
            early => return Err(RetryAfter(early.div_ceil(1000))),
        }
        Ok(())
    }
}

/// What one subscriber controls: an IPv4 address, or an IPv6 /64.
pub fn network(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(address) => IpAddr::V6((address.to_bits() >> 64 << 64).into()),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_allowed_and_then_one_for_each_interval() {
        let limiter = RateLimiter::default();
        let rate = Rate::new("test", 3, 2000);
        let admitted = |now| {
            (0..10)
                .filter(|_| limiter.admit_at(now, rate, "a").is_ok())
                .count()
        };
        assert_eq!(admitted(0), 3);
        assert_eq!(limiter.admit_at(500, rate, "a"), Err(RetryAfter(2)));
        assert_eq!(
            [admitted(2000), admitted(3000), admitted(1_000_000)],
            [1, 0, 3]
        );
    }

    #[test]
    fn a_subscribers_ipv6_addresses_count_as_one() {
        let of = |text: &str| network(text.parse().unwrap());
        assert_eq!(of("2001:db8:0:1::1"), of("2001:db8:0:1:ffff::2"));
        assert_ne!(of("2001:db8:0:1::1"), of("2001:db8:0:2::1"));
    }
}
