//! Asking the agent's own person server for person tokens and auth tokens.

use std::sync::Arc;
use std::time::Duration;

use broker_text::Secret;
use http::StatusCode;
use reqwest::Response;
use serde_json::{Value, json};

use super::checks::{PERSON_DOCUMENT, Parties};
use super::deferred::{Pending, long_poll};
use super::directory::{self, KeyCache, Metadata};
use super::jwt::Jwt;
use super::session::{ResourceTokens, SigningSession};
use super::signature::{FOR_PERSON_SERVER, sign};
use crate::error::{Result, invalid};
use crate::web::{self, Request, Web};

/// Longer than the 45 s for which the server is asked to hold a request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(75);
/// The errors that a new person token and a new resource token can cure.
const START_OVER: [&str; 5] = [
    "expired_presented_token",
    "revoked_presented_token",
    "expired_resource_token",
    "revoked_resource_token",
    "unknown_person_token",
];

pub struct PersonServer {
    pub identifier: String,
    pub web: Arc<Web>,
    pub issuer_keys: KeyCache,
}

impl PersonServer {
    /// Gets a person token for `resource` into `session`.
    pub async fn get_person_token(
        self: Arc<Self>,
        session: Arc<SigningSession>,
        resource: String,
    ) -> Result<()> {
        let endpoint = |metadata: Metadata| metadata.person_token_endpoint;
        let token = self
            .request_token(
                &session,
                endpoint,
                json!({ "resource": resource }),
                "person_token",
            )
            .await?;
        let token = token.ok_or_else(|| invalid!("{} gave no person token", self.identifier))?;
        self.parties(&session, &resource).person_token(&token)?;
        session.update_tokens(&resource, |tokens| tokens.token = Some(token.into()));
        Ok(())
    }

    /// Exchanges the resource token that came in answer to `sent` for an auth token, into
    /// `session`.
    pub async fn get_auth_token(
        self: Arc<Self>,
        session: Arc<SigningSession>,
        resource: String,
        sent: ResourceTokens,
        resource_token: Secret,
    ) -> Result<()> {
        let presented = sent.token.as_ref();
        let presented = presented.ok_or_else(|| {
            invalid!("{resource} sent a resource token before it saw a person token")
        })?;
        let resource_jwt = Jwt::parse(resource_token.expose())
            .ok_or_else(|| invalid!("{resource} sent a malformed resource token"))?;
        self.parties(&session, &resource)
            .resource_token(&resource_jwt, presented)?;
        self.issuer_keys.verify(&self.web, &resource_jwt).await?;

        let endpoint = |metadata: Metadata| metadata.auth_token_endpoint;
        let mut body = json!({
            "resource_token": resource_token.expose(),
            "presented_token": presented.text().expose(),
        });
        if let Some(hint) = &resource_jwt.claims.login_hint {
            body["login_hint"] = json!(hint);
        }
        let Some(token) = self
            .request_token(&session, endpoint, body, "auth_token")
            .await?
        else {
            session.forget(&resource, &sent);
            return Ok(());
        };
        self.parties(&session, &resource)
            .auth_token(&token, &resource_jwt)?;
        if token.claims.iss != self.identifier {
            // The resource chose this issuer, and we are about to fetch its keys.
            web::check_supplied_url(
                &resource.parse().expect("an origin is a URL"),
                &token.claims.iss,
            )?;
        }
        self.issuer_keys.verify(&self.web, &token).await?;
        session.update_tokens(&resource, |tokens| tokens.token = Some(token.into()));
        Ok(())
    }

    fn parties<'a>(&'a self, session: &SigningSession, resource: &'a str) -> Parties<'a> {
        Parties {
            resource,
            person_server: &self.identifier,
            key: session.key.public(),
            now: web::now(),
        }
    }

    /// The token in `member` of the endpoint's final answer, or `None` if the flow has to start
    /// over.
    async fn request_token(
        &self,
        session: &SigningSession,
        endpoint: fn(Metadata) -> Option<String>,
        mut body: Value,
        member: &str,
    ) -> Result<Option<Jwt>> {
        let (source, metadata) =
            directory::metadata(&self.web, &self.identifier, PERSON_DOCUMENT).await?;
        let url =
            endpoint(metadata).ok_or_else(|| invalid!("{source} has no {member}_endpoint"))?;
        let url = web::check_supplied_url(&source, &url)?;
        if url.query().is_some() {
            return Err(invalid!("{source} has a query in its {member}_endpoint"));
        }
        body["capabilities"] = json!(["interaction"]);
        let response = self
            .send_and_await_decision(session, long_poll(Request::post(url, body.to_string())))
            .await?;

        let status = response.status();
        let bytes = web::small_body(response).await?;
        let answer: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        match answer[member].as_str().and_then(Jwt::parse) {
            Some(token) if status == StatusCode::OK => Ok(Some(token)),
            _ if START_OVER.iter().any(|code| answer["error"] == *code) => Ok(None),
            _ => Err(invalid!(
                "{} gave no usable {member} ({status}){}",
                self.identifier,
                web::reason(&bytes)
            )),
        }
    }

    /// Sends `request`, and polls for as long as the server defers its answer.
    async fn send_and_await_decision(
        &self,
        session: &SigningSession,
        request: Request,
    ) -> Result<Response> {
        let response = self.send(session, request).await?;
        let Some(mut pending) = Pending::of(&response)? else {
            return Ok(response);
        };
        loop {
            if let Some(page) = pending.new_page()? {
                pending.show(&self.web, page);
            }
            let poll = pending.next_request().await;
            if let Some(response) = pending.handle_outcome(self.send(session, poll).await)? {
                return Ok(response);
            }
        }
    }

    async fn send(&self, session: &SigningSession, mut request: Request) -> Result<Response> {
        sign(
            &mut request,
            &session.key,
            &session.agent_token(),
            &FOR_PERSON_SERVER,
            web::now(),
        )?;
        self.web.send(request.within(REQUEST_TIMEOUT)).await
    }
}
