//! The rows of the prober's table. The test plays the server and the clock.

use proptest::prelude::*;

use super::*;
use crate::{Json, Object};

use Era::{Legacy, Modern};

fn handshake(era: Era) -> Handshake {
    let revision = match era {
        Legacy => Revision::V2025_06_18,
        Modern => Revision::MODERN,
    };
    Handshake {
        version: revision.to_string(),
        capabilities: Json::from(Object::new()),
        info: None,
        instructions: None,
    }
}

/// An action in a few words, or "wait" for none.
fn words(action: Option<Action>) -> String {
    match action {
        None => "wait".into(),
        Some(Action::Greet(era)) => format!("greet {era:?}"),
        Some(Action::Check(method)) => format!("check {method}"),
        Some(Action::Open { handshake, confirm }) => {
            let confirm = if confirm { " and confirm" } else { "" };
            format!("open {}{confirm}", handshake.version)
        }
        Some(Action::Refuse(error)) => format!("refuse {}", error.code()),
    }
}

struct Rig {
    prober: Prober,
    now: Instant,
}

impl Rig {
    fn new(known: Option<Era>, wire: WireKind) -> Self {
        Self {
            prober: Prober::new(known, wire),
            now: Instant::now(),
        }
    }

    fn stdio(known: Option<Era>) -> Self {
        Self::new(known, WireKind::MayStaySilent)
    }

    /// An unknown server that has been silent for long enough to be sent both greetings.
    fn awaiting_both() -> Self {
        let mut rig = Self::stdio(None);
        assert_eq!(rig.start(), "greet Modern");
        assert_eq!(rig.after(PATIENCE), "greet Legacy");
        rig
    }

    fn start(&mut self) -> String {
        words(Some(self.prober.open(None, self.now)))
    }

    fn resume(&mut self, earlier: Handshake) -> String {
        words(Some(self.prober.open(Some(earlier), self.now)))
    }

    fn accepts(&mut self, era: Era) -> String {
        words(self.prober.greeted(era, Ok(handshake(era)), self.now))
    }

    fn refuses(&mut self, era: Era, code: i64) -> String {
        words(
            self.prober
                .greeted(era, Err(Error::new(code, "")), self.now),
        )
    }

    fn checked(&mut self, passed: bool) -> String {
        words(self.prober.checked(passed, self.now))
    }

    fn after(&mut self, time: Duration) -> String {
        self.now += time;
        words(self.prober.tick(self.now))
    }
}

const OPEN_MODERN: &str = "open 2026-07-28";
const OPEN_LEGACY: &str = "open 2025-06-18 and confirm";
const INSTANT: Duration = Duration::from_millis(1);

#[test]
fn a_modern_server_gets_one_greeting() {
    let mut rig = Rig::stdio(None);
    assert_eq!(rig.start(), "greet Modern");
    assert_eq!(rig.accepts(Modern), OPEN_MODERN);
    assert_eq!(rig.prober.known_era(), Some(Modern));
    assert_eq!(rig.prober.deadline(), None);
}

#[test]
fn a_server_that_refuses_one_era_is_greeted_in_the_other_and_next_time_in_that_one_first() {
    let mut rig = Rig::stdio(None);
    rig.start();
    assert_eq!(rig.refuses(Modern, code::METHOD_NOT_FOUND), "greet Legacy");
    assert_eq!(rig.accepts(Legacy), OPEN_LEGACY);

    assert_eq!(rig.start(), "greet Legacy");
    assert_eq!(rig.refuses(Legacy, code::METHOD_NOT_FOUND), "greet Modern");
    assert_eq!(rig.accepts(Modern), OPEN_MODERN);
    assert_eq!(rig.prober.known_era(), Some(Modern));
}

#[test]
fn patience_depends_on_what_is_known_and_on_the_wire() {
    for (known, wire, patience) in [
        (None, WireKind::MayStaySilent, Some(PATIENCE)),
        (Some(Modern), WireKind::MayStaySilent, Some(LONG_PATIENCE)),
        (Some(Legacy), WireKind::MayStaySilent, None),
        (None, WireKind::ReportsFailures, None),
        (Some(Modern), WireKind::ReportsFailures, None),
    ] {
        let mut rig = Rig::new(known, wire);
        rig.start();
        let deadline = patience.map(|patience| rig.now + patience);
        assert_eq!(rig.prober.deadline(), deadline, "{known:?}");
    }
}

