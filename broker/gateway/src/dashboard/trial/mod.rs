//! Trying a tool of one's own server.

mod arguments;
mod result;
mod schema;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Extension;
use axum::body::Body;
use axum::extract::Path;
use axum::response::{IntoResponse, Response};
use broker_mcp::{Client, Json, Method, Nobody, Object, Request, Revision};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{StatusCode, header};
use maud::{Markup, PreEscaped, html};
use serde::Deserialize;
use tokio::task::JoinHandle;

use self::arguments::Arguments;
use self::schema::Property;
use super::browser::POLICY;
use super::field::Field;
use super::once::NeverStored;
use super::server_state::ServerView;
use super::tools::About;
use super::widgets::{hidden, output};
use super::{Member, Page};
use crate::auth::Principal;
use crate::ids::{HolderId, Target};
use crate::outbox::budget::{Charge, spent};
use crate::relay::Endpoint;
use crate::web::{Problem, with_query};

/// A proxy may end a response that is silent for 15 s.
const KEEP_ALIVE: Duration = Duration::from_secs(5);
/// Where the result goes in the page. Nobody else's text can have this, since it is escaped.
const RESULT_MARK: &str = "<!-- result -->";

#[derive(Default, Deserialize)]
#[serde(default)]
struct TrialForm {
    tool: String,
    /// In a query, `json` asks for one field of JSON in place of the form that the schema gives.
    r#as: String,
}

/// A tool, as far as its server lists it now.
struct Trial<'a> {
    member: &'a Member,
    view: ServerView,
    name: String,
    about: About,
    schema: Option<Json>,
    /// `None` if the schema names no properties, or is too large for a form.
    properties: Option<Vec<Property>>,
}

impl<'a> Trial<'a> {
    async fn of(member: &'a Member, id: i64, name: &str) -> Result<Self, Problem> {
        let view = ServerView::owned(member, id).await?;
        let tool = view.status().and_then(|status| status.tool(name));
        let definition = tool.and_then(|tool| Json::parse(tool.definition.as_str()));
        let schema = definition.and_then(|definition| definition.at(&["inputSchema"]));
        Ok(Self {
            member,
            name: name.into(),
            about: tool.map(About::of).unwrap_or_default(),
            properties: schema.as_ref().and_then(schema::properties),
            schema,
            view,
        })
    }

    fn path(&self) -> String {
        format!("{}/try", self.view.path())
    }

    fn json_field(&self, text: &str, error: Option<&str>) -> Markup {
        let field = Field {
            value: text,
            error,
            ..Field::new("arguments", "Arguments, as JSON", None)
        };
        html! {
            (field.textarea(6))
            @if self.properties.is_some() {
                a href=(with_query(&self.path(), &[("tool", &self.name)])) { "Use the form" }
            }
        }
    }

    fn form_fields(&self, properties: &[Property], arguments: &Arguments) -> Markup {
        html! {
            @if properties.is_empty() { p { "It takes no arguments." } }
            (arguments.fields(properties))
            a href=(with_query(&self.path(), &[("tool", &self.name), ("as", "json")])) { "Write JSON instead" }
        }
    }

    fn page(&self, fields: Markup, outcome: Markup) -> Markup {
        let form = html! {
            p.muted { (self.about.hints()) " " (self.about.description(2000)) }
            (hidden("tool", &self.name))
            (fields)
            @match &self.schema {
                Some(schema) => details { summary { "Input schema" } (output(&result::indented(schema))) },
                None => p.notice.warn { "The server doesn't list this tool now." },
            }
            button.primary { "Call" }
        };
        let form = self.member.form(&format!("{}#outcome", self.path()), form);
        let content = html! { section.card.padded { (form) } (outcome) };
        let back =
            html! { a.button href=(self.view.path()) { "Back to " (self.view.server.slug) } };
        self.member.page_markup("/", &self.name, back, content)
    }

    /// The fields as they were sent, and the arguments unless something in them is wrong.
    fn read(&self) -> Result<(Markup, Option<Json>), Problem> {
        if let Some(text) = &self.member.input.all("arguments").next() {
            let parsed = arguments::parse_object(text);
            let fields = self.json_field(text, parsed.as_ref().err().map(String::as_str));
            return Ok((fields, parsed.ok()));
        }
        if self.schema.is_none() {
            let why = "The server doesn't list this tool now, so it was not called.";
            return Err(Problem::invalid(why));
        }
        let properties = self.properties.as_deref().unwrap_or_default();
        let mut arguments = Arguments::sent(&self.member.input);
        let object = arguments.read(properties);
        Ok((self.form_fields(properties, &arguments), object))
    }

