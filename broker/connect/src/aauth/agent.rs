//! The signing client: it calls a resource and meets each requirement that comes back.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use http::StatusCode;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use reqwest::Response;

use super::deferred::{self, Pending};
use super::headers::{self, Requirement, SignatureError};
use super::identity::Identity;
use super::person::PersonServer;
use super::root::RootKey;
use super::session::{Grant, Session};
use super::signature::{FOR_RESOURCE, sign};
use crate::error::{excerpt, invalid, say};
use crate::web::{self, Request, Web};
use crate::{Error, Gate, Result, Ticket};

/// Sends signed requests. Person and auth tokens are kept by origin, in memory, and go to no other.
pub struct Agent {
    identity: Arc<Identity>,
    web: Arc<Web>,
    gate: Gate,
    person_server: Option<Arc<PersonServer>>,
    session: tokio::sync::Mutex<Arc<Session>>,
    /// Components that resources have demanded beyond the usual ones.
    also_cover: Mutex<BTreeSet<String>>,
}

/// One signed request: the state of the gate before it, and what it showed.
struct Sent {
    ticket: Ticket,
    shown: Grant,
}

impl Agent {
    /// Loads the agent's key. Flows go through `gate`, which other users of the browser may share.
    pub async fn new(identity: Identity, web: Arc<Web>, gate: Gate) -> Result<Self> {
        let identity = Arc::new(identity);
        let session = Session::new(identity.clone(), RootKey::choose(&identity, &web).await?);
        let person_server = identity.person_server.clone().map(|identifier| {
            Arc::new(PersonServer {
                identifier,
                web: web.clone(),
                directory: Default::default(),
            })
        });
        if person_server.is_none() {
            say(
                "no person server is set, so whatever needs a person's identity or consent is out of reach. \
                 Name one with --person-server",
            );
        }
        let session = Arc::new(session).into();
        Ok(Self {
            identity,
            web,
            gate,
            person_server,
            session,
            also_cover: Mutex::default(),
        })
    }

    /// Sends `request` until the resource stops asking for tokens, and returns that answer.
    pub async fn send(&self, request: &Request) -> Result<Response> {
        let (session, resource) = (self.session().await?, web::origin(&request.url));
        let mut flows = 0;
        for _ in 0..10 {
            let (sent, response) = self.send_once(&session, request.clone()).await?;
            if let Some(pending) = Pending::of(&response)? {
                let answer = self.wait(&session, request, sent, pending).await;
                return deferred::conclude(&resource, answer).await;
            }
            if !matches!(
                response.status(),
                StatusCode::UNAUTHORIZED | StatusCode::PAYMENT_REQUIRED
            ) {
                return Ok(response);
            }
            let asked = web::field(response.headers(), headers::REQUIREMENT);
            match asked.as_deref().map(Requirement::parse) {
                Some(Some(Requirement::PersonToken | Requirement::AuthToken { .. }))
                    if flows == 4 =>
                {
                    break;
                }
                Some(Some(asked @ (Requirement::PersonToken | Requirement::AuthToken { .. }))) => {
                    flows += usize::from(self.obtain(&session, &resource, sent, asked).await?);
                }
                Some(None) => {
                    let asked = excerpt(
                        asked
                            .iter()
                            .flat_map(|all| all.split(';'))
                            .next()
                            .unwrap_or_default(),
                    );
                    return Err(invalid!(
                        "{resource} has a demand that this agent can't read: {asked}"
                    )
                    .in_flow());
                }
                _ if self.adapt(&session, &sent.shown, &response)? => {}
                _ => return Ok(response),
            }
        }
        Err(never_satisfied(&resource))
    }

    /// Signs `request` with the tokens at hand, and starts no flow.
    pub async fn send_as_is(&self, request: &Request) -> Result<Response> {
        let session = self.session.lock().await.clone();
        Ok(self.send_once(&session, request.clone()).await?.1)
    }

    /// A new key waits while the user is being asked to approve the old one.
    async fn session(&self) -> Result<Arc<Session>> {
        let mut session = self.session.lock().await;
        if session.is_due() && !self.gate.is_busy() {
            let root = RootKey::choose(&self.identity, &self.web)
                .await
                .map_err(Error::in_flow)?;
            *session = Arc::new(Session::new(self.identity.clone(), root));
        }
        Ok(session.clone())
    }

