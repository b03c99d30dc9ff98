//! Reporting each call to the audit trail when it ends, however it does.
//!
//! [`Audited`] stands in front of an endpoint's whole service, so a call is recorded even if it
//! never finds a server. A route that the call does reach adds what only it knows, through a
//! task-local value: that way nothing in between can forget to pass it on.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Instant;

use broker_mcp::{
    Error, Filter, Json, List, Method, Object, Outcome as Answer, Peer, Request, Service, code,
};
use futures_util::future::BoxFuture;

use super::catalog::ServerRecord;
use super::endpoint::Endpoint;
use crate::audit::{Audit, Call, Kind};
use crate::auth::Principal;
use crate::ids::{DeviceId, Slug, Target};
use crate::metrics::Outcome;
use crate::outbox::budget::Budget;

tokio::task_local! {
    static RECORD: RefCell<Record>;
}

/// A client chooses these texts, and may make them as long as a frame.
fn cut(text: &str) -> String {
    format!("{text:.200}")
}

/// Listings, discovery, completions and pings aren't audited.
pub fn is_audited(method: &Method) -> bool {
    !matches!(method, Method::Discover | Method::Complete | Method::Ping)
        && List::of(method).is_none()
}

/// The tool or prompt, if the method has one. A resource's URI is an argument, and is left out.
pub fn name_of(method: &Method, name: Option<&Json>) -> String {
    let named = matches!(method, Method::CallTool | Method::GetPrompt);
    let name = name.filter(|_| named).and_then(Json::as_str);
    cut(&name.unwrap_or_default())
}

/// A call as it was asked for, before any server is found.
pub fn asked(principal: &Arc<Principal>, target: &Target, method: &str, name: String) -> Call {
    Call {
        kind: Kind::Call,
        principal: principal.clone(),
        client: String::new(),
        device: DeviceId::default(),
        shared: None,
        server: match target {
            Target::Server(slug) => cut(slug).into(),
            Target::Merged => Slug::default(),
        },
        method: cut(method),
        name,
        outcome: Outcome::Cancelled,
    }
}

/// Reports its call when it is dropped. The call counts as cancelled until it is told otherwise.
struct Record {
    audit: Arc<Audit>,
    budget: Arc<Budget>,
    /// `None` only while it is being dropped.
    call: Option<Call>,
    method: Method,
    started: Instant,
    /// Whether the request got as far as a route that allowed it.
    routed: bool,
}

impl Record {
    fn end(&mut self, answer: &Answer) {
        let Some(call) = &mut self.call else { return };
        call.outcome = match answer {
            Ok(task) if self.method == Method::GetTask => outcome_of_task(task),
            Ok(result) if result.get("isError").and_then(Json::read) == Some(true) => {
                Outcome::ToolError
            }
            Ok(_) => Outcome::Ok,
            Err(error) if matches!(error.code(), code::UNAVAILABLE | code::TIMED_OUT) => {
                Outcome::Unavailable
            }
            Err(_) if self.routed => Outcome::Error,
            Err(_) => Outcome::Denied,
        };
    }
}

/// The call that makes a task ends at once, so how the task ended is recorded with the poll that
/// learns of it.
fn outcome_of_task(task: &Object) -> Outcome {
    let is_error = task.child("result").get("isError").and_then(Json::read) == Some(true);
    match task.str("status").as_deref() {
        Some("failed") => Outcome::Error,
        Some("cancelled") => Outcome::Cancelled,
        _ if is_error => Outcome::ToolError,
        _ => Outcome::Ok,
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let Some(call) = self.call.take() else { return };
        if call.outcome == Outcome::Denied {
            self.budget.pace.count_refusal(0);
        } else if self.method == Method::Listen {
            // Every legacy session listens, whether or not its client wants anything.
            return;
        }
        self.audit.record(call, self.started.elapsed());
    }
}

fn amend(change: impl FnOnce(&mut Record)) {
    // A method that isn't audited, such as a listing, has no record.
    let _ = RECORD.try_with(|record| change(&mut record.borrow_mut()));
}

/// Says that the present call's server is this one. `request` is the call under the server's own
/// names, or the discovery with which the merged endpoint waits for that server.
pub fn note_server(server: &ServerRecord, request: &Request) {
    amend(|record| {
        let Some(call) = &mut record.call else { return };
        let is_the_call = request.method == record.method;
        if is_the_call {
            call.name = name_of(&request.method, request.params.get("name"));
        }
        if is_the_call || request.method == Method::Discover && !call.name.is_empty() {
            match &server.share {
                Some(share) => call.shared = Some(share.origin.clone()),
                None => call.device = server.key.device.clone(),
            }
            call.server = server.slug.clone();
        }
    });
}

/// Says that `request` has passed the token's limits. From now on an error is recorded as the
/// server's error, not as a denial.
pub fn note_allowed(request: &Request) {
    amend(|record| record.routed |= request.method == record.method);
}

pub struct Audited<S> {
    service: S,
    audit: Arc<Audit>,
    budget: Arc<Budget>,
    principal: Arc<Principal>,
    target: Target,
}

impl<S> Audited<S> {
    pub fn new(endpoint: &Endpoint, service: S) -> Self {
        Self {
            service,
            audit: endpoint.relay.audit.clone(),
            budget: endpoint.budget.clone(),
            principal: endpoint.principal.clone(),
            target: endpoint.target.clone(),
        }
    }
}

impl<S: Service> Audited<S> {
    /// A listen is held to its token's limits when it begins, so it ends when those change. Its client is
    /// first told to read its lists again.
    async fn listen(&self, request: Request, peer: Arc<dyn Peer>) -> Answer {
        let filter = Filter::of(&request.params).unwrap_or_default();
        let listening = self.service.call(request, peer.clone());
        let limits_changed = &self.principal.limits_changed;
        if let Some(answer) = limits_changed.run_until_cancelled(listening).await {
            return answer;
        }
        for change in filter.changes() {
            peer.notify(change, Object::new());
        }
        let why = "What this token may use has changed: listen again";
        Err(Error::unavailable(why))
    }
}

impl<S: Service> Service for Audited<S> {
    fn call(&self, request: Request, peer: Arc<dyn Peer>) -> BoxFuture<'_, Answer> {
        let method = &request.method;
        if request.one_way || !is_audited(method) {
            return self.service.call(request, peer);
        }
        let name = name_of(method, request.params.get("name"));
        let mut call = asked(&self.principal, &self.target, method, name);
        let info = request.client.info.as_ref().and_then(Json::object);
        call.client = cut(&info.unwrap_or_default().str("name").unwrap_or_default());
        let record = Record {
            audit: self.audit.clone(),
            budget: self.budget.clone(),
            call: Some(call),
            method: method.clone(),
            started: Instant::now(),
            routed: false,
        };
        let work = if *method == Method::Listen {
            Box::pin(self.listen(request, peer))
        } else {
            self.service.call(request, peer)
        };
        Box::pin(RECORD.scope(record.into(), async move {
            let answer = work.await;
            amend(|record| record.end(&answer));
            answer
        }))
    }
}
