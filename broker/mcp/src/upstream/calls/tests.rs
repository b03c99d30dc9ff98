//! The rows of the call table. The test plays the server, the clients and the clock.

use std::rc::Rc;

use super::*;
use crate::{Nobody, Revision};

const TIMEOUT: Duration = Duration::from_secs(60);
const SECOND: Duration = Duration::from_secs(1);

struct Rig {
    /// A call's reply is the name of its client.
    table: CallTable<&'static str, Rc<()>>,
    /// Each open ask holds one reference.
    guard: Rc<()>,
    now: Instant,
}

impl Rig {
    fn new() -> Self {
        Self {
            table: CallTable::new("ours-".into(), TIMEOUT, true),
            guard: Rc::new(()),
            now: Instant::now(),
        }
    }

    /// A client named `alice/laptop` has the holder `alice`.
    fn send(&mut self, name: &'static str, method: Method, params: Object) -> (CallId, Message) {
        let client = Client {
            id: name.into(),
            holder: name.split('/').next().unwrap().into(),
            ..Client::own(Revision::LATEST_LEGACY)
        };
        let caller = Caller {
            client: Arc::new(client),
            peer: Arc::new(Nobody),
        };
        let begun = self
            .table
            .begin(method, params, Some(caller), name, self.now);
        begun.unwrap()
    }

    fn call(&mut self, name: &'static str) -> CallId {
        self.send(name, Method::CallTool, Object::new()).0
    }

    fn ask(&mut self, id: u32) -> Result<AskId, Error> {
        let guard = self.guard.clone();
        let opened = self.table.ask_opened(&Json::of(&id), None, guard, self.now);
        opened.map(|(ask, _)| ask)
    }

    fn open_asks(&self) -> usize {
        Rc::strong_count(&self.guard) - 1
    }

    fn cause(&self) -> Option<CallId> {
        self.table.cause(None).map(|(call, _)| call)
    }

    fn time_left_after(&mut self, time: Duration, call: CallId) -> Duration {
        self.now += time;
        self.table.time_left(call, self.now)
    }
}

fn line(message: Message) -> String {
    message.to_text().into_string()
}

