//! Reading a tool's input schema as the fields of a form. What has no field of its own is written as JSON.

use broker_mcp::{Json, Object};

/// These bound the work that a schema can cause, as one that refers to itself would.
const LARGEST: usize = 256 << 10;
const DEEPEST: usize = 4;
const MOST_PROPERTIES: usize = 200;
const MOST_REFERENCES: usize = 8;
/// In bytes. Each step of a reference counts as reading the whole schema.
const MOST_READ: usize = 16 << 20;
/// What a schema may say beside a reference, and a form uses.
const OUTER_KEYWORDS: [&str; 4] = ["description", "default", "minimum", "maximum"];

pub struct Property {
    pub name: String,
    pub is_required: bool,
    pub kind: Kind,
    /// Its schema, with references followed.
    pub schema: Object,
}

pub enum Kind {
    Scalar(Scalar),
    /// An enum, or a boolean.
    Choice(Vec<Json>),
    /// An array, with an item on each line.
    Lines(Scalar),
    Object(Vec<Property>),
    Json,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scalar {
    Text,
    Integer,
    Number,
}

/// The properties of a whole schema, in its own order. `None` if it doesn't list them.
pub fn properties(root: &Json) -> Option<Vec<Property>> {
    if root.text().len() > LARGEST {
        return None;
    }
    let mut reader = Reader {
        root,
        properties_left: MOST_PROPERTIES,
        bytes_left: MOST_READ,
    };
    let schema = reader.resolve(root);
    reader.properties(&schema, 0)
}

struct Reader<'a> {
    root: &'a Json,
    properties_left: usize,
    bytes_left: usize,
}

/// Its one type, apart from `null`.
fn type_of(schema: &Object) -> Option<String> {
    let declared = schema.get("type")?;
    let mut types: Vec<String> = declared.read().or_else(|| Some(vec![declared.read()?]))?;
    types.retain(|name| name != "null");
    types.pop().filter(|_| types.is_empty())
}

fn scalar(schema: &Object) -> Option<Scalar> {
    match type_of(schema)?.as_str() {
        "string" => Some(Scalar::Text),
        "integer" => Some(Scalar::Integer),
        "number" => Some(Scalar::Number),
        _ => None,
    }
}

/// What a schema is one of, apart from `null`, which is how an optional value is often written.
fn alternatives(schema: &Object) -> Vec<Json> {
    let list = schema.get("anyOf").or(schema.get("oneOf"));
    let mut list = list.and_then(Json::items).unwrap_or_default();
    list.retain(|it| {
        it.at(&["type"])
            .is_none_or(|name| name.text() != "\"null\"")
    });
    list
}

fn choices(schema: &Object) -> Option<Vec<Json>> {
    if let Some(listed) = schema.get("enum") {
        return listed.items();
    }
    if let Some(only) = schema.get("const") {
        return Some(vec![only.clone()]);
    }
    if type_of(schema).as_deref() == Some("boolean") {
        return Some(vec![true.into(), false.into()]);
    }
    let constants: Option<Vec<_>> = alternatives(schema)
        .iter()
        .map(|it| it.at(&["const"]))
        .collect();
    constants.filter(|constants| !constants.is_empty())
}

impl Reader<'_> {
    /// Takes in what the schema refers to, or its only alternative.
    fn resolve(&mut self, schema: &Json) -> Object {
        let mut schema = schema.object().unwrap_or_default();
        for _ in 0..MOST_REFERENCES {
            let all_of = schema
                .get("allOf")
                .and_then(Json::items)
                .unwrap_or_default();
            let inner = match (schema.str("$ref"), &*alternatives(&schema), &*all_of) {
                (Some(reference), ..) => self.find(&reference),
                (None, [only], []) | (None, [], [only]) => Some(only.clone()),
                _ => None,
            };
            let Some(mut inner) = inner.and_then(|inner| inner.object()) else {
                break;
            };
            for keyword in OUTER_KEYWORDS {
                if let Some(value) = schema.get(keyword) {
                    inner.set(keyword, value.clone());
                }
            }
            schema = inner;
        }
        schema
    }

    /// Only a reference within the schema is followed.
    fn find(&mut self, reference: &str) -> Option<Json> {
        let path = Vec::from_iter(reference.strip_prefix("#/")?.split('/'));
        let cost = self.root.text().len() * path.len();
        self.bytes_left = self.bytes_left.checked_sub(cost)?;
        self.root.at(&path)
    }

    fn properties(&mut self, schema: &Object, depth: usize) -> Option<Vec<Property>> {
        let listed = schema.get("properties")?.object()?;
        self.properties_left = self.properties_left.checked_sub(listed.iter().count())?;
        let required: Vec<String> = schema
            .get("required")
            .and_then(Json::read)
            .unwrap_or_default();
        let mut properties = Vec::new();
        for (name, schema) in listed.iter() {
            let schema = self.resolve(schema);
            properties.push(Property {
                name: name.to_string(),
                is_required: required.iter().any(|required| **required == **name),
                kind: self.kind(&schema, depth),
                schema,
            });
        }
        Some(properties)
    }

    fn kind(&mut self, schema: &Object, depth: usize) -> Kind {
        if let Some(choices) = choices(schema) {
            return Kind::Choice(choices);
        }
        if let Some(scalar) = scalar(schema) {
            return Kind::Scalar(scalar);
        }
        if let Some(items) = schema.get("items") {
            return scalar(&self.resolve(items)).map_or(Kind::Json, Kind::Lines);
        }
        if depth == DEEPEST {
            return Kind::Json;
        }
        match self.properties(schema, depth + 1) {
            Some(properties) if !properties.is_empty() => Kind::Object(properties),
            _ => Kind::Json,
        }
    }
}
