//! A device's side of its login.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use axum::response::IntoResponse;
use broker_text::Secret;
use http::{StatusCode, header};
use serde::Deserialize;
use serde_json::json;

use super::Api;
use crate::edits::LoginPoll;
use crate::rate_limit::{Rate, network};
use crate::secret;
use crate::store::{DeviceLogin, NewLogin, caption};
use crate::web::DeviceAuth;
use crate::web::Problem;
use crate::web::Visit;

const SCOPES: [&str; 4] = [
    "tunnel:connect",
    "mcp_requests:create",
    "mcp_requests:read",
    "servers:self:read",
];

#[derive(Deserialize)]
pub struct CodeRequest {
    code_challenge: String,
    code_challenge_method: String,
    device_label: Option<String>,
    client_installation_id: Option<String>,
    platform: Option<String>,
}

pub async fn code(
    State(api): State<Arc<Api>>,
    visit: Visit,
    body: Result<Json<CodeRequest>, JsonRejection>,
) -> Result<impl IntoResponse, Problem> {
    api.limiter
        .admit(Rate::DEVICE_CODE, network(visit.address))?;
    let Json(request) = body?;
    if request.code_challenge_method != "S256" || !secret::is_hash(&request.code_challenge) {
        return Err(Problem::invalid(
            "Send a PKCE code_challenge made by the method S256.",
        ));
    }
    let installation = request.client_installation_id.as_deref().map(caption);
    let new = NewLogin {
        challenge: &request.code_challenge,
        installation: installation.as_deref(),
        label: &caption(&request.device_label.unwrap_or_default()),
        platform: &caption(&request.platform.unwrap_or_default()),
        address: &visit.address.to_string(),
    };
    let (device_code, user_code) = api.store.begin_login(new).await?;
    let reply = json!({
        "device_code": device_code.expose(),
        "user_code": user_code,
        "verification_uri": format!("{}/device", visit.origin),
        "verification_uri_complete": format!("{}/device?code={user_code}", visit.origin),
        "expires_in": DeviceLogin::SECONDS,
        "interval": 1,
    });
    Ok(([(header::CACHE_CONTROL, "no-store")], Json(reply)))
}

#[derive(Deserialize)]
pub struct TokenRequest {
    device_code: Secret,
    code_verifier: Secret,
}

pub async fn token(
    State(api): State<Arc<Api>>,
    visit: Visit,
    body: Result<Json<TokenRequest>, JsonRejection>,
) -> Result<impl IntoResponse, Problem> {
    api.limiter
        .admit(Rate::DEVICE_POLL, network(visit.address))?;
    let Json(request) = body?;
    match api
        .editor
        .poll_login(&request.device_code, &request.code_verifier)
        .await?
    {
        LoginPoll::Pending => Err(Problem::bad(
            "authorization_pending",
            "Nobody has confirmed the code yet.",
        )),
        LoginPoll::Denied => Err(Problem::bad("access_denied", "The login was denied.")),
        LoginPoll::Expired => Err(Problem::bad(
            "expired_token",
            "The code is unknown, used or expired.",
        )),
        LoginPoll::Done(enrolled) => {
            let reply = json!({
                "access_token": enrolled.key.expose(),
                "token_type": "Bearer",
                "client_installation_id": enrolled.installation,
                "device_id": enrolled.device,
                "scope": SCOPES,
                "user_id": enrolled.user,
                "org_id": "default",
            });
            Ok(([(header::CACHE_CONTROL, "no-store")], Json(reply)))
        }
    }
}

pub async fn revoke(State(api): State<Arc<Api>>, auth: DeviceAuth) -> Result<StatusCode, Problem> {
    api.editor
        .log_out(auth.actor(), &auth.principal.holder)
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
