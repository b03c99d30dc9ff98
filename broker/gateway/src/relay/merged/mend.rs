//! Mending what a server lists. The official SDKs reject a whole list for one malformed item, which
//! here would cost the client every other server's items too.

use broker_mcp::{Json, Object};
use serde_json::Value;

const JSON_TYPES: [&str; 7] = [
    "array", "boolean", "integer", "null", "number", "object", "string",
];

pub fn tool(tool: &mut Object) {
    common(tool);
    tool.set("inputSchema", object_schema(tool.child("inputSchema")));
    // The SDKs compile each output schema while listing. A tool works without one.
    keep_if(tool, "outputSchema", |schema| {
        let root = schema.read::<Value>();
        root.is_some_and(|root| root.is_object() && compiles(&root, &root))
    });
    let output = tool.child("outputSchema");
    if output.str("type").as_deref() == Some("object") {
        tool.set("outputSchema", object_schema(output));
    }
    // It is about the tasks of 2025-11-25, which this endpoint doesn't offer.
    tool.remove("execution");
    if let Some(mut annotations) = tool.get("annotations").and_then(Json::object) {
        keep_if(&mut annotations, "title", is_string);
        for hint in [
            "readOnlyHint",
            "destructiveHint",
            "idempotentHint",
            "openWorldHint",
        ] {
            keep_if(&mut annotations, hint, is_flag);
        }
        tool.set("annotations", annotations);
    }
}

pub fn prompt(prompt: &mut Object) {
    common(prompt);
    let Some(arguments) = prompt.remove("arguments").and_then(|all| all.items()) else {
        return;
    };
    let mut mended: Vec<Json> = Vec::new();
    for mut argument in arguments.iter().filter_map(Json::object) {
        common(&mut argument);
        keep_if(&mut argument, "required", is_flag);
        if argument.str("name").is_some() {
            mended.push(argument.into());
        }
    }
    prompt.set("arguments", mended);
}

/// For a resource or a template.
pub fn resource(resource: &mut Object, uri: &str) {
    common(resource);
    keep_if(resource, "mimeType", is_string);
    keep_if(resource, "size", |size| size.read::<f64>().is_some());
    keep_if(resource, "name", is_string);
    resource.fill("name", uri);
}

fn common(item: &mut Object) {
    keep_if(item, "title", is_string);
    keep_if(item, "description", is_string);
    keep_if(item, "annotations", Json::is_object);
    keep_if(item, "_meta", Json::is_object);
    keep_if(item, "icons", |icons| {
        let has_source = |icon: &Json| icon.at(&["src"]).as_ref().is_some_and(is_string);
        icons
            .items()
            .is_some_and(|icons| icons.iter().all(has_source))
    });
}

/// The schema with the outline that MCP requires: an object, each of whose properties is one too.
fn object_schema(mut schema: Object) -> Object {
    schema.set("type", "object");
    keep_if(&mut schema, "$schema", is_string);
    keep_if(&mut schema, "required", |names| {
        names.read::<Vec<String>>().is_some()
    });
    keep_if(&mut schema, "properties", Json::is_object);
    let listed = schema.child("properties");
    if listed.iter().all(|(_, property)| property.is_object()) {
        return schema;
    }
    let mut properties = Object::new();
    for (name, property) in listed.iter() {
        // The schema `false` admits no value, and `true` any.
        let mended = match property.object() {
            Some(property) => property,
            None if property.text() == "false" => Object::new().with("not", Object::new()),
            None => Object::new(),
        };
        properties.set(name.clone(), mended);
    }
    schema.with("properties", properties)
}

/// False for the faults that generators of schemas are known for: a reference that leads nowhere, a
/// type that JSON doesn't have, and `required` as a flag.
fn compiles(schema: &Value, root: &Value) -> bool {
    let is_type = |name: &Value| name.as_str().is_some_and(|name| JSON_TYPES.contains(&name));
    let all_compile = |schemas: &Vec<Value>| schemas.iter().all(|schema| compiles(schema, root));
    let Value::Object(keywords) = schema else {
        return schema.is_boolean();
    };
    keywords
        .iter()
        .all(|(keyword, value)| match (keyword.as_str(), value) {
            ("$ref", Value::String(target)) => {
                let pointer = target.strip_prefix('#');
                pointer.and_then(|pointer| root.pointer(pointer)).is_some()
            }
            ("type", Value::Array(names)) => names.iter().all(is_type),
            ("type", name) => is_type(name),
            ("required" | "enum", list) => list.is_array(),
            ("properties" | "$defs" | "definitions", Value::Object(schemas)) => {
                schemas.values().all(|schema| compiles(schema, root))
            }
            ("anyOf" | "oneOf" | "allOf" | "prefixItems" | "items", Value::Array(schemas)) => {
                all_compile(schemas)
            }
            ("items" | "additionalProperties" | "not", schema) => compiles(schema, root),
            _ => true,
        })
}

fn keep_if(object: &mut Object, key: &str, is_valid: impl Fn(&Json) -> bool) {
    if object.get(key).is_some_and(|value| !is_valid(value)) {
        object.remove(key);
    }
}

fn is_string(value: &Json) -> bool {
    value.as_str().is_some()
}

fn is_flag(value: &Json) -> bool {
    value.read::<bool>().is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_well_formed_tool_is_left_as_it_was_written() {
        let text = r##"{"name":"a","inputSchema":{"type":"object","properties":{"n":{"maximum":1.10}},"required":["n"]},"outputSchema":{"type":"object","properties":{"type":{"$ref":"#/$defs/t"}},"$defs":{"t":true}},"annotations":{"readOnlyHint":true},"x":null}"##;
        let mut definition = Json::parse(text).unwrap().object().unwrap();
        tool(&mut definition);
        assert_eq!(Json::from(definition).text(), text);
    }
}
