//! JSON that is opened only as deep as it is edited. The rest stays a slice of the text it came in.

mod scan;
mod text;

use std::borrow::Cow;

use bytestring::ByteString;
use scan::Items;
pub(crate) use scan::{Members, Raw, Str, scan};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::value::RawValue;
pub use text::Text;

/// One well-formed value, without line breaks.
#[derive(Clone, Debug)]
pub struct Json(Form);

#[derive(Clone, Debug)]
enum Form {
    /// Text that has been checked but not taken apart.
    Raw(ByteString),
    Object(Object),
    Array(Vec<Json>),
}

/// An object's members, in order.
#[derive(Clone, Debug, Default)]
pub struct Object(Vec<(ByteString, Json)>);

impl Json {
    pub const NULL: Self = Self(Form::Raw(ByteString::from_static("null")));

    /// `None` unless `text` is one well-formed value.
    pub fn parse(text: impl Into<ByteString>) -> Option<Self> {
        let text = one_line(text.into())?;
        Some(Self::within(&text, scan(&text)?))
    }

    /// `None` unless `text`, which has no line breaks, is one well-formed array.
    pub fn parse_items(text: &ByteString) -> Option<Vec<Json>> {
        let items = scan::<Items>(text)?.0.into_iter();
        Some(items.map(|item| Self::within(text, item)).collect())
    }

    /// Serializes `value`, which must not be a map whose keys aren't strings.
    pub fn of(value: &(impl Serialize + ?Sized)) -> Self {
        Self(Form::Raw(
            serde_json::to_string(value)
                .expect("keys are strings")
                .into(),
        ))
    }

    /// `value` was parsed from `source`, whose bytes it goes on sharing.
    pub(crate) fn within(source: &ByteString, value: Raw) -> Self {
        Self(Form::Raw(Str(value.0).within(source)))
    }

    /// Its JSON text. For a string, that includes the quotes and escapes.
    pub fn text(&self) -> Cow<'_, str> {
        match &self.0 {
            Form::Raw(text) => Cow::Borrowed(text),
            _ => Cow::Owned(Text::of(self).into_string()),
        }
    }

    /// Its JSON text, which goes on sharing the bytes that it was parsed from.
    pub fn into_text(self) -> ByteString {
        match self.0 {
            Form::Raw(text) => text,
            _ => self.text().into_owned().into(),
        }
    }

    /// Deserializes it. `None` if it isn't a `T`.
    pub fn read<T: de::DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(&self.text()).ok()
    }

    /// Its content, if it is a string.
    pub fn as_str(&self) -> Option<Cow<'_, str>> {
        let Form::Raw(text) = &self.0 else {
            return None;
        };
        serde_json::from_str::<Str>(text).ok().map(|text| text.0)
    }

    pub fn is_object(&self) -> bool {
        match &self.0 {
            Form::Raw(text) => text.starts_with('{'),
            Form::Object(_) => true,
            Form::Array(_) => false,
        }
    }

    /// Its members, if it is an object. Their values are not opened.
    pub fn object(&self) -> Option<Object> {
        match &self.0 {
            Form::Raw(text) => scan::<Members>(text).map(|members| members.within(text)),
            Form::Object(object) => Some(object.clone()),
            Form::Array(_) => None,
        }
    }

    /// Its items, if it is an array. They are not opened.
    pub fn items(&self) -> Option<Vec<Json>> {
        match &self.0 {
            Form::Raw(text) => Self::parse_items(text),
            Form::Array(items) => Some(items.clone()),
            Form::Object(_) => None,
        }
    }

    /// The value found by following member names.
    pub fn at(&self, path: &[&str]) -> Option<Json> {
        path.iter()
            .try_fold(self.clone(), |value, key| value.object()?.remove(key))
    }

    /// A copy to keep, which doesn't hold on to the larger text that this is a slice of.
    pub fn detached(&self) -> Self {
        Self(Form::Raw(self.text().into_owned().into()))
    }
}

