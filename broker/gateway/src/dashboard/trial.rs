//! Trying a tool of one's own server.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::Path;
use broker_mcp::{Client, Json, Method, Nobody, Object, Request, Revision};
use broker_text::head;
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::Value;

use super::server_forms::owned;
use super::widgets::{Tone, badge, card, duration, hidden};
use super::{Member, Page, server};
use crate::auth::Principal;
use crate::devices::DeviceKey;
use crate::ids::Target;
use crate::relay::Endpoint;
use crate::store::StoredServer;

/// In characters.
const LONGEST_SHOWN: usize = 100_000;

#[derive(Default, Deserialize)]
#[serde(default)]
struct TrialForm {
    tool: String,
    arguments: String,
}

/// Arguments to start from: each required one, with an empty value of its type.
fn skeleton(schema: &Value) -> Value {
    let required = schema["required"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str);
    let blank = |name: &str| match schema["properties"][name]["type"].as_str() {
        Some("number" | "integer") => 0.into(),
        Some("boolean") => false.into(),
        Some("array") => Value::Array(Vec::new()),
        Some("object") => Value::Object(Default::default()),
        _ => "".into(),
    };
    Value::Object(required.map(|name| (name.into(), blank(name))).collect())
}

async fn tool_page(
    member: &Member,
    server: &StoredServer,
    form: &TrialForm,
    outcome: Markup,
) -> Page {
    let name = form.tool.as_str();
    let device = member
        .dashboard
        .devices
        .status(&DeviceKey::new(&server.user, &server.device))
        .await
        .unwrap_or_default();
    let tool = device
        .get(&server.name)
        .and_then(|status| status.tool(name));
    let definition: Value = tool
        .and_then(|tool| serde_json::from_str(&tool.definition).ok())
        .unwrap_or_default();
    let schema = &definition["inputSchema"];
    // Never from the query, or a link could fill in a harmful call for one click to run.
    let typed = Some(&form.arguments).filter(|typed| !typed.is_empty() && !outcome.0.is_empty());
    let form = html! {
        p.muted { (server::description(&definition)) }
        (hidden("tool", name))
        label { "Arguments, as JSON"
            textarea name="arguments" rows="6" spellcheck="false" {
                (typed.map_or_else(|| format!("{:#}", skeleton(schema)), String::from))
            }
        }
        details { summary { "Input schema" } pre { (head(&format!("{schema:#}"), LONGEST_SHOWN)) } }
        button.primary { "Call" }
    };
    let form = member.form(&format!("/servers/{}/try", server.id), form);
    let content = html! { section.card.padded { (form) } (outcome) };
    let back = html! { a.button href={ "/servers/" (server.id) } { "Back to " (server.slug) } };
    Ok(member.page("/", name, back, content))
}

pub async fn form(member: Member, Path(id): Path<i64>) -> Page {
    let server = owned(&member, id).await?;
    tool_page(&member, &server, &member.input.parse()?, html! {}).await
}

pub async fn run(member: Member, Path(id): Path<i64>) -> Page {
    let server = owned(&member, id).await?;
    let form = member.input.parse()?;
    let began = Instant::now();
    let (failed, text) = match call(&member, &server, &form).await {
        Ok(json) => readable(&json),
        Err(why) => (true, why),
    };
    let shown = head(&text, LONGEST_SHOWN);
    let outcome = html! {
        div.padded {
            p {
                @if failed { (badge(Tone::Bad, "Failed")) } @else { (badge(Tone::Good, "Done")) }
                span.muted { " in " (duration(began.elapsed().as_micros() as i64)) }
                @if shown.len() < text.len() { span.muted { ". Only the start is shown." } }
            }
            pre #result { (shown) }
        }
    };
    tool_page(&member, &server, &form, card("Result", outcome)).await
}

/// The result as JSON, or the error's message.
async fn call(member: &Member, server: &StoredServer, form: &TrialForm) -> Result<String, String> {
    let typed = if form.arguments.is_empty() {
        "{}"
    } else {
        &form.arguments
    };
    let arguments = Json::parse(typed).filter(Json::is_object);
    let params = Object::new().with("name", form.tool.as_str()).with(
        "arguments",
        arguments.ok_or("The arguments must be a JSON object")?,
    );
    let principal = Arc::new(Principal {
        user: member.user.id.clone(),
        user_name: member.user.name.clone(),
        holder: format!("dashboard-{}", member.user.id).into(),
        label: "dashboard".into(),
        ..Principal::default()
    });
    let client = Client {
        id: broker_mcp::nonce(),
        ..Client::own(Revision::LATEST_LEGACY)
    };
    let relay = member.dashboard.relay.clone();
    let endpoint = Endpoint::new(relay, principal, Target::Server(server.slug.clone()));
    let result = endpoint
        .service()
        .call(
            Request::new(Method::CallTool, params, client.into()),
            Arc::new(Nobody),
        )
        .await;
    Ok(Json::from(result.map_err(|error| error.to_string())?)
        .text()
        .into())
}

/// Whether a result reports a failure, and its text if it is nothing but text, else its JSON as it
/// came.
fn readable(json: &str) -> (bool, String) {
    let result: Value = serde_json::from_str(json).unwrap_or_default();
    let blocks = result["content"]
        .as_array()
        .filter(|blocks| !blocks.is_empty());
    let texts: Option<Vec<_>> =
        blocks.and_then(|blocks| blocks.iter().map(|block| block["text"].as_str()).collect());
    (
        result["isError"] == true,
        texts.map_or_else(|| json.into(), |texts| texts.join("\n\n")),
    )
}
