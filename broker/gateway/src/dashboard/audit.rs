//! Searching and exporting the audit trail. Members see what concerns them, and admins all of it.

use axum::body::Body;
use axum::response::IntoResponse;
use http::header;
use maud::{Markup, html};
use serde::Deserialize;

use super::audit_search::Search;
use super::field::show_again;
use super::widgets::{Tone, badge, dotted, duration, empty, grouped, utc};
use super::{Member, Page, chart};
use crate::store::{AuditEntry, Filter, First, Store, StoreError, Totals};

const PAGE: usize = 50;

/// Where a page is within a search: it ends at `until`, or begins just `after`. Both are Unix microseconds.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Place {
    until: String,
    after: String,
}

/// One page of entries, newest first, with the places of its neighbours.
struct Found {
    entries: Vec<AuditEntry>,
    newer_after: Option<i64>,
    older_until: Option<i64>,
}

async fn find(store: &Store, filter: &Filter, place: &Place) -> Result<Found, StoreError> {
    if let Ok(after) = place.after.parse::<i64>() {
        let later = Filter {
            since: filter.since.max(after.saturating_add(1)),
            ..filter.clone()
        };
        let mut entries = store.search_audit(&later, First::Oldest, PAGE + 1).await?;
        // With no more than a page left, the first page is shown, whole.
        if entries.len() > PAGE {
            entries.truncate(PAGE);
            entries.reverse();
            return Ok(Found {
                newer_after: Some(entries[0].timing.at),
                older_until: Some(after),
                entries,
            });
        }
    }
    let until = place.until.parse::<i64>().ok();
    let earlier = Filter {
        until: until.into_iter().chain(filter.until).min(),
        ..filter.clone()
    };
    let mut entries = store
        .search_audit(&earlier, First::Newest, PAGE + 1)
        .await?;
    let older_until = entries.get(PAGE).map(|next| next.timing.at);
    entries.truncate(PAGE);
    Ok(Found {
        entries,
        newer_after: until,
        older_until,
    })
}

fn row(AuditEntry { subject, timing }: &AuditEntry) -> Markup {
    let call = subject.kind == "call";
    let client = if subject.client == subject.token {
        ""
    } else {
        &subject.client
    };
    let owner = Some(&subject.owner).filter(|owner| !owner.is_empty() && **owner != subject.user);
    let (owner, place) = match owner {
        Some(owner) if call => (String::new(), format!("shared by {owner}")),
        Some(owner) => (format!("for {owner}"), subject.device.clone()),
        None => (String::new(), subject.device.clone()),
    };
    let (what, detail) = match &*subject.name {
        name if call && !name.is_empty() => (name, &*subject.action),
        name => (&*subject.action, name),
    };
    html! {
        tr {
            td.when { (utc(timing.time())) }
            td.who { (subject.user) div.muted { (dotted(&[&subject.token, client, &owner])) } }
            td.what {
                code { (what) }
                div.muted { (detail) @if timing.count > 1 { ", " (grouped(timing.count)) " times" } }
            }
            td.where { (subject.server) (subject.limits) div.muted { (place) } }
            td.outcome {
                @let tone = if subject.failed() { Tone::Bad } else { Tone::Good };
                @if call || subject.failed() { (badge(tone, &subject.outcome.replace('_', " "))) }
                @else { (badge(Tone::Idle, "change")) }
            }
            td.took { @if call { (duration(timing.mean_micros())) } }
        }
    }
}

fn table(entries: &[AuditEntry]) -> Markup {
    html! {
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
                    tbody { @for entry in entries { (row(entry)) } }
                }
            }
        }
    }
}

fn tiles(totals: &Totals) -> Markup {
    html! {
        div.tiles.three #totals {
            (chart::tile("Calls found", &grouped(totals.calls)))
            (chart::tile("Errors among them", &grouped(totals.failed_calls)))
            (chart::tile("Changes found", &grouped(totals.changes)))
        }
    }
}

pub async fn show(member: Member) -> Page {
    let search: Search = member.input.parse()?;
    let filter = match search.filter(&member) {
        Ok(filter) => filter,
        Err(problem) => {
            let form = search.form(&member, Some(&problem)).await?;
            let page = async { Ok(member.page("/audit", "Audit trail", html! {}, form)) };
            return show_again(&problem, page).await;
        }
    };
    let store = &member.dashboard.store;
    let place = member.input.parse()?;
    let (found, totals, hours) = tokio::try_join!(
        find(store, &filter, &place),
        store.audit_totals(&filter),
        store.audit_hours(&filter)
    )?;
    let neighbours = [
        ("Newer", "after", found.newer_after),
        ("Older", "until", found.older_until),
    ];
    let content = html! {
        (search.form(&member, None).await?)
        (tiles(&totals))
        // They are of the last 24 hours, whatever days were asked for.
        @if !search.has_days() { (chart::charts(&hours)) }
        (table(&found.entries))
        div.actions.paging {
            @for (name, field, time) in neighbours {
                @if let Some(time) = time {
                    a.button href=(search.link("/audit", &[(field, &time.to_string())])) { (name) }
                }
            }
        }
    };
    let export = html! { a.button href=(search.link("/audit/export", &[])) { "Export" } };
    Ok(member.page("/audit", "Audit trail", export, content))
}

pub async fn export(member: Member) -> Page {
    let filter = member.input.parse::<Search>()?.filter(&member)?;
    let lines = Body::from_stream(member.dashboard.store.export_audit(filter));
    let file = (
        header::CONTENT_DISPOSITION,
        "attachment; filename=audit.jsonl",
    );
    Ok(([(header::CONTENT_TYPE, "application/jsonl"), file], lines).into_response())
}
