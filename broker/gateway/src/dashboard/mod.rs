//! The pages that people use, rendered here with every value escaped.
//!
//! A handler says who may use it by taking a [`Guest`], a [`Member`] or an [`Admin`], and a change
//! is checked again by its function in `edits`. Admins see and remove what others own, but nothing
//! here lets them call it, configure it, or become its owner.

mod account;
mod approvals;
mod audit;
mod audit_search;
mod browser;
mod catalog;
mod chart;
mod clients;
mod consent;
mod devices;
mod field;
mod home;
mod instances;
mod inventory;
mod layout;
mod link;
mod new_token;
mod once;
mod password;
mod people;
mod reach;
mod server;
mod server_forms;
mod server_state;
mod shares;
mod sign_in;
mod single_sign_on;
mod tools;
mod trial;
mod values;
mod widgets;

use std::sync::Arc;

use axum::Router;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::response::Response;
use axum::routing::{MethodRouter, get, post};
use browser::{Admin, Guest, Member};
use http::header;

use crate::audit::Audit;
use crate::devices::Directory;
use crate::edits::Editor;
use crate::oauth::OAuth;
use crate::oidc::{self, Oidc};
use crate::rate_limit::RateLimiter;
use crate::relay::Relay;
use crate::site::Site;
use crate::store::Store;
use crate::web::{self, Problem};

type Page = Result<Response, Problem>;

pub struct Dashboard {
    pub site: Arc<Site>,
    pub limiter: Arc<RateLimiter>,
    pub audit: Arc<Audit>,
    pub store: Store,
    pub editor: Arc<Editor>,
    pub devices: Directory,
    pub relay: Arc<Relay>,
    pub oauth: Arc<OAuth>,
    pub oidc: Option<Arc<Oidc>>,
    pub allows_passwords: bool,
}

impl Dashboard {
    /// For whatever takes a password, or leads to one.
    fn require_passwords(&self) -> Result<(), Problem> {
        if self.allows_passwords {
            return Ok(());
        }
        Err(Problem::forbidden(
            "This gateway has turned passwords and invitations off. Use single sign-on.",
        ))
    }
}

impl AsRef<Site> for Dashboard {
    fn as_ref(&self) -> &Site {
        &self.site
    }
}

pub fn routes(dashboard: Dashboard) -> Router {
    Router::new()
        .route("/", get(home::show))
        .route("/login", get(sign_in::form).post(sign_in::with_password))
        .route("/login/oidc", get(single_sign_on::start))
        .route(oidc::CALLBACK, get(single_sign_on::finish))
        .route("/link", get(link::show).post(link::follow))
        .route("/logout", post(sign_in::sign_out))
        .route("/account", get(account::show).post(account::set_password))
        .route("/account/connect", post(account::connect))
        .route("/device", get(devices::code_form).post(devices::decide))
        .route("/devices", get(devices::show))
        .route("/devices/remove", post(devices::remove))
        .route(
            "/servers/new",
            get(server_forms::add_form).post(server_forms::add),
        )
        .route("/servers/{id}", get(server::show))
        .route("/servers/{id}/approve", post(approvals::approve))
        .route("/servers/{id}/decline", post(approvals::decline))
        .route(
            "/servers/{id}/edit",
            get(server_forms::edit_form).post(server_forms::edit),
        )
        .route("/servers/{id}/enabled", post(server::set_enabled))
        .route("/servers/{id}/instances/stop", post(instances::stop))
        .route("/servers/{id}/remove", post(server::remove))
        .route(
            "/servers/{id}/share",
            get(shares::share_form).post(shares::share),
        )
        .route("/servers/{id}/unshare", post(shares::unshare))
        .route("/shares/{id}/accept", post(shares::accept))
        .route("/shares/{id}/leave", post(shares::leave))
        .route("/servers/{id}/values", post(values::set))
        .route("/servers/{id}/values/unset", post(values::unset))
        .route("/servers/{id}/try", get(trial::form).post(trial::run))
        .route("/catalog", get(catalog::show))
        .route("/catalog/new", get(catalog::add_form).post(catalog::add))
        .route(
            "/catalog/{name}/edit",
            get(catalog::edit_form).post(catalog::edit),
        )
        .route("/catalog/{name}/remove", post(catalog::remove))
        .route("/clients", get(clients::show))
        .route(
            "/clients/token",
            get(new_token::form).post(new_token::create),
        )
        .route("/clients/{id}", get(clients::edit_form).post(clients::edit))
        .route("/clients/{id}/revoke", post(clients::revoke))
        .route("/oauth/authorize", get(consent::ask).post(consent::answer))
        .route("/audit", get(audit::show))
        .route("/audit/export", get(audit::export))
        .route("/people", get(people::show))
        .route("/people/invite", post(people::invite))
        .route("/people/uninvite", post(people::uninvite))
        .route("/people/{id}", get(people::person))
        .route("/people/{id}/role", post(people::set_role))
        .route("/people/{id}/remove", post(people::remove))
        .route_layer(from_fn_with_state(Arc::new(dashboard), browser::serve_page))
        .route(
            "/assets/style.css",
            asset("text/css", include_str!("../../assets/style.css")),
        )
        .route(
            "/assets/live.js",
            asset("text/javascript", include_str!("../../assets/live.js")),
        )
        .route(
            "/assets/icon.svg",
            asset("image/svg+xml", include_str!("../../assets/icon.svg")),
        )
        .layer(from_fn(web::bound_body))
}

fn asset(kind: &'static str, text: &'static str) -> MethodRouter {
    get((
        [
            (header::CONTENT_TYPE, kind),
            (header::CACHE_CONTROL, "max-age=3600"),
        ],
        text,
    ))
}
