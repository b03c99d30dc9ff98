//! What only a device's owner may do: add a server, send it values, and call its tools.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use axum::extract::Path;
use broker_policy::text::head;
use maud::{Markup, html};
use serde_json::Value;

use super::browser::missing;
use super::widgets::{badge, card, duration, hidden};
use super::{Member, Page, devices, server};
use crate::auth::Principal;
use crate::problem::Problem;
use crate::relay;
use crate::store::{NewServer, StoredServer};

/// In characters.
const LONGEST_SHOWN: usize = 100_000;

async fn owned(member: &Member, id: i64) -> Result<StoredServer, Problem> {
    member.app.store.server(id).await?.filter(|server| server.user == member.user.id).ok_or_else(missing)
}

pub async fn add_form(member: Member) -> Page {
    let devices = member.app.store.devices(&member.user.id).await?;
    let form = html! {
        p.muted {
            "The device starts it only if its own policy allows that, "
            "so you will be shown a command to run there. "
            code { "broker ctl server add" } " on the device does both at once."
        }
        label {
            "Device"
            select name="device" { @for device in &devices { option value=(device.id) { (device.id) } } }
        }
        label { "Name" small { "Letters, digits and hyphens." }
            input name="name" pattern="[A-Za-z0-9\\-]{1,64}" placeholder="files" autocapitalize="none"
                required;
        }
        label { "Program" input name="command" placeholder="npx" autocapitalize="none" required; }
        label { "Arguments"
            small {
                "One on each line. For a secret, "
                "write a placeholder such as {TOKEN} and send its value later."
            }
            textarea name="args" rows="4" spellcheck="false" {}
        }
        button.primary { "Add server" }
    };
    let content = html! {
        section.card {
            @if devices.is_empty() { (devices::first_steps(&member)) }
            @else { div.padded.narrow { (member.form("/servers/new", form)) } }
        }
    };
    Ok(member.page("/", "Add a server", html! {}, content))
}

pub async fn add(member: Member) -> Page {
    let (store, user, fields) = (&member.app.store, &member.user, &member.fields);
    let (device, name) = (fields.get("device"), fields.get("name").trim());
    if store.devices(&user.id).await?.iter().all(|own| own.id != device) {
        return Err(missing());
    }
    if store.servers(&user.id, Some(device)).await?.iter().any(|server| server.name == name) {
        return Err(Problem::invalid(format!("{device} has a server named {name} already.")));
    }
    let args = fields.get("args").lines().map(str::trim).filter(|line| !line.is_empty());
    let new = NewServer {
        user: &user.id,
        device,
        name,
        display_name: None,
        command: fields.get("command").trim(),
        args: &args.map(String::from).collect::<Vec<_>>(),
        working_dir: None,
        approved: user.admin || member.app.options.auto_approve,
    };
    let server = store.put_server(new).await?;
    member
        .done(member.change("server.add", user).on_server(&server), &format!("/servers/{}", server.id))
        .await
}

pub fn value_form(member: &Member, server: &StoredServer) -> Markup {
    let form = html! {
        p.muted {
            "Set a variable, or fill a " code { "{PLACEHOLDER}" }
            " in the arguments. The value goes to the device and "
            "isn't stored here. The device's policy must list the name."
        }
        div.inline {
            label { "Name" input name="name" placeholder="API_KEY" autocomplete="off" required; }
            label { "Value" input type="password" name="value" autocomplete="new-password"; }
            button { "Send" }
        }
    };
    card(
        "Send a value",
        html! { div.padded { (member.form(&format!("/servers/{}/values", server.id), form)) } },
    )
}

pub async fn send_value(member: Member, Path(id): Path<i64>) -> Page {
    let (server, name) = (owned(&member, id).await?, member.fields.get("name").trim());
    let placeholder = name.strip_prefix('{').and_then(|name| name.strip_suffix('}'));
    let bare = placeholder.unwrap_or(name);
    if bare.is_empty() || !bare.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)) {
        return Err(Problem::invalid(
            "Give a variable's name, such as API_KEY, or a placeholder, such as {DIR}.",
        ));
    }
    let (one, none) = (BTreeMap::from([(name.into(), member.fields.get("value").into())]), BTreeMap::new());
    let (env, templated) = if placeholder.is_some() { (none, one) } else { (one, none) };
    crate::devices::send_values(&member.app, &server.user, &server.device, &server.name, env, templated)
        .await
        .map_err(|why| Problem::invalid(format!("Nothing was sent: {why}.")))?;
    let change = member.change("server.value", &member.user).on_server(&server).named(name);
    member.done(change, &format!("/servers/{id}?done=sent")).await
}

/// Arguments to start from: each required one, with an empty value of its type.
fn skeleton(schema: &Value) -> Value {
    let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let blank = |name: &str| match schema["properties"][name]["type"].as_str() {
        Some("number" | "integer") => 0.into(),
        Some("boolean") => false.into(),
        Some("array") => Value::Array(Vec::new()),
        Some("object") => Value::Object(Default::default()),
        _ => "".into(),
    };
    Value::Object(required.map(|name| (name.into(), blank(name))).collect())
}

async fn tool_page(member: &Member, server: &StoredServer, outcome: Markup) -> Page {
    let name = member.fields.get("tool");
    let device = crate::devices::status(&member.app, &server.user, &server.device).await.unwrap_or_default();
    let tool = device.get(&server.name).and_then(|status| status.tools.iter().find(|tool| tool.name == name));
    let definition: Value =
        tool.and_then(|tool| serde_json::from_str(&tool.definition).ok()).unwrap_or_default();
    let schema = &definition["inputSchema"];
    // Never from the query, or a link could fill in a harmful call for one click to run.
    let typed = member.fields.given("arguments").filter(|_| !outcome.0.is_empty());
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

pub async fn try_form(member: Member, Path(id): Path<i64>) -> Page {
    tool_page(&member, &owned(&member, id).await?, html! {}).await
}

pub async fn try_tool(member: Member, Path(id): Path<i64>) -> Page {
    let (server, fields) = (owned(&member, id).await?, &member.fields);
    let principal = Arc::new(Principal {
        user: member.user.id.clone(),
        user_name: member.user.name.clone(),
        holder: format!("dashboard-{}", member.user.id),
        label: "dashboard".into(),
        ..Principal::default()
    });
    let (arguments, began) = (fields.given("arguments").unwrap_or("{}"), Instant::now());
    let (failed, text) =
        match relay::call_tool(&member.app, principal, &server.slug, fields.get("tool"), arguments).await {
            Ok(json) => readable(&json),
            Err(why) => (true, why),
        };
    let shown = head(&text, LONGEST_SHOWN);
    let outcome = html! {
        div.padded {
            p {
                @if failed { (badge("bad", "Failed")) } @else { (badge("good", "Done")) }
                span.muted { " in " (duration(began.elapsed().as_micros() as i64)) }
                @if shown.len() < text.len() { span.muted { ". Only the start is shown." } }
            }
            pre #result { (shown) }
        }
    };
    tool_page(&member, &server, card("Result", outcome)).await
}

/// Whether a result reports a failure, and its text if it is nothing but text, else its JSON as it came.
fn readable(json: &str) -> (bool, String) {
    let result: Value = serde_json::from_str(json).unwrap_or_default();
    let blocks = result["content"].as_array().filter(|blocks| !blocks.is_empty());
    let texts: Option<Vec<_>> =
        blocks.and_then(|blocks| blocks.iter().map(|block| block["text"].as_str()).collect());
    (result["isError"] == true, texts.map_or_else(|| json.into(), |texts| texts.join("\n\n")))
}
