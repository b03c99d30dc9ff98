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
use crate::devices::fake::FakeDevice;
use crate::edits::Actor;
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

#[tokio::test]
async fn a_churn_of_sessions_ends_none_that_has_a_call_and_loses_none_that_is_idle() {
    let fixture = Fixture::new().await;
    let mut device = FakeDevice::with_server(&fixture).await;
    let (principal, busy) = initialize(&fixture).await;
    let sessions = &fixture.relay.sessions;
    let params = json!({"name": "files_read"});
    let call = json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": params});
    let stream = post(&fixture, &principal, Target::Merged, &busy, call).await;
    device.next_call().await;

    let budget = fixture.relay.budgets.of(&principal.user, &principal.holder);
    let mut settings = sessions.in_memory(&busy).unwrap().mcp.settings().unwrap();
    settings.subscriptions = (0..1000).map(|number| number.to_string()).collect();
    for id in 0..20 {
        sessions.make_room(&budget).unwrap();
        let session = sessions.create(
            id.to_string(),
            &principal.user,
            &principal.holder,
            &Target::Merged,
        );
        session.mcp.restore(settings.clone());
        assert!(sessions.add(&session).await.unwrap());
    }
    assert!(sessions.all_in_memory().len() < 11);
    assert!(sessions.in_memory(&busy).unwrap().mcp.is_busy());
    assert!(sessions.in_memory("0").is_none() && sessions.find("0").await.unwrap().is_some());

    let editor = &fixture.editor;
    editor
        .revoke(Actor::Operator, &principal.holder)
        .await
        .unwrap();
    let text = soon(axum::body::to_bytes(stream.into_body(), usize::MAX)).await;
    let text = String::from_utf8(text.unwrap().into()).unwrap();
    assert!(
        text.contains(r#""id":2,"error""#) && text.contains("was revoked"),
        "{text}"
    );
}
