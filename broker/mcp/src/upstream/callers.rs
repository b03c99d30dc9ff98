//! Whose calls one process has had, and so whom it may be speaking of. No I/O.
//!
//! stdio doesn't say which call a log or a request belongs to, and a server may go on working for a call
//! long after it has answered that, or after it was cancelled. So such a message is surely about one
//! credential's business only if no other has ever called the process.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Client, Error, Json, Object, code};

/// Only this many elicitations are remembered. The completion of an older one is routed like any other
/// notification that names no call.
const MAX_ELICITATIONS: usize = 256;
const MAX_ELICITATION_ID: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Callers {
    Nobody,
    /// Only this holder.
    One(String),
    /// More than one holder. This is also assumed of a process whose past is unknown.
    #[default]
    Several,
}

impl Callers {
    pub fn add(&mut self, holder: &str) {
        match self {
            Self::Nobody => *self = Self::One(holder.into()),
            Self::One(only) if only != holder => *self = Self::Several,
            _ => {}
        }
    }

    pub fn is_only(&self, holder: &str) -> bool {
        matches!(self, Self::One(only) if only == holder)
    }
}

/// The clients that were sent to a web page, by the `elicitationId` under which the server will say that
/// the visit is complete.
#[derive(Default)]
pub struct Elicitations(VecDeque<(String, Arc<Client>)>);

impl Elicitations {
    /// `params` are those of an elicitation that was put to `client`.
    pub fn begun(&mut self, params: &Object, client: &Arc<Client>) {
        let id = params.str("elicitationId");
        let Some(id) = id.filter(|id| id.len() <= MAX_ELICITATION_ID) else {
            return;
        };
        if self.0.len() == MAX_ELICITATIONS {
            self.0.pop_front();
        }
        self.0.push_back((id.into(), client.clone()));
    }

    /// A server may also name pages in the error with which it answers a call.
    pub fn begun_by(&mut self, error: &Error, client: &Arc<Client>) {
        if error.code() != code::URL_ELICITATION_REQUIRED {
            return;
        }
        let data = error.0.child("data");
        let all = data.get("elicitations").and_then(Json::items);
        for params in all.iter().flatten().filter_map(Json::object) {
            self.begun(&params, client);
        }
    }

    /// Who began the elicitation that the `params` of a completion name.
    pub fn complete(&mut self, params: &Object) -> Option<Arc<Client>> {
        let id = params.str("elicitationId")?;
        let index = self.0.iter().position(|(begun, _)| *begun == id)?;
        let (_, client) = self.0.remove(index)?;
        Some(client)
    }
}
