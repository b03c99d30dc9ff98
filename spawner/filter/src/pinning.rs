//! Holding a listed tool against the definition that was pinned for it.

use broker_disk::stored::Pins;
use serde_json::Value;

/// The most that one server's definitions may take, approved and withheld together.
const MAX_PINNED: usize = 8 << 20;

/// Records that the server lists `name` as `definition`. Returns the definition that clients may
/// see, which is always the approved text itself, or `None` if the tool is withheld.
pub fn admit(pins: &mut Pins, name: String, definition: &str) -> Option<String> {
    let approved = pins.approved.get(&name);
    if let Some(approved) = approved.filter(|approved| is_same_json(approved, definition)) {
        pins.withheld.remove(&name);
        return Some(approved.clone());
    }
    let is_new = approved.is_none();
    let stored = pins.approved.iter().chain(&pins.withheld);
    let used: usize = stored.map(|(name, text)| name.len() + text.len()).sum();
    let fits = definition.len() <= MAX_PINNED.saturating_sub(used);

    if is_new && fits && !pins.complete {
        pins.approved.insert(name, definition.into());
        return Some(definition.into());
    }
    if fits {
        pins.withheld.insert(name, definition.into());
    } else if !is_new {
        // The change can't be kept for review, but calls to the tool must stop all the same.
        pins.withheld.insert(name, "null".into());
    }
    None
}

/// A server may order its keys differently each time that it starts.
fn is_same_json(one: &str, other: &str) -> bool {
    let parse = |text| serde_json::from_str::<Value>(text).ok();
    one == other || parse(one).is_some_and(|one| Some(one) == parse(other))
}
