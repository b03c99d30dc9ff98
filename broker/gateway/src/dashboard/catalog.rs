//! The catalog, which members read and admins change.

use axum::extract::Path;
use maud::{Markup, html};
use serde::Deserialize;

use super::browser::redirect;
use super::field::{Field, show_again};
use super::server_forms::{arguments, checked_command};
use super::widgets::{Tone, badge, copyable, danger, empty, form_card};
use super::{Admin, Member, Page};
use crate::edits::check_entry;
use crate::store::{CatalogEntry, CatalogUse};
use crate::web::Problem;

/// Each list has an item on each line.
#[derive(Default, Deserialize)]
#[serde(default)]
struct EntryForm {
    name: String,
    description: String,
    command: String,
    args: String,
    secrets: String,
    read: String,
    write: String,
    hosts: String,
}

/// Tells the member how to update a server whose entry has changed. Empty if it has not.
fn offer_of_change(entry: &CatalogEntry, used: &CatalogUse) -> Markup {
    html! {
        @if used.version != entry.version() {
            p { "The catalog's entry for " (entry.name) " has changed since you added it. To look at that and take it, run on " (used.device) ":" }
            (copyable(format!("broker ctl catalog update {}", used.server_name)))
        }
    }
}

/// For the page of one of the member's own servers.
pub async fn change_card(member: &Member, server: i64) -> Result<Markup, Problem> {
    let store = &member.dashboard.store;
    let uses = store.catalog_uses(&member.user.id).await?;
    let Some(used) = uses.iter().find(|it| it.server_id == server) else {
        return Ok(html! {});
    };
    let mut entries = store.catalog().await?.into_iter();
    let changed = entries.find(|it| it.name == used.entry && it.version() != used.version);
    Ok(html! {
        @if let Some(entry) = changed {
            section.card.padded data-key="catalog" { (offer_of_change(&entry, used)) }
        }
    })
}

fn entry_card(member: &Member, entry: &CatalogEntry, uses: &[CatalogUse]) -> Markup {
    let lists = [
        ("Secrets you give it", &entry.secrets),
        ("Suggested to read", &entry.read),
        ("Suggested to write", &entry.write),
        ("Suggested hosts", &entry.hosts),
    ];
    let question = format!(
        "Remove {} from the catalog? Those who have added it keep it.",
        entry.name
    );
    html! {
        section.card data-key={ "entry-" (entry.name) } {
            h2 { (entry.name) }
            div.padded {
                @if !entry.description.is_empty() { p { (entry.description) } }
                dl {
                    dt { "Command" } dd { code.whole { (entry.command_line()) } }
                    @for (label, items) in lists.iter().filter(|(_, items)| !items.is_empty()) {
                        dt { (label) } dd { (items.join(", ")) }
                    }
                    dt { "To add it" } dd { (copyable(format!("broker ctl catalog add {}", entry.name))) }
                }
                @for used in uses.iter().filter(|it| it.entry == entry.name) {
                    p {
                        (badge(Tone::Good, "Added")) " "
                        a href={ "/servers/" (used.server_id) } { (used.server_name) " on " (used.device) }
                    }
                    (offer_of_change(entry, used))
                }
                @if member.user.admin {
                    div.actions {
                        a.button href={ "/catalog/" (entry.name) "/edit" } aria-label={ "Edit " (entry.name) } { "Edit" }
                        (member.form(&format!("/catalog/{}/remove", entry.name), danger("Remove", &question)))
                    }
                }
            }
        }
    }
}

pub async fn show(member: Member) -> Page {
    let store = &member.dashboard.store;
    let entries = store.catalog().await?;
    let uses = store.catalog_uses(&member.user.id).await?;
    let content = html! {
        @if entries.is_empty() {
            section.card {
                (empty("The catalog is empty", html! {
                    p { "An admin lists a server here once. Members then add it to their own devices without approval." }
                }))
            }
        }
        @for entry in &entries { (entry_card(&member, entry, &uses)) }
    };
    let actions = html! { @if member.user.admin { a.button href="/catalog/new" { "Add entry" } } };
    Ok(member.live_page("/catalog", "Catalog", actions, content))
}

