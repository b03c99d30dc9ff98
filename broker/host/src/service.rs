//! MCP's methods. Each call gets a thread, a deadline and a line in the log.

use std::sync::Arc;
use std::time::Instant;

use broker_mcp::revision::key;
use broker_mcp::{Error, Json, Object, Outcome, Peer, Request, Service, code};
use futures_util::future::BoxFuture;
use serde_json::{Map, Value, json};
use tokio::sync::Semaphore;

use crate::Host;
use crate::call::{Call, Stop};
use crate::log::{self, Record};
use crate::output::{self, Output, Style, clip};
use crate::resources::{self, Resource};

/// Further calls wait for a turn, with their clock running.
static TURNS: Semaphore = Semaphore::const_new(64);

pub struct Server(pub &'static Host);

impl Service for Server {
    fn call(&self, request: Request, _: Arc<dyn Peer>) -> BoxFuture<'_, Outcome> {
        let host = self.0;
        let list = |key, items: Vec<Value>| Ok(Object::new().with(key, Json::of(&items)));
        let if_served = |items: fn() -> Vec<Value>| {
            if host.has_resources() {
                items()
            } else {
                Vec::new()
            }
        };
        Box::pin(async move {
            match &*request.method {
                "server/discover" => Ok(self.describe()),
                "tools/list" => list(
                    "tools",
                    host.tools().map(|tool| tool.listing(host)).collect(),
                ),
                "resources/list" => list("resources", if_served(resources::listing)),
                "resources/templates/list" => {
                    list("resourceTemplates", if_served(resources::templates))
                }
                "tools/call" => self.call_tool(&request.params).await,
                "resources/read" => self.read_resource(&request.params).await,
                other => Err(Error::method_not_found(&clip(other, 100))),
            }
        })
    }
}

impl Server {
    fn describe(&self) -> Object {
        let capabilities = if self.0.has_resources() {
            json!({"tools": {}, "resources": {}})
        } else {
            json!({"tools": {}})
        };
        let info = json!({"name": "broker", "title": "broker host tools", "version": env!("CARGO_PKG_VERSION")});
        let meta = Object::new().with(key::SERVER_INFO, Json::of(&info));
        Object::new()
            .with("capabilities", Json::of(&capabilities))
            .with("_meta", meta)
    }

    async fn call_tool(&self, params: &Object) -> Outcome {
        let name = params.str("name").unwrap_or_default();
        let tool = self.0.tools().find(|tool| tool.name == name);
        let tool = tool.ok_or_else(|| {
            Error::invalid_params(format!("no tool named {:?}", clip(&name, 100)))
        })?;
        let arguments: Option<Option<Map<_, _>>> =
            params.get("arguments").unwrap_or(&Json::NULL).read();
        let mut arguments = arguments
            .ok_or_else(|| Error::invalid_params("`arguments` must be an object"))?
            .unwrap_or_default();
        // Clients send null or "" for what they leave unset. An empty `content` deletes lines.
        arguments.retain(|name, value| !value.is_null() && (value != "" || name == "content"));
        let privileged = arguments
            .get("privileged")
            .is_some_and(|value| value == true);
        let fields = vec![
            ("tool", tool.name.into()),
            ("privileged", privileged.into()),
            ("args", log::masked(tool.name, &arguments)),
        ];
        let record = Record {
            message: "tool call",
            fields,
            audit: tool.acts(&arguments),
        };
        let result = self
            .run(tool.name, record, |call| {
                tool.call(call, arguments).map(Output::into_result)
            })
            .await;
        Ok(result.unwrap_or_else(|why| output::failure(&why)))
    }

    async fn read_resource(&self, params: &Object) -> Outcome {
        let uri = params.str("uri").unwrap_or_default().into_owned();
        let resource = Resource::parse(&uri).filter(|_| self.0.has_resources());
        let resource = resource
            .ok_or_else(|| Error::invalid_params(format!("no resource {:?}", clip(&uri, 200))))?;
        let record = Record {
            message: "resource read",
            fields: vec![("uri", clip(&uri, 300).into())],
            audit: false,
        };
        let read = move |call: Call| {
            Ok(Object::new().with("contents", Json::of(&[resource.read(&call, &uri)?])))
        };
        self.run("resources/read", record, read)
            .await
            .map_err(|why| Error::new(code::INTERNAL, why))
    }

    /// A timeout is answered on time even when the work is stuck in the kernel.
    async fn run(
        &self,
        name: &str,
        record: Record,
        work: impl FnOnce(Call) -> anyhow::Result<Object> + Send + 'static,
    ) -> Result<Object, String> {
        let (host, started, limit) = (self.0, Instant::now(), self.0.config.timeout(name));
        let stop = StopOnDrop(Arc::default());
        let call = Call {
            host,
            style: Style::default(),
            stop: stop.0.clone(),
        };
        let on_thread = async {
            let turn = TURNS.acquire().await;
            tokio::task::spawn_blocking(move || {
                let outcome = work(call).map_err(|error| clip(&format!("{error:#}"), 4096));
                host.config.logging().write(
                    record,
                    &host.user,
                    started.elapsed(),
                    outcome.as_ref().err(),
                );
                drop(turn);
                outcome
            })
            .await
        };
        match tokio::time::timeout(limit, on_thread).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_panic)) => Err("a fault in broker ended this call; its log says where".into()),
            Err(_) => Err(format!(
                "timed out after {} s. Ask for less, or raise timeout_seconds in daemon.yaml",
                limit.as_secs()
            )),
        }
    }
}

/// A cancellation drops the call's future, and a timeout ends it. Either way its thread must hear.
struct StopOnDrop(Arc<Stop>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.raise();
    }
}
