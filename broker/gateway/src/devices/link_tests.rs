//! A device's link, with the test as the device.

use std::sync::Arc;

use broker_mcp::{Nobody, Outcome, Task, code};
use broker_schema::{Control, Extensions};
use serde_json::json;
use tokio::task::JoinHandle;

use super::ServerFailure;
use super::fake::FakeDevice;
use super::link::{Ending, Resume};
use crate::edits::{Actor, DeviceActor};
use crate::testing::{Fixture, soon, spec, tool_call};

fn start_call(fixture: &Fixture) -> JoinHandle<Outcome> {
    let devices = fixture.devices.clone();
    let key = fixture.laptop.clone();
    tokio::spawn(async move {
        devices
            .call(&key, "files", tool_call("read"), Arc::new(Nobody))
            .await
    })
}

#[tokio::test]
async fn a_device_gets_only_approved_servers_and_keeps_their_values_while_a_change_waits() {
    let fixture = Fixture::new().await;
    let laptop = DeviceActor {
        owner: &fixture.alice,
        device: &fixture.laptop.device,
    };
    fixture
        .editor
        .request_server(laptop, spec("pending", "sh"))
        .await
        .unwrap();
    let mut device = FakeDevice::connect(&fixture).await;
    let Control::ServerHello { servers, .. } = device.next_control().await else {
        panic!("the first frame must be the hello");
    };
    assert_eq!(servers, [fixture.files.desired()]);

    let open = device.open.clone();
    let _link = Task::spawn(async move {
        open.run().await;
    });
    fixture
        .editor
        .request_server(laptop, spec("files", "sh"))
        .await
        .unwrap();
    let mut disabled = fixture.files.desired();
    disabled.enabled = false;
    let update = Control::DesiredStateUpdate {
        added: vec![],
        updated: vec![disabled],
        removed: vec![],
    };
    assert_eq!(device.next_control().await, update);

    fixture
        .editor
        .remove_server(Actor::Operator, fixture.files.id)
        .await
        .unwrap();
    let update = Control::DesiredStateUpdate {
        added: vec![],
        updated: vec![],
        removed: vec!["files".into()],
    };
    assert_eq!(device.next_control().await, update);
}

#[tokio::test]
async fn a_newer_link_ends_the_older_one_and_outlives_it() {
    let fixture = Fixture::new().await;
    let older = FakeDevice::connect(&fixture).await;
    let newer = FakeDevice::connect(&fixture).await;
    assert_eq!(soon(older.open.run()).await, Ending::Replaced);
    drop(older);
    assert!(fixture.devices.status(&fixture.laptop).await.is_some());
    drop(newer);
    assert!(fixture.devices.status(&fixture.laptop).await.is_none());
}

#[tokio::test]
async fn a_call_in_flight_when_the_link_drops_has_an_unknown_outcome_and_a_later_one_is_not_sent() {
    let fixture = Fixture::new().await;
    let mut device = FakeDevice::with_server(&fixture).await;
    let call = start_call(&fixture);
    device.next_call().await;
    drop(device);
    let error = soon(call).await.unwrap().unwrap_err();
    assert_eq!(error.code(), code::UNAVAILABLE);
    assert!(error.to_string().contains("unknown"), "{error}");
    let error = soon(start_call(&fixture)).await.unwrap().unwrap_err();
    assert!(error.to_string().contains("laptop is offline"), "{error}");
}

#[tokio::test]
async fn stopping_admits_no_new_call_and_waits_for_the_one_in_flight() {
    let fixture = Fixture::new().await;
    let mut device = FakeDevice::with_server(&fixture).await;
    let call = start_call(&fixture);
    let received = device.next_call().await;
    let open = device.open.clone();
    let link = tokio::spawn(async move { open.run().await });
    fixture.health.stop.cancel();
    let admits = async || {
        fixture
            .devices
            .local()
            .admit(&fixture.laptop, &tool_call("read"))
            .await
            .is_some()
    };
    soon(async {
        while admits().await {
            tokio::task::yield_now().await;
        }
    })
    .await;
    assert!(!link.is_finished());
    device.reply(&received, "result", json!({"content": []}));
    assert!(soon(call).await.unwrap().is_ok());
    assert_eq!(soon(link).await.unwrap(), Ending::Stopping);
}

#[tokio::test]
async fn a_refusal_is_known_by_its_kind_and_by_its_wording_only_when_no_kind_is_sent() {
    let fixture = Fixture::new().await;
    let wording = "Its owner can run: broker ctl server approve files";
    for (kind, report, expected) in [
        (Some("unapproved"), "no", ServerFailure::Refused),
        (Some("not_started"), wording, ServerFailure::NotStarted),
        (Some("missing_value"), "no", ServerFailure::NotStarted),
        (None, wording, ServerFailure::Refused),
        (None, "no", ServerFailure::NotStarted),
    ] {
        let device = FakeDevice::connect(&fixture).await;
        let mut frame = json!({"type": "server_spawn_result", "server_id": "files", "ok": false});
        frame["error"] = report.into();
        if let Some(kind) = kind {
            frame["failure_kind"] = kind.into();
        }
        device.send(frame);
        let error = soon(start_call(&fixture)).await.unwrap().unwrap_err();
        assert_eq!(
            ServerFailure::of(&error),
            Some(expected),
            "{kind:?}: {report}"
        );
    }
}

#[tokio::test]
async fn a_dead_server_behind_a_daemon_without_extensions_is_asked_for_again() {
    let fixture = Fixture::new().await;
    let mut device = FakeDevice::with_server(&fixture).await;
    let _call = start_call(&fixture);
    device.next_call().await;
    device.send(json!({"type": "tunnel_error", "server_id": "files", "code": "server_offline"}));
    let again = super::plain::start(&fixture.files.desired());
    assert_eq!(device.next_control().await, again);
}

#[tokio::test]
async fn only_the_credential_that_opened_a_link_can_resume_it_and_only_by_its_id() {
    let fixture = Fixture::new().await;
    let mut device = FakeDevice::connect_with(&fixture, Extensions::OURS).await;
    let Control::ServerHello { link: Some(id), .. } = device.next_control().await else {
        panic!("the hello must name the link");
    };
    let can_resume = |holder: &str, link_id: &str| {
        let resume = Resume {
            key: fixture.laptop.clone(),
            holder: holder.into(),
            link_id: link_id.into(),
        };
        fixture.devices.local().resumable(&resume).is_some()
    };
    assert!(can_resume("", &id));
    assert!(!can_resume("another key of the same device", &id));
    assert!(!can_resume("", "guessed"));
}
