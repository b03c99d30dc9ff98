//! Choosing the servers and tools that a client may use.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use serde::Deserialize;

use super::Member;
use crate::ids::Slug;
use crate::limits::Limits;
use crate::store::StoredServer;
use crate::web::Problem;

/// The fields of [`chooser`], apart from `server` and `tools.SLUG` for each server.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ReachForm {
    reach: String,
}

/// Starts from the servers that there are now, so that later ones aren't shared unasked.
pub fn chooser(servers: &[StoredServer]) -> Markup {
    html! {
        fieldset.reach {
            legend { "It may use" }
            @if !servers.is_empty() {
                label.check { input type="radio" name="reach" value="some" checked; "These servers" }
                div.some {
                    @for server in servers {
                        div.pick {
                            label.check {
                                input type="checkbox" name="server" value=(server.slug) checked;
                                span { (server.slug) " " span.muted { "on " (server.device) } }
                            }
                            details {
                                summary.muted { "Limit tools" }
                                input name={ "tools." (server.slug) } placeholder="read_file, search"
                                    aria-label={ "Tools of " (server.slug) } autocapitalize="none";
                            }
                        }
                    }
                }
            }
            label.check {
                input type="radio" name="reach" value="all" checked[servers.is_empty()];
                "All my servers, and those I add later"
            }
        }
    }
}

pub fn chosen(member: &Member) -> Result<Limits, Problem> {
    let form: ReachForm = member.input.parse()?;
    if form.reach == "all" {
        return Ok(Limits(None));
    }
    let fields: BTreeMap<_, _> = member.input.pairs().collect();
    let tools = |slug: &str| {
        let names = fields
            .get(format!("tools.{slug}").as_str())?
            .split([',', ' '])
            .filter(|name| !name.is_empty());
        Some(names.map(String::from).collect::<BTreeSet<_>>()).filter(|names| !names.is_empty())
    };
    let ticked = member.input.pairs().filter(|(name, _)| name == "server");
    let servers: BTreeMap<_, _> = ticked
        .map(|(_, slug)| (Slug::from(&*slug), tools(&slug)))
        .collect();
    if servers.is_empty() {
        return Err(Problem::invalid("Choose at least one server."));
    }
    Ok(Limits(Some(servers)))
}
