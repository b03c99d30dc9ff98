//! Reading a JSON object only if every parser would read it the same way.

use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// The members that the guard's decisions rest on.
const KNOWN: [&str; 9] = [
    "id",
    "method",
    "params",
    "name",
    "result",
    "error",
    "tools",
    "isError",
    "nextCursor",
];
const MAX_MEMBERS: usize = 256;

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's members, in order, with their values as they were written.
pub struct Object<'a>(Vec<(Cow<'a, str>, &'a str)>);

impl<'a> Object<'a> {
    /// Parsers differ on which of two equal keys wins, some ignore case (Go's even takes `ſ` for `s`),
    /// some stop at a NUL, and JavaScript can take members from `__proto__`.
    pub fn read(text: &'a str) -> Option<Self> {
        let object = Self::read_loosely(text)?;
        let plain =
            |key: &str| key.bytes().all(|byte| byte.is_ascii_graphic()) && key != "__proto__";
        let disguised = |key: &str| {
            KNOWN
                .iter()
                .any(|known| key != *known && key.eq_ignore_ascii_case(known))
        };
        let keys = || object.0.iter().map(|(key, _)| &**key);
        let repeated = |(index, key): (usize, &str)| {
            keys()
                .take(index)
                .any(|other| other.eq_ignore_ascii_case(key))
        };
        let clear = object.0.len() <= MAX_MEMBERS
            && keys().all(|key| plain(key) && !disguised(key))
            && !keys().enumerate().any(repeated);
        clear.then_some(object)
    }

    /// Good only for finding whom to send a refusal to.
    pub fn read_loosely(text: &'a str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.0
            .iter()
            .find(|(name, _)| name == key)
            .map(|&(_, value)| value)
    }

    /// A string member that is a plain name: no space, control or look-alike character.
    pub fn name(&self, key: &str) -> Option<Cow<'a, str>> {
        let Text(name) = serde_json::from_str(self.get(key)?).ok()?;
        (name.len() <= 256 && name.bytes().all(|byte| byte.is_ascii_graphic())).then_some(name)
    }
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Members;
        impl<'de> Visitor<'de> for Members {
            type Value = Object<'de>;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut members = Vec::with_capacity(4);
                while let Some((Text(key), value)) = map.next_entry::<_, &RawValue>()? {
                    if members.len() <= MAX_MEMBERS {
                        members.push((key, value.get()));
                    }
                }
                Ok(Object(members))
            }
        }
        from.deserialize_map(Members)
    }
}
