//! OAuth clients and static tokens: listing them, changing what they may use, and revoking them.

use axum::extract::Path;
use maud::{Markup, html};
use url::Url;

use super::browser::redirect;
use super::field::show_again;
use super::reach::{Choice, Chooser};
use super::widgets::{Tone, badge, card, dotted, empty, endpoint, form_card, relative};
use super::{Member, Page};
use crate::ids::HolderId;
use crate::limits::Limits;
use crate::oauth::destination;
use crate::store::{Grant, ListedToken, User, now};
use crate::web::Problem;
use crate::web::endpoints::slug;

/// A grant or a static token.
pub struct Credential {
    id: HolderId,
    name: String,
    /// Where an OAuth client was sent its code.
    host: String,
    limits: Limits,
    /// The one server at whose endpoint it is good, if it is bound to one.
    server: Option<String>,
    /// When it began, was last used and ends.
    pub history: String,
    /// Why it can't be used now.
    idle: Option<&'static str>,
}

fn last_use(used_at: Option<i64>) -> String {
    used_at.map_or("no use recorded".into(), |at| {
        format!("last used {}", relative(at))
    })
}

impl From<&Grant> for Credential {
    fn from(grant: &Grant) -> Self {
        let began = relative(grant.created_at);
        let redirect = Url::parse(&grant.redirect_uri).ok();
        Self {
            id: grant.id.clone(),
            name: grant.client_name.clone(),
            host: redirect.as_ref().map(destination).unwrap_or_default(),
            limits: grant.limits.clone(),
            server: slug(&grant.audience).map(String::from),
            history: if grant.is_connected() {
                dotted(&[&format!("connected {began}"), &last_use(grant.used_at)])
            } else {
                format!("allowed {began}")
            },
            idle: (!grant.is_connected()).then_some("Hasn't finished signing in"),
        }
    }
}

impl From<&ListedToken> for Credential {
    fn from(token: &ListedToken) -> Self {
        let made = format!("made {}", relative(token.created_at));
        let ends = token.expires_at.filter(|&at| at > now());
        let expires = ends.map(|at| format!("expires {}", relative(at)));
        Self {
            id: token.id.clone(),
            name: token.label.clone(),
            host: String::new(),
            limits: token.limits.clone(),
            server: None,
            history: dotted(&[
                &made,
                &last_use(token.used_at),
                &expires.unwrap_or_default(),
            ]),
            idle: (token.expires_at.is_some() && ends.is_none()).then_some("Expired"),
        }
    }
}

/// The user's grants, and their static tokens.
pub async fn credentials(member: &Member, owner: &User) -> Result<[Vec<Credential>; 2], Problem> {
    let grants = member.dashboard.store.grants(&owner.id).await?;
    let mut tokens = member.dashboard.store.tokens(&owner.id).await?;
    tokens.retain(|token| token.device.is_none());
    Ok([
        grants.iter().map(Credential::from).collect(),
        tokens.iter().map(Credential::from).collect(),
    ])
}

/// An admin can revoke another's, but not change what it may use.
pub fn rows(member: &Member, owner: &User, credentials: &[Credential]) -> Markup {
    html! {
        ul.rows {
            @for it in credentials {
                li data-key=(it.id) {
                    div.grow {
                        span.name { (it.name) } span.muted { (it.host) }
                        div { (it.limits.to_string()) }
                        div.muted { (it.history) }
                    }
                    @if let Some(why) = it.idle { (badge(Tone::Idle, why)) }
                    div.actions {
                        @if owner.id == member.user.id && it.idle.is_none() {
                            a.button href={ "/clients/" (it.id) } aria-label={ "Edit " (it.name) } { "Edit" }
                        }
                        (member.form(&format!("/clients/{}/revoke", it.id), html! {
                            button.danger aria-label={ "Revoke " (it.name) }
                                data-confirm={ "Cut " (it.name) " off at once?" } { "Revoke" }
                        }))
                    }
                }
            }
        }
    }
}

pub async fn show(member: Member) -> Page {
    let [grants, tokens] = credentials(&member, &member.user).await?;
    let connected = html! {
        @if grants.is_empty() {
            (empty("No client has signed in yet", html! {
                p {
                    "Add this URL to Claude, ChatGPT or another MCP client. "
                    "It sends you here to sign in and choose servers."
                }
                (endpoint(&member.visit.origin, "/mcp"))
            }))
        }
        (rows(&member, &member.user, &grants))
    };
    let static_tokens = html! {
        @if tokens.is_empty() {
            (empty("No tokens", html! {
                p {
                    "For a script, or a client that takes a header rather than a sign-in, "
                    a href="/clients/token" { "make a token" } "."
                }
            }))
        }
        (rows(&member, &member.user, &tokens))
    };
    let content = html! { (card("OAuth clients", connected)) (card("Tokens", static_tokens)) };
    let actions = html! { a.button href="/clients/token" { "New token" } };
    Ok(member.live_page("/clients", "Clients", actions, content))
}

/// One of the member's own, and what can be chosen for it.
async fn editable(member: &Member, id: &HolderId) -> Result<(Credential, Chooser), Problem> {
    let mut all = credentials(member, &member.user)
        .await?
        .into_iter()
        .flatten();
    let credential = all.find(|it| it.id == *id).ok_or_else(Problem::missing)?;
    let only = credential.server.as_deref();
    let chooser = Chooser::new(member, Some(&credential.limits), only).await?;
    Ok((credential, chooser))
}

async fn edit_page(member: &Member, credential: &Credential, chooser: Markup) -> Page {
    let fields = html! {
        p.muted { (dotted(&[&credential.host, &credential.history])) }
        (chooser)
        button.primary { "Save" }
    };
    let content = form_card(member.form(&format!("/clients/{}", credential.id), fields));
    let back = html! { a.button href="/clients" { "Cancel" } };
    Ok(member.page(
        "/clients",
        &format!("Edit {}", credential.name),
        back,
        content,
    ))
}

pub async fn edit_form(member: Member, Path(id): Path<HolderId>) -> Page {
    let (credential, chooser) = editable(&member, &id).await?;
    edit_page(&member, &credential, chooser.render(&chooser.initial, None)).await
}

pub async fn edit(member: Member, Path(id): Path<HolderId>) -> Page {
    let (credential, chooser) = editable(&member, &id).await?;
    let choice = Choice::sent(&member.input);
    match chooser.limits(&choice) {
        Ok(limits) => {
            let editor = &member.dashboard.editor;
            editor.set_limits(member.actor(), &id, &limits).await?;
            redirect("/clients?done=saved")
        }
        Err(problem) => {
            let chooser = chooser.render(&choice, Some(&problem));
            show_again(&problem, edit_page(&member, &credential, chooser)).await
        }
    }
}

pub async fn revoke(member: Member, Path(id): Path<HolderId>) -> Page {
    let owner = member.dashboard.editor.revoke(member.actor(), &id).await?;
    if owner.id == member.user.id {
        redirect("/clients")
    } else {
        redirect(&format!("/people/{}", owner.id))
    }
}
