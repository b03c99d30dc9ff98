//! What a tool is, and the checks that every call passes before the tool's own code runs.

use std::cell::LazyCell;

use anyhow::{Context, Result, anyhow, bail, ensure};
use broker_text::host_tools::{FORMER_NAME_KEY, other_spelling};
use glob::Pattern;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::call::Call;
use crate::output::{DEFAULT_ROWS, Output, Style};
use crate::settings::Settings;

type Arguments = Map<String, Value>;

/// One tool. The `tool!` macro makes it.
pub struct Tool {
    pub name: &'static str,
    pub description: &'static str,
    pub effect: Effect,
    pub shared: &'static [SharedArgument],
    /// Makes the JSON schema of the tool's own arguments.
    pub schema: fn() -> Value,
    pub run: fn(&Call, Arguments) -> Result<Output>,
}

/// What a tool does to the machine. It decides which flag the tool needs, and its annotations.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Reads,
    /// Works only inside a `--write` folder.
    WritesFiles,
    /// Changes more than files. This and the variants below need `--allow`.
    Changes,
    /// Reads, unless this argument is given.
    ChangesWith(&'static str),
    /// Sends packets that change nothing.
    Probes,
    /// Sends requests that may change something elsewhere.
    Sends,
}

/// Arguments that many tools take, and that are handled here.
#[derive(PartialEq)]
pub enum SharedArgument {
    /// `output_format`
    Format,
    /// `human_readable`
    Human,
    /// `privileged`, which mcpd's clients send. `true` is always refused.
    Privileged,
    /// `offset` and `limit`
    Paged,
}

/// Makes a [`Tool`] of a function, whose second parameter's type gives the schema.
macro_rules! tool {
    ($name:literal, $run:path, $effect:expr, [$($shared:ident),*], $description:literal) => {
        $crate::tool::Tool {
            name: $name,
            description: $description,
            effect: $effect,
            shared: &[$($crate::tool::SharedArgument::$shared),*],
            schema: || $crate::tool::schema_of($run),
            run: |call, arguments| $run(call, $crate::tool::parse(arguments)?),
        }
    };
}
pub(crate) use tool;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NoArguments {}

impl Tool {
    /// Its name in mcpd, as `files/read`. Calls, flags and `daemon.yaml` may use either.
    pub fn former_name(&self) -> String {
        other_spelling(self.name).expect("every tool is in a known family")
    }

    pub fn matches(&self, globs: &[Pattern]) -> bool {
        let matches = |glob: &Pattern| glob.matches(self.name) || glob.matches(&self.former_name());
        globs.iter().any(matches)
    }

    /// Turns a string into the number or flag that it spells, where the schema asks for one. Models
    /// often quote those.
    pub fn unquote(&self, arguments: &mut Arguments) {
        let spelled = |value: &Value| {
            let parsed: Value = serde_json::from_str(&value.as_str()?.to_lowercase()).ok()?;
            (parsed.is_number() || parsed.is_boolean()).then_some(parsed)
        };
        // The schema is made only if it is needed.
        let schema = LazyCell::new(|| self.input_schema());
        for (name, value) in arguments {
            let Some(parsed) = spelled(value) else {
                continue;
            };
            let kind = schema["properties"][name]["type"].as_str();
            // Every tool takes these two, whether or not it lists them.
            let is_shared_flag = name == "human_readable" || name == "privileged";
            if is_shared_flag || matches!(kind, Some("integer" | "number" | "boolean")) {
                *value = parsed;
            }
        }
    }

    fn input_schema(&self) -> Value {
        let mut schema = (self.schema)();
        for (name, property) in self.shared.iter().flat_map(SharedArgument::properties) {
            schema["properties"][name] = property;
        }
        schema
    }

    pub fn needs_allow(&self) -> bool {
        !matches!(self.effect, Effect::Reads | Effect::WritesFiles)
    }

    /// Whether this call would do more than read.
    pub fn has_effect(&self, arguments: &Arguments) -> bool {
        match self.effect {
            Effect::Reads => false,
            Effect::ChangesWith(name) => arguments.contains_key(name),
            _ => true,
        }
    }

