//! Users and invitations, for admins.

use axum::extract::Path;
use maud::html;

use super::browser::missing;
use super::home::Inventory;
use super::widgets::{Tone, badge, card, copyable, danger, empty, hidden, live, relative};
use super::{Admin, Member, Page, devices};
use crate::ids::UserId;
use crate::store::{Purpose, Subject, User};
use crate::web::Problem;

pub async fn show(Admin(admin): Admin) -> Page {
    let (users, invitations) = (
        admin.dashboard.store.users().await?,
        admin.dashboard.store.invitations().await?,
    );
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
    let purpose = Purpose::invitation(admin.fields.get("role") == "admin");
    let link = admin
        .dashboard
        .store
        .create_link(purpose, Some(&admin.user.id))
        .await?;
    admin
        .dashboard
        .store
        .note(Subject::change(&admin.user.name, "user.invite", None).named(purpose.name()))
        .await?;
    let content = html! {
        section.card.padded {
            p {
                "Send this link to the new " (purpose.name())
                ". It works once, for seven days, and can't be shown again."
            }
            div #invitation { (copyable(format!("{}{link}", admin.visit.origin))) }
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
    let invitations = admin.dashboard.store.invitations().await?;
    let link = invitations
        .iter()
        .find(|link| link.hash == admin.fields.get("link"))
        .ok_or_else(missing)?;
    admin.dashboard.store.spend_link(link).await?;
    admin
        .done(
            Subject::change(&admin.user.name, "user.uninvite", None).named(link.purpose.name()),
            "/people",
        )
        .await
}

pub async fn person(Admin(admin): Admin, Path(id): Path<UserId>) -> Page {
    let user = admin.overseen(&id).await?;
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

/// Nobody demotes or removes themselves, so an admin always remains.
async fn other(admin: &Member, id: &UserId) -> Result<User, Problem> {
    let user = Some(admin.overseen(id).await?).filter(|user| user.id != admin.user.id);
    user.ok_or_else(|| Problem::invalid("Another admin has to do that to your own account."))
}

pub async fn set_role(Admin(admin): Admin, Path(id): Path<UserId>) -> Page {
    let user = User {
        admin: admin.fields.get("role") == "admin",
        ..other(&admin, &id).await?
    };
    admin
        .dashboard
        .store
        .set_admin(&user.id, user.admin)
        .await?;
    admin
        .done(
            admin.change("user.role", &user).named(user.role()),
            "/people",
        )
        .await
}

pub async fn remove(Admin(admin): Admin, Path(id): Path<UserId>) -> Page {
    let user = other(&admin, &id).await?;
    admin.dashboard.store.remove_user(&user.id).await?;
    admin
        .done(admin.change("user.remove", &user), "/people")
        .await
}
