//! The hub between models of the pump and the spawner, under any order of the backend's frames, the
//! processes' crashes, and the delays on the way to the spawner and back.
//!
//! Every description and every set of values is a new *revision* of its server. A process's pipes are
//! the revision that it was started from, and a message remembers the revision that it followed.

use std::collections::VecDeque;

use proptest::prelude::*;

use super::tests::server;
use super::*;

const NAMES: [&str; 2] = ["a", "b"];

type Revision = u32;

#[derive(Debug, Clone)]
enum Move {
    Hello { names_it: bool },
    Describe,
    Remove,
    Store,
    Send { initialize: bool },
    Crash { can_start: bool },
    SpawnerTakesRequest { can_start: bool },
    HubTakesEvent,
}

fn any_move() -> impl Strategy<Value = Move> {
    let mostly = || prop::bool::weighted(0.8);
    prop_oneof![
        1 => any::<bool>().prop_map(|names_it| Move::Hello { names_it }),
        3 => Just(Move::Describe),
        1 => Just(Move::Remove),
        1 => Just(Move::Store),
        6 => any::<bool>().prop_map(|initialize| Move::Send { initialize }),
        1 => mostly().prop_map(|can_start| Move::Crash { can_start }),
        8 => mostly().prop_map(|can_start| Move::SpawnerTakesRequest { can_start }),
        16 => Just(Move::HubTakesEvent),
    ]
}

/// One server as the spawner has it.
#[derive(Default)]
struct Slot {
    wanted: bool,
    revision: Revision,
    is_running: bool,
}

#[derive(Default)]
struct Spawner {
    slots: BTreeMap<String, Slot>,
    requests: VecDeque<Request>,
    events: VecDeque<Event<Revision>>,
}

impl Spawner {
    fn take_request(&mut self, can_start: bool) {
        match self.requests.pop_front() {
            None => {}
            Some(Request::Want(desired)) => {
                self.slot(&desired.id).wanted = true;
                self.revise(&desired.id, can_start);
            }
            Some(Request::Store { server, .. }) => self.revise(&server, can_start),
            Some(Request::Drop { server, .. }) => self.dismiss(&server),
            Some(Request::KeepOnly(kept)) => {
                for name in NAMES.into_iter().filter(|name| !kept.contains(*name)) {
                    self.dismiss(name);
                }
            }
            Some(other) => panic!("the hub asked for {other:?}"),
        }
    }

    fn revise(&mut self, name: &str, can_start: bool) {
        self.slot(name).revision += 1;
        self.stop(name);
        self.start(name, can_start);
        self.tell(name, Change::Settled);
    }

    fn dismiss(&mut self, name: &str) {
        self.slot(name).wanted = false;
        self.stop(name);
    }

    fn crash(&mut self, name: &str, can_start: bool) {
        if std::mem::take(&mut self.slot(name).is_running) {
            let why = Some("it crashed".into());
            self.tell(name, Change::Ended { why });
            self.start(name, can_start);
        }
    }

    fn stop(&mut self, name: &str) {
        if std::mem::take(&mut self.slot(name).is_running) {
            self.tell(name, Change::Stopping);
            self.tell(name, Change::Ended { why: None });
        }
    }

    fn start(&mut self, name: &str, can_start: bool) {
        let slot = self.slot(name);
        if !slot.wanted {
            return;
        }
        slot.is_running = can_start;
        let change = if can_start {
            let pipes = Some(slot.revision);
            Change::Started { pipes }
        } else {
            Change::Failed(Failure::new(FailureKind::NotStarted, "no such program"))
        };
        self.tell(name, change);
    }

    fn slot(&mut self, name: &str) -> &mut Slot {
        self.slots.entry(name.into()).or_default()
    }

    fn tell(&mut self, name: &str, change: Change<Revision>) {
        self.events.push_back(Event::Spawner(name.into(), change));
    }
}

/// One server as the pump has it.
#[derive(Default)]
struct Queues {
    held: Vec<Revision>,
    attached: Option<Revision>,
}

impl Queues {
    fn write(&self, message: Revision) {
        let process = self.attached.expect("a write needs a process");
        assert!(process >= message, "a message reached a replaced process");
    }

