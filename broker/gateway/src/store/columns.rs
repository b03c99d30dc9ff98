//! Reading the columns whose Rust type is not their SQL type, for `#[sqlx(try_from = "...")]`.

use std::collections::BTreeSet;

use sqlx::any::{AnyTypeInfo, AnyValueRef};
use sqlx::error::BoxDynError;
use sqlx::{Any, Decode, Type};

use crate::ids::Target;
use crate::limits::Limits;

/// A number that stands for true unless it is 0.
#[derive(Type)]
#[sqlx(transparent)]
pub struct Flag(i64);

impl From<Flag> for bool {
    fn from(Flag(number): Flag) -> Self {
        number != 0
    }
}

/// A JSON array of strings.
#[derive(Type)]
#[sqlx(transparent)]
pub struct JsonList(String);

impl TryFrom<JsonList> for Vec<String> {
    type Error = serde_json::Error;

    fn try_from(JsonList(json): JsonList) -> serde_json::Result<Self> {
        serde_json::from_str(&json)
    }
}

/// A JSON array of strings, or NULL.
#[derive(Type)]
#[sqlx(transparent)]
pub struct OptionalJsonSet(Option<String>);

impl TryFrom<OptionalJsonSet> for Option<BTreeSet<String>> {
    type Error = serde_json::Error;

    fn try_from(OptionalJsonSet(json): OptionalJsonSet) -> serde_json::Result<Self> {
        json.as_deref().map(serde_json::from_str).transpose()
    }
}

/// Limits are JSON, or NULL for none.
pub fn encode_limits(limits: &Limits) -> Option<String> {
    let servers = limits.0.as_ref()?;
    Some(serde_json::json!(servers).to_string())
}

impl Type<Any> for Limits {
    fn type_info() -> AnyTypeInfo {
        <String as Type<Any>>::type_info()
    }
}

impl Decode<'_, Any> for Limits {
    fn decode(value: AnyValueRef<'_>) -> Result<Self, BoxDynError> {
        match <Option<String> as Decode<Any>>::decode(value)? {
            Some(json) => Ok(Self(Some(serde_json::from_str(&json)?))),
            None => Ok(Self(None)),
        }
    }
}

/// A session's endpoint: a slug, or for the merged endpoint the empty text, which no slug is.
#[derive(Type)]
#[sqlx(transparent)]
pub struct TargetColumn(String);

impl From<&Target> for TargetColumn {
    fn from(target: &Target) -> Self {
        match target {
            Target::Merged => Self(String::new()),
            Target::Server(slug) => Self(slug.to_string()),
        }
    }
}

impl From<TargetColumn> for Target {
    fn from(TargetColumn(text): TargetColumn) -> Self {
        if text.is_empty() {
            Self::Merged
        } else {
            Self::Server(text.into())
        }
    }
}