/// `old` is the entry that is being changed, if any.
async fn form_page(
    admin: &Member,
    old: Option<&CatalogEntry>,
    form: &EntryForm,
    problem: Option<&Problem>,
) -> Page {
    let field = |name, label, value, hint| Field {
        value,
        hint,
        ..Field::new(name, label, problem)
    };
    let fields = html! {
        @if old.is_some() {
            p.muted { "Nobody's server changes. Those who have added it are offered the change." }
        } @else {
            (field("name", "Name", &form.name, "Letters, digits and hyphens.").input("text"))
        }
        (field("description", "Description", &form.description, "").input("text"))
        (field("command", "Program", &form.command, "Such as npx.").input("text"))
        (field("args", "Arguments", &form.args, "One on each line, without quotes. Every member sees them, so write a secret as {TOKEN}.").textarea(4))
        (field("secrets", "Secrets", &form.secrets, "One name on each line. It fills its placeholder, or else becomes a variable.").textarea(2))
        (field("read", "Suggested to read", &form.read, "One path on each line. ~ is each member's own home.").textarea(2))
        (field("write", "Suggested to write", &form.write, "").textarea(2))
        (field("hosts", "Suggested hosts", &form.hosts, "One on each line. With none, it may reach the public internet.").textarea(2))
        button.primary { "Save" }
    };
    let path = old.map_or("/catalog/new".into(), |old| {
        format!("/catalog/{}/edit", old.name)
    });
    let title = old.map_or("Add to the catalog".into(), |old| {
        format!("Edit {}", old.name)
    });
    let back = html! { a.button href="/catalog" { "Cancel" } };
    Ok(admin.page(
        "/catalog",
        &title,
        back,
        form_card(admin.form(&path, fields)),
    ))
}

async fn try_save(
    admin: &Member,
    old: Option<&CatalogEntry>,
    form: &EntryForm,
) -> Result<(), Problem> {
    let present = old.map_or(&[][..], |old| &old.args);
    let (command, args) = checked_command(&form.command, &form.args, present)?;
    let entry = CatalogEntry {
        name: old.map_or(form.name.trim(), |old| &old.name).into(),
        description: form.description.trim().into(),
        command: command.into(),
        args,
        secrets: arguments(&form.secrets),
        read: arguments(&form.read),
        write: arguments(&form.write),
        hosts: arguments(&form.hosts),
    };
    check_entry(&entry).map_err(|fault| Problem::invalid(fault.why).in_field(fault.member))?;
    let dashboard = &admin.dashboard;
    let all = dashboard.store.catalog().await?;
    if old.is_none()
        && all
            .iter()
            .any(|it| it.name.eq_ignore_ascii_case(&entry.name))
    {
        return Err(
            Problem::invalid("The catalog has an entry of that name already.").in_field("name"),
        );
    }
    Ok(dashboard
        .editor
        .put_catalog_entry(admin.actor(), &entry, old.is_some())
        .await?)
}

async fn save(admin: &Member, old: Option<&CatalogEntry>) -> Page {
    let form: EntryForm = admin.input.parse()?;
    match try_save(admin, old, &form).await {
        Ok(()) => redirect("/catalog"),
        Err(problem) => show_again(&problem, form_page(admin, old, &form, Some(&problem))).await,
    }
}

async fn entry_named(admin: &Member, name: &str) -> Result<CatalogEntry, Problem> {
    let mut entries = admin.dashboard.store.catalog().await?.into_iter();
    entries
        .find(|it| it.name == name)
        .ok_or_else(Problem::missing)
}

pub async fn add_form(Admin(admin): Admin) -> Page {
    form_page(&admin, None, &EntryForm::default(), None).await
}

pub async fn add(Admin(admin): Admin) -> Page {
    save(&admin, None).await
}

pub async fn edit_form(Admin(admin): Admin, Path(name): Path<String>) -> Page {
    let old = entry_named(&admin, &name).await?;
    let form = EntryForm {
        name,
        description: old.description.clone(),
        command: old.command.clone(),
        args: old.args.join("\n"),
        secrets: old.secrets.join("\n"),
        read: old.read.join("\n"),
        write: old.write.join("\n"),
        hosts: old.hosts.join("\n"),
    };
    if arguments(&form.args) != old.args {
        return Err(Problem::invalid(
            "An argument is empty, or has a line break or spaces at its ends, which a form would lose. \
             Change it with `broker gateway catalog add --replace`.",
        ));
    }
    form_page(&admin, Some(&old), &form, None).await
}

pub async fn edit(Admin(admin): Admin, Path(name): Path<String>) -> Page {
    save(&admin, Some(&entry_named(&admin, &name).await?)).await
}

pub async fn remove(Admin(admin): Admin, Path(name): Path<String>) -> Page {
    admin
        .dashboard
        .editor
        .remove_catalog_entry(admin.actor(), &name)
        .await?;
    redirect("/catalog")
}
