//! Making a static token.

use broker_text::Secret;
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use super::field::{Field, show_again};
use super::reach::{Choice, Chooser};
use super::widgets::{card, copyable, form_card};
use super::{Member, Page};
use crate::store::{NewToken, now};
use crate::web::Problem;

const LIVES: [(&str, &str); 5] = [
    ("1", "In a day"),
    ("30", "In 30 days"),
    ("90", "In 90 days"),
    ("365", "In a year"),
    ("", "Never"),
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct TokenForm {
    label: String,
    days: String,
}

async fn form_page(
    member: &Member,
    form: &TokenForm,
    chooser: Markup,
    problem: Option<&Problem>,
) -> Page {
    let label = Field {
        value: &form.label,
        hint: "What the audit trail calls it.",
        placeholder: Some("Editor"),
        required: true,
        ..Field::new("label", "Label", problem)
    };
    let days = Field {
        value: &form.days,
        ..Field::new("days", "Expires", problem)
    };
    let fields = html! {
        (label.input("text")) (days.select(LIVES)) (chooser) button.primary { "Create token" }
    };
    let content = form_card(member.form("/clients/token", fields));
    Ok(member.page("/clients", "New token", html! {}, content))
}

pub async fn form(member: Member) -> Page {
    let chooser = Chooser::new(&member, None, None).await?;
    let form = TokenForm {
        days: "90".into(),
        ..TokenForm::default()
    };
    form_page(&member, &form, chooser.render(&chooser.initial, None), None).await
}

fn settings(url: &str, token: &Secret) -> Markup {
    let bearer = format!("Bearer {}", token.expose());
    let headers = json!({"Authorization": bearer});
    let claude = format!(
        "claude mcp add --transport http broker {url} --header \"Authorization: {bearer}\""
    );
    let cursor = json!({"mcpServers": {"broker": {"url": url, "headers": headers}}});
    let vs_code = json!({"servers": {"broker": {"type": "http", "url": url, "headers": headers}}});
    html! {
        div.padded {
            h3 { "Claude Code" }
            div #claude-code { (copyable(claude)) }
            h3 { "Cursor, in " code { "~/.cursor/mcp.json" } }
            div #cursor { (copyable(cursor.to_string())) }
            h3 { "VS Code, in the file that " code { "MCP: Open User Configuration" } " opens" }
            div #vs-code { (copyable(vs_code.to_string())) }
            p.muted {
                "Any other client sends it to " code { (url) } " as " code { "Authorization: Bearer TOKEN" } "."
            }
        }
    }
}

async fn try_create(
    member: &Member,
    form: &TokenForm,
    chooser: &Chooser,
    choice: &Choice,
) -> Result<Secret, Problem> {
    let label = match form.label.trim() {
        "" => "token",
        label => label,
    };
    let days = match form.days.parse::<u16>() {
        Ok(days) => Some(days),
        Err(_) if form.days.is_empty() => None,
        Err(_) => {
            let why = "Give the token's life as a number of days.";
            return Err(Problem::invalid(why).in_field("days"));
        }
    };
    let new = NewToken {
        limits: chooser.limits(choice)?,
        expires_at: days.map(|days| now() + i64::from(days) * 86_400),
        ..NewToken::new(&member.user.id, label)
    };
    Ok(member
        .dashboard
        .editor
        .create_token(member.actor(), new)
        .await?)
}

pub async fn create(member: Member) -> Page {
    let form: TokenForm = member.input.parse()?;
    let chooser = Chooser::new(&member, None, None).await?;
    let choice = Choice::sent(&member.input);
    let token = match try_create(&member, &form, &chooser, &choice).await {
        Ok(token) => token,
        Err(problem) => {
            let chooser = chooser.render(&choice, Some(&problem));
            return show_again(&problem, form_page(&member, &form, chooser, Some(&problem))).await;
        }
    };
    let content = html! {
        section.card.padded {
            p.notice.warn { "Copy it now. Once you leave this page, it can't be shown again." }
            div #token { (copyable(token.expose())) }
        }
        (card("Settings to paste", settings(&format!("{}/mcp", member.visit.origin), &token)))
    };
    let done = html! { a.button href="/clients" { "Done" } };
    Ok(member.page("/clients", "Your new token", done, content))
}
