//! The orders of events that matter, one in each test. A process's pipes are its number.

use broker_text::Secret;

use super::*;

const INITIALIZE: &str = r#"{"id":0,"method":"initialize"}"#;
const CALL: &str = r#"{"id":1,"method":"tools/call"}"#;

pub fn server(id: &str) -> Server {
    Server {
        server_id: id.into(),
        name: id.into(),
        command: "cat".into(),
        args: Vec::new(),
        env: BTreeMap::new(),
        working_dir: None,
        enabled: true,
    }
}

fn id() -> ServerId {
    "s".into()
}

fn started(process: u32) -> Change<u32> {
    let pipes = Some(process);
    Change::Started { pipes }
}

fn crashed() -> Change<u32> {
    let why = Some("it crashed".into());
    Change::Ended { why }
}

fn drop_request(forget: bool) -> Action<u32> {
    let server = "s".into();
    Action::Ask(Request::Drop { server, forget })
}

/// Shorthands for a hub with one server, `s`.
impl Hub {
    /// Its process 1 is running, and has had a handshake.
    fn running() -> Self {
        let mut hub = Self::default();
        hub.backend(Event::Describe(server("s")));
        hub.spawner(started(1));
        hub.spawner(Change::Settled);
        assert_eq!(hub.send(INITIALIZE), Delivery::Write);
        hub
    }

    fn backend(&mut self, event: Event<u32>) -> Vec<Action<u32>> {
        self.handle(event)
    }

    /// Returns only the steps on the server's queues.
    fn spawner(&mut self, change: Change<u32>) -> Vec<Step<u32>> {
        let step = |action| match action {
            Action::Step(_, step) => Some(step),
            _ => None,
        };
        let actions = self.handle(Event::Spawner(id(), change));
        actions.into_iter().filter_map(step).collect()
    }

    fn announced(&mut self, flushed: bool) {
        let server = id();
        assert_eq!(self.backend(Event::Announced { server, flushed }), []);
    }

    fn send(&mut self, message: &str) -> Delivery {
        self.route("s", message, Backlog::default())
    }
}

#[test]
fn messages_wait_for_a_start_and_the_backend_hears_of_it_before_any_output() {
    let mut hub = Hub::default();
    assert_eq!(hub.send(CALL), Delivery::Ignore);
    let want = Request::Want(describe(server("s")));
    assert_eq!(
        hub.backend(Event::Describe(server("s"))),
        [Action::Ask(want), Action::Open(id())]
    );
    assert_eq!(hub.send(INITIALIZE), Delivery::Hold);
    assert_eq!(
        hub.spawner(started(1)),
        [Step::Report(Report::Started), Step::Attach(1)]
    );
    // Written now, it would overtake the held one.
    assert_eq!(hub.send(CALL), Delivery::Hold);
    assert_eq!(hub.spawner(Change::Settled), [Step::WriteHeld]);
    assert_eq!(hub.send(CALL), Delivery::Write);
}

#[test]
fn messages_held_for_a_start_that_fails_are_refused() {
    let failure = Failure::new(FailureKind::Unapproved, "it has no rule");
    let mut hub = Hub::default();
    hub.backend(Event::Describe(server("s")));
    assert_eq!(hub.send(CALL), Delivery::Hold);
    assert_eq!(
        hub.spawner(Change::Failed(failure.clone())),
        [Step::Report(Report::Failed(failure))]
    );
    assert_eq!(hub.spawner(Change::Settled), [Step::RefuseHeld]);
    assert_eq!(hub.send(CALL), Delivery::Refuse(Undeliverable::NotRunning));
}

#[test]
fn a_message_after_new_values_waits_for_the_last_request_and_its_process() {
    let mut hub = Hub::running();
    hub.backend(Event::Describe(server("s")));
    hub.backend(Event::Store(id(), Values::default()));
    assert_eq!(hub.send(CALL), Delivery::Hold);
    // The repeated description changed nothing, and process 1 still runs with the old values.
    assert_eq!(hub.spawner(Change::Settled), []);
    assert_eq!(hub.spawner(Change::Stopping), [Step::CloseInput]);
    hub.spawner(Change::Ended { why: None });
    hub.spawner(started(2));
    assert_eq!(hub.spawner(Change::Settled), [Step::WriteHeld]);
}

#[test]
fn a_call_for_a_process_that_crashed_does_not_reach_its_successor() {
    let mut hub = Hub::running();
    let why = Some("it crashed".into());
    assert_eq!(
        hub.spawner(crashed()),
        [Step::CloseInput, Step::Report(Report::Ended { why })]
    );
    hub.spawner(started(2));
    let refused = Delivery::Refuse(Undeliverable::NeedsHandshake);
    assert_eq!(hub.send(CALL), refused);
    assert_eq!(hub.send(INITIALIZE), Delivery::Write);
    assert_eq!(hub.send(CALL), Delivery::Write);
}

#[test]
fn a_removed_server_gets_no_more_input_but_keeps_its_queues_until_it_has_ended() {
    let mut hub = Hub::running();
    assert_eq!(
        hub.backend(Event::Remove(id())),
        [drop_request(true), Action::Step(id(), Step::CloseInput)]
    );
    assert_eq!(hub.send(CALL), Delivery::Refuse(Undeliverable::NotRunning));
    assert_eq!(hub.spawner(Change::Stopping), []);
    let report = Step::Report(Report::Ended { why: None });
    assert_eq!(
        hub.backend(Event::Spawner(id(), Change::Ended { why: None })),
        [Action::Step(id(), report), Action::Close(id())]
    );
    assert_eq!(hub.send(CALL), Delivery::Ignore);
}

