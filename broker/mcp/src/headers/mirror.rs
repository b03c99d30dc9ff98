//! Arguments that a tool wants repeated in `Mcp-Param-*` headers, so that a proxy can route by them.

use http::HeaderName;
use serde_json::{Map, Value};

use crate::{Json, Object};

/// The schema keyword that asks for a [`Mirror`].
pub const MARK: &str = "x-mcp-header";
/// Beyond this, JavaScript can't tell one integer from the next.
const MAX_SAFE_INTEGER: f64 = 9_007_199_254_740_991.0;

/// An argument that a tool wants repeated in a header.
pub struct Mirror {
    pub(super) header: HeaderName,
    /// The names of the properties that lead to the argument.
    path: Vec<String>,
}

/// The value of a mirrored argument.
pub(super) enum Argument {
    Text(String),
    Number(f64),
}

impl Argument {
    pub fn into_text(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Number(number) => number.to_string(),
        }
    }

    /// A number may be written in more than one way, such as `42` and `42.0`.
    pub fn is_written_as(&self, header: &str) -> bool {
        match self {
            Self::Text(text) => text == header,
            Self::Number(number) => header.parse() == Ok(*number),
        }
    }
}

impl Mirror {
    /// The argument in the `params` of a call, unless it is one that gets no header, such as `null`.
    pub(super) fn argument(&self, params: &Object) -> Option<Argument> {
        let path: Vec<_> = self.path.iter().map(String::as_str).collect();
        match params.get("arguments")?.at(&path)?.read()? {
            Value::String(text) => Some(Argument::Text(text)),
            Value::Bool(flag) => Some(Argument::Text(flag.to_string())),
            Value::Number(number) => number
                .as_f64()
                .filter(|number| number.abs() <= MAX_SAFE_INTEGER)
                .map(Argument::Number),
            _ => None,
        }
    }

    /// Checks the [`MARK`] `name` on `schema`, which `path` leads to.
    fn new(
        name: &Value,
        schema: &Map<String, Value>,
        path: Option<&[&str]>,
    ) -> Result<Self, &'static str> {
        let path = path
            .filter(|path| !path.is_empty())
            .ok_or("it isn't on a plain property")?;
        let header = name
            .as_str()
            .filter(|name| !name.is_empty())
            .and_then(|name| HeaderName::try_from(format!("mcp-param-{name}")).ok())
            .ok_or("its name isn't an HTTP token")?;
        let kind = schema.get("type").and_then(Value::as_str);
        if !matches!(kind, Some("string" | "boolean" | "integer")) {
            return Err("its property isn't a string, boolean or integer");
        }
        let path = path.iter().map(|&name| name.into()).collect();
        Ok(Self { header, path })
    }
}

/// The mirrored arguments of `tool`, a definition from `tools/list`. An error says which rule it breaks;
/// an HTTP client must then hide the tool.
pub fn mirrors(tool: &Json) -> Result<Vec<Mirror>, &'static str> {
    let mut found = Vec::new();
    if tool.text().contains(MARK)
        && let Some(schema) = tool.at(&["inputSchema"]).and_then(|schema| schema.read())
    {
        collect(&schema, Some(&[]), &mut found)?;
    }
    Ok(found)
}

/// Finds every mark in `schema`, including misplaced ones. `path` is the way to `schema` if that led
/// through `properties` alone, which is the only place where a mark is allowed.
fn collect(
    schema: &Value,
    path: Option<&[&str]>,
    found: &mut Vec<Mirror>,
) -> Result<(), &'static str> {
    let schema = match schema {
        Value::Object(schema) => schema,
        Value::Array(all) => return all.iter().try_for_each(|one| collect(one, None, found)),
        _ => return Ok(()),
    };
    for (keyword, value) in schema {
        // For the keywords whose value maps names, which may be anything, to schemas.
        let named_schemas = value.as_object().into_iter().flatten();
        match keyword.as_str() {
            MARK => {
                let mirror = Mirror::new(value, schema, path)?;
                if found.iter().any(|other| other.header == mirror.header) {
                    return Err("its name is used twice");
                }
                found.push(mirror);
            }
            "properties" => {
                for (name, inner) in named_schemas {
                    let path = path.map(|path| [path, &[name]].concat());
                    collect(inner, path.as_deref(), found)?;
                }
            }
            "patternProperties" | "dependentSchemas" | "$defs" | "definitions" => {
                for (_, inner) in named_schemas {
                    collect(inner, None, found)?;
                }
            }
            // These hold data, not schemas.
            "const" | "default" | "enum" | "examples" => {}
            _ => collect(value, None, found)?,
        }
    }
    Ok(())
}
