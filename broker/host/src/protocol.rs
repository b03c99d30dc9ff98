//! MCP's methods, in both eras. Nothing is remembered between requests, so each may be of either.

use std::io::{self, BufRead, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use broker_schema::limit;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::call::Call;
use crate::output::{Output, Style, clip};
use crate::resources::Resource;
use crate::rpc::{self, Answer, Batch, Reply, fault};
use crate::running::{Pending, Running};
use crate::{Host, log, resources};

const MODERN: &str = "2026-07-28";
const LEGACY: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: Option<String>,
    #[serde(default)]
    params: Value,
}

struct Server {
    host: Host,
    running: Running<Reply>,
}

/// Serves until stdin ends and the calls in flight are answered.
pub fn serve(host: Host) -> io::Result<()> {
    let server: &Server = Box::leak(Box::new(Server { host, running: Running::new() }));
    let mut stdin = io::stdin().lock();
    loop {
        let mut line = Vec::new();
        if (&mut stdin).take(limit::FRAME as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            server.running.drain();
            return Ok(());
        }
        if line.len() > limit::FRAME && !line.ends_with(b"\n") {
            Reply::new(None, None).send(Err(fault(rpc::INVALID_REQUEST, "a message may be 64 MiB at most")));
            stdin.skip_until(b'\n')?;
            continue;
        }
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        match serde_json::from_slice::<Vec<&RawValue>>(line) {
            Ok(messages) if !messages.is_empty() => {
                let batch = Arc::new(Batch::default());
                messages
                    .iter()
                    .for_each(|message| server.receive(message.get().as_bytes(), Some(batch.clone())));
            }
            _ if line.is_empty() => {}
            _ => server.receive(line, None),
        }
    }
}

impl Server {
    fn receive(&'static self, text: &[u8], batch: Option<Arc<Batch>>) {
        match serde_json::from_slice(text) {
            Ok(Message { id: id @ Some(_), method: Some(method), params }) => {
                self.request(Reply::new(id, batch), &method, params);
            }
            Ok(Message { method: Some(method), params, .. }) if method == "notifications/cancelled" => {
                let id = &params["requestId"];
                self.running
                    .cancel(|reply| serde_json::from_str(reply.id.get()).is_ok_and(|own: Value| own == *id));
            }
            // Other notifications need nothing, and this server asks no questions.
            Ok(_) => {}
            Err(error) => {
                let code = if error.is_data() { rpc::INVALID_REQUEST } else { rpc::PARSE_ERROR };
                Reply::new(None, batch).send(Err(fault(code, clip(&error.to_string(), 200))));
            }
        }
    }

    fn request(&'static self, mut reply: Reply, method: &str, params: Value) {
        match is_modern(&params["_meta"]) {
            Ok(modern) => reply.modern = modern || method == "server/discover",
            Err(error) => return reply.send(Err(error)),
        }
        let host = &self.host;
        let if_served = |list: fn() -> Vec<Value>| if host.has_resources() { list() } else { Vec::new() };
        let result = match method {
            "initialize" => json!({
                "protocolVersion": LEGACY.into_iter().find(|&known| params["protocolVersion"] == known).unwrap_or(LEGACY[0]),
                "capabilities": self.capabilities(),
                "serverInfo": rpc::server_info(),
            }),
            "server/discover" => {
                json!({"supportedVersions": versions(), "capabilities": self.capabilities()})
            }
            "ping" => json!({}),
            "tools/list" => json!({"tools": Value::from_iter(host.tools().map(|tool| tool.listing(host)))}),
            "resources/list" => json!({"resources": if_served(resources::listing)}),
            "resources/templates/list" => json!({"resourceTemplates": if_served(resources::templates)}),
            "tools/call" => return self.call_tool(reply, params),
            "resources/read" => return self.read_resource(reply, &params),
            _ => {
                return reply
                    .send(Err(fault(rpc::NO_SUCH_METHOD, format!("no method {}", clip(method, 100)))));
            }
        };
        reply.send(Ok(result));
    }

    fn capabilities(&self) -> Value {
        if self.host.has_resources() { json!({"tools": {}, "resources": {}}) } else { json!({"tools": {}}) }
    }

