//! The frames that pages are shown in.

use axum::response::{IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};

use super::browser::{Browser, Member};
use super::once;
use super::widgets::hidden;

/// What a page says after a change, by the `done` in its query. Only these texts can be made to
/// show.
const NOTICES: [(&str, &str); 7] = [
    (
        "confirmed",
        "Confirmed. The device finishes logging in by itself, and connects once its daemon runs.",
    ),
    ("denied", "That login has been denied."),
    (
        "sent",
        "Sent. The device has stored it, and the gateway has kept no copy.",
    ),
    (
        "delivered",
        "Delivered. This device's daemon doesn't say whether it has taken the value.",
    ),
    ("unset", "The device has deleted that value."),
    ("saved", "Saved. It holds from the client's next request."),
    (
        "password",
        "Your password is set, and your other browsers are signed out.",
    ),
];

fn document(title: &str, is_live: bool, body: Markup) -> Markup {
    let version = concat!("?v=", env!("CARGO_PKG_VERSION"));
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · broker" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href={ "/assets/style.css" (version) };
                // Not deferred, since it must also work on a page that still waits for a tool's result.
                script src={ "/assets/live.js" (version) } {}
            }
            body data-live[is_live] { (body) }
        }
    }
}

fn brand() -> Markup {
    html! { a.brand href="/" { img src="/assets/icon.svg" alt="" width="26" height="26"; "broker" } }
}

impl Browser {
    /// A page with one question on it.
    pub fn dialog(&self, title: &str, content: Markup) -> Response {
        let body =
            html! { main.dialog { (brand()) section.card.padded { h1 { (title) } (content) } } };
        document(title, false, body).into_response()
    }

    pub fn form(&self, action: &str, content: Markup) -> Markup {
        html! {
            form method="post" action=(action) {
                (hidden("csrf", &self.csrf()))
                (hidden("once", once::new_field_value().expose()))
                (hidden("page", &self.page))
                (content)
            }
        }
    }

    /// Leads to a fresh copy of the page that a form was on.
    pub fn back_button(&self) -> Markup {
        html! {
            @if self.is_reading {
                a.button href="/" { "Go to the first page" }
            } @else {
                a.button href=(self.page) { "Go back" }
            }
        }
    }
}

impl Member {
    /// A page under the tab whose path is `tab`. `actions` stand beside the title.
    pub fn page(&self, tab: &str, title: &str, actions: Markup, content: Markup) -> Response {
        self.page_markup(tab, title, actions, content)
            .into_response()
    }

    pub fn page_markup(&self, tab: &str, title: &str, actions: Markup, content: Markup) -> Markup {
        document(title, false, self.frame(tab, title, actions, content))
    }

    /// A page that its script keeps up to date. The reply to a form stays as it is, with its errors.
    pub fn live_page(&self, tab: &str, title: &str, actions: Markup, content: Markup) -> Response {
        let body = self.frame(tab, title, actions, content);
        document(title, self.is_reading, body).into_response()
    }

    fn frame(&self, tab: &str, title: &str, actions: Markup, content: Markup) -> Markup {
        let tabs = [
            ("/", "Servers"),
            ("/catalog", "Catalog"),
            ("/devices", "Devices"),
            ("/clients", "Clients"),
            ("/audit", "Audit"),
        ];
        let tabs = tabs
            .into_iter()
            .chain(self.user.admin.then_some(("/people", "People")));
        let notice = NOTICES.iter().find(|(key, _)| *key == self.done);
        html! {
            header.top {
                (brand())
                nav {
                    @for (path, name) in tabs {
                        a href=(path) aria-current=[(path == tab).then_some("page")] { (name) }
                    }
                }
                a.me href="/account" { (self.user.name) }
            }
            main {
                div.heading { h1 { (title) } div.actions { (actions) } }
                @if let Some((_, text)) = notice { p.notice.good role="status" { (text) } }
                (content)
            }
        }
    }
}
