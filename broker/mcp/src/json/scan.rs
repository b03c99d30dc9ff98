//! Finding the members of an object or array without reading their values.

use std::borrow::Cow;
use std::fmt;

use bytestring::ByteString;
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use sonic_rs::LazyValue;

use super::{Json, Object};

/// Opening a value costs memory for each member, so there is a limit to how many it may have.
const MAX_MEMBERS: usize = 1 << 18;

/// Reads `text` as a type of this module, or one that is made of them. They work only with sonic-rs, which
/// checks a long string some ten times as fast as serde_json does.
pub(crate) fn scan<'a, T: Deserialize<'a>>(text: &'a str) -> Option<T> {
    sonic_rs::from_str(text).ok()
}

/// One well-formed value, without the white space around it. sonic-rs copies it if it is a string with escapes.
pub(crate) struct Raw<'a>(pub Cow<'a, str>);

impl<'de: 'a, 'a> Deserialize<'de> for Raw<'a> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(Self(LazyValue::deserialize(from)?.as_raw_cow()))
    }
}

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
pub(crate) struct Members<'a>(Vec<(Str<'a>, Raw<'a>)>);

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

/// An array's items, borrowed from its text. It is its own serde visitor.
#[derive(Default)]
pub(super) struct Items<'a>(pub Vec<Raw<'a>>);

impl<'de> Deserialize<'de> for Items<'de> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_seq(Items::default())
    }
}

impl<'de> Visitor<'de> for Items<'de> {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut seq: A) -> Result<Self, A::Error> {
        while let Some(item) = seq.next_element()? {
            push_within_limit(&mut self.0, item)?;
        }
        Ok(self)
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::value::RawValue;

    use super::*;

    /// Text that is often JSON and often nearly so. The run of 40 bytes reaches the vectorised paths.
    const NEARLY_JSON: &str = r#" ?(\{"(a|\\u0061)": ?|\[)(\{\}|\[|\]|,|"b":|\{|\}|-?[01]|\.5|e1|null|tru|"(x{40}|\\"|\\u00e|\\ud800|\\|é|\t){0,3}"| |\x00|\x0c){0,4}[\}\]][ \}\x00]?"#;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 8000, failure_persistence: None, ..Default::default() })]
        #[test]
        fn values_members_and_items_are_those_that_serde_json_finds(text in NEARLY_JSON) {
            let expected = serde_json::from_str::<&RawValue>(&text).ok().map(RawValue::get);
            prop_assert_eq!(scan::<Raw>(&text).map(|raw| raw.0), expected.map(Cow::from));

            let expected = serde_json::from_str::<Vec<&RawValue>>(&text).ok();
            let expected = expected.map(|items| Vec::from_iter(items.into_iter().map(|raw| Cow::from(raw.get()))));
            let found = scan::<Items>(&text).map(|items| Vec::from_iter(items.0.into_iter().map(|raw| raw.0)));
            prop_assert_eq!(found, expected);

            type Map<T> = std::collections::BTreeMap<String, T>;
            let expected = serde_json::from_str::<Map<&RawValue>>(&text).ok();
            let expected = expected.map(|map| Map::from_iter(map.into_iter().map(|(key, raw)| (key, Cow::from(raw.get())))));
            let found = scan::<Members>(&text);
            let found = found.map(|all| Map::from_iter(all.0.into_iter().map(|(key, raw)| (key.0.into(), raw.0))));
            prop_assert_eq!(found, expected);
        }
    }

    #[test]
    fn a_string_keeps_its_escapes_even_if_one_is_half_a_surrogate_pair() {
        for string in [r#""a\nb""#, r#""\ud800""#] {
            let object = Json::parse(format!(r#"{{"a":{string},"b":[{string}]}}"#)).unwrap();
            assert_eq!(object.at(&["a"]).unwrap().text(), string);
            let items = object.at(&["b"]).unwrap().items().unwrap();
            assert_eq!(items[0].text(), string);
            let batch = crate::Message::parse_batch(&format!("[{string}]").into());
            assert!(batch.unwrap()[0].is_err());
        }
    }

    #[test]
    fn any_depth_of_nesting_is_read_without_using_the_stack() {
        let deep = ["[".repeat(1 << 20), "]".repeat(1 << 20)].concat();
        assert_eq!(scan::<Items>(&deep).map(|items| items.0.len()), Some(1));
        assert!(scan::<Raw>(&deep[1..]).is_none());
    }
}