    fn take_step(&mut self, step: Step<Revision>) {
        match step {
            Step::Attach(process) => assert_eq!(self.attached.replace(process), None),
            Step::CloseInput => assert!(self.attached.take().is_some()),
            Step::WriteHeld => {
                for message in std::mem::take(&mut self.held) {
                    self.write(message);
                }
            }
            Step::RefuseHeld => {
                assert_eq!(self.attached, None, "a running server lost its messages");
                self.held.clear();
            }
            Step::Report(_) | Step::EndLine => {}
        }
    }
}

#[derive(Default)]
struct World {
    hub: Hub,
    spawner: Spawner,
    queues: BTreeMap<ServerId, Queues>,
    /// The backend's side: what it wants, and the latest revision that it has sent.
    wanted: BTreeSet<&'static str>,
    revisions: BTreeMap<&'static str, Revision>,
}

impl World {
    fn play(&mut self, name: &'static str, next: Move) {
        match next {
            Move::Hello { names_it } => {
                self.wanted.retain(|wanted| names_it && *wanted == name);
                let ids = names_it.then(|| name.into());
                self.handle(Event::KeepOnly(ids.into_iter().collect()));
            }
            Move::Describe => {
                self.wanted.insert(name);
                *self.revisions.entry(name).or_default() += 1;
                self.handle(Event::Describe(server(name)));
            }
            Move::Remove => {
                self.wanted.remove(name);
                self.handle(Event::Remove(name.into()));
            }
            Move::Store => {
                *self.revisions.entry(name).or_default() += 1;
                self.handle(Event::Store(name.into(), Values::default()));
            }
            Move::Send { initialize } => self.send(name, initialize),
            Move::Crash { can_start } => self.spawner.crash(name, can_start),
            Move::SpawnerTakesRequest { can_start } => self.spawner.take_request(can_start),
            Move::HubTakesEvent => {
                if let Some(event) = self.spawner.events.pop_front() {
                    self.handle(event);
                }
            }
        }
    }

    fn handle(&mut self, event: Event<Revision>) {
        for action in self.hub.handle(event) {
            match action {
                Action::Ask(request) => self.spawner.requests.push_back(request),
                Action::Reject(_, failure) => panic!("rejected: {failure:?}"),
                Action::Open(id) => assert!(self.queues.insert(id, Queues::default()).is_none()),
                Action::Step(id, step) => self.queues.get_mut(&id).unwrap().take_step(step),
                Action::Close(id) => {
                    let closed = self.queues.remove(&id).unwrap();
                    assert!(closed.held.is_empty() && closed.attached.is_none());
                }
            }
        }
    }

    fn send(&mut self, name: &str, initialize: bool) {
        let method = if initialize { "initialize" } else { "ping" };
        let message = format!(r#"{{"id":1,"method":"{method}"}}"#);
        let revision = self.revisions.get(name).copied().unwrap_or_default();
        let delivery = self.hub.route(name, &message, Backlog::default());
        match (delivery, self.queues.get_mut(name)) {
            (Delivery::Write, Some(queues)) => {
                assert!(queues.held.is_empty(), "a message overtook a held one");
                queues.write(revision);
            }
            (Delivery::Hold, Some(queues)) => queues.held.push(revision),
            (Delivery::Refuse(_), Some(_)) => {}
            (Delivery::Ignore, None) => assert!(!self.wanted.contains(name)),
            (delivery, _) => {
                panic!("{delivery:?}, but the pump disagrees on whether {name} exists")
            }
        }
    }

    fn come_to_rest(&mut self) {
        while !self.spawner.requests.is_empty() {
            self.spawner.take_request(true);
        }
        while let Some(event) = self.spawner.events.pop_front() {
            self.handle(event);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, failure_persistence: None, ..Default::default() })]
    #[test]
    fn no_history_misdelivers_a_message_or_leaves_anything_behind(
        history in prop::collection::vec((prop::sample::select(&NAMES[..]), any_move()), 0..120),
    ) {
        let mut world = World::default();
        for (name, next) in history {
            world.play(name, next);
        }
        world.come_to_rest();

        let running = world.hub.currently_running();
        for name in NAMES {
            let is_wanted = world.wanted.contains(name);
            let slot = world.spawner.slot(name);
            prop_assert_eq!(slot.wanted, is_wanted);
            prop_assert_eq!(slot.is_running, running.contains(&name.into()));
            prop_assert_eq!(world.queues.contains_key(name), is_wanted);
        }
        prop_assert!(world.queues.values().all(|queues| queues.held.is_empty()));
    }
}
