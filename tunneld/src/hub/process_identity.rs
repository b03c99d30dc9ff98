//! For a backend without the `instances` extension: guessing whether it and we mean the same process.
//!
//! An MCP handshake is made with one process, but its frames name only the server. When a process is
//! replaced, the two ends can disagree in two ways, and this module holds all that we do about it.
//!
//! **The backend may not have heard of a death.** It hears a round trip late. What it sent meanwhile
//! would reach the new process before any `initialize`, and might run although its caller has been
//! told that it failed. So if a process that had a handshake dies, messages are refused until the next
//! handshake begins. To see one, we read the method of the first few messages.
//!
//! **The backend may not have heard of a start**, if the connection was down just then. Such a process
//! is left out of `currently_running`, and is announced when the backend next asks for its server.
//! Nothing acknowledges an announcement, so one that was flushed to the socket is taken as heard. That
//! is wrong if the connection was already dead and we had not noticed yet.

use broker_schema::method_of;

/// A handshake is among the first messages that a process gets. No more than these are parsed to find
/// one, so that a server which needs none doesn't pay for it on every call.
const OPENING_MESSAGES: u8 = 8;

/// What we believe that the backend knows of one server's present process.
#[derive(Default)]
pub struct ProcessIdentity {
    handshake: Handshake,
    /// How many messages have had their method read since the last process ended.
    inspected: u8,
    /// The last report of a start found no connection.
    missed_announcement: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum Handshake {
    /// None has been seen, and the server may need none. Messages pass.
    #[default]
    Unseen,
    /// The process has been sent `initialize`. Messages pass.
    Made,
    /// A process that had one has died. Only the start of a new one passes.
    Required,
}

/// A request with which a client begins with a process.
enum Opening {
    /// `initialize`, after which the process keeps state about its client.
    Initialize,
    /// `server/discover`, of the MCP revisions that have no such state.
    Discover,
}

impl Opening {
    fn of(message: &str) -> Option<Self> {
        match method_of(message)?.as_str() {
            "initialize" => Some(Self::Initialize),
            "server/discover" => Some(Self::Discover),
            _ => None,
        }
    }
}

impl ProcessIdentity {
    /// Whether `message` may go to the present process.
    pub fn admits(&mut self, message: &str) -> bool {
        let needs_a_look = match self.handshake {
            Handshake::Unseen => self.inspected < OPENING_MESSAGES,
            Handshake::Made => false,
            Handshake::Required => true,
        };
        if needs_a_look {
            self.inspected = self.inspected.saturating_add(1);
            match Opening::of(message) {
                Some(Opening::Initialize) => self.handshake = Handshake::Made,
                Some(Opening::Discover) => self.handshake = Handshake::Unseen,
                None => {}
            }
        }
        self.handshake != Handshake::Required
    }

    /// The process outlived the last tunneld, so it has had whatever handshake it needs.
    pub fn resumed(&mut self) {
        self.begin(Handshake::Made);
    }

    /// The process has died, or was stopped on the device, and the backend doesn't know yet.
    pub fn ended_unasked(&mut self) {
        self.begin(match self.handshake {
            Handshake::Unseen => Handshake::Unseen,
            Handshake::Made | Handshake::Required => Handshake::Required,
        });
    }

    /// The process has ended at the backend's request, so what it has sent since is for the next one.
    pub fn ended_as_asked(&mut self) {
        self.begin(Handshake::Unseen);
    }

    /// The backend has asked for the server again, so what follows is for whichever process there is.
    pub fn wanted_again(&mut self) {
        if self.handshake == Handshake::Required {
            self.begin(Handshake::Unseen);
        }
    }

    /// A report of a start was `flushed` to the backend's socket, or else dropped.
    pub fn announced(&mut self, flushed: bool) {
        self.missed_announcement = !flushed;
    }

    pub fn missed_announcement(&self) -> bool {
        self.missed_announcement
    }

    /// For the caller that makes up for it.
    pub fn take_missed_announcement(&mut self) -> bool {
        std::mem::take(&mut self.missed_announcement)
    }

    fn begin(&mut self, handshake: Handshake) {
        self.handshake = handshake;
        self.inspected = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INITIALIZE: &str = r#"{"id":0,"method":"initialize"}"#;
    const DISCOVER: &str = r#"{"id":0,"method":"server/discover"}"#;
    const CALL: &str = r#"{"id":1,"method":"tools/call"}"#;

    fn after_a_crash() -> ProcessIdentity {
        let mut identity = ProcessIdentity::default();
        assert!(identity.admits(INITIALIZE));
        identity.ended_unasked();
        assert!(!identity.admits(CALL));
        identity
    }

    #[test]
    fn calls_wait_for_a_new_handshake_only_where_there_was_one() {
        let mut identity = ProcessIdentity::default();
        assert!(identity.admits(CALL));
        identity.ended_unasked();
        assert!(identity.admits(CALL));

        for opening in [INITIALIZE, DISCOVER] {
            let mut identity = after_a_crash();
            assert!(identity.admits(opening));
            assert!(identity.admits(CALL));
        }
    }

    #[test]
    fn a_second_crash_still_needs_the_handshake() {
        let mut identity = after_a_crash();
        identity.ended_unasked();
        assert!(!identity.admits(CALL));
    }

    #[test]
    fn a_request_from_the_backend_shows_that_it_expects_a_new_process() {
        for request in [
            ProcessIdentity::wanted_again,
            ProcessIdentity::ended_as_asked,
        ] {
            let mut identity = after_a_crash();
            request(&mut identity);
            assert!(identity.admits(CALL));
        }
    }

    #[test]
    fn a_repeated_request_does_not_forget_the_handshake_of_a_living_process() {
        let mut identity = ProcessIdentity::default();
        identity.resumed();
        identity.wanted_again();
        identity.ended_unasked();
        assert!(!identity.admits(CALL));
    }

    #[test]
    fn only_the_first_messages_are_searched_for_a_handshake() {
        for (calls_before, is_seen) in [(OPENING_MESSAGES - 1, true), (OPENING_MESSAGES, false)] {
            let mut identity = ProcessIdentity::default();
            for _ in 0..calls_before {
                identity.admits(CALL);
            }
            identity.admits(INITIALIZE);
            identity.ended_unasked();
            assert_eq!(identity.admits(CALL), !is_seen);
        }
    }
}
