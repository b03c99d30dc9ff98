//! Reporting a call to the audit trail when it ends, however it does.

use std::time::Instant;

use broker_mcp::{Json, List, Method, Request, code};

use super::catalog::ServerRecord;
use super::route::Route;
use crate::audit::{Audit, Call};
use crate::metrics::Outcome;

pub struct Record<'a> {
    audit: &'a Audit,
    /// `None` for browsing, which isn't audited.
    call: Option<Call>,
    started: Instant,
}

impl<'a> Record<'a> {
    /// The call counts as cancelled until it is told otherwise.
    pub fn new(route: &'a Route, server: &ServerRecord, request: &Request) -> Self {
        let method = &request.method;
        let browsing =
            matches!(method, Method::Discover | Method::Complete) || List::of(method).is_some();
        // A client chooses these, and may make them as long as a frame.
        let cut = |text: Option<&str>| format!("{:.200}", text.unwrap_or_default());
        let named = matches!(method, Method::CallTool | Method::GetPrompt);
        let info = || {
            request
                .client
                .info
                .as_ref()
                .and_then(Json::object)
                .unwrap_or_default()
        };
        let call = (!browsing && !request.one_way).then(|| Call {
            principal: route.principal.clone(),
            client: cut(info().str("name").as_deref()),
            device: server.key.device.clone(),
            server: server.slug.clone(),
            method: cut(Some(method)),
            name: cut(request.params.str("name").as_deref().filter(|_| named)),
            outcome: Outcome::Cancelled,
        });
        Self {
            audit: &route.relay.audit,
            call,
            started: Instant::now(),
        }
    }

    pub fn denied(self) {
        self.end(Outcome::Denied);
    }

    pub fn answered(self, answer: &broker_mcp::Outcome) {
        self.end(match answer {
            Ok(result) if result.get("isError").and_then(Json::read) == Some(true) => {
                Outcome::ToolError
            }
            Ok(_) => Outcome::Ok,
            Err(error) if matches!(error.code(), code::UNAVAILABLE | code::TIMED_OUT) => {
                Outcome::Unavailable
            }
            Err(_) => Outcome::Error,
        });
    }

    fn end(mut self, outcome: Outcome) {
        if let Some(call) = &mut self.call {
            call.outcome = outcome;
        }
    }
}

impl Drop for Record<'_> {
    fn drop(&mut self) {
        if let Some(call) = self.call.take() {
            self.audit.record(call, self.started.elapsed());
        }
    }
}
