//! Listing, setting and unsetting the values that a device stores for a server. Only its owner may.

use std::time::Duration;

use axum::extract::Path;
use axum::response::IntoResponse;
use broker_schema::{ValuesEdit, ValuesOutcome};
use broker_text::name::{apparent_placeholders, is_variable_name};
use broker_text::{Secret, head, withheld};
use http::StatusCode;
use maud::{Markup, html};
use serde::Deserialize;
use tokio::time::timeout;

use super::browser::redirect;
use super::field::{Field, error_text};
use super::server_state::{ServerView, Source};
use super::widgets::{Tone, badge, card, copyable, hidden};
use super::{Member, Page, server};
use crate::devices::{DeviceKey, ValuesReply};

/// How long a page waits for the device to list the names.
const LIST_LIMIT: Duration = Duration::from_secs(3);
/// How long a form waits for the device to confirm an edit. The page with its error then waits for
/// [`LIST_LIMIT`] too, and the two together must stay under the 15 s of silence that a proxy may allow.
const EDIT_LIMIT: Duration = Duration::from_secs(10);
/// A device may list any number of names.
const MOST_SHOWN: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default)]
struct ValueForm {
    name: String,
    value: Secret,
}

/// A value that was not set or unset, and why.
pub struct Refused {
    name: String,
    why: String,
}

async fn ask_device(
    member: &Member,
    view: &ServerView,
    edit: ValuesEdit,
) -> Result<ValuesReply, broker_mcp::Error> {
    let key = DeviceKey::new(&view.server.user, &view.server.device);
    let devices = &member.dashboard.devices;
    devices.edit_values(&key, &view.server.name, edit).await
}

/// `None` if the device is offline, or slow to answer.
async fn list(member: &Member, view: &ServerView) -> Option<ValuesReply> {
    let listing = ask_device(member, view, ValuesEdit::default());
    timeout(LIST_LIMIT, listing).await.ok()?.ok()
}

fn without_braces(name: &str) -> &str {
    let inner = name.strip_prefix('{').and_then(|it| it.strip_suffix('}'));
    inner.unwrap_or(name)
}

/// What the owner runs to let the backend send `key`.
fn command_to_allow(view: &ServerView, key: &str) -> String {
    let name = &view.server.name;
    match view.source {
        Source::CommandLine => format!("broker up YOUR_OPTIONS --allow-value {key} -- COMMAND"),
        _ if view.awaits_its_owner() => {
            format!("broker ctl server approve {name} --allow-value {key}")
        }
        _ => format!("broker ctl server grant {name} --allow-value {key}"),
    }
}

/// A name that the rule admits, or that has a value.
fn row(
    member: &Member,
    view: &ServerView,
    name: &str,
    listing: &ValuesOutcome,
    error: Option<&str>,
) -> Markup {
    let is_set = listing.names.iter().any(|set| set == name);
    let is_admitted = listing.admitted.iter().any(|admitted| admitted == name);
    let path = format!("{}/values", view.path());
    let error_id = format!("value-{name}-error");
    html! {
        li.value data-key=(name) {
            div.grow {
                code.name { (name) }
                @if is_set { (badge(Tone::Good, "Set")) } @else { (badge(Tone::Idle, "Not set")) }
                @if !is_admitted { div.muted { "The device's rule doesn't admit it. Unset it, or allow it there." } }
            }
            @if is_admitted {
                (member.form(&path, html! {
                    (hidden("name", name))
                    input type="password" name="value" autocomplete="new-password" placeholder="Value" required
                        aria-label={ "Value of " (name) } autofocus[error.is_some()]
                        aria-invalid=[error.map(|_| "true")] aria-describedby=[error.map(|_| &error_id)];
                    button aria-label={ "Send " (name) } { "Send" }
                }))
            }
            @if is_set {
                (member.form(&format!("{path}/unset"), html! {
                    (hidden("name", name))
                    button.danger aria-label={ "Unset " (name) }
                        data-confirm={ "Delete the value of " (name) " from the device?" } { "Unset" }
                }))
            }
            @if let Some(error) = error { (error_text(&error_id, error)) }
        }
    }
}

/// A placeholder of the command that is not among `names`, and so is likely to be wanted next.
fn unlisted_placeholder<'a>(view: &'a ServerView, names: &[&String]) -> Option<&'a str> {
    let args = view.server.args.iter();
    let mut keys = args.flat_map(|arg| apparent_placeholders(arg));
    keys.find(|key| {
        let braced = format!("{{{key}}}");
        !names.contains(&&braced) && !withheld::has_marker(&braced)
    })
}

fn listed(
    member: &Member,
    view: &ServerView,
    listing: &ValuesOutcome,
    refused: Option<&Refused>,
) -> Markup {
    let mut names = Vec::from_iter(listing.admitted.iter().chain(&listing.names));
    names.sort();
    names.dedup();
    names.truncate(MOST_SHOWN);
    let error_for = |name: &str| Some(refused.filter(|it| it.name == name)?.why.as_str());
    let other_error = refused.filter(|refused| !names.contains(&&refused.name));
    let refused_key = other_error.map(|refused| without_braces(&refused.name));
    let wanted = refused_key
        .filter(|key| is_variable_name(key))
        .or_else(|| unlisted_placeholder(view, &names));
    html! {
        ul.rows { @for name in &names { (row(member, view, name, listing, error_for(name))) } }
        div.padded {
            @if let Some(refused) = other_error { (error_text("value-error", &refused.why)) }
            p.muted {
                @if listing.admitted.is_empty() {
                    "The device takes no key or other value for this server from here. To allow one, "
                } @else {
                    "A value goes to the device, and isn't stored here. To allow another name, "
                }
                "run on " (view.server.device) ":"
            }
            (copyable(command_to_allow(view, wanted.unwrap_or("NAME"))))
        }
    }
}

