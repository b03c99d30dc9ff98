//! A device for tests, which exchanges frames with its link in memory.

use std::sync::Arc;

use broker_schema::{Control, Extensions, Frame};
use serde_json::{Value, json};

use super::link::{Arrival, DeviceLink, OpenLink};
use super::plain::{Frames, PlainQueue};
use super::queue::Queue;
use crate::store::Hello;
use crate::testing::{Fixture, soon};

/// Dropping it disconnects it.
pub struct FakeDevice {
    pub(super) open: Arc<OpenLink>,
    frames: Frames,
    /// Until it has been read.
    hello: Option<Control>,
}

impl FakeDevice {
    pub async fn connect(fixture: &Fixture) -> Self {
        Self::connect_with(fixture, Extensions::default()).await
    }

    /// Frames are exchanged as text, whatever the `extensions`.
    pub async fn connect_with(fixture: &Fixture, extensions: Extensions) -> Self {
        let (queue, frames) = PlainQueue::new();
        let hello = Hello {
            label: String::new(),
            hostname: String::new(),
            os: String::new(),
            client_version: String::new(),
        };
        let open = DeviceLink::open(
            fixture.devices.local(),
            fixture.laptop.clone(),
            Queue::Plain(queue),
            Arrival {
                hello,
                holder: Default::default(),
                extensions,
                running: Vec::new(),
            },
        );
        let opened = open.await.unwrap().unwrap();
        Self {
            open: opened.open.into(),
            hello: Some(opened.hello),
            frames,
        }
    }

    /// Connects, and reports that `files` has started.
    pub async fn with_server(fixture: &Fixture) -> Self {
        let device = Self::connect(fixture).await;
        device.send(json!({"type": "server_spawn_result", "server_id": "files", "ok": true}));
        device
    }

    pub fn send(&self, frame: Value) {
        self.open.link.receive(&frame.to_string().into());
    }

    /// `request` is one that this device has returned, and so names its process.
    pub fn reply(&self, request: &Value, member: &str, value: Value) {
        let response = json!({"jsonrpc": "2.0", "id": request["id"], member: value});
        let process = &request["process"];
        self.send(json!({"type": "mcp_frame", "server_id": "files", "process": process, "frame": response}));
    }

    async fn next_text(&mut self) -> String {
        if let Some(hello) = self.hello.take() {
            return hello.to_json();
        }
        soon(self.frames.recv()).await.unwrap().text.into_string()
    }

    /// Like the next, it meanwhile plays a legacy server with the tools `read` and `write`.
    pub async fn next_control(&mut self) -> Control {
        loop {
            let text = self.next_text().await;
            match Frame::parse(&text).unwrap() {
                Frame::Control(control) => return control,
                Frame::Mcp { .. } => drop(self.play_server(&text)),
            }
        }
    }

    pub async fn next_call(&mut self) -> Value {
        loop {
            let text = self.next_text().await;
            if let Some(call) = self.play_server(&text) {
                return call;
            }
        }
    }

    /// Returns the call of a tool, and answers any other request.
    fn play_server(&self, text: &str) -> Option<Value> {
        let frame: Value = serde_json::from_str(text).unwrap();
        let mut request = frame["frame"].clone();
        request["process"] = frame["process"].clone();
        let request = &request;
        match request["method"].as_str() {
            Some("tools/call") => return Some(request.clone()),
            Some("initialize") => {
                let info = json!({"name": "fake", "version": "1"});
                let result = json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info});
                self.reply(request, "result", result);
            }
            Some("tools/list") => {
                let tools = json!([{"name": "read"}, {"name": "write"}]);
                self.reply(request, "result", json!({"tools": tools}));
            }
            Some(_) if request.get("id").is_some() => {
                self.reply(
                    request,
                    "error",
                    json!({"code": -32601, "message": "unknown"}),
                );
            }
            _ => {}
        }
        None
    }

    /// Answers every call with the name of its tool, as `ran`.
    pub async fn serve(mut self) {
        loop {
            let call = self.next_call().await;
            self.reply(
                &call,
                "result",
                json!({"content": [], "ran": call["params"]["name"]}),
            );
        }
    }
}
