//! Choosing the servers and tools that a client may use.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use maud::{Markup, html};

use super::Member;
use super::field::{error_in, error_text};
use super::inventory::Inventory;
use super::tools::About;
use crate::devices::Tool;
use crate::ids::Slug;
use crate::limits::{Limits, former_name};
use crate::web::{FormData, Problem};

/// What is ticked in the form.
pub struct Choice {
    /// Whether it is for all servers, later ones included. `servers` then counts for nothing.
    is_all: bool,
    servers: BTreeMap<Slug, Option<BTreeSet<String>>>,
}

impl Choice {
    pub fn sent(form: &FormData) -> Self {
        let limited: BTreeSet<_> = form.all("limit").collect();
        let mut servers = BTreeMap::new();
        for slug in form.all("server") {
            let tools = limited.contains(&slug).then(BTreeSet::new);
            servers.insert(Slug::from(slug), tools);
        }
        for (field, tool) in form.pairs() {
            let server = field
                .strip_prefix("tool.")
                .and_then(|slug| servers.get_mut(slug));
            if let Some(Some(tools)) = server {
                tools.insert(tool.into());
            }
        }
        Self {
            is_all: form.all("reach").any(|reach| reach == "all"),
            servers,
        }
    }
}

/// A server that can be chosen.
#[derive(Default)]
struct Offer {
    /// Its device, or who shares it. `None` if there is no such server now.
    origin: Option<String>,
    tools: Arc<Vec<Tool>>,
    /// Tools that were chosen before, and that the server doesn't list now.
    unlisted: BTreeSet<String>,
}

impl Offer {
    fn has_tool(&self, name: &String) -> bool {
        self.unlisted.contains(name) || self.tools.iter().any(|tool| tool.name == *name)
    }
}

pub struct Chooser {
    offers: BTreeMap<Slug, Offer>,
    /// For a client whose tokens are good at only one server's endpoint.
    is_for_one: bool,
    /// What is ticked at first.
    pub initial: Choice,
}

/// Whether a limit to the tools `names` allows `tool`.
fn is_named(tool: &Tool, names: &BTreeSet<String>) -> bool {
    names.contains(&tool.name)
        || former_name(&tool.definition).is_some_and(|it| names.contains(&it))
}

impl Chooser {
    /// Starts from the `earlier` choice if there is one. Otherwise it starts from the servers that there
    /// are now, so that later ones aren't shared unasked. With `only`, no other server is offered.
    pub async fn new(
        member: &Member,
        earlier: Option<&Limits>,
        only: Option<&str>,
    ) -> Result<Self, Problem> {
        let inventory = Inventory::of(member, &member.user).await?;
        let mut offers = BTreeMap::new();
        for server in &inventory.servers {
            let tools = inventory.status(server).map(|status| status.tools.clone());
            let offer = Offer {
                origin: Some(format!("on {}", server.device)),
                tools: tools.unwrap_or_default(),
                unlisted: BTreeSet::new(),
            };
            offers.insert(server.slug.clone(), offer);
        }
        let dashboard = &member.dashboard;
        let catalog = dashboard.relay.catalog(&member.user.id).await.ok();
        for share in dashboard.store.shares_offered_to(&member.user.id).await? {
            let Some(slug) = share.accepted_as else {
                continue;
            };
            let status = catalog.as_ref().and_then(|it| it.status(&slug));
            let offer = Offer {
                origin: Some(format!("from {}", share.owner_name)),
                tools: status.map(|it| it.tools.clone()).unwrap_or_default(),
                unlisted: BTreeSet::new(),
            };
            offers.insert(slug, offer);
        }
        let ticked = match earlier {
            Some(Limits(Some(servers))) => servers.clone(),
            _ => offers.keys().map(|slug| (slug.clone(), None)).collect(),
        };
        for (slug, names) in &ticked {
            let offer = offers.entry(slug.clone()).or_default();
            offer.unlisted = names.clone().unwrap_or_default();
            for tool in offer.tools.iter() {
                offer.unlisted.remove(&tool.name);
                if let Some(former) = former_name(&tool.definition) {
                    offer.unlisted.remove(&former);
                }
            }
        }
        offers.retain(|slug, _| only.is_none_or(|only| **slug == *only));
        let initial = Choice {
            is_all: offers.is_empty() || earlier == Some(&Limits(None)),
            servers: ticked,
        };
        Ok(Self {
            offers,
            is_for_one: only.is_some(),
            initial,
        })
    }

