//! Searching and exporting the audit trail. Members see what concerns them, and admins all of it.

use axum::body::Body;
use axum::response::IntoResponse;
use http::header;
use maud::{Markup, html};
use serde::Deserialize;

use super::widgets::{Tone, badge, dotted, duration, empty, grouped};
use super::{Member, Page, chart};
use crate::store::{AuditEntry, Filter, Show};
use crate::web::Problem;
use crate::web::with_query;

const PAGE: usize = 50;
const SHOWS: [(&str, &str, Show); 4] = [
    ("", "Everything", Show::Everything),
    ("calls", "Calls", Show::Calls),
    ("errors", "Errors", Show::Failures),
    ("changes", "Changes", Show::Changes),
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Search {
    q: String,
    show: String,
    until: String,
}

fn filter(member: &Member, search: &Search) -> Result<Filter, Problem> {
    let words = &search.q;
    if words.split_whitespace().count() > Filter::WORDS || words.len() > 1000 {
        return Err(Problem::invalid(format!(
            "Search for at most {} words.",
            Filter::WORDS
        )));
    }
    let show = SHOWS.iter().find(|(key, ..)| *key == search.show);
    Ok(Filter {
        owner: (!member.user.admin).then(|| member.user.id.clone()),
        show: show.map(|&(.., show)| show).unwrap_or_default(),
        words: words.into(),
    })
}

fn row(AuditEntry { subject, timing }: &AuditEntry) -> Markup {
    let time = humantime::format_rfc3339_seconds(timing.time()).to_string();
    let call = subject.kind == "call";
    let client = if subject.client == subject.token {
        ""
    } else {
        &subject.client
    };
    let owner = Some(&subject.owner).filter(|owner| !owner.is_empty() && **owner != subject.user);
    let owner = owner
        .map(|owner| format!("for {owner}"))
        .unwrap_or_default();
    let (what, detail) = match &*subject.name {
        name if call && !name.is_empty() => (name, &*subject.action),
        name => (&*subject.action, name),
    };
    html! {
        tr {
            td.when { time datetime=(time) { (time.replace('T', " ").replace('Z', " UTC")) } }
            td.who { (subject.user) div.muted { (dotted(&[&subject.token, client, &owner])) } }
            td.what {
                code { (what) }
                div.muted { (detail) @if timing.count > 1 { ", " (grouped(timing.count)) " times" } }
            }
            td.where { (subject.server) (subject.limits) div.muted { (subject.device) } }
            td.outcome {
                @let tone = if subject.failed() { Tone::Bad } else { Tone::Good };
                @if call || subject.failed() { (badge(tone, &subject.outcome.replace('_', " "))) }
                @else { (badge(Tone::Idle, "change")) }
            }
            td.took { @if call { (duration(timing.mean_micros())) } }
        }
    }
}

pub async fn show(member: Member) -> Page {
    let search: Search = member.input.parse()?;
    let store = &member.dashboard.store;
    let filter = filter(&member, &search)?;
    let words = search.q.as_str();
    let show = search.show.as_str();
    let until = search.until.parse().unwrap_or(i64::MAX);
    let (entries, hours) = tokio::try_join!(
        store.search_audit(&filter, until, PAGE + 1),
        store.audit_hours(&filter)
    )?;
    let content = html! {
        form.search action="/audit" role="search" {
            input type="search" name="q" value=(words) placeholder="User, client, device, server or tool"
                aria-label="Search";
            select name="show" aria-label="Show" {
                @for (key, name, _) in SHOWS { option value=(key) selected[key == show] { (name) } }
            }
            button.primary { "Search" }
        }
        (chart::charts(&hours))
        section.card {
            @if entries.is_empty() {
                (empty("Nothing found", html! {
                    p {
                        "Every call and every change shows here within a second. "
                        "Try fewer words, or call a tool from a " a href="/" { "server's page" } "."
                    }
                }))
            } @else {
                table.audit {
                    thead {
                        tr {
                            th { "Time" } th { "Who" } th { "What" } th { "Server" } th { "Outcome" }
                            th.took { "Took" }
                        }
                    }
                    tbody { @for entry in entries.iter().take(PAGE) { (row(entry)) } }
                }
            }
        }
        @if let Some(next) = entries.get(PAGE) {
            @let until = next.timing.at.to_string();
            a.button href=(with_query("/audit", &[("q", words), ("show", show), ("until", &until)])) {
                "Older"
            }
        }
    };
    let export = html! { a.button href=(with_query("/audit/export", &[("q", words), ("show", show)])) { "Export" } };
    Ok(member.page("/audit", "Audit trail", export, content))
}

pub async fn export(member: Member) -> Page {
    let filter = filter(&member, &member.input.parse()?)?;
    let lines = Body::from_stream(member.dashboard.store.export_audit(filter, 0));
    let file = (
        header::CONTENT_DISPOSITION,
        "attachment; filename=audit.jsonl",
    );
    Ok(([(header::CONTENT_TYPE, "application/jsonl"), file], lines).into_response())
}
