//! Finding the members of an object or array without reading their values.

use std::borrow::Cow;
use std::fmt;

use bytestring::ByteString;
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{Json, Object};

/// Opening a value costs memory for each member, so there is a limit to how many it may have.
const MAX_MEMBERS: usize = 1 << 18;

/// A string that is borrowed unless it has escapes.
#[derive(Deserialize)]
pub(crate) struct Str<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl Str<'_> {
    /// Shares the bytes of `source`, which it was parsed from, in place of borrowing them.
    pub(crate) fn within(self, source: &ByteString) -> ByteString {
        match self.0 {
            Cow::Borrowed(text) => source.slice_ref(text),
            Cow::Owned(text) => text.into(),
        }
    }
}

/// An object's members, borrowed from its text. It is its own serde visitor.
#[derive(Default)]
pub(crate) struct Members<'a>(Vec<(Str<'a>, &'a RawValue)>);

impl Members<'_> {
    /// Shares the bytes of `source`, which they were parsed from, in place of borrowing them.
    pub(crate) fn within(self, source: &ByteString) -> Object {
        Object(
            self.0
                .into_iter()
                .map(|(key, value)| (key.within(source), Json::within(source, value)))
                .collect(),
        )
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Members<'a> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Members::default())
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Members<'a> {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            push_within_limit(&mut self.0, member)?;
        }
        Ok(self)
    }
}

/// The serde visitor that finds an array's items.
pub(super) struct Items;

impl<'de> Visitor<'de> for Items {
    type Value = Vec<&'de RawValue>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = seq.next_element()? {
            push_within_limit(&mut items, item)?;
        }
        Ok(items)
    }
}

fn push_within_limit<T, E: de::Error>(list: &mut Vec<T>, item: T) -> Result<(), E> {
    list.push(item);
    if list.len() > MAX_MEMBERS {
        Err(E::custom("too many members"))
    } else {
        Ok(())
    }
}
