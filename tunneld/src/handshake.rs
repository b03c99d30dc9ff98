//! Keeping a call that was meant for a dead process from its successor.
//!
//! The backend hears of a death a round trip late. What it sent meanwhile would reach the new process
//! before any `initialize`, and might run although its caller has been told that it failed.

use broker_schema::method_of;

/// A handshake is among the first messages that a process gets, so only these are looked at.
const OPENING: u8 = 8;

#[derive(Default)]
pub struct Handshake {
    looked_at: u8,
    made: bool,
    awaited: bool,
}

impl Handshake {
    /// For a process that outlived the last tunneld, and so has had its handshake.
    pub fn past() -> Self {
        Self {
            made: true,
            ..Self::default()
        }
    }

    /// Whether `frame` may go to the present process.
    pub fn admits(&mut self, frame: &str) -> bool {
        if self.awaited || !self.made && self.looked_at < OPENING {
            self.looked_at = self.looked_at.saturating_add(1);
            let method = method_of(frame);
            self.made = method.as_deref() == Some("initialize");
            self.awaited &= !self.made && method.as_deref() != Some("server/discover");
        }
        !self.awaited
    }

    /// The process has ended, `unasked` by the backend or not.
    pub fn ended(&mut self, unasked: bool) {
        *self = Self {
            awaited: unasked && (self.made || self.awaited),
            ..Self::default()
        };
    }

    /// The backend has asked for the server again, so what follows is meant for the process there is.
    pub fn renewed(&mut self) {
        if self.awaited {
            *self = Self::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_wait_for_a_new_handshake_only_where_there_was_one() {
        let (initialize, call) = (
            r#"{"id":0,"method":"initialize"}"#,
            r#"{"id":1,"method":"tools/call"}"#,
        );
        let mut handshake = Handshake::default();
        assert!(handshake.admits(call));
        handshake.ended(true);
        assert!(handshake.admits(call) && handshake.admits(initialize) && handshake.admits(call));
        handshake.ended(true);
        assert!(!handshake.admits(call) && handshake.admits(initialize) && handshake.admits(call));
    }
}
