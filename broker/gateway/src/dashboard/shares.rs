//! Sharing one's own servers, and taking up those that others share.

use axum::extract::Path;
use maud::{Markup, html};
use serde::Deserialize;

use super::browser::redirect;
use super::field::{Field, error_in, error_text, show_again};
use super::server_state::ServerView;
use super::tools::About;
use super::widgets::{Tone, badge, card, copyable, danger, dotted, form_card, hidden};
use super::{Member, Page};
use crate::devices::ServerState;
use crate::edits::With;
use crate::ids::UserId;
use crate::store::{OfferedShare, SharedTools};
use crate::web::Problem;

#[derive(Default, Deserialize)]
#[serde(default)]
struct ShareForm {
    /// A user's name, or the word for everyone.
    with: String,
    /// Set if only the ticked tools are shared.
    limit: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct UnshareForm {
    /// Empty for everyone.
    user: UserId,
}

fn extent(tools: &SharedTools) -> String {
    match tools {
        Some(tools) => format!("only {}", Vec::from_iter(tools.iter().cloned()).join(", ")),
        None => "the whole server".into(),
    }
}

/// Nothing unless the device is known to refuse colleagues.
fn refusal(view: &ServerView) -> Markup {
    let Some(status) = view.status() else {
        return html! {};
    };
    html! {
        @if status.is_shareable == Some(false) {
            p { "Colleagues can't call it until you allow that on " (view.server.device) ":" }
            (copyable(format!("broker ctl server grant {} --shareable", view.server.name)))
        } @else if status.is_shareable.is_none() && status.state == ServerState::Ready {
            p { "Colleagues can't call it, since its device runs one process for all callers. Run a current broker there." }
        }
    }
}

/// Whom a server is shared with, for its owner or an admin.
pub async fn owners_card(member: &Member, view: &ServerView) -> Result<Markup, Problem> {
    let store = &member.dashboard.store;
    let shares = store.shares_of(view.server.id).await?;
    if shares.is_empty() {
        return Ok(html! {});
    }
    let accepted = store.colleagues(view.server.id).await?;
    let path = format!("{}/unshare", view.path());
    let refusal = refusal(view);
    let rows = html! {
        @if !refusal.0.is_empty() { div.padded { (refusal) } }
        ul.rows {
            @for share in &shares {
                @let name = share.user_name.as_deref().unwrap_or(With::EVERYONE);
                @let id = share.user_id.clone().unwrap_or_default();
                @let state = match &share.user_id {
                    Some(user) if accepted.contains(user) => "accepted".into(),
                    Some(_) => "not accepted".into(),
                    None => format!("accepted by {}", accepted.len()),
                };
                li data-key={ "share-" (id) } {
                    div.grow {
                        span.name { (name) }
                        div.muted { (dotted(&[&extent(&share.tools), &state])) }
                    }
                    (member.form(&path, html! {
                        (hidden("user", &id))
                        (danger("Unshare", &format!("Stop sharing with {name}? Their calls end at once.")))
                    }))
                }
            }
        }
    };
    Ok(card("Shared with", rows))
}

async fn share_page(
    member: &Member,
    view: &ServerView,
    form: &ShareForm,
    problem: Option<&Problem>,
) -> Page {
    let with = Field {
        value: &form.with,
        hint: "A user's name, or everyone. Sharing with them again replaces what they had.",
        required: true,
        ..Field::new("with", "Share with", problem)
    };
    let tools = view
        .status()
        .map(|status| status.tools.clone())
        .unwrap_or_default();
    let ticked = Vec::from_iter(member.input.all("tool"));
    let fields = html! {
        p.muted {
            "Once they accept, each gets a process and a home of their own on " (view.server.device)
            ". It has this server's grants and secrets, so they can do all that its tools can."
        }
        (refusal(view))
        (with.input("text"))
        fieldset.reach {
            legend { "They may use" }
            @if let Some(error) = error_in(problem, "tool") { (error_text("tool-error", error)) }
            div.pick {
                p { (view.server.slug) }
                label.check.limit {
                    input type="checkbox" name="limit" value="tools" checked[!form.limit.is_empty()];
                    "Limit tools"
                }
                div.tools role="group" aria-label="Tools" {
                    p.muted { "It then offers no resources or prompts." }
                    @for tool in tools.iter() {
                        label.check {
                            input type="checkbox" name="tool" value=(tool.name) checked[ticked.contains(&tool.name)];
                            code { (tool.name) } " " (About::of(tool).hints())
                        }
                    }
                }
            }
        }
        button.primary { "Share" }
    };
    let content = form_card(member.form(&format!("{}/share", view.path()), fields));
    let back = html! { a.button href=(view.path()) { "Cancel" } };
    Ok(member.page("/", &format!("Share {}", view.server.slug), back, content))
}

pub async fn share_form(member: Member, Path(id): Path<i64>) -> Page {
    let view = ServerView::owned(&member, id).await?;
    share_page(&member, &view, &ShareForm::default(), None).await
}

async fn try_share(member: &Member, id: i64, form: &ShareForm) -> Result<(), Problem> {
    let dashboard = &member.dashboard;
    let name = form.with.trim();
    let colleague = if dashboard.store.means_everyone(name).await? {
        None
    } else {
        let user = dashboard.store.user_named(name).await?;
        let user = user.filter(|user| user.id != member.user.id);
        Some(user.ok_or_else(|| Problem::invalid("Nobody else has that name.").in_field("with"))?)
    };
    let tools: SharedTools = (!form.limit.is_empty()).then(|| member.input.all("tool").collect());
    if tools.as_ref().is_some_and(|tools| tools.is_empty()) {
        let why = "Choose at least one tool, or don't limit the tools.";
        return Err(Problem::invalid(why).in_field("tool"));
    }
    let with = colleague
        .as_ref()
        .map_or(With::Everyone, |user| With::User(&user.id));
    dashboard
        .editor
        .share_server(member.actor(), id, with, tools)
        .await?;
    Ok(())
}

pub async fn share(member: Member, Path(id): Path<i64>) -> Page {
    let view = ServerView::owned(&member, id).await?;
    let form: ShareForm = member.input.parse()?;
    match try_share(&member, id, &form).await {
        Ok(()) => redirect(&view.path()),
        Err(problem) => {
            show_again(&problem, share_page(&member, &view, &form, Some(&problem))).await
        }
    }
}

pub async fn unshare(member: Member, Path(id): Path<i64>) -> Page {
    let form: UnshareForm = member.input.parse()?;
    let with = if form.user.is_empty() {
        With::Everyone
    } else {
        With::User(&form.user)
    };
    member
        .dashboard
        .editor
        .unshare_server(member.actor(), id, with)
        .await?;
    redirect(&format!("/servers/{id}"))
}

/// What others offer. It has neither their devices nor their commands.
pub async fn colleagues_card(member: &Member) -> Result<Markup, Problem> {
    let dashboard = &member.dashboard;
    let offers = dashboard.store.shares_offered_to(&member.user.id).await?;
    if offers.is_empty() {
        return Ok(html! {});
    }
    let catalog = dashboard.relay.catalog(&member.user.id).await.ok();
    let row = |offer: &OfferedShare| {
        let id = offer.server.id;
        let owner = &offer.owner_name;
        let name = offer.accepted_as.as_ref().unwrap_or(&offer.server.slug);
        let state = catalog
            .as_ref()
            .and_then(|it| it.status(name))
            .map(|it| it.state);
        html! {
            li data-key={ "offer-" (id) } {
                div.grow {
                    span.name { (name) }
                    div.muted { (dotted(&[&format!("from {owner}"), &extent(&offer.tools)])) }
                }
                @if offer.accepted_as.is_some() {
                    @match state {
                        Some(ServerState::Ready) => (badge(Tone::Good, "Ready")),
                        Some(ServerState::Starting) => (badge(Tone::Warn, "Starting")),
                        Some(ServerState::Refused) => (badge(Tone::Bad, "Refused by device")),
                        Some(ServerState::Failed) | None => (badge(Tone::Idle, "Unavailable")),
                    }
                    (member.form(&format!("/shares/{id}/leave"), danger("Leave", &format!("Take {name} out of your clients?"))))
                } @else {
                    @let question = format!(
                        "Add {name} to your clients? {owner} can read all that they send to it, and chooses what it answers."
                    );
                    (member.form(&format!("/shares/{id}/accept"), html! {
                        button.primary data-confirm=(question) { "Accept" }
                    }))
                }
            }
        }
    };
    Ok(card(
        "Shared with you",
        html! { ul.rows { @for offer in &offers { (row(offer)) } } },
    ))
}

pub async fn accept(member: Member, Path(id): Path<i64>) -> Page {
    member
        .dashboard
        .editor
        .accept_share(&member.user.id, id)
        .await?;
    redirect("/")
}

pub async fn leave(member: Member, Path(id): Path<i64>) -> Page {
    member
        .dashboard
        .editor
        .leave_share(&member.user.id, id)
        .await?;
    redirect("/")
}
