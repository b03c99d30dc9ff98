//! OAuth's authorization endpoint. It always asks, and never redirects without a click.

use axum::response::{IntoResponse, Redirect, Response};
use http::{StatusCode, header};
use maud::{Markup, html};

use super::browser::POLICY;
use super::clients::Credential;
use super::field::show_again;
use super::reach::{Choice, Chooser};
use super::widgets::{hidden, sentence};
use super::{Member, Page};
use crate::ids::HolderId;
use crate::oauth::{Authorization, AuthorizationRequest, destination};
use crate::store::Grant;
use crate::web::{Problem, with_query};

/// A client's request, and what the user can answer.
struct Consent<'a> {
    member: &'a Member,
    query: &'a AuthorizationRequest,
    request: Authorization<'a>,
    /// What the user has granted this client before, newest first.
    earlier: Vec<Grant>,
    chooser: Chooser,
}

impl<'a> Consent<'a> {
    async fn read(member: &'a Member, query: &'a AuthorizationRequest) -> Result<Self, Problem> {
        let dashboard = &member.dashboard;
        let origin = &member.visit.origin;
        let request = Authorization::read(&dashboard.oauth, &member.user, origin, query).await?;
        let mut earlier = dashboard.store.grants(&member.user.id).await?;
        earlier.retain(|grant| request.follows(grant));
        let limits = earlier.first().map(|grant| &grant.limits);
        let chooser = Chooser::new(member, limits, request.server()).await?;
        Ok(Self {
            member,
            query,
            request,
            earlier,
            chooser,
        })
    }

    fn check(&self) -> Result<(), Problem> {
        self.request.audience()?;
        match self.request.server() {
            Some(slug) if !self.chooser.has_server(slug) => {
                let why = format!(
                    "This account has no server named {slug}. Check the URL in the client."
                );
                Err(Problem::bad("invalid_target", why))
            }
            _ => Ok(()),
        }
    }

    fn switch_account(&self) -> Markup {
        let here = with_query("/oauth/authorize", &self.query.fields());
        self.member.form(
            "/logout",
            html! {
                (hidden("next", &here))
                p.muted {
                    "Signed in as " strong { (self.member.user.name) } ". "
                    button.link { "Use another account" }
                }
            },
        )
    }

    /// Anyone can register any address, so going there at once would make this an open redirect.
    fn refusal_page(&self, problem: &Problem) -> Response {
        let content = html! {
            p.notice.bad role="alert" { (sentence(&problem.text)) }
            a.button href=(self.request.refuse(problem)) { "Return to " (destination(&self.request.redirect)) }
            (self.switch_account())
        };
        let page = self.member.dialog("The client's request is wrong", content);
        (StatusCode::BAD_REQUEST, page).into_response()
    }

    async fn page(
        &self,
        choice: &Choice,
        replaced: &[HolderId],
        problem: Option<&Problem>,
    ) -> Page {
        let request = &self.request;
        let form = html! {
            p {
                strong { bdi { (request.client_name) } } " asks to use your MCP servers as "
                strong { (self.member.user.name) } "."
            }
            dl {
                dt { "Returns to" }
                dd {
                    strong #redirect-host { (destination(&request.redirect)) }
                    @if request.redirect.scheme() != "https" { span.muted { " (a program on this computer)" } }
                }
                dt { "Named by" }
                dd { (request.publisher.as_deref().unwrap_or("Itself, unverified")) }
            }
            (self.chooser.render(choice, problem))
            @if !self.earlier.is_empty() {
                fieldset {
                    legend { "You have allowed it before" }
                    @for grant in &self.earlier {
                        label.check {
                            input type="checkbox" name="replace" value=(grant.id) checked[replaced.contains(&grant.id)];
                            span { "End that connection " span.muted { (Credential::from(grant).history) } }
                        }
                    }
                    small { "Untick one that it still uses, as on another computer." }
                }
            }
            p.notice.warn {
                "Allow this only if you have just asked that client to connect. "
                "It can then call these tools as you."
            }
            @for (name, value) in self.query.fields() { (hidden(name, value)) }
            // Enter presses a form's first button.
            div.choices {
                button.primary name="decision" value="allow" { "Allow" }
                button name="decision" value="deny" { "Deny" }
            }
        };
        let content =
            html! { (self.member.form("/oauth/authorize", form)) (self.switch_account()) };
        // Without form-action, which browsers also apply to the client's own redirects after ours.
        let page = self.member.dialog("Connect a client", content);
        Ok(([(header::CONTENT_SECURITY_POLICY, POLICY)], page).into_response())
    }
}

pub async fn ask(member: Member) -> Page {
    let query = member.input.parse()?;
    let consent = Consent::read(&member, &query).await?;
    if let Err(problem) = consent.check() {
        return Ok(consent.refusal_page(&problem));
    }
    let all_earlier = Vec::from_iter(consent.earlier.iter().map(|grant| grant.id.clone()));
    consent
        .page(&consent.chooser.initial, &all_earlier, None)
        .await
}

pub async fn answer(member: Member) -> Page {
    let query = member.input.parse()?;
    let consent = Consent::read(&member, &query).await?;
    let request = &consent.request;
    if !member
        .input
        .all("decision")
        .any(|decision| decision == "allow")
    {
        let editor = &member.dashboard.editor;
        editor
            .deny_consent(&member.user.id, &request.client_name)
            .await?;
        let denial = Problem::bad("access_denied", "The user denied the request.");
        return Ok(Redirect::to(request.refuse(&denial).as_str()).into_response());
    }
    if let Err(problem) = consent.check() {
        return Ok(consent.refusal_page(&problem));
    }
    let choice = Choice::sent(&member.input);
    let mut replaced = Vec::from_iter(member.input.all("replace").map(HolderId::from));
    replaced.retain(|id| consent.earlier.iter().any(|grant| grant.id == *id));
    match consent.chooser.limits(&choice) {
        Ok(limits) => {
            let oauth = &member.dashboard.oauth;
            let url = request
                .allow(oauth, &member.user, limits, &replaced)
                .await?;
            Ok(Redirect::to(url.as_str()).into_response())
        }
        Err(problem) => {
            show_again(&problem, consent.page(&choice, &replaced, Some(&problem))).await
        }
    }
}
