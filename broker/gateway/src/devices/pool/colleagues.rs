//! What differs for the users with whom a server is shared.
//!
//! Each has a home of their own on the device. What a server lists may come from its home, so one that
//! can be shared is listed in yet another, which nobody's calls write to.

use std::collections::HashSet;
use std::sync::Arc;

use broker_mcp::{Client, Error, code};
use broker_schema::Offer;

use super::Pool;
use super::life::Loss;
use super::state::{Instance, LISTER, Life, State};

/// Names the home in which a shareable server is listed.
const NOBODY: &str = "0000000000000000";
/// Of one server, so that no colleague can take all of its instances.
const MAX_INSTANCES: usize = 8;

impl Instance {
    pub fn colleague_id(&self) -> Option<&str> {
        Some(&self.client.as_ref()?.colleague.as_ref()?.id)
    }
}

impl State {
    /// As [`Self::answer`], but a colleague is refused unless the device allows sharing.
    pub fn answer_for(&self, client: &Client) -> Option<Result<Offer, Error>> {
        Some(self.answer()?.and_then(|offer| {
            if client.colleague.is_some() && !offer.is_shareable {
                return Err(not_shareable());
            }
            Ok(offer)
        }))
    }

    /// The id under which the device keeps the instance's home. `None` is the owner's.
    pub fn home_of<'a>(&self, instance: &'a Instance) -> Option<&'a str> {
        if instance.key == LISTER && self.offer().is_some_and(|offer| offer.is_shareable) {
            return Some(NOBODY);
        }
        instance.colleague_id()
    }

    /// Lists that were read in the owner's home aren't served once the server can be shared.
    pub fn drop_owners_lists_if_shareable(&mut self) {
        if self.offer().is_some_and(|offer| offer.is_shareable) {
            self.lists.take_if(|lists| !lists.is_for_colleagues);
        }
    }
}

impl Pool {
    /// Before a colleague's instance is woken: if they have all that they may, their longest idle one stops.
    pub(super) fn make_room_for(
        &self,
        state: &mut State,
        client: &Client,
        key: &str,
    ) -> Result<(), Error> {
        let Some(colleague) = &client.colleague else {
            return Ok(());
        };
        let others = Vec::from_iter(state.entries.values().filter(|entry| {
            entry.instance.colleague_id() == Some(&colleague.id)
                && entry.instance.key != key
                && !matches!(entry.life, Life::Resting)
        }));
        if others.len() < MAX_INSTANCES {
            return Ok(());
        }
        let idle = others
            .iter()
            .filter_map(|entry| Some((entry.idle_since()?, &entry.instance)));
        let Some((_, instance)) = idle.min_by_key(|(since, _)| *since) else {
            let why = format!(
                "You have {MAX_INSTANCES} instances of this shared server, and none is idle. Try again \
                 later, or close a client that uses one"
            );
            return Err(Error::new(code::OVER_LIMIT, why));
        };
        let instance = Arc::clone(instance);
        self.stop(state, &instance, Loss::MadeRoom);
        Ok(())
    }

    /// The ids of the colleagues who have an instance.
    pub fn colleagues(&self) -> HashSet<String> {
        let state = self.state.lock();
        let ids = state
            .entries
            .values()
            .filter_map(|entry| entry.instance.colleague_id());
        ids.map(String::from).collect()
    }

    /// Stops the instances of a colleague with whom the server is no longer shared.
    pub fn unshare(&self, colleague: &str) {
        self.change(|state| {
            for instance in state.instances_where(|life| !matches!(life, Life::Resting)) {
                if instance.colleague_id() == Some(colleague) {
                    self.stop_with(state, &instance, Loss::Unneeded, crate::devices::unshared());
                }
            }
        });
    }

    pub fn server_id(&self) -> i64 {
        self.record.id
    }
}

fn not_shareable() -> Error {
    Error::unavailable(
        "This server's device doesn't let it be shared. Its owner can allow that there, with \
         `broker ctl server grant NAME --shareable`",
    )
}