    /// Begins the call, in a task that goes on if the browser leaves. It ends with the result's markup.
    fn call(&self, arguments: Json) -> JoinHandle<Bytes> {
        let user = &self.member.user;
        let principal = Arc::new(Principal {
            user: user.id.clone(),
            user_name: user.name.clone(),
            holder: HolderId::of_dashboard(&user.id),
            label: "dashboard".into(),
            ..Principal::default()
        });
        let client = Client {
            id: principal.holder.to_string(),
            holder: principal.holder.to_string(),
            ..Client::own(Revision::LATEST_LEGACY)
        };
        let params = Object::new().with("name", self.name.as_str());
        let request = Request::new(
            Method::CallTool,
            params.with("arguments", arguments),
            client.into(),
        );
        let relay = self.member.dashboard.relay.clone();
        let endpoint = Endpoint::new(
            relay,
            principal,
            Target::Server(self.view.server.slug.clone()),
        );
        tokio::spawn(async move {
            let began = Instant::now();
            let outcome = endpoint.service().call(request, Arc::new(Nobody)).await;
            let markup = result::render(&outcome, began.elapsed()).into_string();
            let mut charge = endpoint.new_charge();
            if !charge.add_bytes(markup.len()) {
                let dropped = Err(spent("The tool has run, but its result was dropped"));
                return result::render(&dropped, began.elapsed())
                    .into_string()
                    .into();
            }
            Bytes::from_owner(ChargedMarkup {
                markup,
                _charge: charge,
            })
        })
    }
}

/// It counts against its user's budget until the browser has read it.
struct ChargedMarkup {
    markup: String,
    _charge: Charge,
}

impl AsRef<[u8]> for ChargedMarkup {
    fn as_ref(&self) -> &[u8] {
        self.markup.as_bytes()
    }
}

/// Sends the page up to its mark at once, then a line break now and then, and the rest with the result.
fn stream_page(page: &str, call: JoinHandle<Bytes>) -> Response {
    let (start, end) = page.split_once(RESULT_MARK).expect("the page has the mark");
    let piece = |text: &str| stream::iter([Bytes::from(text.to_owned())]);
    let result = stream::unfold(Some(call), async |call| {
        let mut call = call?;
        Some(match tokio::time::timeout(KEEP_ALIVE, &mut call).await {
            Ok(result) => (result.unwrap_or_default(), None),
            Err(_) => (Bytes::from_static(b"\n"), Some(call)),
        })
    });
    let pieces = piece(start).chain(result).chain(piece(end));
    // A result's pictures and sounds are in the page itself.
    let policy = POLICY.replace("img-src 'self'", "img-src 'self' data:; media-src data:");
    let headers = [
        (
            header::CONTENT_TYPE.as_str(),
            "text/html; charset=utf-8".into(),
        ),
        (
            header::CONTENT_SECURITY_POLICY.as_str(),
            format!("{policy}; form-action 'self'"),
        ),
        ("x-accel-buffering", "no".into()),
    ];
    let body = Body::from_stream(pieces.map(Ok::<_, Infallible>));
    (headers, Extension(NeverStored), body).into_response()
}

/// Arguments never come from the query, or a link could fill in a harmful call for one click to run.
pub async fn form(member: Member, Path(id): Path<i64>) -> Page {
    let query: TrialForm = member.input.parse()?;
    let trial = Trial::of(&member, id, &query.tool).await?;
    let fields = match &trial.properties {
        Some(properties) if query.r#as != "json" => {
            trial.form_fields(properties, &Arguments::default())
        }
        _ => trial.json_field("{}", None),
    };
    Ok(trial.page(fields, html! {}).into_response())
}

pub async fn run(member: Member, Path(id): Path<i64>) -> Page {
    let form: TrialForm = member.input.parse()?;
    let trial = Trial::of(&member, id, &form.tool).await?;
    let (fields, arguments) = trial.read()?;
    let Some(arguments) = arguments else {
        return Ok((StatusCode::BAD_REQUEST, trial.page(fields, html! {})).into_response());
    };
    let outcome = html! {
        section.card #outcome {
            h2 { "Result" }
            p.padded.waiting role="status" { "Waiting for the tool to answer…" }
            (PreEscaped(RESULT_MARK))
        }
    };
    let page = trial.page(fields, outcome).into_string();
    Ok(stream_page(&page, trial.call(arguments)))
}
