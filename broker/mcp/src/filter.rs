//! What a listen asks to be told of.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Error, Json, List, Method, Object, code};

/// The `notifications` in the params of a listen, and of its acknowledgement.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Filter {
    #[serde(rename = "toolsListChanged", skip_serializing_if = "is_false")]
    pub tools: bool,
    #[serde(rename = "promptsListChanged", skip_serializing_if = "is_false")]
    pub prompts: bool,
    #[serde(rename = "resourcesListChanged", skip_serializing_if = "is_false")]
    pub resources: bool,
    /// The resources to watch for updates.
    #[serde(
        rename = "resourceSubscriptions",
        skip_serializing_if = "BTreeSet::is_empty"
    )]
    pub uris: BTreeSet<String>,
    /// The tasks to watch for changes of their status.
    #[serde(rename = "taskIds", skip_serializing_if = "BTreeSet::is_empty")]
    pub tasks: BTreeSet<String>,
    /// broker's own addition, for legacy clients: logs, and whatever else belongs to no call.
    #[serde(rename = "broker/rest", skip_serializing_if = "is_false")]
    pub rest: bool,
    /// Also broker's own. It marks a listen that lasts exactly as long as a legacy client's GET stream,
    /// so that the client's instance doesn't count as idle while that stream is open.
    #[serde(rename = "broker/hasStream", skip_serializing_if = "is_false")]
    pub has_stream: bool,
    /// Also broker's own. It marks a legacy client's subscription from before a restart. No request
    /// awaits its outcome, so the client can't be told of a failure, and would never subscribe again.
    #[serde(rename = "broker/restored", skip_serializing_if = "is_false")]
    pub is_restored: bool,
}

fn is_false(flag: &bool) -> bool {
    !flag
}

impl Filter {
    pub const MAX_URIS: usize = 1024;

    /// Reads the filter in `params`.
    pub fn of(params: &Object) -> Result<Self, Error> {
        let filter: Self = params
            .get("notifications")
            .and_then(Json::read)
            .ok_or_else(|| Error::invalid_params("notifications must be a filter"))?;
        if filter.uris.len() + filter.tasks.len() > Self::MAX_URIS {
            return Err(Self::too_many_uris());
        }
        Ok(filter)
    }

    pub(crate) fn too_many_uris() -> Error {
        Error::new(
            code::OVER_LIMIT,
            format!(
                "At most {} resources and tasks can be watched",
                Self::MAX_URIS
            ),
        )
    }

    /// Whether it names any resource or task.
    pub fn watches_items(&self) -> bool {
        !self.uris.is_empty() || !self.tasks.is_empty()
    }

    /// The params of a listen or an acknowledgement with this filter.
    pub fn params(&self) -> Object {
        Object::new().with("notifications", Json::of(self))
    }

    /// The notifications of changed lists that this selects.
    pub fn changes(&self) -> impl Iterator<Item = Method> {
        let lists = [
            (self.tools, List::Tools),
            (self.prompts, List::Prompts),
            (self.resources, List::Resources),
        ];
        lists
            .into_iter()
            .filter(|(wanted, _)| *wanted)
            .map(|(_, list)| list.changed())
    }
}
