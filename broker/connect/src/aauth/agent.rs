//! The signing client: it calls a resource and meets each requirement that comes back.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use broker_text::Secret;
use http::StatusCode;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use reqwest::Response;

use super::deferred::{self, Pending};
use super::headers::{self, Requirement, SignatureError};
use super::identity::{Identity, SavedAgent};
use super::person::PersonServer;
use super::root::RootKey;
use super::session::{ResourceTokens, SigningSession};
use super::signature::{FOR_RESOURCE, sign};
use crate::error::{Error, Result, excerpt, invalid, say};
use crate::gate::{Gate, Ticket};
use crate::web::{self, Request, Web};

/// How often one request is sent, whatever the reasons for its refusals.
const MAX_SENDS: usize = 10;
/// The token flows that one request may start before it is accepted, and while its answer is
/// deferred.
const MAX_FLOWS: usize = 4;
const MAX_FLOWS_WHILE_DEFERRED: usize = 2;
/// The components that a resource may add to those that a signature covers.
const MAX_EXTRA_COMPONENTS: usize = 16;

/// Sends signed requests. Person and auth tokens are kept by origin, in memory, and go to no other.
pub struct Agent {
    identity: Arc<Identity>,
    web: Arc<Web>,
    gate: Gate,
    person_server: Option<Arc<PersonServer>>,
    session: tokio::sync::Mutex<Arc<SigningSession>>,
    /// Components that resources have demanded beyond the usual ones.
    also_cover: Mutex<BTreeSet<String>>,
}

/// One signed request: the gate's ticket from before it was sent, and the tokens that it presented.
#[derive(Clone)]
struct Sent {
    ticket: Ticket,
    presented: ResourceTokens,
}