/// JSON text with spaces in place of its line breaks, which would end a line of stdio or SSE.
///
/// In well-formed JSON they stand only between tokens, so that changes no value. Text that has one and
/// is not well-formed gives `None`, since the spaces could make it so.
pub fn one_line(text: ByteString) -> Option<ByteString> {
    if memchr::memchr2(b'\n', b'\r', text.as_bytes()).is_none() {
        return Some(text);
    }
    scan::<Raw>(&text).map(|value| value.0.replace(['\n', '\r'], " ").into())
}

impl Object {
    pub fn new() -> Self {
        Self::default()
    }

    /// Of members with one name, the last counts, as in JavaScript and Python.
    pub fn get(&self, key: &str) -> Option<&Json> {
        self.0
            .iter()
            .rfind(|(name, _)| name == key)
            .map(|(_, value)| value)
    }

    /// The member's content, if it is a string.
    pub fn str(&self, key: &str) -> Option<Cow<'_, str>> {
        self.get(key)?.as_str()
    }

    /// The member as an object, which is empty if it is absent or something else.
    pub fn child(&self, key: &str) -> Object {
        self.get(key).and_then(Json::object).unwrap_or_default()
    }

    /// Replaces the member where it stands, or adds it at the end.
    pub fn set(&mut self, key: impl AsRef<str> + Into<ByteString>, value: impl Into<Json>) {
        match self.0.iter_mut().rfind(|(name, _)| name == key.as_ref()) {
            Some((_, old)) => *old = value.into(),
            None => self.0.push((key.into(), value.into())),
        }
    }

    /// As [`Self::set`], for building an object.
    pub fn with(mut self, key: impl AsRef<str> + Into<ByteString>, value: impl Into<Json>) -> Self {
        self.set(key, value);
        self
    }

    /// Adds the member unless it is there.
    pub fn fill(&mut self, key: &'static str, value: impl Into<Json>) {
        if self.get(key).is_none() {
            self.0.push((ByteString::from_static(key), value.into()));
        }
    }

    /// Removes every member of this name, and returns the one that counted.
    pub fn remove(&mut self, key: &str) -> Option<Json> {
        self.0
            .extract_if(.., |(name, _)| name == key)
            .last()
            .map(|(_, value)| value)
    }

    /// Edits `_meta`, which is made if it is absent and dropped if it ends up empty.
    pub fn meta<T>(&mut self, edit: impl FnOnce(&mut Object) -> T) -> T {
        let mut meta = match self.remove("_meta") {
            Some(Json(Form::Object(meta))) => meta,
            other => other.and_then(|meta| meta.object()).unwrap_or_default(),
        };
        let outcome = edit(&mut meta);
        if !meta.is_empty() {
            self.fill("_meta", meta);
        }
        outcome
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ByteString, &Json)> {
        self.0.iter().map(|(name, value)| (name, value))
    }

    /// Whether `key` comes twice, in any case of its letters. Parsers could then disagree on its value:
    /// some take the first of two, and some ignore case.
    pub fn is_ambiguous(&self, key: &str) -> bool {
        self.0
            .iter()
            .filter(|(name, _)| name.eq_ignore_ascii_case(key))
            .count()
            > 1
    }
}

impl From<Object> for Json {
    fn from(object: Object) -> Self {
        Self(Form::Object(object))
    }
}

impl From<Vec<Json>> for Json {
    fn from(items: Vec<Json>) -> Self {
        Self(Form::Array(items))
    }
}

impl From<&str> for Json {
    fn from(text: &str) -> Self {
        Self::of(text)
    }
}

impl From<bool> for Json {
    fn from(flag: bool) -> Self {
        let text = if flag { "true" } else { "false" };
        Self(Form::Raw(ByteString::from_static(text)))
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        serde_json::from_str::<&RawValue>(&self.text())
            .map_err(serde::ser::Error::custom)?
            .serialize(to)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::parse(Box::<RawValue>::deserialize(from)?.get())
            .ok_or_else(|| de::Error::custom("not JSON"))
    }
}