    async fn send_once(&self, session: &Session, request: Request) -> Result<(Sent, Response)> {
        let resource = web::origin(&request.url);
        let (ticket, shown) = (self.gate.ticket(), session.grant(&resource));
        let mut request = request.with("aauth-capabilities", "interaction");
        if let Some(access) = &shown.access {
            request
                .headers
                .insert(AUTHORIZATION, web::secret(&format!("AAuth {access}"))?);
        }
        let token = shown.token.clone().unwrap_or_else(|| session.agent_token());
        let also = self.also_cover.lock().unwrap().clone();
        let cover: Vec<_> = FOR_RESOURCE
            .into_iter()
            .chain(also.iter().map(String::as_str))
            .collect();
        sign(&mut request, &session.key, &token, &cover, web::now())?;

        let response = self.web.send(request).await?;
        match web::field(response.headers(), headers::ACCESS) {
            Some(access) if headers::is_access_token(&access) => {
                session.change(&resource, |grant| grant.access = Some(access));
            }
            Some(_) => say(format_args!(
                "ignoring a malformed AAuth-Access header from {resource}"
            )),
            None => {}
        }
        Ok((Sent { ticket, shown }, response))
    }

    /// Gets the token that was asked for, and says whether it took a flow of this call's own.
    async fn obtain(
        &self,
        session: &Arc<Session>,
        resource: &str,
        sent: Sent,
        asked: Requirement,
    ) -> Result<bool> {
        let Some(server) = self.person_server.clone() else {
            return Err(invalid!(
                "{resource} needs a person's token: name yours with --person-server"
            )
            .in_flow());
        };
        let (session, resource) = (session.clone(), resource.to_owned());
        let flow = async move {
            match asked {
                Requirement::AuthToken { resource_token } => {
                    server
                        .exchange(session, resource, sent.shown, resource_token)
                        .await
                }
                _ => server.introduce(session, resource).await,
            }
        };
        Ok(self.gate.pass(sent.ticket, flow).await?.is_some())
    }

    /// Changes what a refusal without a new requirement objects to, and says whether there was anything.
    fn adapt(&self, session: &Session, shown: &Grant, response: &Response) -> Result<bool> {
        let resource = web::origin(response.url());
        let error = web::field(response.headers(), headers::SIGNATURE_ERROR);
        let error = error.and_then(|value| SignatureError::parse(&value));
        let wanted = error
            .iter()
            .flat_map(|error| error.required_input.iter().take(16));
        let wanted: Vec<_> = wanted
            .filter(|name| !FOR_RESOURCE.contains(&name.as_str()))
            .cloned()
            .collect();
        if !wanted.is_empty() {
            *self.also_cover.lock().unwrap() = wanted.into_iter().collect();
            return Ok(true);
        }
        if response.status() == StatusCode::UNAUTHORIZED
            && (shown.token.is_some() || shown.access.is_some())
        {
            session.forget(&resource, shown);
            return Ok(true);
        }
        let Some(SignatureError { code, .. }) = error else {
            return Ok(false);
        };
        Err(Error::Authorization(format!(
            "{resource} refused the signature ({}). Check this machine's clock, and that {} publishes the key",
            excerpt(&code),
            self.identity.issuer
        )))
    }

    /// Polls for the resource's own deferred answer. The request's body is never sent again.
    async fn wait(
        &self,
        session: &Arc<Session>,
        original: &Request,
        mut sent: Sent,
        mut pending: Pending,
    ) -> Result<Response> {
        let mut turn = None;
        let mut flows = 0;
        loop {
            if let Some(asked) = pending
                .requirement
                .take_if(|asked| matches!(asked, Requirement::AuthToken { .. }))
            {
                turn = None;
                let resource = web::origin(&original.url);
                if flows == 2 {
                    return Err(never_satisfied(&resource));
                }
                let last = Sent {
                    ticket: sent.ticket,
                    shown: sent.shown.clone(),
                };
                flows += usize::from(self.obtain(session, &resource, last, asked).await?);
            }
            let mut page = pending.new_page()?;
            let mut had_to_wait = false;
            if page.is_some() && turn.is_none() {
                had_to_wait = self.gate.is_busy();
                turn = Some(self.gate.turn().await);
            }
            // The consent that this call waited behind may have settled it too, so it looks first.
            if let Some(page) = page.take_if(|_| !had_to_wait) {
                pending.show(&self.web, page);
            }
            let mut poll = pending.due().await;
            let kept = original
                .headers
                .iter()
                .filter(|(name, _)| *name != CONTENT_TYPE);
            poll.headers
                .extend(kept.map(|(name, value)| (name.clone(), value.clone())));
            let outcome = self.send_once(session, poll).await.map(|(now, response)| {
                sent = now;
                response
            });
            if let Some(response) = pending.settle(outcome)? {
                return Ok(response);
            }
            if let Some(page) = page {
                pending.show(&self.web, page);
            }
        }
    }
}

fn never_satisfied(resource: &str) -> Error {
    Error::Authorization(format!("{resource} refuses every token that it asks for"))
}
