//! The form that searches the audit trail.

use std::time::UNIX_EPOCH;

use maud::{Markup, html};
use serde::Deserialize;

use super::Member;
use super::field::Field;
use crate::metrics::Outcome;
use crate::store::{DAY, Filter, Show};
use crate::web::{Problem, with_query};

const SHOWS: [(&str, &str, Show); 4] = [
    ("", "Everything", Show::Everything),
    ("calls", "Calls", Show::Calls),
    ("errors", "Errors", Show::Failures),
    ("changes", "Changes", Show::Changes),
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Search {
    q: String,
    show: String,
    user: String,
    server: String,
    outcome: String,
    /// The first and the last day, in UTC.
    from: String,
    to: String,
}

/// The start of a day, in Unix microseconds.
fn day(text: &str, field: &'static str) -> Result<Option<i64>, Problem> {
    if text.is_empty() {
        return Ok(None);
    }
    let start = humantime::parse_rfc3339(&format!("{text}T00:00:00Z")).ok();
    match start.and_then(|start| start.duration_since(UNIX_EPOCH).ok()) {
        Some(start) => Ok(Some(start.as_micros() as i64)),
        None => Err(Problem::invalid("Write a day from 1970 on, as 2030-12-31.").in_field(field)),
    }
}

/// A choice of any, or of one of `names`. What is `chosen` stays on offer after it has been removed.
fn options(any: &str, mut names: Vec<String>, chosen: &String) -> Vec<(String, String)> {
    if !chosen.is_empty() && !names.contains(chosen) {
        names.push(chosen.clone());
    }
    let mut options = vec![(String::new(), any.into())];
    options.extend(names.into_iter().map(|name| (name.clone(), name)));
    options
}

impl Search {
    /// A member finds only what concerns them.
    pub fn filter(&self, member: &Member) -> Result<Filter, Problem> {
        if self.q.split_whitespace().count() > Filter::WORDS || self.q.len() > 1000 {
            let why = format!("Search for at most {} words.", Filter::WORDS);
            return Err(Problem::invalid(why).in_field("q"));
        }
        let since = day(&self.from, "from")?.unwrap_or(0);
        let until = day(&self.to, "to")?.map(|start| start + DAY - 1);
        if until.is_some_and(|until| until < since) {
            return Err(Problem::invalid("This is before the first day.").in_field("to"));
        }
        let show = SHOWS.iter().find(|(key, ..)| *key == self.show);
        Ok(Filter {
            owner: (!member.user.admin).then(|| member.user.id.clone()),
            show: show.map(|&(.., show)| show).unwrap_or_default(),
            user: self.user.clone(),
            server: self.server.clone(),
            outcome: self.outcome.clone(),
            words: self.q.clone(),
            since,
            until,
        })
    }

    pub fn has_days(&self) -> bool {
        !self.from.is_empty() || !self.to.is_empty()
    }

    /// `path` with this search and `more` as its query.
    pub fn link(&self, path: &str, more: &[(&str, &str)]) -> String {
        let own = [
            ("q", &*self.q),
            ("show", &self.show),
            ("user", &self.user),
            ("server", &self.server),
            ("outcome", &self.outcome),
            ("from", &self.from),
            ("to", &self.to),
        ];
        with_query(path, &[&own, more].concat())
    }

    pub async fn form(
        &self,
        member: &Member,
        problem: Option<&Problem>,
    ) -> Result<Markup, Problem> {
        let store = &member.dashboard.store;
        let is_admin = member.user.admin;
        let slugs = store.slugs((!is_admin).then_some(&member.user.id)).await?;
        let outcomes = Outcome::NAMES.map(String::from).into();
        let field = |name, label, value| Field {
            value,
            ..Field::new(name, label, problem)
        };
        let words = Field {
            placeholder: Some("A client, token, device or tool, such as notes_search"),
            ..field("q", "Words", &self.q)
        };
        Ok(html! {
            form.card.search action="/audit" role="search" {
                (words.input("search"))
                (field("show", "Show", &self.show).select(SHOWS.map(|(key, name, _)| (key, name))))
                @if is_admin {
                    @let users = store.users().await?.into_iter().map(|user| user.name).collect();
                    (field("user", "User", &self.user).select(options("Anyone", users, &self.user)))
                }
                (field("server", "Server", &self.server).select(options("Any", slugs, &self.server)))
                (field("outcome", "Outcome", &self.outcome).select(options("Any", outcomes, &self.outcome)))
                (field("from", "From (UTC)", &self.from).input("date"))
                (field("to", "To (UTC)", &self.to).input("date"))
                button.primary { "Search" }
            }
        })
    }
}