#[test]
fn a_server_that_ignores_the_probe_is_initialized_after_the_deadline() {
    let mut rig = Rig::stdio(None);
    rig.start();
    assert_eq!(rig.after(PATIENCE - INSTANT), "wait");
    assert_eq!(rig.after(INSTANT), "greet Legacy");
    assert_eq!(rig.after(LONG_PATIENCE), "wait");
    assert_eq!(rig.accepts(Legacy), OPEN_LEGACY);
    assert_eq!(rig.accepts(Modern), "wait");
    assert_eq!(rig.prober.known_era(), Some(Legacy));
}

#[test]
fn a_slow_server_that_accepts_the_first_greeting_is_opened_once_the_second_is_settled() {
    type Ending = fn(&mut Rig) -> String;
    let endings: [(Ending, _); 3] = [
        (|rig| rig.accepts(Legacy), OPEN_LEGACY),
        (|rig| rig.refuses(Legacy, 1), OPEN_MODERN),
        (|rig| rig.after(PATIENCE), OPEN_MODERN),
    ];
    for (ending, expected) in endings {
        let mut rig = Rig::awaiting_both();
        assert_eq!(rig.accepts(Modern), "wait");
        assert_eq!(ending(&mut rig), expected);
        assert_eq!(rig.prober.known_era(), Some(Modern));
    }
}

#[test]
fn a_slow_server_that_refuses_the_first_greeting_is_not_sent_the_second_twice() {
    let mut rig = Rig::awaiting_both();
    assert_eq!(rig.refuses(Modern, 1), "wait");
    assert_eq!(rig.after(LONG_PATIENCE), "wait");
    assert_eq!(rig.accepts(Legacy), OPEN_LEGACY);
}

#[test]
fn after_the_second_greeting_is_refused_the_first_has_a_little_longer() {
    type Ending = fn(&mut Rig) -> String;
    let endings: [(Ending, _); 3] = [
        (|rig| rig.accepts(Modern), OPEN_MODERN),
        (|rig| rig.refuses(Modern, 1), "refuse 2"),
        (|rig| rig.after(PATIENCE), "refuse 2"),
    ];
    for (ending, expected) in endings {
        let mut rig = Rig::awaiting_both();
        assert_eq!(rig.refuses(Legacy, 2), "wait");
        assert_eq!(ending(&mut rig), expected);
    }
}

#[test]
fn of_two_refusals_the_one_that_says_more_than_wrong_era_is_reported() {
    for (first, second, reported) in [
        (1, code::METHOD_NOT_FOUND, 1),
        (1, code::VERSION_UNSUPPORTED, 1),
        (code::METHOD_NOT_FOUND, 2, 2),
        (1, 2, 2),
    ] {
        let mut rig = Rig::stdio(None);
        rig.start();
        rig.refuses(Modern, first);
        assert_eq!(rig.refuses(Legacy, second), format!("refuse {reported}"));
        assert_eq!(rig.prober.known_era(), None);
    }
}

#[test]
fn a_failure_of_http_is_not_followed_by_a_second_greeting() {
    let mut rig = Rig::new(Some(Legacy), WireKind::ReportsFailures);
    rig.start();
    assert_eq!(rig.refuses(Legacy, code::UNAVAILABLE), "refuse -31001");

    let mut rig = Rig::stdio(Some(Legacy));
    rig.start();
    assert_eq!(rig.refuses(Legacy, code::UNAVAILABLE), "greet Modern");
}

#[test]
fn a_running_legacy_process_that_passes_the_check_is_not_initialized_again() {
    let mut rig = Rig::stdio(Some(Legacy));
    assert_eq!(rig.resume(handshake(Legacy)), "check ping");
    assert_eq!(rig.checked(true), "open 2025-06-18");
}

#[test]
fn one_that_fails_the_check_is_greeted_and_keeps_its_stored_handshake_if_it_refuses() {
    let mut rig = Rig::stdio(Some(Legacy));
    rig.resume(handshake(Legacy));
    assert_eq!(rig.checked(false), "greet Legacy");
    assert_eq!(rig.refuses(Legacy, 1), "greet Modern");
    assert_eq!(rig.refuses(Modern, 2), "open 2025-06-18");
}

#[test]
fn a_running_modern_process_is_simply_greeted() {
    let mut rig = Rig::stdio(Some(Modern));
    assert_eq!(rig.resume(handshake(Modern)), "greet Modern");
    rig.refuses(Modern, 1);
    assert_eq!(rig.refuses(Legacy, 2), "refuse 2");
}

