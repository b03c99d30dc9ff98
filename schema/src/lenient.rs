//! Decoding members that a peer may leave out, set to `null`, or fill with a value that we don't know.

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

/// The protocol gives `null` the meaning of an absent member.
pub fn null_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

/// As [`unknown_as_absent`], for a member whose absence means its default.
pub fn unknown_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Ok(unknown_as_absent(from)?.unwrap_or_default())
}

/// For a member that only adds detail: a value from a later release must not cost the whole frame.
pub fn unknown_as_absent<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Value<T> {
        Known(T),
        Unknown(IgnoredAny),
    }

    Ok(match Value::deserialize(from)? {
        Value::Known(value) => Some(value),
        Value::Unknown(_) => None,
    })
}
