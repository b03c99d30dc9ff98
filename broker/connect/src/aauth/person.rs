//! Asking the agent's own person server for person tokens and auth tokens.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use reqwest::Response;
use serde_json::{Value, json};

use super::checks::{PERSON_DOCUMENT, Parties};
use super::deferred::{Pending, patient};
use super::directory::{self, Directory, Metadata};
use super::jwt::Jwt;
use super::session::{Grant, Session};
use super::signature::{FOR_PERSON_SERVER, sign};
use crate::Result;
use crate::error::invalid;
use crate::web::{self, Request, Web};

pub struct PersonServer {
    pub identifier: String,
    pub web: Arc<Web>,
    pub directory: Directory,
}

impl PersonServer {
    /// Gets a person token for `resource` into `session`.
    pub async fn introduce(self: Arc<Self>, session: Arc<Session>, resource: String) -> Result<()> {
        let endpoint = |metadata: Metadata| metadata.person_token_endpoint;
        let token = self
            .ask(
                &session,
                endpoint,
                json!({ "resource": resource }),
                "person_token",
            )
            .await?;
        let token = token.ok_or_else(|| invalid!("{} gave no person token", self.identifier))?;
        self.parties(&session, &resource).person_token(&token)?;
        session.change(&resource, |grant| grant.token = Some(token.into()));
        Ok(())
    }

    /// Exchanges the resource token that came in answer to `shown` for an auth token, into `session`.
    pub async fn exchange(
        self: Arc<Self>,
        session: Arc<Session>,
        resource: String,
        shown: Grant,
        text: String,
    ) -> Result<()> {
        let presented = shown.token.as_ref();
        let presented = presented.ok_or_else(|| {
            invalid!("{resource} sent a resource token before it saw a person token")
        })?;
        let request = Jwt::parse(&text)
            .ok_or_else(|| invalid!("{resource} sent a malformed resource token"))?;
        self.parties(&session, &resource)
            .resource_token(&request, presented)?;
        self.directory.verify(&self.web, &request).await?;

        let endpoint = |metadata: Metadata| metadata.auth_token_endpoint;
        let Some(token) = self
            .ask(
                &session,
                endpoint,
                json!({ "resource_token": text }),
                "auth_token",
            )
            .await?
        else {
            session.forget(&resource, &shown);
            return Ok(());
        };
        self.parties(&session, &resource)
            .auth_token(&token, &request)?;
        if token.claims.iss != self.identifier {
            web::named_by(
                &resource.parse().expect("an origin is a URL"),
                &token.claims.iss,
            )?;
        }
        self.directory.verify(&self.web, &token).await?;
        session.change(&resource, |grant| grant.token = Some(token.into()));
        Ok(())
    }

    fn parties<'a>(&'a self, session: &Session, resource: &'a str) -> Parties<'a> {
        Parties {
            resource,
            person_server: &self.identifier,
            key: session.key.public(),
            now: web::now(),
        }
    }

    /// The token in `member` of the endpoint's final answer, or `None` if the flow has to start over.
    async fn ask(
        &self,
        session: &Session,
        endpoint: fn(Metadata) -> Option<String>,
        mut body: Value,
        member: &str,
    ) -> Result<Option<Jwt>> {
        let (source, metadata) =
            directory::metadata(&self.web, &self.identifier, PERSON_DOCUMENT).await?;
        let url =
            endpoint(metadata).ok_or_else(|| invalid!("{source} has no {member}_endpoint"))?;
        let url = web::named_by(&source, &url)?;
        if url.query().is_some() {
            return Err(invalid!("{source} has a query in its {member}_endpoint"));
        }
        body["capabilities"] = json!(["interaction"]);
        let response = self
            .decision(session, patient(Request::post(url, body.to_string())))
            .await?;

        let status = response.status();
        let bytes = web::small_body(response).await?;
        let answer: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        match answer[member].as_str().and_then(Jwt::parse) {
            Some(token) if status == StatusCode::OK => Ok(Some(token)),
            _ if answer["error"] == "expired_resource_token"
                || answer["error"] == "unknown_person_token" =>
            {
                Ok(None)
            }
            _ => Err(invalid!(
                "{} gave no usable {member} ({status}){}",
                self.identifier,
                web::reason(&bytes)
            )),
        }
    }

    async fn decision(&self, session: &Session, request: Request) -> Result<Response> {
        let response = self.send(session, request).await?;
        let Some(mut pending) = Pending::of(&response)? else {
            return Ok(response);
        };
        loop {
            if let Some(page) = pending.new_page()? {
                pending.show(&self.web, page);
            }
            let poll = pending.due().await;
            if let Some(response) = pending.settle(self.send(session, poll).await)? {
                return Ok(response);
            }
        }
    }

    async fn send(&self, session: &Session, mut request: Request) -> Result<Response> {
        sign(
            &mut request,
            &session.key,
            &session.agent_token(),
            &FOR_PERSON_SERVER,
            web::now(),
        )?;
        self.web.send(request.within(Duration::from_secs(75))).await
    }
}
