//! What is done for every page: who is asking, CSRF protection, and the headers that confine it.
//!
//! Every browser has a random cookie, which the store knows only once it is signed in. A form's
//! CSRF token is derived from the cookie, so it needs no state and works before signing in too.

use std::ops::Deref;
use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use broker_text::Secret;
use cookie::{Cookie, SameSite};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use maud::html;
use serde::Deserialize;

use super::once::SentForm;
use super::widgets::sentence;
use super::{Dashboard, Page};
use crate::edits::Actor;
use crate::ids::UserId;
use crate::secret;
use crate::store::{BrowserSession, User};
use crate::web::Problem;
use crate::web::Visit;
use crate::web::{FormData, with_query};

pub const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; frame-ancestors 'none'";

/// The fields that any request may have.
#[derive(Default, Deserialize)]
#[serde(default)]
struct CommonFields {
    csrf: String,
    once: Secret,
    page: String,
    done: String,
}

pub struct Browser {
    pub dashboard: Arc<Dashboard>,
    pub visit: Visit,
    pub input: FormData,
    /// Which notice to show about the change that led here.
    pub done: String,
    /// The path and query of the page that is being read, or that the form was on.
    pub page: String,
    /// False for a form.
    pub is_reading: bool,
    pub cookie: Secret,
    pub session: Option<BrowserSession>,
}

impl Browser {
    pub fn csrf(&self) -> String {
        secret::hash(&format!("csrf {}", self.cookie.expose()))
    }

    /// Goes on to `path` with another cookie, as signing in and out must.
    pub fn continue_as(&self, cookie: &Secret, path: &str) -> Response {
        (
            [(header::SET_COOKIE, self.set_cookie(cookie))],
            Redirect::to(path),
        )
            .into_response()
    }

    /// The header that gives the browser this cookie.
    pub fn set_cookie(&self, value: &Secret) -> String {
        Cookie::build((cookie_name(&self.visit), value.expose()))
            .path("/")
            .max_age(cookie::time::Duration::seconds(BrowserSession::SECONDS))
            .http_only(true)
            .same_site(SameSite::Lax)
            .secure(is_https(&self.visit))
            .to_string()
    }

    /// Has the user sign in, and come back to the page that they were on.
    fn sign_in_first(&self) -> Response {
        let next = if self.page == "/" { "" } else { &self.page };
        Redirect::to(&with_query("/login", &[("next", next)])).into_response()
    }
}

/// `path` if it is a page of ours, and otherwise the first page.
pub fn own_page(path: &str) -> &str {
    let plain = path
        .bytes()
        .all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if plain && path.starts_with('/') && !path.starts_with("//") {
        path
    } else {
        "/"
    }
}

fn is_https(visit: &Visit) -> bool {
    visit.origin.starts_with("https:")
}

/// Over https, the `__Host-` prefix keeps sibling hosts from setting the cookie. Over http the name
/// has the port, because browsers share cookies among a host's ports and two gateways may run
/// there.
fn cookie_name(visit: &Visit) -> String {
    let port = visit
        .origin
        .rsplit(':')
        .next()
        .and_then(|port| port.parse().ok())
        .unwrap_or(80);
    if is_https(visit) {
        "__Host-broker".into()
    } else {
        format!("broker-{port}")
    }
}

/// Other programs on this host share the `Cookie` header, and may put bytes outside ASCII in it. So
/// it is decoded here: axum-extra's `CookieJar` would skip such a header whole, and our cookie with
/// it.
fn sent_cookie(visit: &Visit, headers: &HeaderMap) -> Option<Secret> {
    let name = cookie_name(visit);
    let lines = headers.get_all(header::COOKIE).iter();
    let mut cookies = lines
        .flat_map(|line| Cookie::split_parse(String::from_utf8_lossy(line.as_bytes())).flatten());
    let ours = cookies.find(|cookie| cookie.name() == name && !cookie.value().is_empty())?;
    Some(ours.value().into())
}

/// Runs a form's handler, if the form is this browser's own and has not been sent before.
async fn receive_form(
    browser: Arc<Browser>,
    fields: CommonFields,
    request: Request,
    next: Next,
) -> Page {
    let path = request.uri().path();
    let form = SentForm::new(&browser, path, &fields.once);
    if !secret::same(&fields.csrf, &browser.csrf()) {
        if let Some(form) = form
            && let Some(reply) = form.repeat_sign_in(&browser).await?
        {
            return Ok(reply);
        }
        // The cookie has expired with its session, or was replaced by signing out in another tab.
        let was_signed_in = !fields.page.is_empty() && !matches!(path, "/login" | "/link");
        if was_signed_in && browser.session.is_none() {
            return Ok(browser.sign_in_first());
        }
        return Err(Problem::forbidden(
            "That form has expired. Go back and try again.",
        ));
    }
    let Some(form) = form else {
        return Ok(next.run(request).await);
    };
    // In a task, since a browser hangs up on its first request when it sends the second.
    let handling = tokio::spawn(async move { form.handle(&browser, next.run(request)).await });
    let failed = || Ok(StatusCode::INTERNAL_SERVER_ERROR.into_response());
    handling.await.unwrap_or_else(|_| failed())
}

