//! Users and invitations, for admins.

use axum::extract::Path;
use maud::html;
use serde::Deserialize;

use super::browser::redirect;
use super::home::Inventory;
use super::widgets::{Tone, badge, card, copyable, danger, empty, hidden, live, relative};
use super::{Admin, Page, devices};
use crate::ids::UserId;
use crate::store::Purpose;

#[derive(Default, Deserialize)]
#[serde(default)]
struct RoleForm {
    role: String,
}

/// `link` is the hash of the invitation's code.
#[derive(Default, Deserialize)]
#[serde(default)]
struct InvitationForm {
    link: String,
}

pub async fn show(Admin(admin): Admin) -> Page {
    let users = admin.dashboard.store.users().await?;
    let invitations = admin.dashboard.store.invitations().await?;
    let people = html! {
        ul.rows {
            @for user in &users {
                li {
                    div.grow {
                        a.name href={ "/people/" (user.id) } { (user.name) }
                        @if user.id == admin.user.id { span.muted { "you" } }
                    }
                    (badge(if user.admin { Tone::Good } else { Tone::Idle }, user.role()))
                }
            }
        }
    };
    let invited = html! {
        @if invitations.is_empty() {
            (empty("No open invitations", html! {
                p { "Invite someone to get a link, with which they choose their own name and password." }
            }))
        }
        ul.rows {
            @for link in &invitations {
                @let by = users.iter().find(|user| Some(&user.id) == link.user.as_ref());
                li {
                    div.grow {
                        span.name { "One " (link.purpose.name()) }
                        span.muted {
                            "from " (by.map_or("the command line", |user| &user.name)) " · expires "
                            (relative(link.expires_at))
                        }
                    }
                    (admin.form("/people/uninvite", html! {
                        (hidden("link", &link.hash)) button.danger { "Cancel" }
                    }))
                }
            }
        }
    };
    let invite = html! {
        div.actions {
            button name="role" value="admin" { "Invite an admin" }
            button.primary name="role" value="member" { "Invite a member" }
        }
    };
    let content = html! { (card("Accounts", people)) (card("Invitations", invited)) };
    Ok(admin.page(
        "/people",
        "People",
        admin.form("/people/invite", invite),
        content,
    ))
}

pub async fn invite(Admin(admin): Admin) -> Page {
    let form: RoleForm = admin.input.parse()?;
    let as_admin = form.role == "admin";
    let purpose = Purpose::invitation(as_admin);
    let link = admin
        .dashboard
        .editor
        .invite(admin.actor(), as_admin)
        .await?;
    let content = html! {
        section.card.padded {
            p {
                "Send this link to the new " (purpose.name())
                ". It works once, for seven days, and can't be shown again."
            }
            div #invitation { (copyable(format!("{}{}", admin.visit.origin, link.expose()))) }
        }
    };
    Ok(admin.page(
        "/people",
        "Invitation",
        html! { a.button href="/people" { "Done" } },
        content,
    ))
}

pub async fn uninvite(Admin(admin): Admin) -> Page {
    let form: InvitationForm = admin.input.parse()?;
    admin
        .dashboard
        .editor
        .cancel_invitation(admin.actor(), &form.link)
        .await?;
    redirect("/people")
}

pub async fn person(Admin(admin): Admin, Path(id): Path<UserId>) -> Page {
    let user = admin.visible_user(&id).await?;
    let inventory = Inventory::of(&admin, &user).await?;
    let other_role = if user.admin { "member" } else { "admin" };
    let actions = html! {
        @if user.id != admin.user.id {
            (admin.form(&format!("/people/{id}/role"), html! {
                button name="role" value=(other_role) { "Make " (other_role) }
            }))
            (admin.form(&format!("/people/{id}/remove"),
                danger("Remove", &format!("Remove {}, with their devices, servers and tokens?", user.name))))
        }
    };
    let content = html! {
        @if inventory.devices.is_empty() {
            section.card {
                (empty("No devices", html! { p { "They connect one with " code { "broker ctl login" } } }))
            }
        } @else {
            (card("Devices", devices::rows(&admin, &inventory)))
        }
        @if !inventory.servers.is_empty() { (card("Servers", inventory.server_rows())) }
    };
    Ok(admin.page("/people", &user.name, actions, live("person", content)))
}

pub async fn set_role(Admin(admin): Admin, Path(id): Path<UserId>) -> Page {
    let form: RoleForm = admin.input.parse()?;
    admin
        .dashboard
        .editor
        .set_role(admin.actor(), &id, form.role == "admin")
        .await?;
    redirect("/people")
}

pub async fn remove(Admin(admin): Admin, Path(id): Path<UserId>) -> Page {
    admin
        .dashboard
        .editor
        .remove_user(admin.actor(), &id)
        .await?;
    redirect("/people")
}
