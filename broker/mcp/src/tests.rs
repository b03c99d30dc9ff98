//! Sessions on an upstream, with the test playing the server and the clock.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::*;

/// Each run tries new cases. A failure prints its case, and writes no file.
pub fn fresh_cases() -> ProptestConfig {
    ProptestConfig {
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

#[derive(Clone, Default)]
struct Tape(Arc<Mutex<Vec<Value>>>);

impl Tape {
    /// What has been sent, once every task has run as far as it can.
    async fn take(&self) -> Vec<Value> {
        tokio::time::sleep(Duration::from_millis(1)).await;
        std::mem::take(&mut self.0.lock())
    }

    async fn only(&self, method: &str) -> Value {
        let [message] = <[Value; 1]>::try_from(self.take().await).unwrap();
        assert_eq!(message["method"], method);
        message
    }
}

impl Outlet for Tape {
    fn send(&self, message: Message) {
        self.0
            .lock()
            .push(serde_json::from_str(&message.to_text().into_string()).unwrap());
    }
}

impl Wire for Tape {
    fn send(&self, message: Message) -> Result<(), Error> {
        Outlet::send(self, message);
        Ok(())
    }
}

fn wire_form(mut message: Value) -> ByteString {
    message["jsonrpc"] = "2.0".into();
    message.to_string().into()
}

struct Server(Arc<Upstream>, Tape);

impl Server {
    fn started() -> Self {
        let wire = Tape::default();
        let upstream = Upstream::new(
            wire.clone(),
            Options {
                sharing: Sharing::Shared,
                is_on_demand: false,
                timeout: Duration::from_secs(60),
            },
            None,
        );
        upstream.started();
        Self(upstream, wire)
    }

    async fn ready() -> Self {
        let server = Self::started();
        server.discovered(&server.1.only("server/discover").await);
        server
    }

    fn says(&self, message: Value) {
        self.0.receive(wire_form(message), None);
    }

    fn discovered(&self, probe: &Value) {
        self.says(json!({"id": probe["id"], "result": {"supportedVersions": [Revision::MODERN], "capabilities": {}}}));
    }

    fn client(&self, name: &str) -> (impl Fn(Value) + use<>, Tape) {
        let (tape, service) = (Tape::default(), self.0.clone());
        let outlet = Arc::new(tape.clone());
        let session = Session::new(name.into(), "holder".into(), outlet.clone());
        let client = Client::own(Revision::LATEST_LEGACY);
        session.restore(Settings {
            client,
            subscriptions: Default::default(),
        });
        let send = move |message| {
            tokio::spawn(session.handle(
                Message::parse(wire_form(message)).unwrap(),
                service.clone(),
                outlet.clone(),
            ));
        };
        (send, tape)
    }
}

#[derive(Clone, Debug)]
enum Step {
    Call {
        client: usize,
        id: Value,
        token: Value,
    },
    Cancel {
        client: usize,
        id: Value,
    },
    Progress(prop::sample::Index),
    Answer(prop::sample::Index),
    Restart,
}

fn step() -> impl Strategy<Value = Step> {
    let id = || {
        prop::sample::select(vec![
            json!(0),
            json!("0"),
            json!(-1),
            json!(""),
            json!(u64::MAX),
        ])
    };
    prop_oneof![
        8 => (0..3usize, id(), id()).prop_map(|(client, id, token)| Step::Call { client, id, token }),
        4 => (0..3usize, id()).prop_map(|(client, id)| Step::Cancel { client, id }),
        4 => any::<prop::sample::Index>().prop_map(Step::Progress),
        4 => any::<prop::sample::Index>().prop_map(Step::Answer),
        1 => Just(Step::Restart),
    ]
}

struct Call {
    client: usize,
    id: Value,
    token: Value,
    /// As the server got it.
    sent: Value,
    open: bool,
}

/// After each step, every client and the server have been sent exactly what a direct connection would send.
async fn play(steps: Vec<Step>) {
    let server = Server::ready().await;
    let clients = ["a", "b", "c"].map(|name| server.client(name));
    let mut calls: Vec<Call> = Vec::new();
    for step in steps {
        let mut expected = [const { Vec::new() }; 3];
        match step {
            Step::Call { client, id, token } => {
                clients[client].0(
                    json!({"id": id, "method": "m", "params": {"_meta": {"progressToken": token}}}),
                );
                let sent = server.1.only("m").await;
                assert!(
                    calls.iter().all(|call| call.sent["id"] != sent["id"]),
                    "an id was used twice"
                );
                calls.push(Call {
                    client,
                    id,
                    token,
                    sent,
                    open: true,
                });
            }
            Step::Cancel { client, id } => {
                clients[client].0(
                    json!({"method": "notifications/cancelled", "params": {"requestId": id}}),
                );
                let mut named: Vec<_> = server
                    .1
                    .take()
                    .await
                    .iter()
                    .map(|sent| sent["params"]["requestId"].clone())
                    .collect();
                for call in calls
                    .iter_mut()
                    .filter(|call| call.open && call.client == client && call.id == id)
                {
                    call.open = false;
                    named.remove(
                        named
                            .iter()
                            .position(|id| *id == call.sent["id"])
                            .expect("it is cancelled"),
                    );
                }
                assert_eq!(named, [] as [Value; 0]);
            }
            Step::Progress(index) if !calls.is_empty() => {
                let call = index.get(&calls);
                let progress = |token| json!({"method": "notifications/progress", "params": {"progressToken": token}});
                server.says(progress(&call.sent["params"]["_meta"]["progressToken"]));
                expected[call.client].extend(call.open.then(|| progress(&call.token)));
            }
            Step::Answer(index) if !calls.is_empty() => {
                let call = index.get_mut(&mut calls);
                let answer = |id| json!({"id": id, "result": {"for": call.sent["id"]}});
                server.says(answer(&call.sent["id"]));
                expected[call.client].extend(call.open.then(|| answer(&call.id)));
                call.open = false;
            }
            Step::Restart => {
                server.0.down(Error::new(1, "down"));
                for call in calls.iter_mut().filter(|call| call.open) {
                    call.open = false;
                    expected[call.client]
                        .push(json!({"id": call.id, "error": {"code": 1, "message": "down"}}));
                }
                server.0.started();
                server.discovered(&server.1.only("server/discover").await);
            }
            _ => {}
        }
        for ((_, tape), expected) in clients.iter().zip(expected) {
            let [mut got, mut expected] = [tape.take().await, expected]
                .map(|all| Vec::from_iter(all.into_iter().map(wire_form)));
            got.sort();
            expected.sort();
            assert_eq!(got, expected);
        }
    }
}

proptest! {
    #![proptest_config(fresh_cases())]

    #[test]
    fn ids_tokens_and_cancellations_never_cross(steps in prop::collection::vec(step(), 0..60)) {
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?.block_on(play(steps));
    }

    #[test]
    fn any_text_survives_a_header(text in "( |=\\?base64\\?|\\?=|a|\\n|\\t|.){0,6}") {
        prop_assert_eq!(headers::decode(&headers::encode(&text)).map(String::from), Some(text));
    }

    #[test]
    fn a_message_is_refused_or_written_back_as_one_equal_line(text in r#"\{"jsonrpc":"2.0",\n?"id":(1|"a"|null),("method":"m",)?"(params|result)":\{("a\\u0062": ?\[\r?1\]|"\n":1|,|"":\{\}){0,3}\}\}?"#) {
        if let Ok(message) = Message::parse(&*text) {
            let (line, sent) = (message.to_text().into_string(), serde_json::from_str::<Value>(&text).unwrap());
            let body = if sent.get("method").is_some() { "params" } else { "result" };
            let written = serde_json::from_str::<Value>(&line).unwrap();
            prop_assert!(!line.contains(['\n', '\r']) && written["id"] == sent["id"]);
            prop_assert_eq!(written.get(body).cloned(), Some(sent.get(body).cloned().unwrap_or(json!({}))));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_starter_that_locks_to_the_probe_is_taken_as_modern_and_its_call_waits() {
    let server = Server::started();
    let (send, _) = server.client("a");
    send(json!({"id": 1, "method": "m"}));
    tokio::time::sleep(Duration::from_secs(120)).await;
    let [probe, initialize] = <[Value; 2]>::try_from(server.1.take().await).unwrap();
    server.discovered(&probe);
    server.says(json!({"id": initialize["id"], "error": {"code": code::VERSION_UNSUPPORTED}}));
    assert_eq!(
        server.1.only("m").await["params"]["_meta"][revision::key::VERSION],
        Revision::MODERN.as_str()
    );
}

#[tokio::test(start_paused = true)]
async fn a_slow_starter_that_accepts_both_is_legacy_now_and_probed_next_time() {
    let server = Server::started();
    tokio::time::sleep(Duration::from_secs(120)).await;
    let [probe, initialize] = <[Value; 2]>::try_from(server.1.take().await).unwrap();
    server.discovered(&probe);
    server.says(json!({"id": initialize["id"], "result": {"protocolVersion": "2025-06-18"}}));
    server.1.only("notifications/initialized").await;
    assert_eq!(
        (server.0.handshake().unwrap().era(), server.0.memory().first),
        (Era::Legacy, Some(Era::Modern))
    );
}

#[tokio::test(start_paused = true)]
async fn a_silent_server_is_sent_16384_calls_and_the_rest_fail_at_once() {
    let server = Server::ready().await;
    let (send, replies) = server.client("a");
    (0..20_000).for_each(|id| send(json!({"id": id, "method": "m"})));
    let (sent, refused) = (server.1.take().await, replies.take().await);
    assert_eq!((sent.len(), refused.len()), (16_384, 20_000 - 16_384));
    assert!(
        refused
            .iter()
            .all(|reply| reply["error"]["code"] == code::OVER_LIMIT)
    );
    server.says(json!({"id": sent[0]["id"], "result": {}}));
    send(json!({"id": "next", "method": "m"}));
    server.1.only("m").await;
}

#[tokio::test(start_paused = true)]
async fn a_server_is_stuck_after_120_s_of_silence_since_an_abandoned_call_unless_one_is_still_wanted()
 {
    let server = Server::ready().await;
    let upstream = server.0.clone();
    let stuck = tokio::spawn(async move { upstream.stuck(|| true).await });
    let wait = |seconds| tokio::time::sleep(Duration::from_secs(seconds));
    let client = server.client("a");

    // It times out after 60 s. The ping that follows is answered, which clears the server.
    client.0(json!({"id": 1, "method": "m"}));
    wait(70).await;
    let ping = server.1.take().await.pop().unwrap();
    assert_eq!(ping["method"], "ping");
    server.says(json!({"id": ping["id"], "result": {}}));
    wait(1000).await;
    assert!(!stuck.is_finished());

    // The second call times out at 60 s, and the third is wanted from 170 s to 230 s.
    client.0(json!({"id": 2, "method": "m"}));
    wait(170).await;
    client.0(json!({"id": 3, "method": "m"}));
    wait(55).await;
    assert!(!stuck.is_finished());
    wait(6).await;
    assert!(stuck.is_finished());
}

#[tokio::test(start_paused = true)]
async fn a_listener_is_not_woken_by_others_and_ends_with_its_server() {
    let (server, polls) = (Server::ready().await, Arc::new(Mutex::new(0)));
    let listen = || {
        let filter = Filter {
            tools: true,
            ..Filter::default()
        };
        let request = Request::new(
            Method::Listen,
            filter.params(),
            Client::own(Revision::MODERN).into(),
        );
        let (upstream, polls) = (server.0.clone(), polls.clone());
        tokio::spawn(async move {
            let mut call = upstream.call(request, Arc::new(Nobody));
            std::future::poll_fn(|task| (*polls.lock() += 1, call.as_mut().poll(task)).1).await
        })
    };
    let mut listens = Vec::new();
    for _ in 0..100 {
        listens.push(listen());
        server.1.take().await;
    }
    assert!(*polls.lock() < 110, "{} polls", polls.lock());
    server.0.close(Error::new(7, "gone"));
    for listen in listens {
        assert_eq!(listen.await.unwrap().unwrap_err().code(), 7);
    }
}

#[test]
fn a_header_may_mirror_only_a_plain_scalar_property_once() {
    let mirrors = |properties: Value| {
        headers::mirrors(&Json::of(
            &json!({"inputSchema": {"properties": properties}}),
        ))
    };
    let marked = |kind, name| json!({"type": kind, "x-mcp-header": name});
    let nested = mirrors(json!({"a": {"properties": {"b": marked("integer", "N")}}})).unwrap();
    let params = Json::parse(r#"{"arguments":{"a":{"b":42.0}}}"#)
        .unwrap()
        .object()
        .unwrap();
    assert_eq!(
        headers::for_request("v", &"m".into(), &params, &nested)["mcp-param-n"],
        "42"
    );
    for broken in [
        json!({"a": marked("number", "N")}),
        json!({"a": marked("string", "two words")}),
        json!({"a": marked("string", "N"), "b": marked("string", "n")}),
        json!({"a": {"items": marked("string", "N")}}),
    ] {
        assert!(mirrors(broken).is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn a_legacy_client_has_minutes_to_finish_on_a_page_but_not_for_ever() {
    let server = Server::ready().await;
    let (send, tape) = server.client("a");
    let start = tokio::time::Instant::now();
    send(json!({"id": 1, "method": "tools/call", "params": {"name": "log in"}}));
    let response = loop {
        for call in server.1.take().await {
            let waiting = json!({"resultType": "input_required", "requestState": "s"});
            server.says(json!({"id": call["id"], "result": waiting}));
        }
        if let Some(response) = tape.take().await.pop() {
            break response;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    };
    assert_eq!(response["error"]["code"], code::TIMED_OUT);
    assert!((900..1000).contains(&start.elapsed().as_secs()));
}

#[test]
fn a_form_is_put_only_to_a_client_that_takes_forms() {
    for (elicitation, takes_forms) in [
        (json!({}), true),
        (json!({"form": {}, "url": {}}), true),
        (json!({"url": {}}), false),
    ] {
        let client = Client {
            capabilities: Json::of(&json!({"elicitation": elicitation})),
            ..Client::own(Revision::LATEST_LEGACY)
        };
        let missing = client.missing_capability(&Method::Elicit, &Object::new());
        assert_eq!(missing.is_none(), takes_forms, "{elicitation}");
    }
}