/// The middleware around every page.
pub async fn serve_page(
    State(dashboard): State<Arc<Dashboard>>,
    visit: Visit,
    request: Request,
    next: Next,
) -> Page {
    let (mut parts, body) = request.into_parts();
    let input = FormData::from_request(Request::from_parts(parts.clone(), body), &()).await?;
    let fields: CommonFields = input.parse()?;
    let reads = parts.method.is_safe();
    let page = match parts.uri.path_and_query() {
        Some(here) if reads => here.as_str(),
        _ => &fields.page,
    };
    let sent = sent_cookie(&visit, &parts.headers);
    let session = match &sent {
        Some(cookie) => dashboard.store.signed_in(cookie).await?,
        None => None,
    };
    let cookie = sent.clone().unwrap_or_else(|| secret::token("brks"));
    let browser = Arc::new(Browser {
        dashboard,
        visit,
        input,
        done: fields.done.clone(),
        page: own_page(page).into(),
        is_reading: reads,
        cookie,
        session,
    });

    parts.extensions.insert(browser.clone());
    let request = Request::from_parts(parts, Default::default());
    let mut response = if reads {
        next.run(request).await
    } else {
        let received = receive_form(browser.clone(), fields, request, next);
        received.await.into_response()
    };
    if let Some(problem) = response.extensions_mut().remove::<Problem>() {
        let page = html! { p.notice.bad role="alert" { (sentence(&problem.text)) } (browser.back_button()) };
        *response.body_mut() = browser.dialog("That didn't work", page).into_body();
        response
            .headers_mut()
            .insert(header::CONTENT_TYPE, value("text/html; charset=utf-8"));
    }
    let headers = response.headers_mut();
    // A new cookie is set only on a read. A cross-site POST comes without the cookie, so setting
    // one there would let any site sign the user out.
    if sent.is_none() && reads {
        headers.insert(
            header::SET_COOKIE,
            value(&browser.set_cookie(&browser.cookie)),
        );
    }
    if is_https(&browser.visit) {
        headers.insert(header::STRICT_TRANSPORT_SECURITY, value("max-age=31536000"));
    }
    headers
        .entry(header::CONTENT_SECURITY_POLICY)
        .or_insert(value(&format!("{POLICY}; form-action 'self'")));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, value("nosniff"));
    headers.insert(header::CACHE_CONTROL, value("no-store"));
    // Not no-referrer, under which a browser sends its own forms with `Origin: null`.
    headers.insert(header::REFERRER_POLICY, value("same-origin"));
    Ok(response)
}

fn value(text: &str) -> HeaderValue {
    text.parse().expect("our own text is ASCII")
}

/// Anyone.
pub struct Guest(Arc<Browser>);

/// Someone who is signed in.
pub struct Member {
    browser: Arc<Browser>,
    pub user: User,
}

pub struct Admin(pub Member);

impl Member {
    /// The user with this id, if that is the member or the member is an admin.
    pub async fn visible_user(&self, id: &UserId) -> Result<User, Problem> {
        let user = self
            .dashboard
            .store
            .user(id)
            .await?
            .filter(|user| self.user.admin || user.id == self.user.id);
        user.ok_or_else(Problem::missing)
    }

    pub fn actor(&self) -> Actor<'_> {
        Actor::User(&self.user.id)
    }
}

pub fn redirect(path: &str) -> Page {
    Ok(Redirect::to(path).into_response())
}

impl<S: Sync> FromRequestParts<S> for Guest {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Response> {
        parts
            .extensions
            .remove()
            .map(Self)
            .ok_or_else(|| StatusCode::INTERNAL_SERVER_ERROR.into_response())
    }
}

impl<S: Sync> FromRequestParts<S> for Member {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Response> {
        let Guest(browser) = Guest::from_request_parts(parts, state).await?;
        let Some(user) = browser.session.as_ref().map(|session| session.user.clone()) else {
            return Err(browser.sign_in_first());
        };
        Ok(Self { browser, user })
    }
}

impl<S: Sync> FromRequestParts<S> for Admin {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Response> {
        let member = Some(Member::from_request_parts(parts, state).await?)
            .filter(|member| member.user.admin);
        member
            .map(Self)
            .ok_or_else(|| Problem::forbidden("Only an admin can do that.").into_response())
    }
}

impl Deref for Guest {
    type Target = Browser;

    fn deref(&self) -> &Browser {
        &self.0
    }
}

impl Deref for Member {
    type Target = Browser;

    fn deref(&self) -> &Browser {
        &self.browser
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn signing_in_never_leads_to_another_site() {
        assert_eq!(super::own_page("/device?code=A"), "/device?code=A");
        for next in [
            "//evil.example",
            "/\\evil.example",
            "/\t/evil.example",
            "https://evil.example",
            "",
        ] {
            assert_eq!(super::own_page(next), "/", "{next}");
        }
    }
}