    pub fn has_server(&self, slug: &str) -> bool {
        self.offers
            .get(slug)
            .is_some_and(|offer| offer.origin.is_some())
    }

    /// The limits that `choice` stands for, if it has only what was offered.
    pub fn limits(&self, choice: &Choice) -> Result<Limits, Problem> {
        let wrong = |why: String| Err(Problem::invalid(why).in_field("reach"));
        let mut servers = choice.servers.clone();
        if self.is_for_one {
            for slug in self.offers.keys() {
                servers.entry(slug.clone()).or_default();
            }
        } else if choice.is_all {
            return Ok(Limits(None));
        }
        if servers.is_empty() {
            return wrong("Choose at least one server.".into());
        }
        for (slug, tools) in &servers {
            let Some(offer) = self.offers.get(slug) else {
                return wrong(format!("You have no server named {slug:.100} now."));
            };
            if tools.as_ref().is_some_and(BTreeSet::is_empty) {
                return wrong(format!(
                    "Choose at least one tool of {slug}, or don't limit its tools."
                ));
            }
            if let Some(tool) = tools.iter().flatten().find(|tool| !offer.has_tool(tool)) {
                return wrong(format!(
                    "The server {slug} doesn't list a tool named {tool:.100} now."
                ));
            }
        }
        Ok(Limits(Some(servers)))
    }

    pub fn render(&self, choice: &Choice, problem: Option<&Problem>) -> Markup {
        let error = error_in(problem, "reach");
        let servers = html! {
            @for (slug, offer) in &self.offers { (self.server(slug, offer, choice)) }
        };
        html! {
            fieldset.reach aria-describedby=[error.map(|_| "reach-error")] {
                legend { "It may use" }
                @if let Some(error) = error { (error_text("reach-error", error)) }
                @if self.is_for_one {
                    (servers)
                } @else {
                    @if !self.offers.is_empty() {
                        label.check {
                            input type="radio" name="reach" value="some" checked[!choice.is_all];
                            "These servers"
                        }
                        div.some { (servers) }
                    }
                    label.check {
                        input type="radio" name="reach" value="all" checked[choice.is_all];
                        "All my servers, and those I add later"
                    }
                }
            }
        }
    }

    fn server(&self, slug: &Slug, offer: &Offer, choice: &Choice) -> Markup {
        let ticked = choice.servers.get(slug);
        let chosen_tools = ticked.and_then(Option::as_ref);
        let name = html! {
            span {
                (slug) " "
                span.muted {
                    (offer.origin.as_deref().unwrap_or("no such server now"))
                }
            }
        };
        html! {
            div.pick {
                @if self.is_for_one {
                    p { input type="hidden" name="server" value=(slug); (name) }
                } @else {
                    label.check { input type="checkbox" name="server" value=(slug) checked[ticked.is_some()]; (name) }
                }
                label.check.limit {
                    input type="checkbox" name="limit" value=(slug) checked[chosen_tools.is_some()]
                        aria-label={ "Limit tools of " (slug) };
                    "Limit tools"
                }
                (tool_boxes(slug, offer, chosen_tools.unwrap_or(&BTreeSet::new())))
            }
        }
    }
}

fn tool_boxes(slug: &Slug, offer: &Offer, chosen: &BTreeSet<String>) -> Markup {
    let field = format!("tool.{slug}");
    html! {
        div.tools role="group" aria-label={ "Tools of " (slug) } {
            p.muted {
                @if offer.tools.is_empty() {
                    "It lists no tools now. They show here once it is ready."
                } @else {
                    "It then offers no resources or prompts. The hints are the server's own claims."
                }
            }
            @for tool in offer.tools.iter() {
                @let about = About::of(tool);
                label.check title=(about.description(300)) {
                    input type="checkbox" name=(field) value=(tool.name) checked[is_named(tool, chosen)];
                    code { (tool.name) } " " (about.hints())
                }
            }
            @for name in &offer.unlisted {
                label.check {
                    input type="checkbox" name=(field) value=(name) checked[chosen.contains(name)];
                    code { (name) } " " span.muted { "not listed now" }
                }
            }
        }
    }
}