#[test]
fn the_server_sees_our_id_as_the_token_and_the_client_its_own() {
    let mut rig = Rig::new();
    let meta = Object::new().with(key::PROGRESS, "mine");
    let (_, request) = rig.send("a", Method::CallTool, Object::new().with("_meta", meta));
    assert_eq!(
        line(request),
        r#"{"jsonrpc":"2.0","id":"ours-1","method":"tools/call","params":{"_meta":{"progressToken":"ours-1"}}}"#
    );
    let (_, token) = rig.table.progressed(&"ours-1".into(), rig.now).unwrap();
    assert_eq!(token.text(), r#""mine""#);
    for foreign in ["mine", "earlier-1", "ours-2"] {
        assert!(rig.table.progressed(&foreign.into(), rig.now).is_none());
    }
}

#[test]
fn a_call_ends_once_and_only_an_open_one_is_cancelled() {
    let mut rig = Rig::new();
    let answered = rig.call("a");
    let dropped = rig.call("b");
    assert_eq!(rig.table.finish(answered), Some("a"));
    assert_eq!(rig.table.finish(answered), None);
    assert!(rig.table.abandon(answered).is_none());
    assert_eq!(
        line(rig.table.abandon(dropped).unwrap()),
        r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":"ours-2"}}"#
    );
    assert_eq!(rig.table.finish(dropped), None);
}

#[test]
fn progress_resets_a_calls_clock_even_if_the_client_wants_none() {
    let mut rig = Rig::new();
    let call = rig.call("a");
    assert_eq!(rig.time_left_after(TIMEOUT - SECOND, call), SECOND);
    assert!(rig.table.progressed(&"ours-1".into(), rig.now).is_none());
    assert_eq!(rig.time_left_after(SECOND, call), TIMEOUT - SECOND);
    assert_eq!(rig.time_left_after(TIMEOUT, call), Duration::ZERO);
}

#[test]
fn a_calls_clock_stands_while_its_client_is_asked() {
    let mut rig = Rig::new();
    let call = rig.call("a");
    let ask = rig.ask(1).unwrap();
    assert_eq!(rig.time_left_after(10 * TIMEOUT, call), TIMEOUT);
    assert!(rig.table.ask_answered(ask, rig.now));
    assert_eq!(rig.time_left_after(SECOND, call), TIMEOUT - SECOND);
}

#[test]
fn a_calls_clock_stands_until_the_last_of_several_asks_is_closed() {
    let mut rig = Rig::new();
    let call = rig.call("a");
    let first = rig.ask(1).unwrap();
    rig.ask(2).unwrap();
    assert!(rig.table.ask_answered(first, rig.now));
    assert_eq!(rig.time_left_after(10 * TIMEOUT, call), TIMEOUT);
    assert!(rig.table.ask_withdrawn(&Json::of(&2), rig.now));
    assert_eq!(rig.time_left_after(TIMEOUT, call), Duration::ZERO);
}

#[test]
fn the_cause_is_the_newest_call_if_all_are_one_clients() {
    let mut rig = Rig::new();
    assert_eq!(rig.cause(), None);
    rig.call("alice/laptop");
    let newest = rig.call("alice/laptop");
    rig.send("bob", Method::ListTools, Object::new());
    assert_eq!(rig.cause(), Some(newest));

    let other = rig.call("alice/phone");
    assert_eq!(rig.cause(), None);
    rig.table.finish(other);
    assert_eq!(rig.cause(), Some(newest));
}

#[test]
fn the_cause_stays_unclear_once_another_holder_has_called_however_that_ended() {
    let mut rig = Rig::new();
    let open = rig.call("alice/laptop");
    let own = rig.call("alice/phone");
    rig.table.abandon(own);
    assert_eq!(rig.cause(), Some(open));

    let foreign = rig.call("bob");
    rig.table.finish(foreign);
    rig.now += 1000 * TIMEOUT;
    assert_eq!(rig.cause(), None);
}

#[test]
fn in_one_clients_own_process_the_cause_is_the_newest_call_of_any_session() {
    let mut rig = Rig::new();
    rig.table = CallTable::new("ours-".into(), TIMEOUT, false);
    rig.call("alice/one");
    let newest = rig.call("alice/two");
    assert_eq!(rig.cause(), Some(newest));
}

#[test]
fn a_wire_that_names_the_call_is_believed_and_never_second_guessed() {
    let mut rig = Rig::new();
    let named = rig.call("a");
    rig.call("b");
    let id = Json::from("ours-1");
    assert_eq!(rig.table.cause(Some(&id)).unwrap().0, named);
    rig.table.finish(named);
    assert!(rig.table.cause(Some(&id)).is_none());
}

#[test]
fn an_ask_that_was_withdrawn_or_replaced_gets_no_answer() {
    let mut rig = Rig::new();
    let withdrawn = rig.ask(1).unwrap();
    assert!(!rig.table.ask_withdrawn(&"1".into(), rig.now));
    assert!(rig.table.ask_withdrawn(&Json::of(&1), rig.now));
    let replaced = rig.ask(1).unwrap();
    let latest = rig.ask(1).unwrap();
    assert_eq!(rig.open_asks(), 1);
    assert!(!rig.table.ask_answered(withdrawn, rig.now));
    assert!(!rig.table.ask_answered(replaced, rig.now));
    assert!(rig.table.ask_answered(latest, rig.now));
}

#[test]
fn asks_are_bounded() {
    let mut rig = Rig::new();
    let accepted = (0..100).filter(|id| rig.ask(*id).is_ok()).count();
    assert_eq!((accepted, rig.open_asks()), (MAX_ASKS, MAX_ASKS));
    assert_eq!(rig.ask(100).unwrap_err().code(), code::OVER_LIMIT);
}

#[test]
fn nothing_of_a_process_carries_over_to_the_next() {
    let mut rig = Rig::new();
    let abandoned = rig.call("bob");
    rig.table.abandon(abandoned);
    let old = rig.call("alice");
    let ask = rig.ask(1).unwrap();
    assert_eq!(rig.table.process_ended(), [("alice", false)]);
    rig.table.process_began(Callers::Nobody);
    assert_eq!(rig.open_asks(), 0);
    assert!(!rig.table.ask_answered(ask, rig.now));

    let new = rig.call("alice");
    assert!(new > old);
    assert_eq!(rig.cause(), Some(new));
}