#[test]
fn a_disabled_server_keeps_its_values() {
    let disabled = Server {
        enabled: false,
        ..server("s")
    };
    let actions = Hub::default().backend(Event::Describe(disabled));
    assert_eq!(actions, [drop_request(false)]);
}

#[test]
fn a_hello_keeps_only_servers_that_were_wanted_and_that_it_names() {
    let mut hub = Hub::running();
    for name in ["kept", "refused"] {
        hub.backend(Event::Describe(server(name)));
        hub.backend(Event::Spawner(name.into(), Change::Settled));
    }
    let keep_only = Request::KeepOnly(["kept".into()].into());
    assert_eq!(
        hub.backend(Event::KeepOnly(vec!["kept".into(), "new".into()])),
        [Action::Close("refused".into()), Action::Ask(keep_only)]
    );
    assert_eq!(hub.spawner(Change::Stopping), [Step::CloseInput]);
}

#[test]
fn a_start_that_found_no_connection_is_announced_once_when_next_asked_for() {
    let mut hub = Hub::running();
    hub.announced(true);
    assert_eq!(hub.currently_running(), [id()]);
    hub.spawner(crashed());
    hub.spawner(started(2));
    hub.announced(false);
    assert_eq!(hub.currently_running(), []);

    hub.backend(Event::Describe(server("s")));
    assert_eq!(
        hub.spawner(Change::Settled),
        [Step::WriteHeld, Step::Report(Report::Started)]
    );
    hub.backend(Event::Describe(server("s")));
    assert_eq!(hub.spawner(Change::Settled), [Step::WriteHeld]);
    assert_eq!(hub.currently_running(), [id()]);
}

#[test]
fn a_resumed_process_is_not_announced_and_only_a_torn_line_is_ended() {
    let resumed = |mid_line| Change::Resumed {
        pipes: Some(1),
        mid_line,
    };
    assert_eq!(Hub::default().spawner(resumed(false)), [Step::Attach(1)]);
    let mut hub = Hub::default();
    assert_eq!(hub.spawner(resumed(true)), [Step::Attach(1), Step::EndLine]);
    assert_eq!(hub.currently_running(), [id()]);
    // Its handshake went through the last tunneld.
    hub.spawner(crashed());
    let refused = Delivery::Refuse(Undeliverable::NeedsHandshake);
    assert_eq!(hub.send(CALL), refused);
}

#[test]
fn nothing_is_written_to_a_process_that_came_without_pipes() {
    let mut hub = Hub::default();
    let resumed = Change::Resumed {
        pipes: None,
        mid_line: true,
    };
    assert_eq!(hub.spawner(resumed), []);
    assert_eq!(hub.send(CALL), Delivery::Refuse(Undeliverable::NotRunning));
}

#[test]
fn a_full_device_still_takes_a_small_message_for_a_server_with_little_waiting() {
    let mut hub = Hub::running();
    let mut send = |server, device| hub.route("s", CALL, Backlog { server, device });
    let full = Delivery::Refuse(Undeliverable::QueueFull);
    let room_for_one = limit::BUFFERED_PER_SERVER - CALL.len();
    assert_eq!(send(room_for_one, room_for_one), Delivery::Write);
    assert_eq!(send(room_for_one + 1, room_for_one + 1), full);
    assert_eq!(send(0, limit::BUFFERED_PER_DEVICE), Delivery::Write);
    assert_eq!(send(64 << 10, limit::BUFFERED_PER_DEVICE), full);
}

#[test]
fn a_message_over_the_limit_is_refused() {
    let mut hub = Hub::running();
    let message = " ".repeat(limit::FRAME + 1);
    assert_eq!(hub.send(&message[1..]), Delivery::Write);
    assert_eq!(
        hub.send(&message),
        Delivery::Refuse(Undeliverable::TooLarge)
    );
}

/// The kind of the refusal that `actions` begin with, and the rest of them.
fn rejection(actions: &[Action<u32>]) -> (FailureKind, &[Action<u32>]) {
    match actions {
        [Action::Reject(_, failure), rest @ ..] => (failure.kind, rest),
        _ => panic!("not rejected: {actions:?}"),
    }
}

#[test]
fn a_request_that_could_not_be_sent_holds_no_messages() {
    let huge = BTreeMap::from([("A".into(), Secret::new("x".repeat(1 << 20)))]);
    let mut hub = Hub::running();
    let values = Values {
        env: huge.clone(),
        ..Values::default()
    };
    let actions = hub.backend(Event::Store(id(), values));
    assert_eq!(rejection(&actions), (FailureKind::OverLimit, &[][..]));
    assert_eq!(hub.send(CALL), Delivery::Write);

    let described = Server {
        env: huge,
        ..server("s")
    };
    let actions = hub.backend(Event::Describe(described));
    let stop = [drop_request(false), Action::Step(id(), Step::CloseInput)];
    assert_eq!(rejection(&actions), (FailureKind::OverLimit, &stop[..]));
    assert_eq!(hub.send(CALL), Delivery::Refuse(Undeliverable::NotRunning));
}

#[test]
fn a_long_id_is_refused_without_asking_the_spawner() {
    let long = server(&"x".repeat(MAX_ID + 1));
    let actions = Hub::default().backend(Event::Describe(long));
    assert_eq!(rejection(&actions), (FailureKind::BadName, &[][..]));
}

#[test]
fn a_full_table_refuses_only_new_servers() {
    let mut hub = Hub::default();
    for number in 0..MAX_ENTRIES {
        hub.backend(Event::Describe(server(&number.to_string())));
    }
    let actions = hub.backend(Event::Describe(server("s")));
    assert_eq!(rejection(&actions).0, FailureKind::OverLimit);
    let want = Request::Want(describe(server("0")));
    assert_eq!(
        hub.backend(Event::Describe(server("0"))),
        [Action::Ask(want)]
    );
}
