//! The fields for a tool's arguments, and the JSON that their entries stand for.

use std::collections::BTreeMap;

use broker_mcp::{Json, Object};
use broker_text::head;
use maud::{Markup, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::schema::{Kind, Property, Scalar};
use crate::dashboard::field::Field;
use crate::dashboard::widgets::dotted;
use crate::web::FormData;

/// What has been entered and what is wrong with it, both by the field's name.
#[derive(Default)]
pub struct Arguments {
    entries: BTreeMap<String, String>,
    errors: BTreeMap<String, String>,
}

/// Where a property is among the arguments.
struct Place {
    /// Such as `arg.options.depth`. Names are encoded, so that it is also a valid id.
    field: String,
    /// Such as `options.depth`.
    path: String,
    /// Whether every object around it is required.
    is_always_sent: bool,
}

impl Place {
    fn top() -> Self {
        Self {
            field: "arg".into(),
            path: String::new(),
            is_always_sent: true,
        }
    }

    fn of(&self, property: &Property) -> Self {
        let encoded = utf8_percent_encode(&property.name, NON_ALPHANUMERIC);
        let separator = if self.path.is_empty() { "" } else { "." };
        Self {
            field: format!("{}.{encoded}", self.field),
            path: format!("{}{separator}{}", self.path, property.name),
            is_always_sent: self.is_always_sent && property.is_required,
        }
    }
}

/// The error says at which line and column.
fn parse_json(text: &str) -> Result<Json, String> {
    serde_json::from_str(text).map_err(|error| format!("is not JSON: {error}"))
}

pub fn parse_object(text: &str) -> Result<Json, String> {
    let text = if text.trim().is_empty() { "{}" } else { text };
    match parse_json(text) {
        Ok(json) if json.is_object() => Ok(json),
        Ok(_) => Err("The arguments must be a JSON object".into()),
        Err(why) => Err(format!("This {why}")),
    }
}

/// A string without its quotes, and anything else as JSON.
fn plain(value: &Json) -> String {
    value.as_str().unwrap_or_else(|| value.text()).into()
}

/// A number goes to the tool as it was typed, so that it loses no digits.
fn parse_scalar(text: &str, scalar: Scalar, schema: &Object) -> Result<Json, String> {
    let bound = |keyword| schema.get(keyword).and_then(Json::read::<f64>);
    if scalar == Scalar::Text {
        let length = text.chars().count() as f64;
        return match (bound("minLength"), bound("maxLength")) {
            (Some(least), _) if length < least => Err(format!("needs at least {least} characters")),
            (_, Some(most)) if length > most => Err(format!("takes at most {most} characters")),
            _ => Ok(text.into()),
        };
    }
    let json = Json::parse(text.trim());
    let number = json.as_ref().and_then(Json::read::<f64>);
    let (Some(json), Some(number)) = (json, number) else {
        return Err("must be a number".into());
    };
    match (bound("minimum"), bound("maximum")) {
        _ if scalar == Scalar::Integer && number.fract() != 0.0 => {
            Err("must be a whole number".into())
        }
        (Some(least), _) if number < least => Err(format!("must be at least {least}")),
        (_, Some(most)) if number > most => Err(format!("must be at most {most}")),
        _ => Ok(json),
    }
}

fn parse_lines(text: &str, scalar: Scalar) -> Result<Json, String> {
    let mut items = Vec::new();
    for (index, line) in text
        .lines()
        .enumerate()
        .filter(|(_, line)| !line.is_empty())
    {
        let item = parse_scalar(line, scalar, &Object::new());
        items.push(item.map_err(|why| format!("on line {} {why}", index + 1))?);
    }
    Ok(items.into())
}

impl Property {
    /// What its field holds at first: its default, if it has one.
    fn initial_entry(&self) -> String {
        let default = self.schema.get("default").filter(|it| it.text() != "null");
        match (default, &self.kind) {
            (None, _) => String::new(),
            (Some(default), Kind::Scalar(_)) => plain(default),
            (Some(default), Kind::Lines(_)) => {
                Vec::from_iter(default.items().iter().flatten().map(plain)).join("\n")
            }
            (Some(default), _) => default.text().into(),
        }
    }

    fn hint(&self) -> String {
        let form = match self.kind {
            Kind::Scalar(Scalar::Integer) => "a whole number",
            Kind::Scalar(Scalar::Number) => "a number",
            Kind::Lines(_) => "one on each line",
            Kind::Json => "as JSON",
            _ => "",
        };
        let description = self.schema.str("description").unwrap_or_default();
        let need = if self.is_required { "" } else { "optional" };
        dotted(&[head(&description, 500), form, need])
    }

    /// `None` leaves it out.
    fn parse(&self, text: &str) -> Result<Option<Json>, String> {
        let value = match &self.kind {
            _ if text.is_empty() && !self.is_required => return Ok(None),
            Kind::Lines(scalar) => parse_lines(text, *scalar)?,
            _ if text.is_empty() => return Err("needs a value".into()),
            Kind::Scalar(scalar) => parse_scalar(text, *scalar, &self.schema)?,
            Kind::Choice(choices) => {
                let chosen = choices.iter().find(|choice| choice.text() == text);
                chosen.ok_or("must be one of its choices")?.clone()
            }
            Kind::Object(_) | Kind::Json => parse_json(text)?,
        };
        Ok(Some(value))
    }
}

impl Arguments {
    pub fn sent(form: &FormData) -> Self {
        // A browser sends each line break as CRLF.
        let entries = form
            .pairs()
            .map(|(name, text)| (name.into(), text.replace("\r\n", "\n")));
        Self {
            entries: entries.collect(),
            errors: BTreeMap::new(),
        }
    }

    /// `None` if an entry is wrong. [`Self::fields`] then shows why.
    pub fn read(&mut self, properties: &[Property]) -> Option<Json> {
        let object = self.read_object(properties, &Place::top());
        self.errors.is_empty().then(|| object.into())
    }

    pub fn fields(&self, properties: &[Property]) -> Markup {
        html! { @for property in properties { (self.field(property, &Place::top().of(property))) } }
    }

    fn entry(&self, property: &Property, place: &Place) -> String {
        let entered = self.entries.get(&place.field).cloned();
        entered.unwrap_or_else(|| property.initial_entry())
    }

    fn is_untouched(&self, property: &Property, place: &Place) -> bool {
        match &property.kind {
            Kind::Object(inner) => inner.iter().all(|it| self.is_untouched(it, &place.of(it))),
            _ => self.entry(property, place) == property.initial_entry(),
        }
    }

    fn read_object(&mut self, properties: &[Property], around: &Place) -> Object {
        let mut object = Object::new();
        for property in properties {
            let place = around.of(property);
            let value = match &property.kind {
                Kind::Object(_) if !property.is_required && self.is_untouched(property, &place) => {
                    Ok(None)
                }
                Kind::Object(inner) => Ok(Some(self.read_object(inner, &place).into())),
                _ => property.parse(&self.entry(property, &place)),
            };
            match value {
                Ok(Some(value)) => object.set(property.name.clone(), value),
                Ok(None) => {}
                Err(why) => {
                    self.errors
                        .insert(place.field, format!("`{}` {why}", place.path));
                }
            }
        }
        object
    }

    fn field(&self, property: &Property, place: &Place) -> Markup {
        let field = Field {
            hint: &property.hint(),
            value: &self.entry(property, place),
            required: place.is_always_sent && !matches!(property.kind, Kind::Lines(_)),
            error: self.errors.get(&place.field).map(String::as_str),
            ..Field::new(&place.field, &property.name, None)
        };
        match &property.kind {
            Kind::Scalar(Scalar::Text) => field.textarea(1),
            Kind::Scalar(_) => field.input("text"),
            Kind::Lines(_) | Kind::Json => field.textarea(3),
            Kind::Choice(choices) => {
                let options = choices
                    .iter()
                    .map(|choice| (choice.text().into(), plain(choice)));
                field.select(std::iter::once((String::new(), "–".into())).chain(options))
            }
            Kind::Object(inner) => html! {
                fieldset.nested {
                    legend { (property.name) " " small { (field.hint) } }
                    @for property in inner { (self.field(property, &place.of(property))) }
                }
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dashboard::trial::schema::properties;

    const SCHEMA: &str = r##"{
        "properties": {
            "id": {"type": "integer", "minimum": 1},
            "mode": {"$ref": "#/$defs/Mode", "default": "fast"},
            "tags": {"anyOf": [{"type": "array", "items": {"type": "number"}}, {"type": "null"}]},
            "tree": {"$ref": "#/$defs/Tree"},
            "any": {}
        },
        "required": ["id"],
        "$defs": {
            "Mode": {"enum": ["fast", 7]},
            "Tree": {
                "properties": {"name": {"type": "string"}, "deep": {"default": true, "type": "boolean"},
                               "next": {"$ref": "#/$defs/Tree"}},
                "required": ["name"]
            }
        }
    }"##;

    fn read(entries: &[(&str, &str)]) -> Result<String, Vec<String>> {
        let properties = properties(&Json::parse(SCHEMA).unwrap()).unwrap();
        let mut arguments = Arguments::default();
        for (name, text) in entries {
            arguments
                .entries
                .insert(format!("arg.{name}"), (*text).into());
        }
        match arguments.read(&properties) {
            Some(json) => Ok(json.text().into()),
            None => Err(arguments.errors.into_values().collect()),
        }
    }

    #[test]
    fn what_is_optional_and_untouched_is_left_out_and_a_number_keeps_its_digits() {
        let sent = read(&[("id", "12345678901234567890123")]);
        assert_eq!(
            sent.unwrap(),
            r#"{"id":12345678901234567890123,"mode":"fast"}"#
        );
        let sent = read(&[
            ("id", "1"),
            ("mode", "7"),
            ("tags", "1\n\n2.5"),
            ("tree.name", "a"),
        ]);
        let expected = r#"{"id":1,"mode":7,"tags":[1,2.5],"tree":{"name":"a","deep":true}}"#;
        assert_eq!(sent.unwrap(), expected);
    }

    #[test]
    fn each_error_says_where_it_is() {
        let entries = [
            ("id", "0"),
            ("tags", "1\nx"),
            ("tree.deep", "false"),
            ("any", "[1,]"),
        ];
        let errors = read(&entries).unwrap_err();
        assert!(
            errors[0].starts_with("`any` is not JSON") && errors[0].ends_with("line 1 column 4")
        );
        let expected = [
            "`id` must be at least 1",
            "`tags` on line 2 must be a number",
            "`tree.name` needs a value",
        ];
        assert_eq!(errors[1..], expected);
    }

    #[test]
    fn a_schema_that_only_refers_to_itself_ends() {
        let schema = Json::parse(r##"{"properties": {"a": {"$ref": "#/properties/a"}}}"##).unwrap();
        assert!(matches!(properties(&schema).unwrap()[0].kind, Kind::Json));
    }
}
