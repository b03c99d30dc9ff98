//! MCP's methods. Each call gets a thread, a deadline and a line in the log.

use std::sync::Arc;
use std::time::Instant;

use broker_mcp::revision::key;
use broker_mcp::{Error, Json, Method, Object, Outcome, Peer, Request, Service, code};
use broker_text::host_tools::{SERVER_TITLE, other_spelling};
use futures_util::future::BoxFuture;
use serde_json::{Map, Value, json};
use tokio::sync::Semaphore;

use crate::call::{Call, StopSignal};
use crate::log::{self, CallRecord};
use crate::output::{self, Output, Style, clip};
use crate::resources::{self, Resource};
use crate::settings::Settings;
use crate::tool::Tool;
use crate::tools;

/// How many calls run at once. Further calls wait, and the wait counts towards their timeout.
static CALL_THREADS: Semaphore = Semaphore::const_new(64);

/// The MCP server behind `broker stdio`.
pub struct HostService {
    settings: &'static Settings,
}

impl Service for HostService {
    fn call(&self, request: Request, _: Arc<dyn Peer>) -> BoxFuture<'_, Outcome> {
        let settings = self.settings;
        let list = |key, items: Vec<Value>| Ok(Object::new().with(key, Json::of(&items)));
        let if_served = |items: fn() -> Vec<Value>| {
            if settings.serves_resources() {
                items()
            } else {
                Vec::new()
            }
        };
        Box::pin(async move {
            match &request.method {
                Method::Discover => Ok(self.describe()),
                Method::ListTools => list(
                    "tools",
                    self.tools().map(|tool| tool.listing(settings)).collect(),
                ),
                Method::ListResources => list("resources", if_served(resources::listing)),
                Method::ListResourceTemplates => {
                    list("resourceTemplates", if_served(resources::templates))
                }
                Method::CallTool => self.call_tool(&request.params).await,
                Method::ReadResource => self.read_resource(&request.params).await,
                other => Err(Error::method_not_found(&clip(other.as_str(), 100))),
            }
        })
    }
}

impl HostService {
    pub fn new(settings: &'static Settings) -> Self {
        Self { settings }
    }

    /// The tools that `--only` leaves.
    fn tools(&self) -> impl Iterator<Item = &'static Tool> {
        let only = &self.settings.only;
        tools::all().filter(|tool| only.is_empty() || tool.matches(only))
    }

    fn describe(&self) -> Object {
        let capabilities = if self.settings.serves_resources() {
            json!({"tools": {}, "resources": {}})
        } else {
            json!({"tools": {}})
        };
        let info =
            json!({"name": "broker", "title": SERVER_TITLE, "version": env!("CARGO_PKG_VERSION")});
        let meta = Object::new().with(key::SERVER_INFO, Json::of(&info));
        Object::new()
            .with("capabilities", Json::of(&capabilities))
            .with("_meta", meta)
    }

    async fn call_tool(&self, params: &Object) -> Outcome {
        let name = params.str("name").unwrap_or_default();
        let other = other_spelling(&name);
        let tool = self
            .tools()
            .find(|tool| tool.name == name || other.as_deref() == Some(tool.name));
        let tool = tool.ok_or_else(|| {
            Error::invalid_params(format!("no tool named {:?}", clip(&name, 100)))
        })?;
        let arguments: Option<Option<Map<_, _>>> =
            params.get("arguments").unwrap_or(&Json::NULL).read();
        let mut arguments = arguments
            .ok_or_else(|| Error::invalid_params("`arguments` must be an object"))?
            .unwrap_or_default();
        // Clients send null or "" for what they leave unset. `content` is the exception: to
        // `files_update`, an empty one means that the lines are deleted.
        arguments.retain(|name, value| !value.is_null() && (value != "" || name == "content"));
        tool.unquote(&mut arguments);
        let privileged = arguments
            .get("privileged")
            .is_some_and(|value| value == true);
        let fields = vec![
            ("tool", tool.name.into()),
            ("privileged", privileged.into()),
            ("args", log::masked(tool.name, &arguments)),
        ];
        let record = CallRecord {
            message: "tool call",
            fields,
            audit: tool.has_effect(&arguments),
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
        let resource = Resource::parse(&uri).filter(|_| self.settings.serves_resources());
        let resource = resource
            .ok_or_else(|| Error::invalid_params(format!("no resource {:?}", clip(&uri, 200))))?;
        let record = CallRecord {
            message: "resource read",
            fields: vec![("uri", clip(&uri, 300).into())],
            audit: false,
        };
        let read = move |call: Call| {
            Ok(Object::new().with("contents", Json::of(&[resource.read(&call, &uri)?])))
        };
        self.run(Method::ReadResource.as_str(), record, read)
            .await
            .map_err(|why| Error::new(code::INTERNAL, why))
    }

    /// Runs `work` on a thread of its own, and logs the outcome. The timeout is kept outside that
    /// thread, so it is answered on time even when the work is stuck in the kernel.
    async fn run(
        &self,
        name: &str,
        record: CallRecord,
        work: impl FnOnce(Call) -> anyhow::Result<Object> + Send + 'static,
    ) -> Result<Object, String> {
        let settings = self.settings;
        let started = Instant::now();
        let limit = settings.config.timeout(name);
        let stop = StopOnDrop(Arc::default());
        let call = Call {
            settings,
            style: Style::default(),
            stop: stop.0.clone(),
        };
        let on_thread = async {
            let permit = CALL_THREADS.acquire().await;
            tokio::task::spawn_blocking(move || {
                let outcome = work(call).map_err(|error| clip(&format!("{error:#}"), 4096));
                settings.config.logging().write(
                    record,
                    &settings.user,
                    started.elapsed(),
                    outcome.as_ref().err().map(String::as_str),
                );
                drop(permit);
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

/// Stops the call's thread when its future goes away, whether by a cancellation or by a timeout.
struct StopOnDrop(Arc<StopSignal>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.raise();
    }
}
