//! OAuth's authorization endpoint. It always asks, and never redirects without a click.

use axum::response::{IntoResponse, Redirect};
use http::{StatusCode, header};
use maud::html;
use serde::Deserialize;

use super::browser::POLICY;
use super::widgets::hidden;
use super::{Member, Page, reach};
use crate::limits::Limits;
use crate::oauth::{Authorization, AuthorizationRequest, destination};
use crate::web::Problem;

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConsentForm {
    decision: String,
}

async fn check<'a>(
    member: &'a Member,
    query: &'a AuthorizationRequest,
) -> Result<Authorization<'a>, Problem> {
    Authorization::read(
        &member.dashboard.oauth,
        &member.user,
        &member.visit.origin,
        query,
    )
    .await
}

pub async fn ask(member: Member) -> Page {
    let query = member.input.parse()?;
    let request = check(&member, &query).await?;
    let host = destination(&request.redirect);
    if let Err(problem) = request.audience() {
        // Anyone can register any address, so going there at once would make this an open redirect.
        let content = html! {
            p.notice.bad role="alert" { (problem.text) }
            a.button href=(request.refuse(&problem)) { "Return to " (host) }
        };
        return Ok((
            StatusCode::BAD_REQUEST,
            member.dialog("The client's request is wrong", content),
        )
            .into_response());
    }
    let servers = member
        .dashboard
        .store
        .servers(&member.user.id, None)
        .await?;
    let form = html! {
        p {
            strong { bdi { (request.client_name) } } " asks to use your MCP servers as "
            strong { (member.user.name) } "."
        }
        dl {
            dt { "Returns to" }
            dd {
                strong #redirect-host { (host) }
                @if request.redirect.scheme() != "https" { span.muted { " (a program on this computer)" } }
            }
            dt { "Named by" }
            dd { (request.publisher.as_deref().unwrap_or("Itself, unverified")) }
        }
        @match request.server() {
            Some(slug) => p { "It asks for one server: " strong { (slug) } "." },
            None => (reach::chooser(&servers)),
        }
        p.notice.warn {
            "Allow this only if you have just asked that client to connect. "
            "It can then call these tools as you."
        }
        @for (name, value) in query.fields() { (hidden(name, value)) }
        div.choices {
            button name="decision" value="deny" { "Deny" }
            button.primary name="decision" value="allow" { "Allow" }
        }
    };
    // Without form-action, which browsers also apply to the client's own redirects after ours.
    let page = member.dialog("Connect a client", member.form("/oauth/authorize", form));
    Ok(([(header::CONTENT_SECURITY_POLICY, POLICY)], page).into_response())
}

pub async fn answer(member: Member) -> Page {
    let query = member.input.parse()?;
    let request = check(&member, &query).await?;
    let form: ConsentForm = member.input.parse()?;
    let url = match (form.decision.as_str(), request.server()) {
        ("allow", Some(slug)) => {
            request
                .allow(
                    &member.dashboard.oauth,
                    &member.user,
                    Limits(Some([(slug.into(), None)].into())),
                )
                .await?
        }
        ("allow", None) => {
            request
                .allow(
                    &member.dashboard.oauth,
                    &member.user,
                    reach::chosen(&member)?,
                )
                .await?
        }
        _ => {
            let editor = &member.dashboard.editor;
            editor
                .deny_consent(&member.user.id, &request.client_name)
                .await?;
            request.refuse(&Problem::bad(
                "access_denied",
                "The user denied the request.",
            ))
        }
    };
    Ok(Redirect::to(url.as_str()).into_response())
}
