//! What a tool is, and the checks that every call passes before the tool's own code runs.

use anyhow::{Context, Result, anyhow, bail, ensure};
use glob::Pattern;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::Host;
use crate::call::Call;
use crate::output::{DEFAULT_ROWS, Output, Style};

type Arguments = Map<String, Value>;

pub struct Tool {
    pub name: &'static str,
    pub about: &'static str,
    pub effect: Effect,
    pub shared: &'static [Shared],
    pub schema: fn() -> Value,
    pub run: fn(&Call, Arguments) -> Result<Output>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Reads,
    /// Works only inside a `--write` folder.
    WritesFiles,
    /// This and the rest need `--allow`.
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
pub enum Shared {
    Format,
    Human,
    Privileged,
    Paged,
}

/// Makes a [`Tool`] of a function, whose second parameter's type gives the schema.
macro_rules! tool {
    ($name:literal, $run:path, $effect:expr, [$($shared:ident),*], $about:literal) => {
        $crate::tool::Tool {
            name: $name,
            about: $about,
            effect: $effect,
            shared: &[$($crate::tool::Shared::$shared),*],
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
    pub fn matches(&self, globs: &[Pattern]) -> bool {
        globs.iter().any(|glob| glob.matches(self.name))
    }

    pub fn needs_allow(&self) -> bool {
        !matches!(self.effect, Effect::Reads | Effect::WritesFiles)
    }

    /// Whether this call would do more than read.
    pub fn acts(&self, arguments: &Arguments) -> bool {
        match self.effect {
            Effect::Reads => false,
            Effect::ChangesWith(name) => arguments.contains_key(name),
            _ => true,
        }
    }

    pub fn call(&self, mut call: Call, mut arguments: Arguments) -> Result<Output> {
        let mut shared = vec!["output_format", "human_readable", "privileged"];
        if self.shared.contains(&Shared::Paged) {
            shared.extend(["offset", "limit"]);
        }
        let style: Style = parse(
            shared
                .iter()
                .filter_map(|&name| arguments.remove_entry(name))
                .collect(),
        )?;
        ensure!(
            !style.privileged,
            "privileged: true is refused: broker's tools never have root's rights. Call again without it"
        );
        if let Some(flag) = self
            .missing_flag(call.host)
            .filter(|_| self.acts(&arguments))
        {
            bail!("refused: this needs `broker stdio` to be started with {flag}");
        }
        call.style = style;
        (self.run)(&call, arguments)
    }

    fn missing_flag(&self, host: &Host) -> Option<String> {
        if self.effect == Effect::WritesFiles {
            return host.reach.is_read_only().then(|| "--write DIR".into());
        }
        (self.needs_allow() && !self.matches(&host.allow)).then(|| format!("--allow {}", self.name))
    }

    pub fn listing(&self, host: &Host) -> Value {
        let mut schema = (self.schema)();
        for (name, property) in self.shared.iter().flat_map(Shared::properties) {
            schema["properties"][name] = property;
        }
        let description = match (self.missing_flag(host), self.effect) {
            (None, _) => self.about.into(),
            (Some(flag), Effect::ChangesWith(name)) => {
                format!(
                    "{} `{name}` is refused here: the server was started without {flag}.",
                    self.about
                )
            }
            (Some(flag), _) => format!(
                "{} Refused here: the server was started without {flag}.",
                self.about
            ),
        };
        let harmless = matches!(self.effect, Effect::Reads | Effect::Probes);
        json!({
            "name": self.name,
            "description": description,
            "inputSchema": schema,
            "annotations": {
                "readOnlyHint": harmless,
                "destructiveHint": !harmless,
                "idempotentHint": harmless,
                "openWorldHint": matches!(self.effect, Effect::Probes | Effect::Sends),
            },
        })
    }
}

impl Shared {
    fn properties(&self) -> Vec<(&'static str, Value)> {
        let of = |kind: &str, about: &str| json!({"type": kind, "description": about});
        match self {
            Self::Format => vec![(
                "output_format",
                json!({"type": "string", "enum": ["text", "json", "yaml", "table", "wide"], "description": "Default: text"}),
            )],
            Self::Human => {
                vec![(
                    "human_readable",
                    of("boolean", "Show sizes like 4.0K rather than in bytes"),
                )]
            }
            Self::Privileged => vec![(
                "privileged",
                of("boolean", "Leave unset: true is always refused"),
            )],
            Self::Paged => vec![
                ("offset", of("integer", "Rows to skip")),
                (
                    "limit",
                    of(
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
        .map_err(|error| {
            // serde quotes a string of the wrong type, which may be a secret, and errors are logged.
            let text = error.to_string();
            match (text.find("string \""), text.rfind("\", expected")) {
                (Some(start), Some(end)) if start < end => {
                    anyhow!("{}string{}", &text[..start], &text[end + 1..])
                }
                _ => anyhow!(text),
            }
        })
        .context("bad arguments")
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
