//! Legacy sessions and their streams. A second [`Sessions`] on the same store is another replica.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use broker_mcp::{Json, Message, Object, Outlet, headers};
use futures_util::StreamExt;
use http::{Request, StatusCode};
use serde_json::{Value, json};

use super::sessions::Setting;
use super::{Endpoint, Sessions, intake, streams};
use crate::auth::Principal;
use crate::ids::Target;
use crate::limits::Limits;
use crate::outbox::Outbox;
use crate::testing::{Fixture, soon};

async fn post(
    fixture: &Fixture,
    principal: &Arc<Principal>,
    target: Target,
    session: &str,
    message: Value,
) -> Response {
    let Ok(endpoint) = Endpoint::open(fixture.relay.clone(), principal.clone(), target).await
    else {
        panic!("the endpoint should exist");
    };
    let request = Request::post("/")
        .header("content-type", "application/json")
        .header(headers::SESSION, session)
        .body(Body::from(message.to_string()));
    soon(intake::post(endpoint, request.unwrap()))
        .await
        .into_response()
}

/// Opens a session on the merged endpoint, and returns its principal and id.
async fn initialize(fixture: &Fixture) -> (Arc<Principal>, String) {
    let principal = fixture.principal(&fixture.alice, Limits(None)).await;
    let params = json!({"protocolVersion": "2025-11-25", "capabilities": {}});
    let message = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params});
    let response = post(fixture, &principal, Target::Merged, "", message).await;
    let id = response.headers()[headers::SESSION].to_str().unwrap();
    (principal, id.into())
}

fn other_replica(fixture: &Fixture) -> Arc<Sessions> {
    Sessions::new(fixture.store.clone(), Arc::default(), None).into()
}

#[tokio::test]
async fn a_session_serves_only_its_own_holder_on_its_own_endpoint_even_when_loaded_again() {
    let fixture = Fixture::new().await;
    let (principal, id) = initialize(&fixture).await;
    let other = fixture.principal(&fixture.alice, Limits(None)).await;
    for (principal, target, status) in [
        (&principal, Target::Merged, StatusCode::OK),
        (&other, Target::Merged, StatusCode::NOT_FOUND),
        (
            &principal,
            Target::Server("files".into()),
            StatusCode::NOT_FOUND,
        ),
    ] {
        fixture.relay.sweep(Duration::ZERO).await;
        assert!(fixture.relay.sessions.in_memory(&id).is_none());
        let ping = json!({"jsonrpc": "2.0", "id": 2, "method": "ping"});
        assert_eq!(
            post(&fixture, principal, target, &id, ping).await.status(),
            status
        );
    }
}

#[tokio::test]
async fn replicas_keep_each_others_settings_and_see_a_session_end() {
    let fixture = Fixture::new().await;
    let (_, id) = initialize(&fixture).await;
    let here = &fixture.relay.sessions;
    let there = other_replica(&fixture);
    let our_copy = here.find(&id).await.unwrap().unwrap();
    let their_copy = there.find(&id).await.unwrap().unwrap();
    here.save(&our_copy, &Setting::Subscribe("a://".into()))
        .await
        .unwrap();
    there
        .save(&their_copy, &Setting::Subscribe("b://".into()))
        .await
        .unwrap();

    here.reload(vec![our_copy]);
    let settings = here
        .find(&id)
        .await
        .unwrap()
        .unwrap()
        .mcp
        .settings()
        .unwrap();
    assert_eq!(Vec::from_iter(settings.subscriptions), ["a://", "b://"]);

    here.end(&id).await.unwrap();
    there.reload(vec![their_copy.clone()]);
    assert!(there.find(&id).await.unwrap().is_none());
    assert!(their_copy.background.is_finished());
}

#[tokio::test]
async fn a_stream_resumes_after_the_event_named_and_only_in_the_copy_that_has_it() {
    let fixture = Fixture::new().await;
    let (_, id) = initialize(&fixture).await;
    let session = fixture.relay.sessions.in_memory(&id).unwrap();
    let outbox = Arc::new(Outbox::default());
    let stream = streams::open_for_request(&session, &Json::of(&7), &outbox);
    for method in ["first", "second"] {
        outbox.send(Message::notification(method, Object::new()));
    }
    outbox.finish();
    let sent = String::from_utf8(stream.collect::<Vec<_>>().await.concat()).unwrap();
    let ids: Vec<_> = sent
        .lines()
        .filter_map(|line| line.strip_prefix("id: "))
        .collect();
    let [_opening, first, _second] = ids[..] else {
        panic!("{sent}");
    };

    let rest = session.resume(first).unwrap().collect::<Vec<_>>().await;
    let rest = String::from_utf8(rest.concat()).unwrap();
    assert!(rest.contains("second") && !rest.contains("first"), "{rest}");
    let other_copy = other_replica(&fixture).find(&id).await.unwrap().unwrap();
    assert!(other_copy.resume(first).is_none());
}
