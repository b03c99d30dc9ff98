//! Checking an authorization request, and answering it.

use serde::Deserialize;
use url::Url;

use super::OAuth;
use super::client::{Client, LONGEST_ID};
use super::{MERGED, audience, document, slug};
use crate::ids::HolderId;
use crate::limits::Limits;
use crate::rate_limit::Rate;
use crate::secret;
use crate::store::{Grant, NewGrant, User};

use crate::web::Problem;

/// The query of an authorization request, as it came.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct AuthorizationRequest {
    response_type: String,
    client_id: String,
    redirect_uri: String,
    state: String,
    code_challenge: String,
    code_challenge_method: String,
    resource: String,
}

impl AuthorizationRequest {
    /// What the consent form has to carry from the request to its answer.
    pub fn fields(&self) -> [(&'static str, &str); 7] {
        [
            ("response_type", &self.response_type),
            ("client_id", &self.client_id),
            ("redirect_uri", &self.redirect_uri),
            ("state", &self.state),
            ("code_challenge", &self.code_challenge),
            ("code_challenge_method", &self.code_challenge_method),
            ("resource", &self.resource),
        ]
    }
}

/// OAuth treats an empty parameter as absent.
fn given(value: &str) -> Option<&str> {
    Some(value).filter(|value| !value.is_empty())
}

/// A request from a known client with one of its own redirect URIs. The rest may still be wrong.
pub struct Authorization<'a> {
    pub client_name: String,
    /// The host that vouches for the name, if the client's id is a URL.
    pub publisher: Option<String>,
    pub redirect: Url,
    request: &'a AuthorizationRequest,
    origin: &'a str,
}

impl<'a> Authorization<'a> {
    /// It takes a `user`, so that nobody who isn't signed in can make the gateway fetch.
    pub async fn read(
        oauth: &OAuth,
        user: &User,
        origin: &'a str,
        request: &'a AuthorizationRequest,
    ) -> Result<Self, Problem> {
        let id = Some(request.client_id.as_str())
            .filter(|id| id.len() <= LONGEST_ID)
            .unwrap_or_default();
        let location = document::url(id).filter(|_| oauth.client_documents);
        let client = match &location {
            Some(url) => {
                oauth.limiter.admit(Rate::CLIENT_DOCUMENT, &user.id)?;
                document::client(url)
                    .await
                    .map_err(|why| format!("The client's metadata can't be used: {why}."))
            }
            None => Client::registered(id)
                .ok_or("The client is unknown: it has to register again.".into()),
        };
        let client = client.map_err(|why| Problem::bad("invalid_client", why))?;
        let only = client
            .redirect_uris
            .first()
            .filter(|_| client.redirect_uris.len() == 1);
        let redirect = given(&request.redirect_uri).or(only.map(String::as_str));
        let redirect = redirect.and_then(|asked| client.redirect(asked));
        Ok(Self {
            redirect: redirect
                .ok_or_else(|| Problem::invalid("The redirect_uri is not one of the client's."))?,
            client_name: client.name,
            publisher: location.map(|url| url.authority().into()),
            request,
            origin,
        })
    }

    /// The endpoint asked for, or what is wrong with the request.
    pub fn audience(&self) -> Result<&'a str, Problem> {
        let request = self.request;
        if request.response_type != "code" {
            return Err(Problem::bad(
                "unsupported_response_type",
                "The response_type must be code.",
            ));
        }
        if request.code_challenge_method != "S256" || !secret::is_hash(&request.code_challenge) {
            return Err(Problem::invalid(
                "A PKCE code_challenge made by the method S256 is needed.",
            ));
        }
        let audience = given(&request.resource)
            .map_or(Some(MERGED), |resource| audience(self.origin, resource));
        let why = || {
            format!(
                "The resource must be {}/mcp, or one server below it.",
                self.origin
            )
        };
        audience.ok_or_else(|| Problem::bad("invalid_target", why()))
    }

    /// The one server that the client asked for, if it didn't ask for the merged endpoint.
    pub fn server(&self) -> Option<&'a str> {
        slug(self.audience().ok()?)
    }

    /// Whether `grant` seems to be this client's, for the same endpoint. A client that has lost its tokens
    /// often registers again, so one with the same name and host counts too, on whatever port.
    pub fn follows(&self, grant: &Grant) -> bool {
        let is_namesake = grant.client_name == self.client_name
            && Url::parse(&grant.redirect_uri).is_ok_and(|earlier| {
                earlier.scheme() == self.redirect.scheme() && earlier.host() == self.redirect.host()
            });
        (grant.client_id == self.request.client_id || is_namesake)
            && self
                .audience()
                .is_ok_and(|audience| audience == grant.audience)
    }

    /// Records the user's consent. Returns where the browser takes the code.
    pub async fn allow(
        &self,
        oauth: &OAuth,
        user: &User,
        limits: Limits,
        replaces: &[HolderId],
    ) -> Result<Url, Problem> {
        let new = NewGrant {
            user: &user.id,
            client_id: &self.request.client_id,
            client_name: &self.client_name,
            redirect_uri: self.redirect.as_str(),
            audience: self.audience()?,
            challenge: &self.request.code_challenge,
            limits,
            replaces,
        };
        let code = oauth.editor.begin_grant(new).await?;
        Ok(self.answer(&[("code", code.expose())]))
    }

    pub fn refuse(&self, problem: &Problem) -> Url {
        self.answer(&[
            ("error", problem.code),
            ("error_description", &problem.text),
        ])
    }

    fn answer(&self, pairs: &[(&str, &str)]) -> Url {
        let mut url = self.redirect.clone();
        let state = given(&self.request.state).map(|state| ("state", state));
        url.query_pairs_mut()
            .extend_pairs(pairs)
            .extend_pairs(state)
            .append_pair("iss", self.origin);
        url
    }
}
