//! A pool, with the test as the device. These are the orders of events that a real one rarely brings.

use std::sync::Arc;

use broker_mcp::{Nobody, Outcome, code};
use broker_schema::{Control, Extensions, ProcessId};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::devices::fake::FakeDevice;
use crate::testing::{Fixture, soon, tool_call};

fn start_call(fixture: &Fixture, holder: &str) -> JoinHandle<Outcome> {
    let devices = fixture.devices.clone();
    let key = fixture.laptop.clone();
    let mut request = tool_call("read");
    Arc::make_mut(&mut request.client).holder = holder.into();
    tokio::spawn(async move { devices.call(&key, "files", request, Arc::new(Nobody)).await })
}

fn send(device: &FakeDevice, kind: &str, mut members: Value) {
    members["type"] = kind.into();
    members["server_id"] = "files".into();
    device.send(members);
}

fn offer(device: &FakeDevice, running: &[u64]) {
    offer_as("client", device, running);
}

fn offer_as(instances: &str, device: &FakeDevice, running: &[u64]) {
    let offer = json!({"revision": 1, "instances": instances, "idle_seconds": 3600, "is_pinned": false, "has_secrets": false});
    send(
        device,
        "server_offer",
        json!({"offer": offer, "running": running}),
    );
}

async fn next_start(device: &mut FakeDevice) -> u64 {
    loop {
        if let Control::InstanceStart { request, .. } = device.next_control().await {
            return request;
        }
    }
}

async fn grant_start(device: &mut FakeDevice, process: u64) {
    let request = next_start(device).await;
    send(
        device,
        "instance_started",
        json!({"request": request, "process": process}),
    );
}

async fn expect_stop(device: &mut FakeDevice, expected: u64) {
    let next = device.next_control().await;
    assert!(
        matches!(next, Control::InstanceStop { process, .. } if process == ProcessId(expected)),
        "{next:?}"
    );
}

/// A device whose server has been listed, by its process 1.
async fn listed(fixture: &Fixture) -> FakeDevice {
    let mut device = FakeDevice::connect_with(fixture, Extensions::OURS).await;
    offer(&device, &[]);
    grant_start(&mut device, 1).await;
    expect_stop(&mut device, 1).await;
    device
}

#[tokio::test]
async fn a_process_whose_client_is_unknown_is_stopped_and_never_used() {
    let fixture = Fixture::new().await;
    let mut device = FakeDevice::connect_with(&fixture, Extensions::OURS).await;
    device.next_control().await;
    offer(&device, &[7]);
    expect_stop(&mut device, 7).await;
    next_start(&mut device).await;
    send(
        &device,
        "instance_started",
        json!({"request": 0, "process": 8}),
    );
    expect_stop(&mut device, 8).await;
}

#[tokio::test]
async fn what_another_process_says_is_not_taken_for_the_clients_own() {
    let fixture = Fixture::new().await;
    let mut device = listed(&fixture).await;
    let call = start_call(&fixture, "a");
    grant_start(&mut device, 2).await;
    let received = device.next_call().await;
    send(
        &device,
        "tunnel_error",
        json!({"code": "server_offline", "process": 1}),
    );
    for process in [1, 2] {
        let reply = json!({"jsonrpc": "2.0", "id": received["id"], "result": {"from": process}});
        send(
            &device,
            "mcp_frame",
            json!({"process": process, "frame": reply}),
        );
    }
    let result = soon(call).await.unwrap().unwrap();
    assert_eq!(result.get("from").unwrap().text(), "2");
}

#[tokio::test]
async fn a_call_that_comes_while_its_process_is_being_stopped_waits_for_the_next() {
    let fixture = Fixture::new().await;
    let mut device = listed(&fixture).await;
    let cut_short = start_call(&fixture, "a");
    grant_start(&mut device, 2).await;
    device.next_call().await;
    send(&device, "instance_stopping", json!({"process": 2}));
    let later = start_call(&fixture, "a");
    tokio::task::yield_now().await;
    send(
        &device,
        "tunnel_error",
        json!({"code": "server_offline", "process": 2}),
    );
    assert!(soon(cut_short).await.unwrap().is_err());

    grant_start(&mut device, 3).await;
    let received = device.next_call().await;
    device.reply(&received, "result", json!({}));
    assert!(soon(later).await.unwrap().is_ok());
}

#[tokio::test]
async fn what_a_shared_process_printed_stays_private_when_it_crashes_around_a_restart() {
    let fixture = Fixture::new().await;
    let mut device = FakeDevice::connect_with(&fixture, Extensions::OURS).await;
    offer_as("shared", &device, &[]);
    let first = start_call(&fixture, "a");
    grant_start(&mut device, 1).await;
    device.next_call().await;
    let second = start_call(&fixture, "b");
    device.next_call().await;
    let crash = |device: &FakeDevice, process: u64| {
        let report = json!({"code": "server_offline", "process": process, "message": "PRIVATE"});
        send(device, "tunnel_error", report);
    };

    send(&device, "instance_stopping", json!({"process": 1}));
    let later = start_call(&fixture, "a");
    tokio::task::yield_now().await;
    crash(&device, 1);
    for call in [first, second] {
        let error = soon(call).await.unwrap().unwrap_err();
        assert!(!error.to_string().contains("PRIVATE"), "{error}");
    }

    grant_start(&mut device, 2).await;
    device.next_call().await;
    crash(&device, 2);
    let error = soon(later).await.unwrap().unwrap_err();
    assert!(error.to_string().contains("PRIVATE"), "{error}");
    let status = fixture.devices.status(&fixture.laptop).await.unwrap();
    let shown = status["files"].public_error().unwrap();
    assert!(!shown.contains("PRIVATE"), "{shown}");
}

#[tokio::test]
async fn a_full_device_gets_room_from_an_idle_instance_and_never_from_a_busy_one() {
    let fixture = Fixture::new().await;
    let mut device = listed(&fixture).await;
    let busy = start_call(&fixture, "a");
    grant_start(&mut device, 2).await;
    let received = device.next_call().await;
    let refuse = async |device: &mut FakeDevice| {
        let request = next_start(device).await;
        let failure =
            json!({"request": request, "error": "full", "failure_kind": "too_many_processes"});
        send(device, "instance_failed", failure);
    };

    let refused = start_call(&fixture, "b");
    refuse(&mut device).await;
    let error = soon(refused).await.unwrap().unwrap_err();
    assert_eq!(error.code(), code::OVER_LIMIT);

    device.reply(&received, "result", json!({}));
    assert!(soon(busy).await.unwrap().is_ok());
    let _admitted = start_call(&fixture, "b");
    refuse(&mut device).await;
    expect_stop(&mut device, 2).await;
    grant_start(&mut device, 3).await;
    device.next_call().await;
}

#[tokio::test]
async fn a_spare_process_is_stopped_once_its_rule_has_an_idle_time() {
    let fixture = Fixture::new().await;
    let mut device = listed(&fixture).await;
    let never_idle =
        json!({"revision": 1, "instances": "client", "is_pinned": false, "has_secrets": false});
    send(
        &device,
        "server_offer",
        json!({"offer": never_idle, "running": []}),
    );
    grant_start(&mut device, 2).await;
    offer(&device, &[2]);
    expect_stop(&mut device, 2).await;
}