    fn call_tool(&'static self, mut reply: Reply, mut params: Value) {
        let name = params["name"].as_str().unwrap_or_default();
        let Some(tool) = self.host.tools().find(|tool| tool.name == name) else {
            return reply
                .send(Err(fault(rpc::INVALID_PARAMS, format!("no tool named {:?}", clip(name, 100)))));
        };
        let mut arguments = match params["arguments"].take() {
            Value::Object(arguments) => arguments,
            Value::Null => Map::new(),
            _ => return reply.send(Err(fault(rpc::INVALID_PARAMS, "`arguments` must be an object"))),
        };
        arguments.retain(|_, value| !value.is_null());
        reply.is_tool_call = true;
        self.start(reply, tool.name, move |call| {
            let privileged = arguments.get("privileged").is_some_and(|value| value == true);
            let fields = vec![
                ("tool", tool.name.into()),
                ("privileged", privileged.into()),
                ("args", log::masked(&arguments)),
            ];
            let audit = tool.acts(&arguments);
            let output = self.logged("tool call", fields, audit, || tool.call(call, arguments));
            Ok(output.map_or_else(|error| Output::failure(&error), Output::into_result))
        });
    }

    fn read_resource(&'static self, reply: Reply, params: &Value) {
        let uri = params["uri"].as_str().unwrap_or_default().to_owned();
        let Some(resource) = Resource::parse(&uri).filter(|_| self.host.has_resources()) else {
            return reply.send(Err(fault(rpc::INVALID_PARAMS, format!("no resource {:?}", clip(&uri, 200)))));
        };
        self.start(reply, "resources/read", move |call| {
            let contents = self.logged("resource read", vec![("uri", clip(&uri, 300).into())], false, || {
                resource.read(&call, &uri)
            });
            contents.map_err(|error| fault(rpc::INTERNAL_ERROR, error))
        });
    }

    fn start(&'static self, reply: Reply, name: &str, work: impl FnOnce(Call) -> Answer + Send + 'static) {
        let work = |stop| work(Call { host: &self.host, style: Style::default(), stop });
        self.running.start(reply, self.host.config.timeout(name), Box::new(work));
    }

    fn logged<T>(
        &self,
        what: &str,
        mut fields: Vec<(&str, Value)>,
        audit: bool,
        work: impl FnOnce() -> anyhow::Result<T>,
    ) -> Result<T, String> {
        let started = Instant::now();
        let outcome = match catch_unwind(AssertUnwindSafe(work)) {
            Ok(outcome) => outcome.map_err(|error| clip(&format!("{error:#}"), 4096)),
            Err(_) => Err("a fault in broker ended this call; its log says where".into()),
        };
        fields.insert(0, ("user", self.host.user.as_str().into()));
        fields.push(("duration_ms", (started.elapsed().as_millis() as u64).into()));
        self.host.config.logging().call(what, fields, audit, outcome.as_ref().err().map(String::as_str));
        outcome
    }
}

impl Pending for Reply {
    type Outcome = Answer;

    fn finish(self, answer: Answer) {
        self.send(answer);
    }

    fn time_out(self, limit: Duration) {
        let seconds = limit.as_secs();
        let why =
            format!("timed out after {seconds} s. Ask for less, or raise timeout_seconds in daemon.yaml");
        let answer =
            if self.is_tool_call { Ok(Output::failure(&why)) } else { Err(fault(rpc::INTERNAL_ERROR, why)) };
        self.send(answer);
    }
}

fn versions() -> Vec<&'static str> {
    [MODERN].into_iter().chain(LEGACY).collect()
}

fn is_modern(meta: &Value) -> Result<bool, Value> {
    let Some(version) = meta.get("io.modelcontextprotocol/protocolVersion") else { return Ok(false) };
    if !versions().iter().any(|known| version == known) {
        let mut error = fault(rpc::UNSUPPORTED_VERSION, "unsupported protocol version");
        error["data"] = json!({"supported": versions(), "requested": version});
        return Err(error);
    }
    if version == MODERN && !meta["io.modelcontextprotocol/clientCapabilities"].is_object() {
        return Err(fault(rpc::INVALID_PARAMS, "_meta lacks io.modelcontextprotocol/clientCapabilities"));
    }
    Ok(version == MODERN)
}
