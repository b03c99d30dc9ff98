//! OAuth clients and static tokens.

use axum::extract::Path;
use maud::{Markup, html};
use serde::Deserialize;
use url::Url;

use super::browser::redirect;
use super::widgets::{Tone, badge, card, copyable, danger, dotted, empty, live, relative};
use super::{Member, Page, reach};
use crate::ids::HolderId;
use crate::oauth::destination;
use crate::store::{NewToken, now};
use crate::web::Problem;

#[derive(Default, Deserialize)]
#[serde(default)]
struct TokenForm {
    label: String,
    days: String,
}

fn revoke_button(member: &Member, id: &str, name: &str) -> Markup {
    member.form(
        &format!("/clients/{id}/revoke"),
        danger("Revoke", &format!("Cut {name} off at once?")),
    )
}

pub async fn show(member: Member) -> Page {
    let grants = member.dashboard.store.grants(&member.user.id).await?;
    let mut tokens = member.dashboard.store.tokens(&member.user.id).await?;
    tokens.retain(|token| token.device.is_none());
    let connected = html! {
        @if grants.is_empty() {
            (empty("No client has signed in yet", html! {
                p {
                    "Add this URL to Claude, ChatGPT or another MCP client. "
                    "It sends you here to sign in and choose servers."
                }
                (copyable(format!("{}/mcp", member.visit.origin)))
            }))
        }
        ul.rows {
            @for grant in &grants {
                @let since = format!("connected {}", relative(grant.created_at));
                @let redirect = Url::parse(&grant.redirect_uri).ok();
                li {
                    div.grow {
                        span.name { (grant.client_name) }
                        span.muted { (redirect.as_ref().map(destination).unwrap_or_default()) }
                        div.muted { (dotted(&[&grant.limits.to_string(), &since])) }
                    }
                    (revoke_button(&member, &grant.id, &grant.client_name))
                }
            }
        }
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
        ul.rows {
            @for token in &tokens {
                @let ends = token.expires_at.filter(|&at| at > now());
                @let ends = ends.map(|at| format!("expires {}", relative(at)));
                @let made = format!("made {}", relative(token.created_at));
                li {
                    div.grow {
                        span.name { (token.label) }
                        div.muted {
                            (dotted(&[&token.limits.to_string(), &made, ends.as_deref().unwrap_or("")]))
                        }
                    }
                    @if token.expires_at.is_some() && ends.is_none() { (badge(Tone::Idle, "Expired")) }
                    (revoke_button(&member, &token.id, &token.label))
                }
            }
        }
    };
    let content = live(
        "clients",
        html! { (card("Connected clients", connected)) (card("Tokens", static_tokens)) },
    );
    Ok(member.page(
        "/clients",
        "Clients",
        html! { a.button href="/clients/token" { "New token" } },
        content,
    ))
}

pub async fn token_form(member: Member) -> Page {
    let form = html! {
        label {
            "Label" small { "What the audit trail calls it." }
            input name="label" placeholder="Editor" required;
        }
        label { "Expires"
            select name="days" {
                option value="1" { "In a day" }
                option value="30" { "In 30 days" }
                option value="90" selected { "In 90 days" }
                option value="365" { "In a year" }
                option value="" { "Never" }
            }
        }
        (reach::chooser(&member.dashboard.store.servers(&member.user.id, None).await?))
        button.primary { "Create token" }
    };
    let content =
        html! { section.card { div.padded.narrow { (member.form("/clients/token", form)) } } };
    Ok(member.page("/clients", "New token", html! {}, content))
}

pub async fn create_token(member: Member) -> Page {
    let form: TokenForm = member.input.parse()?;
    let label = if form.label.is_empty() {
        "token"
    } else {
        &form.label
    };
    let days = match form.days.parse::<u16>() {
        Ok(days) => Some(days),
        Err(_) if form.days.is_empty() => None,
        Err(_) => {
            return Err(Problem::invalid(
                "Give the token's life as a number of days.",
            ));
        }
    };
    let new = NewToken {
        limits: reach::chosen(&member)?,
        expires_at: days.map(|days| now() + i64::from(days) * 86_400),
        ..NewToken::new(&member.user.id, label)
    };
    let token = member
        .dashboard
        .editor
        .create_token(member.actor(), new)
        .await?;
    let content = html! {
        section.card.padded {
            p.notice.warn { "Copy it now. Only its hash is kept, so it can't be shown again." }
            div #token { (copyable(token.expose())) }
            p.muted {
                "Send it to " code { (member.visit.origin) "/mcp" } " as "
                code { "Authorization: Bearer TOKEN" } "."
            }
        }
    };
    Ok(member.page(
        "/clients",
        "Your new token",
        html! { a.button href="/clients" { "Done" } },
        content,
    ))
}

pub async fn revoke(member: Member, Path(id): Path<HolderId>) -> Page {
    member.dashboard.editor.revoke(member.actor(), &id).await?;
    redirect("/clients")
}
