//! A server that is another user's: what of it a colleague may see and call, and for how long.

use std::sync::Arc;

use broker_mcp::{Client, Colleague, Outcome, Peer, Request};

use super::Route;
use super::catalog::ServerRecord;
use crate::audit::SharedServer;
use crate::devices::{ServerFailure, ServerState, ServerStatus, Tool, unshared};
use crate::ids::Slug;
use crate::limits::Limits;

/// The terms on which a user has another's server.
pub struct Share {
    pub server_id: i64,
    /// What the server's device knows the user by.
    pub colleague_id: String,
    /// The owner's, which hold beside those of the token.
    pub limits: Limits,
    pub origin: Arc<SharedServer>,
}

impl Share {
    /// The status as a colleague may see it, without the owner's errors and denials. It is built anew
    /// from the fields that may be shown, so that a field which is added later is hidden by default.
    pub fn narrow(&self, slug: &Slug, status: ServerStatus) -> ServerStatus {
        if status.is_shareable != Some(true) {
            let is_refused = status.is_shareable.is_some() || status.state == ServerState::Ready;
            return ServerStatus {
                state: if is_refused {
                    ServerState::Refused
                } else {
                    status.state
                },
                error: is_refused.then(|| "Its device doesn't let it be shared".into()),
                ..ServerStatus::default()
            };
        }
        let is_whole = self.limits.allows_all_of(slug);
        let shared = |tools: Arc<Vec<Tool>>| {
            if is_whole {
                return tools;
            }
            let is_shared = |tool: &&Tool| {
                self.limits
                    .allows_listed_tool(slug, &tool.name, &tool.definition)
            };
            Arc::new(tools.iter().filter(is_shared).cloned().collect())
        };
        let own_tools = status.own_tools.into_iter();
        ServerStatus {
            state: status.state,
            tools: shared(status.tools),
            has_prompts: status.has_prompts && is_whole,
            has_resources: status.has_resources && is_whole,
            instructions: status.instructions,
            keeps_lists: status.keeps_lists,
            has_no_resources: status.has_no_resources,
            lists_expire_at_ms: status.lists_expire_at_ms,
            sharing: status.sharing,
            is_shareable: status.is_shareable,
            // The relay looks in these two only under the key of the caller's own instance.
            instances: status.instances,
            own_tools: own_tools.map(|(key, tools)| (key, shared(tools))).collect(),
            ..ServerStatus::default()
        }
    }
}

impl Route {
    /// Calls the user's own instance, until the call is no longer within what is shared.
    pub(super) async fn forward_shared(
        &self,
        server: &ServerRecord,
        share: &Share,
        mut request: Request,
        peer: Arc<dyn Peer>,
    ) -> Outcome {
        let colleague = Colleague {
            id: share.colleague_id.clone(),
            name: self.principal.user_name.clone(),
        };
        request.client = Arc::new(Client {
            colleague: Some(colleague.into()),
            ..Client::clone(&request.client)
        });
        let call = self
            .relay
            .devices
            .call(&server.key, &server.name, request, peer);
        let outcome = tokio::select! {
            biased;
            () = self.until_narrowed(share) => Err(unshared()),
            outcome = call => outcome,
        };
        // The device's report names the owner's paths and settings.
        outcome.map_err(|error| match ServerFailure::of(&error) {
            Some(failure) => failure.without_report(&self.slug),
            None => error,
        })
    }

    /// Completes when `share` has ended, or has lost anything.
    async fn until_narrowed(&self, share: &Share) {
        let mut changes = self.relay.bus.watch_stored(&self.principal.user);
        loop {
            // While the database is away no edit can be made, and calls in flight may finish.
            if let Ok(index) = self.relay.caches.of(&self.principal.user).index().await {
                let now = index.get(&self.slug).and_then(|it| it.share.as_ref());
                if !now.is_some_and(|now| {
                    now.server_id == share.server_id && now.limits.cover(&share.limits)
                }) {
                    return;
                }
            }
            let _ = changes.changed().await;
        }
    }
}