#[test]
fn a_running_process_with_no_stored_handshake_is_checked_once_it_refuses_both_greetings() {
    for (passed, expected) in [(true, "open 2025-11-25"), (false, "refuse 2")] {
        let mut rig = Rig::stdio(None);
        assert_eq!(rig.resume(Handshake::assumed()), "greet Modern");
        rig.refuses(Modern, 1);
        assert_eq!(rig.refuses(Legacy, 2), "check tools/list");
        assert_eq!(rig.checked(passed), expected);
    }
}

#[test]
fn a_server_that_exits_on_the_probe_is_never_probed_again() {
    let mut rig = Rig::stdio(None);
    rig.start();
    assert!(rig.prober.exited());
    assert_eq!(rig.start(), "greet Legacy");
    assert_eq!(rig.prober.deadline(), None);
    assert_eq!(rig.accepts(Legacy), OPEN_LEGACY);
    assert_eq!(rig.prober.known_era(), Some(Legacy));
    assert!(!rig.prober.exited());
    assert_eq!(rig.start(), "greet Legacy");
}

#[test]
fn an_exit_alone_is_not_stored_as_the_servers_era() {
    let mut rig = Rig::stdio(None);
    rig.start();
    assert!(rig.prober.exited());
    assert_eq!(rig.prober.known_era(), None);
}

#[test]
fn a_server_that_exits_on_either_greeting_is_probed_again_once_it_works() {
    let mut rig = Rig::stdio(None);
    rig.start();
    assert!(rig.prober.exited());
    for _ in 0..3 {
        assert_eq!(rig.start(), "greet Legacy");
        assert!(!rig.prober.exited());
    }
    rig.start();
    assert_eq!(rig.accepts(Legacy), OPEN_LEGACY);
    assert_eq!(rig.prober.known_era(), None);

    assert_eq!(rig.start(), "greet Modern");
    assert_eq!(rig.accepts(Modern), OPEN_MODERN);
    assert_eq!(rig.prober.known_era(), Some(Modern));
}

#[test]
fn the_probe_is_not_blamed_for_the_exit_of_a_process_that_was_not_sent_it() {
    let mut rig = Rig::stdio(None);
    assert_eq!(rig.resume(handshake(Legacy)), "check ping");
    assert!(!rig.prober.exited());
    assert_eq!(rig.start(), "greet Modern");
}

#[test]
fn the_probe_is_not_blamed_for_the_exit_of_a_server_that_has_answered_it() {
    let mut rig = Rig::stdio(Some(Modern));
    rig.start();
    assert!(!rig.prober.exited());
    assert_eq!(rig.start(), "greet Modern");
}

#[derive(Clone, Debug)]
enum Event {
    Accepts(Era),
    Refuses(Era),
    Checked(bool),
    Waits,
}

fn event() -> impl Strategy<Value = Event> {
    let era = || prop::sample::select(vec![Legacy, Modern]);
    prop_oneof![
        era().prop_map(Event::Accepts),
        era().prop_map(Event::Refuses),
        any::<bool>().prop_map(Event::Checked),
        Just(Event::Waits),
    ]
}

proptest! {
    #![proptest_config(crate::tests::fresh_cases())]

    #[test]
    fn whatever_comes_no_request_is_sent_twice_and_nothing_follows_the_verdict(
        known in prop::sample::select(vec![None, Some(Legacy), Some(Modern)]),
        earlier in prop::sample::select(vec![None, Some(handshake(Legacy)), Some(Handshake::assumed())]),
        events in prop::collection::vec(event(), 0..16),
    ) {
        let mut rig = Rig::stdio(known);
        let mut actions = vec![words(Some(rig.prober.open(earlier, rig.now)))];
        for event in events {
            let action = match event {
                Event::Accepts(era) => rig.accepts(era),
                Event::Refuses(era) => rig.refuses(era, 1),
                Event::Checked(passed) => rig.checked(passed),
                Event::Waits => rig.after(LONG_PATIENCE),
            };
            if action != "wait" {
                let is_verdict = |done: &String| done.starts_with("open") || done.starts_with("refuse");
                prop_assert!(!actions.contains(&action) && !actions.iter().any(is_verdict), "{action} after {actions:?}");
                actions.push(action);
            }
        }
    }
}
