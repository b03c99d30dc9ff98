//! Users and invitations, for admins.

use axum::extract::Path;
use maud::html;
use serde::Deserialize;

use super::browser::redirect;
use super::field::Field;
use super::inventory::Inventory;
use super::widgets::{Tone, badge, card, copyable, danger, dotted, empty, hidden, relative};
use super::{Admin, Dashboard, Page, clients, devices, home};
use crate::ids::UserId;
use crate::store::Purpose;
use crate::web::Problem;

#[derive(Default, Deserialize)]
#[serde(default)]
struct RoleForm {
    role: String,
    /// Whom an invitation is for.
    label: String,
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
                li data-key=(user.id) {
                    div.grow {
                        a.name href={ "/people/" (user.id) } { (user.name) }
                        @if user.id == admin.user.id { span.muted { "you" } }
                    }
                    (badge(if user.admin { Tone::Good } else { Tone::Idle }, user.role()))
                }
            }
        }
    };
    let label = Field {
        placeholder: Some("A name or an address"),
        autocomplete: Some("off"),
        required: true,
        ..Field::new("label", "Who is it for?", None)
    };
    let roles = [("member", "Member"), ("admin", "Admin")];
    let invite = html! {
        p.muted { "You get a link to send them, with which they choose their own name and password." }
        div.inline {
            (label.input("text"))
            (Field::new("role", "Role", None).select(roles))
            button.primary { "Invite" }
        }
    };
    let invited = html! {
        ul.rows {
            @for link in &invitations {
                @let by = users.iter().find(|user| Some(&user.id) == link.user.as_ref());
                @let by = by.map_or("the command line", |user| &user.name);
                @let made = format!("made {} by {by}", relative(link.created_at()));
                @let name = if link.label.is_empty() { "Someone" } else { &link.label };
                li data-key=(link.hash) {
                    div.grow {
                        span.name { (name) } span.muted { "as " (link.purpose.name()) }
                        div.muted { (dotted(&[&made, &format!("expires {}", relative(link.expires_at))])) }
                    }
                    (admin.form("/people/uninvite", html! {
                        (hidden("link", &link.hash))
                        button.danger aria-label={ "Cancel the invitation of " (name) } { "Cancel" }
                    }))
                }
            }
        }
        div.padded { (admin.form("/people/invite", invite)) }
    };
    let content = html! {
        (card("Accounts", people))
        @if admin.dashboard.allows_passwords { (card("Invitations", invited)) }
    };
    Ok(admin.live_page("/people", "People", html! {}, content))
}

pub async fn invite(Admin(admin): Admin) -> Page {
    admin.dashboard.require_passwords()?;
    let form: RoleForm = admin.input.parse()?;
    let as_admin = form.role == "admin";
    let purpose = Purpose::invitation(as_admin);
    let link = admin
        .dashboard
        .editor
        .invite(admin.actor(), as_admin, form.label.trim())
        .await?;
    let content = html! {
        section.card.padded {
            p {
                "Send this link to the new " (purpose.name())
                ". It works once, for seven days. Once you leave this page, it can't be shown again."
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

async fn role_comes_from_claims(dashboard: &Dashboard, id: &UserId) -> Result<bool, Problem> {
    let oidc = dashboard.oidc.as_ref();
    Ok(oidc.is_some_and(|oidc| oidc.decides_roles())
        && dashboard.store.identity_of(id).await?.is_some())
}

pub async fn person(Admin(admin): Admin, Path(id): Path<UserId>) -> Page {
    let user = admin.visible_user(&id).await?;
    let inventory = Inventory::of(&admin, &user).await?;
    let [grants, tokens] = clients::credentials(&admin, &user).await?;
    let other_role = if user.admin { "member" } else { "admin" };
    let role_is_claimed = role_comes_from_claims(&admin.dashboard, &id).await?;
    let identity = admin.dashboard.store.identity_of(&id).await?;
    let mut question = format!(
        "Remove {}, with their devices, servers and tokens?",
        user.name
    );
    if identity.is_some() {
        question +=
            " Unless they are removed at the provider too, they can sign in to a new account.";
    }
    let actions = html! {
        @if user.id != admin.user.id {
            @if !role_is_claimed {
                (admin.form(&format!("/people/{id}/role"), html! {
                    button name="role" value=(other_role) { "Make " (other_role) }
                }))
            }
            (admin.form(&format!("/people/{id}/remove"), danger("Remove", &question)))
        }
    };
    let content = html! {
        @if let Some(identity) = &identity {
            p.muted {
                "Signs in with " (identity.issuer) " as " code { (identity.subject) } "."
                @if role_is_claimed { " Their role is set there." }
            }
            @if identity.suspended {
                p.notice.bad { "Suspended: their tokens and devices are refused until they sign in again." }
            }
        }
        @if inventory.devices.is_empty() {
            section.card {
                (empty("No devices", html! { p { "They connect one with " code { "broker ctl login" } } }))
            }
        } @else {
            (card("Devices", devices::rows(&admin, &inventory)))
        }
        @if !inventory.servers.is_empty() { (card("Servers", home::server_rows(&inventory))) }
        @if !grants.is_empty() { (card("OAuth clients", clients::rows(&admin, &user, &grants))) }
        @if !tokens.is_empty() { (card("Tokens", clients::rows(&admin, &user, &tokens))) }
    };
    Ok(admin.live_page("/people", &user.name, actions, content))
}

pub async fn set_role(Admin(admin): Admin, Path(id): Path<UserId>) -> Page {
    let form: RoleForm = admin.input.parse()?;
    if role_comes_from_claims(&admin.dashboard, &id).await? {
        return Err(Problem::invalid(
            "This account's role comes from single sign-on. Change it at the provider.",
        ));
    }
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
