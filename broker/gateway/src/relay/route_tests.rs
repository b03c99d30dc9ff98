//! Routes and the merged endpoint, in front of a device in memory.

use std::sync::Arc;

use broker_mcp::{Json, Method, Nobody, Object, Outcome, Request, Service, Task, code};
use serde_json::json;

use super::Endpoint;
use crate::devices::fake::FakeDevice;
use crate::edits::Actor;
use crate::ids::{Target, UserId};
use crate::limits::Limits;
use crate::testing::{Fixture, request, soon, tool_call};

fn only_read() -> Limits {
    Limits(Some(
        [("files".into(), Some(["read".into()].into()))].into(),
    ))
}

async fn service(
    fixture: &Fixture,
    user: &UserId,
    limits: Limits,
    target: Target,
) -> Arc<dyn Service> {
    let principal = fixture.principal(user, limits).await;
    Endpoint::new(fixture.relay.clone(), principal, target).service()
}

async fn route(fixture: &Fixture, user: &UserId, limits: Limits) -> Arc<dyn Service> {
    service(fixture, user, limits, Target::Server("files".into())).await
}

async fn call(service: &Arc<dyn Service>, request: Request) -> Outcome {
    soon(service.call(request, Arc::new(Nobody))).await
}

#[tokio::test]
async fn a_limited_token_sees_and_calls_only_its_tools_and_each_try_is_audited() {
    let fixture = Fixture::new().await;
    let _device = Task::spawn(FakeDevice::with_server(&fixture).await.serve());
    let route = route(&fixture, &fixture.alice, only_read()).await;

    let listing = call(&route, request(Method::ListTools, Object::new()))
        .await
        .unwrap();
    assert_eq!(
        listing.get("tools").and_then(Json::read),
        Some(json!([{"name": "read"}]))
    );
    assert_eq!(
        call(&route, tool_call("read"))
            .await
            .unwrap()
            .str("ran")
            .unwrap(),
        "read"
    );
    let error = call(&route, tool_call("write")).await.unwrap_err();
    assert_eq!(error.to_string(), "Unknown tool: write");
    let error = call(&route, request(Method::ReadResource, Object::new()))
        .await
        .unwrap_err();
    assert_eq!(error.code(), code::METHOD_NOT_FOUND);

    let trail = fixture.trail("call", &["action", "name", "outcome"]).await;
    assert_eq!(
        trail,
        [
            "tools/call read ok",
            "tools/call write denied",
            "resources/read  denied"
        ]
    );
}

#[tokio::test]
async fn the_merged_endpoint_applies_the_same_limits_under_its_own_names() {
    let fixture = Fixture::new().await;
    let _device = Task::spawn(FakeDevice::with_server(&fixture).await.serve());
    let merged = service(&fixture, &fixture.alice, only_read(), Target::Merged).await;
    assert_eq!(
        call(&merged, tool_call("files_read"))
            .await
            .unwrap()
            .str("ran")
            .unwrap(),
        "read"
    );
    assert!(call(&merged, tool_call("files_write")).await.is_err());
    let listing = call(&merged, request(Method::ListTools, Object::new()))
        .await
        .unwrap();
    assert_eq!(
        listing.get("tools").and_then(Json::read),
        Some(json!([{"name": "files_read", "inputSchema": {"type": "object"}}]))
    );
}

#[tokio::test]
async fn another_users_server_does_not_exist_and_a_disabled_one_is_refused_at_once() {
    let fixture = Fixture::new().await;
    let _device = Task::spawn(FakeDevice::with_server(&fixture).await.serve());
    let bob = fixture
        .editor
        .add_user(Actor::Operator, "bob", true)
        .await
        .unwrap();
    let bobs = route(&fixture, &bob.id, Limits(None)).await;
    let error = call(&bobs, tool_call("read")).await.unwrap_err();
    assert_eq!(error.to_string(), "There is no server files");

    let alices = route(&fixture, &fixture.alice, Limits(None)).await;
    assert!(call(&alices, tool_call("read")).await.is_ok());
    fixture
        .editor
        .enable_server(Actor::Operator, fixture.files.id, false)
        .await
        .unwrap();
    let error = call(&alices, tool_call("read")).await.unwrap_err();
    assert_eq!(error.to_string(), "Server files is disabled");
}

#[tokio::test]
async fn what_a_failed_server_printed_is_kept_from_a_token_that_has_only_some_of_its_tools() {
    let fixture = Fixture::new().await;
    let device = FakeDevice::connect(&fixture).await;
    device.send(json!({"type": "server_spawn_result", "server_id": "files", "ok": false, "error": "private"}));
    for (limits, shown) in [(Limits(None), true), (only_read(), false)] {
        let route = route(&fixture, &fixture.alice, limits).await;
        let error = call(&route, tool_call("read"))
            .await
            .unwrap_err()
            .to_string();
        assert!(error.contains("could not be started"), "{error}");
        assert_eq!(error.contains("private"), shown, "{error}");
    }
}

#[tokio::test]
async fn a_call_that_its_client_abandons_is_audited_as_cancelled() {
    let fixture = Fixture::new().await;
    let mut device = FakeDevice::with_server(&fixture).await;
    let route = route(&fixture, &fixture.alice, Limits(None)).await;
    tokio::select! {
        _ = call(&route, tool_call("read")) => panic!("nobody has answered"),
        _ = device.next_call() => {}
    }
    assert_eq!(
        fixture.trail("call", &["name", "outcome"]).await,
        ["read cancelled"]
    );
}