/// For a daemon without the `values` extension, which takes any name.
fn unlisted(member: &Member, view: &ServerView, refused: Option<&Refused>) -> Markup {
    let name = Field {
        value: refused.map_or("", |refused| &refused.name),
        error: refused.map(|refused| refused.why.as_str()),
        hint: "A variable such as API_KEY, or a placeholder of the arguments such as {DIR}.",
        required: true,
        ..Field::new("name", "Name", None)
    };
    let value = Field {
        autocomplete: Some("new-password"),
        ..Field::new("value", "Value", None)
    };
    let form = html! {
        p.muted { "A value goes to the device, and isn't stored here. Its daemon can't list or unset values." }
        (name.input("text")) (value.input("password")) button { "Send" }
    };
    html! { div.padded.narrow { (member.form(&format!("{}/values", view.path()), form)) } }
}

pub async fn values_card(member: &Member, view: &ServerView, refused: Option<&Refused>) -> Markup {
    let content = match list(member, view).await {
        Some(ValuesReply::Answered(listing)) => listed(member, view, &listing, refused),
        Some(ValuesReply::Read | ValuesReply::Unsupported) => unlisted(member, view, refused),
        None => html! {
            div.padded data-unknown[view.device.is_some()] {
                @if let Some(refused) = refused { (error_text("value-error", &refused.why)) }
                p.muted { "Values can be listed and sent while the device is online and answers." }
            }
        },
    };
    card("Values", content)
}

/// Whether a value may be sent under `name`. A device takes any name for a server that awaits its
/// owner's approval, but that server can't then start, so the rule is asked first.
async fn check_name(member: &Member, view: &ServerView, name: &str) -> Result<(), String> {
    if !is_variable_name(without_braces(name)) {
        return Err(
            "Give a variable's name, such as API_KEY, or a placeholder, such as {DIR}.".into(),
        );
    }
    let device = &view.server.device;
    match ask_device(member, view, ValuesEdit::default()).await {
        Ok(ValuesReply::Answered(listing)) if !listing.admitted.iter().any(|it| it == name) => Err(
            format!("The rule on {device} doesn't admit {name}, so nothing was sent."),
        ),
        Ok(_) => Ok(()),
        Err(_) => Err(format!(
            "The device {device} is offline, so nothing was sent."
        )),
    }
}

/// Returns the notice that says how far the edit has got.
async fn send(
    member: &Member,
    view: &ServerView,
    edit: ValuesEdit,
) -> Result<&'static str, String> {
    let is_unset = edit.set.is_empty();
    match ask_device(member, view, edit).await {
        Ok(ValuesReply::Answered(outcome)) => match outcome.refusal {
            Some(why) => Err(format!(
                "The device refused it, and nothing was changed: {}",
                head(&why, 2000)
            )),
            None if is_unset => Ok("unset"),
            None => Ok("sent"),
        },
        Ok(ValuesReply::Read) => Ok("delivered"),
        Ok(ValuesReply::Unsupported) => Err(
            "This device's daemon can't unset a value. Remove the server and add it again.".into(),
        ),
        Err(error) => Err(error.to_string()),
    }
}

/// Waits for `sending`, and shows how it went.
async fn report(
    member: &Member,
    view: &ServerView,
    name: &str,
    sending: impl Future<Output = Result<&'static str, String>>,
) -> Page {
    let name = head(name, 256);
    let editor = &member.dashboard.editor;
    let record =
        |is_confirmed| editor.record_value_sent(&member.user.id, &view.server, name, is_confirmed);
    let outcome = match timeout(EDIT_LIMIT, sending).await {
        Ok(outcome) => outcome,
        Err(_) => {
            record(false).await?;
            Err("The device hasn't confirmed it, so the change may be late or lost.".into())
        }
    };
    match outcome {
        Ok(notice) => {
            record(true).await?;
            redirect(&format!("{}?done={notice}", view.path()))
        }
        Err(why) => {
            let refused = Refused {
                name: name.into(),
                why,
            };
            let page = server::page(member, view.server.id, Some(&refused)).await?;
            Ok((StatusCode::BAD_REQUEST, page).into_response())
        }
    }
}

pub async fn set(member: Member, Path(id): Path<i64>) -> Page {
    let view = ServerView::owned(&member, id).await?;
    let form: ValueForm = member.input.parse()?;
    let name = form.name.trim();
    let edit = ValuesEdit {
        set: [(name.into(), form.value)].into(),
        unset: Vec::new(),
    };
    let sending = async {
        check_name(&member, &view, name).await?;
        send(&member, &view, edit).await
    };
    report(&member, &view, name, sending).await
}

/// Any name is passed on, since another backend or an earlier release may have stored it.
pub async fn unset(member: Member, Path(id): Path<i64>) -> Page {
    let view = ServerView::owned(&member, id).await?;
    let ValueForm { name, .. } = member.input.parse()?;
    let edit = ValuesEdit {
        unset: vec![name.clone()],
        ..ValuesEdit::default()
    };
    report(&member, &view, &name, send(&member, &view, edit)).await
}