    /// Takes the shared arguments out, checks that the flags allow the call, and runs the tool.
    pub fn call(&self, mut call: Call, mut arguments: Arguments) -> Result<Output> {
        let mut shared = vec!["output_format", "human_readable", "privileged"];
        if self.shared.contains(&SharedArgument::Paged) {
            shared.extend(["offset", "limit"]);
        }
        let shared = shared
            .iter()
            .filter_map(|&name| arguments.remove_entry(name));
        let style: Style = parse(shared.collect())?;
        ensure!(
            !style.privileged,
            "privileged: true is refused: broker's tools never have root's rights. Call again without it"
        );
        if self.has_effect(&arguments)
            && let Some(flag) = self.missing_flag(call.settings)
        {
            bail!("refused: this needs `broker stdio` to be started with {flag}");
        }
        call.style = style;
        (self.run)(&call, arguments)
    }

    /// The flag that this tool needs and the server was started without.
    fn missing_flag(&self, settings: &Settings) -> Option<String> {
        if self.effect == Effect::WritesFiles {
            return settings.files.is_read_only().then(|| "--write DIR".into());
        }
        (self.needs_allow() && !self.matches(&settings.allow))
            .then(|| format!("--allow {}", self.name))
    }

    /// The tool's entry in `tools/list`.
    pub fn listing(&self, settings: &Settings) -> Value {
        let description = match (self.missing_flag(settings), self.effect) {
            (None, _) => self.description.into(),
            (Some(flag), Effect::ChangesWith(name)) => {
                format!(
                    "{} `{name}` is refused here: the server was started without {flag}.",
                    self.description
                )
            }
            (Some(flag), _) => format!(
                "{} Refused here: the server was started without {flag}.",
                self.description
            ),
        };
        let is_read_only = matches!(self.effect, Effect::Reads | Effect::Probes);
        json!({
            "name": self.name,
            "description": description,
            "inputSchema": self.input_schema(),
            "_meta": {FORMER_NAME_KEY: self.former_name()},
            "annotations": {
                "readOnlyHint": is_read_only,
                "destructiveHint": !is_read_only,
                "idempotentHint": is_read_only,
                "openWorldHint": matches!(self.effect, Effect::Probes | Effect::Sends),
            },
        })
    }
}

impl SharedArgument {
    /// The members that this adds to a tool's input schema.
    fn properties(&self) -> Vec<(&'static str, Value)> {
        let property =
            |kind: &str, description: &str| json!({"type": kind, "description": description});
        match self {
            Self::Format => vec![(
                "output_format",
                json!({"type": "string", "enum": ["text", "json", "yaml", "table", "wide"], "description": "Default: text"}),
            )],
            Self::Human => {
                vec![(
                    "human_readable",
                    property("boolean", "Show sizes like 4.0K rather than in bytes"),
                )]
            }
            Self::Privileged => vec![(
                "privileged",
                property("boolean", "Leave unset: true is always refused"),
            )],
            Self::Paged => vec![
                ("offset", property("integer", "Rows to skip")),
                (
                    "limit",
                    property(
                        "integer",
                        &format!("Most rows to return. Default: {DEFAULT_ROWS}"),
                    ),
                ),
            ],
        }
    }
}

pub fn parse<A: DeserializeOwned>(arguments: Arguments) -> Result<A> {
    serde_path_to_error::deserialize(Value::Object(arguments))
        .map_err(|error| anyhow!(without_quoted_string(error.to_string())))
        .context("bad arguments")
}

/// serde's message quotes a string of the wrong type. That may be a secret, and errors are logged.
fn without_quoted_string(message: String) -> String {
    match (message.find("string \""), message.rfind("\", expected")) {
        (Some(start), Some(end)) if start < end => {
            format!("{}string{}", &message[..start], &message[end + 1..])
        }
        _ => message,
    }
}

/// The schema of `run`'s arguments, in the plain subset that every model's API accepts.
pub fn schema_of<A: JsonSchema>(_run: fn(&Call, A) -> Result<Output>) -> Value {
    let settings = SchemaSettings::default().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<A>();
    schema.remove("title");
    let properties = schema
        .ensure_object()
        .entry("properties")
        .or_insert(json!({}));
    for property in properties
        .as_object_mut()
        .into_iter()
        .flat_map(Map::values_mut)
        .filter_map(Value::as_object_mut)
    {
        property.retain(|key, value| key != "format" && !value.is_null());
        // An optional argument is left out rather than null.
        if let Some(Value::Array(kinds)) = property.get("type") {
            property["type"] = kinds[0].clone();
        }
        if let Some(Value::Array(choices)) = property.get_mut("enum") {
            choices.retain(|choice| !choice.is_null());
        }
    }
    schema.to_value()
}
