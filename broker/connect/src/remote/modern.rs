//! Talking to a server of 2026, which keeps no session and wants parts of each request in its headers.

use std::collections::HashMap;
use std::sync::Mutex;

use broker_mcp::headers::{self, Mirror};
use broker_mcp::{Error, Json, List, Method, Object, Revision, code};
use bytes::Bytes;

use super::Remote;
use super::call::{Call, Refusal, post};
use crate::Request;
use crate::error::{excerpt, say};

/// The arguments that each tool wants repeated in headers, learned from the lists that pass by.
#[derive(Default)]
pub struct Tools(Mutex<HashMap<String, Vec<Mirror>>>);

impl Tools {
    /// Learns from a page of `tools/list`, and takes out the tools that can't be called over HTTP.
    pub fn screen(&self, page: &mut Object) {
        let Some(mut tools) = page.get("tools").and_then(Json::items) else {
            return;
        };
        let (mut known, count) = (self.0.lock().unwrap(), tools.len());
        tools.retain(|tool| {
            let name: String = tool
                .at(&["name"])
                .and_then(|name| name.read())
                .unwrap_or_default();
            match headers::mirrors(tool) {
                Ok(mirrors) if mirrors.is_empty() => drop(known.remove(&name)),
                Ok(mirrors) => drop(known.insert(name, mirrors)),
                Err(why) => {
                    say(format_args!(
                        "hiding the tool {}, for its x-mcp-header: {why}",
                        excerpt(&name)
                    ));
                    return false;
                }
            }
            true
        });
        if tools.len() < count {
            page.set("tools", tools);
        }
    }
}

impl Remote {
    pub(super) async fn call_modern(&self, call: &Call, version: &str) -> Result<(), Error> {
        let request = || self.describe(version, &call.method, &call.params, &call.body);
        let mut outcome = self.send(request()).await;
        if let Ok(Err(refusal)) = &outcome
            && self.can_mend(call, version, &refusal.error).await
        {
            outcome = self.send(request()).await;
        }
        if call.method == Method::Listen && is_unauthorized(&outcome) {
            // A listen is renewed when it ends, and each renewal could open a browser tab.
            self.shared.accepted.notified().await;
        }
        self.read_answer(call, outcome?.map_err(|refusal| refusal.error)?, None)
            .await
    }

    pub(super) async fn tell_modern(
        &self,
        method: &Method,
        params: &Object,
        body: Bytes,
    ) -> Result<(), Error> {
        let outcome = self
            .send(self.describe(Revision::MODERN.as_str(), method, params, &body))
            .await?;
        outcome.map(drop).map_err(|refusal| refusal.error)
    }

    fn describe(&self, version: &str, method: &Method, params: &Object, body: &Bytes) -> Request {
        let tools = self.shared.tools.0.lock().unwrap();
        let tool = params.str("name").filter(|_| *method == Method::CallTool);
        let mirrors = tool
            .and_then(|name| tools.get(&*name))
            .map_or(&[][..], Vec::as_slice);
        let mut request = post(self.shared.client.url(), body);
        request
            .headers
            .extend(headers::for_request(version, method, params, mirrors));
        request
    }

    /// Both refusals come before a call is run.
    async fn can_mend(&self, call: &Call, version: &str, error: &Error) -> bool {
        match (error.code(), self.inbox.upstream()) {
            // The tool's definition has changed, or the client called it without listing.
            (code::HEADER_MISMATCH, Some(upstream)) if call.method == Method::CallTool => {
                List::Tools.fetch(&*upstream).await.is_ok()
            }
            // Replicas may disagree during an upgrade.
            (code::VERSION_UNSUPPORTED, _) => {
                let supported = error
                    .0
                    .child("data")
                    .get("supported")
                    .and_then(Json::read::<Vec<String>>);
                supported.is_some_and(|supported| supported.iter().any(|known| known == version))
            }
            _ => false,
        }
    }
}

pub(super) fn is_unauthorized<T>(outcome: &crate::Result<Result<T, Refusal>>) -> bool {
    matches!(
        outcome,
        Err(crate::Error::Authorization(_))
            | Ok(Err(Refusal {
                status: 401 | 403,
                ..
            }))
    )
}
