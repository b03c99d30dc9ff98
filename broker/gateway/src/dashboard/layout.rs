//! The frames that pages are shown in.

use axum::response::{IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};

use super::browser::{Browser, Member};

/// What a page says after a change, by the `done` in its query. Only these texts can be made to
/// show.
const NOTICES: [(&str, &str); 4] = [
    (
        "confirmed",
        "Confirmed. The device finishes logging in by itself, and connects once its daemon runs.",
    ),
    ("denied", "That login has been denied."),
    (
        "sent",
        "Sent to the device, which restarts the server with it. The gateway has kept no copy.",
    ),
    (
        "password",
        "Your password is set, and your other browsers are signed out.",
    ),
];

fn document(title: &str, body: Markup) -> Response {
    let version = concat!("?v=", env!("CARGO_PKG_VERSION"));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · broker" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href={ "/assets/style.css" (version) };
                script defer src={ "/assets/live.js" (version) } {}
            }
            body { (body) }
        }
    };
    page.into_response()
}

fn brand() -> Markup {
    html! { a.brand href="/" { img src="/assets/icon.svg" alt="" width="26" height="26"; "broker" } }
}

impl Browser {
    /// A page with one question on it.
    pub fn dialog(&self, title: &str, content: Markup) -> Response {
        document(
            title,
            html! { main.dialog { (brand()) section.card.padded { h1 { (title) } (content) } } },
        )
    }

    pub fn form(&self, action: &str, content: Markup) -> Markup {
        html! {
            form method="post" action=(action) {
                input type="hidden" name="csrf" value=(self.csrf()); (content)
            }
        }
    }
}

impl Member {
    /// A page under the tab whose path is `tab`. `actions` stand beside the title.
    pub fn page(&self, tab: &str, title: &str, actions: Markup, content: Markup) -> Response {
        let tabs = [
            ("/", "Servers"),
            ("/devices", "Devices"),
            ("/clients", "Clients"),
            ("/audit", "Audit"),
        ];
        let tabs = tabs
            .into_iter()
            .chain(self.user.admin.then_some(("/people", "People")));
        let notice = NOTICES.iter().find(|(key, _)| *key == self.done);
        let body = html! {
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
        };
        document(title, body)
    }
}