impl Agent {
    /// Loads the agent's key. Flows go through `gate`, which other users of the browser may share.
    pub async fn new(identity: Identity, web: Arc<Web>, gate: Gate) -> Result<Self> {
        let identity = Arc::new(identity);
        let session =
            SigningSession::new(identity.clone(), RootKey::choose(&identity, &web).await?);
        let person_server = identity.person_server.clone().map(|identifier| {
            Arc::new(PersonServer {
                identifier,
                web: web.clone(),
                issuer_keys: Default::default(),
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
        let session = self.current_session().await?;
        let resource = web::origin(&request.url);
        let mut flows = 0;
        for _ in 0..MAX_SENDS {
            let (sent, response) = self.send_once(&session, request.clone()).await?;
            if let Some(pending) = Pending::of(&response)? {
                let answer = self.await_deferred(&session, request, sent, pending).await;
                return deferred::conclude(&resource, answer).await;
            }
            if !matches!(
                response.status(),
                StatusCode::UNAUTHORIZED | StatusCode::PAYMENT_REQUIRED
            ) {
                return Ok(response);
            }
            match requirement(&resource, &response)? {
                Some(asked @ (Requirement::PersonToken | Requirement::AuthToken { .. })) => {
                    if flows == MAX_FLOWS {
                        break;
                    }
                    if self.obtain_token(&session, &resource, sent, asked).await? {
                        flows += 1;
                    }
                }
                _ => {
                    if !self.adapt(&session, &sent.presented, &response)? {
                        return Ok(response);
                    }
                }
            }
        }
        Err(never_satisfied(&resource))
    }

    pub(crate) async fn to_saved(&self) -> SavedAgent {
        SavedAgent {
            issuer: self.identity.issuer.clone(),
            id: self.identity.id.clone(),
            person_server: self.identity.person_server.clone(),
            token_lifetime: self.identity.token_lifetime,
            key: self.session.lock().await.root.to_jwk(),
        }
    }

    /// Signs `request` with the tokens at hand, and starts no flow.
    pub async fn send_as_is(&self, request: &Request) -> Result<Response> {
        let session = self.session.lock().await.clone();
        let (_, response) = self.send_once(&session, request.clone()).await?;
        Ok(response)
    }

    /// The session, with a new key if one is due. The key is not replaced during a flow, because
    /// the token that the user is being asked to approve is bound to the old one.
    async fn current_session(&self) -> Result<Arc<SigningSession>> {
        let mut session = self.session.lock().await;
        if session.is_due() && !self.gate.is_busy() {
            let root = RootKey::choose(&self.identity, &self.web)
                .await
                .map_err(Error::in_flow)?;
            *session = Arc::new(SigningSession::new(self.identity.clone(), root));
        }
        Ok(session.clone())
    }

    async fn send_once(
        &self,
        session: &SigningSession,
        request: Request,
    ) -> Result<(Sent, Response)> {
        let resource = web::origin(&request.url);
        let ticket = self.gate.ticket();
        let presented = session.tokens_for(&resource);
        let mut request = request.with("aauth-capabilities", "interaction");
        if let Some(access) = &presented.access {
            request.headers.insert(
                AUTHORIZATION,
                web::sensitive_value(&format!("AAuth {}", access.expose()))?,
            );
        }
        let token = presented
            .token
            .clone()
            .unwrap_or_else(|| session.agent_token());
        let also = self.also_cover.lock().unwrap().clone();
        let cover: Vec<_> = FOR_RESOURCE
            .into_iter()
            .chain(also.iter().map(String::as_str))
            .collect();
        sign(&mut request, &session.key, &token, &cover, web::now())?;

        let response = self.web.send(request).await?;
        match web::field(response.headers(), headers::ACCESS) {
            Some(access) if headers::is_access_token(&access) => {
                session.update_tokens(&resource, |tokens| {
                    tokens.access = Some(Secret::new(access))
                });
            }
            Some(_) => say(format_args!(
                "ignoring a malformed AAuth-Access header from {resource}"
            )),
            None => {}
        }
        Ok((Sent { ticket, presented }, response))
    }

    /// Gets the token that was asked for. Returns false if this call ran no flow, because another
    /// call's flow has finished meanwhile.
    async fn obtain_token(
        &self,
        session: &Arc<SigningSession>,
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
        let session = session.clone();
        let resource = resource.to_owned();
        let flow = async move {
            match asked {
                Requirement::AuthToken { resource_token } => {
                    server
                        .get_auth_token(session, resource, sent.presented, resource_token)
                        .await
                }
                _ => server.get_person_token(session, resource).await,
            }
        };
        Ok(self.gate.pass(sent.ticket, flow).await?.is_some())
    }

    /// Handles a refusal that asks for no new token: covers the components that it names, or else
    /// drops the tokens that it refused. Returns whether anything changed, and so whether to send
    /// again.
    fn adapt(
        &self,
        session: &SigningSession,
        presented: &ResourceTokens,
        response: &Response,
    ) -> Result<bool> {
        let resource = web::origin(response.url());
        let error = web::field(response.headers(), headers::SIGNATURE_ERROR);
        let error = error.and_then(|value| SignatureError::parse(&value));
        let wanted = error
            .iter()
            .flat_map(|error| error.required_input.iter().take(MAX_EXTRA_COMPONENTS));
        let wanted: Vec<_> = wanted
            .filter(|name| !FOR_RESOURCE.contains(&name.as_str()))
            .cloned()
            .collect();
        if !wanted.is_empty() {
            *self.also_cover.lock().unwrap() = wanted.into_iter().collect();
            return Ok(true);
        }
        if response.status() == StatusCode::UNAUTHORIZED
            && (presented.token.is_some() || presented.access.is_some())
        {
            session.forget(&resource, presented);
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
    async fn await_deferred(
        &self,
        session: &Arc<SigningSession>,
        original: &Request,
        mut sent: Sent,
        mut pending: Pending,
    ) -> Result<Response> {
        // Held from the first consent page on, so that the user is shown one page at a time.
        let mut turn = None;
        let mut flows = 0;
        loop {
            if let Some(asked) = pending
                .requirement
                .take_if(|asked| matches!(asked, Requirement::AuthToken { .. }))
            {
                // The flow goes through the gate, and would wait for ever behind our own turn.
                turn = None;
                let resource = web::origin(&original.url);
                if flows == MAX_FLOWS_WHILE_DEFERRED {
                    return Err(never_satisfied(&resource));
                }
                if self
                    .obtain_token(session, &resource, sent.clone(), asked)
                    .await?
                {
                    flows += 1;
                }
            }
            let mut page = pending.new_page()?;
            let mut had_to_wait = false;
            if page.is_some() && turn.is_none() {
                had_to_wait = self.gate.is_busy();
                turn = Some(self.gate.turn().await);
            }
            // If this call waited behind another's consent, that consent may cover it too. Its page
            // is then shown only if the next poll finds it still undecided.
            if !had_to_wait && let Some(page) = page.take() {
                pending.show(&self.web, page);
            }
            let mut poll = pending.next_request().await;
            let kept = original
                .headers
                .iter()
                .filter(|(name, _)| *name != CONTENT_TYPE);
            poll.headers
                .extend(kept.map(|(name, value)| (name.clone(), value.clone())));
            let outcome = match self.send_once(session, poll).await {
                Ok((poll_sent, response)) => {
                    sent = poll_sent;
                    Ok(response)
                }
                Err(error) => Err(error),
            };
            if let Some(response) = pending.handle_outcome(outcome)? {
                return Ok(response);
            }
            if let Some(page) = page {
                pending.show(&self.web, page);
            }
        }
    }
}

/// What `response` asks for in `AAuth-Requirement`, if it has that header.
fn requirement(resource: &str, response: &Response) -> Result<Option<Requirement>> {
    let Some(value) = web::field(response.headers(), headers::REQUIREMENT) else {
        return Ok(None);
    };
    if let Some(requirement) = Requirement::parse(&value) {
        return Ok(Some(requirement));
    }
    // The parameters are left out, since they may hold a token.
    let asked = excerpt(value.split(';').next().unwrap_or_default());
    Err(Error::Authorization(format!(
        "{resource} has a demand that this agent can't read: {asked}"
    )))
}

fn never_satisfied(resource: &str) -> Error {
    Error::Authorization(format!("{resource} refuses every token that it asks for"))
}
