//! Editing the values that a device stores for its servers, and learning whether it did.

use std::collections::HashMap;
use std::time::Duration;

use broker_link::SHORT_DROP;
use broker_mcp::Error;
use broker_schema::{Control, ServerId, ValuesEdit, ValuesOutcome};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::link::DeviceLink;
use super::plain;

/// Long enough for an edit to outlast a short drop.
const ANSWER_LIMIT: Duration = Duration::from_secs(SHORT_DROP.as_secs() + 5);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ValuesReply {
    Answered(ValuesOutcome),
    /// The daemon lacks the `values` extension. It has read the values, and says no more of them.
    Read,
    /// The same daemon was asked to list or unset values. Nothing was sent.
    Unsupported,
}

/// The edits that the device has yet to answer, by their number.
#[derive(Default)]
pub struct PendingEdits(Mutex<(u64, HashMap<u64, oneshot::Sender<ValuesOutcome>>)>);

impl PendingEdits {
    fn begin(&self) -> (u64, oneshot::Receiver<ValuesOutcome>) {
        let (last, waiting) = &mut *self.0.lock();
        waiting.retain(|_, sender| !sender.is_closed());
        let (sender, receiver) = oneshot::channel();
        *last += 1;
        waiting.insert(*last, sender);
        (*last, receiver)
    }

    pub fn answered(&self, request: u64, outcome: ValuesOutcome) {
        let (_, waiting) = &mut *self.0.lock();
        if let Some(sender) = waiting.remove(&request) {
            let _ = sender.send(outcome);
        }
    }
}

impl DeviceLink {
    pub(super) async fn edit_values(
        &self,
        server: &str,
        edit: ValuesEdit,
    ) -> Result<ValuesReply, Error> {
        let reply = tokio::select! {
            biased;
            reply = timeout(ANSWER_LIMIT, self.send_edit(server.into(), edit)) => reply.ok(),
            () = self.ended() => None,
        };
        reply.unwrap_or_else(|| Err(self.edit_lost()))
    }

    async fn send_edit(&self, server_id: ServerId, edit: ValuesEdit) -> Result<ValuesReply, Error> {
        if self.extensions.values {
            let (request, outcome) = self.edits.begin();
            self.queue.control(&Control::ValuesEdit {
                request,
                server_id,
                edit,
            })?;
            let outcome = outcome.await.map_err(|_| self.edit_lost())?;
            return Ok(ValuesReply::Answered(outcome));
        }
        if edit.set.is_empty() || !edit.unset.is_empty() {
            return Ok(ValuesReply::Unsupported);
        }
        self.queue.control(&plain::set_values(server_id, edit))?;
        self.round_trip().await?;
        Ok(ValuesReply::Read)
    }

    fn edit_lost(&self) -> Error {
        Error::unavailable(format!(
            "Device {} did not answer, so the change may be lost: make it again once the device is online",
            self.key.device
        ))
    }
}
