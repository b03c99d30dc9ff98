//! Who is using a connection. The listener counts it against them.
//!
//! A proxy sends many people's requests over one connection, so this is about its last request.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::auth::Principal;
use crate::lanes::Account;

pub struct Caller {
    state: Mutex<CallerState>,
    /// Cancelled when the connection has to make room for others.
    pub eviction: CancellationToken,
}

#[derive(Clone)]
pub struct CallerState {
    /// `None` for a stranger: the last request has shown no good bearer token, or not yet.
    pub principal: Option<Arc<Principal>>,
    pub last_request: Instant,
    /// What has been read since a credential was last shown. Buffers may be holding all of it.
    pub unverified_bytes: usize,
    /// True while what arrives belongs to a request with a credential, whose own budget counts it.
    is_verified: bool,
}

impl Caller {
    pub fn new() -> Self {
        let state = CallerState {
            principal: None,
            last_request: Instant::now(),
            unverified_bytes: 0,
            is_verified: false,
        };
        Self {
            state: state.into(),
            eviction: CancellationToken::new(),
        }
    }

    pub fn state(&self) -> CallerState {
        self.state.lock().clone()
    }

    pub fn account(&self) -> Account {
        match &self.state.lock().principal {
            Some(principal) => Account::of(&principal.user),
            None => Account::STRANGERS,
        }
    }

    /// Counts bytes that were read, and returns `unverified_bytes`.
    pub fn received(&self, bytes: usize) -> usize {
        let mut state = self.state.lock();
        if !state.is_verified {
            state.unverified_bytes += bytes;
        }
        state.unverified_bytes
    }

    pub fn begin_request(&self) {
        let mut state = self.state.lock();
        state.principal = None;
        state.last_request = Instant::now();
    }

    pub(super) fn authenticated(&self, principal: &Arc<Principal>) {
        let mut state = self.state.lock();
        state.principal = Some(principal.clone());
        state.unverified_bytes = 0;
        state.is_verified = true;
    }

    /// Returns whether the request had a credential. After an upgrade there is no next request, so
    /// all that follows stays verified.
    pub fn end_request(&self, upgraded: bool) -> bool {
        let mut state = self.state.lock();
        state.is_verified &= upgraded;
        state.principal.is_some()
    }
}
