//! The OpenID Connect protocol: discovery, the code flow with PKCE, refreshing, and checking ID
//! tokens. Each failure says what to set right.

use std::borrow::Cow;

use broker_text::{Secret, head, printable};
use openidconnect::core::{
    CoreAuthPrompt, CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod,
    CoreErrorResponseType, CoreGenderClaim, CoreIdToken, CoreJweContentEncryptionAlgorithm,
    CoreJwsSigningAlgorithm, CoreProviderMetadata, CoreTokenResponse,
};
use openidconnect::{
    AdditionalClaims, AsyncHttpClient, AuthType, AuthorizationCode, ClaimsVerificationError,
    ClientId, ClientSecret, CsrfToken, DiscoveryError, EndpointMaybeSet, EndpointNotSet,
    EndpointSet, HttpRequest, IdToken, IssuerUrl, Nonce, OAuth2TokenResponse, PkceCodeChallenge,
    PkceCodeVerifier, RedirectUrl, RefreshToken, RequestTokenError, Scope, StandardErrorResponse,
    SubjectIdentifier, UserInfoClaims,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use url::Url;

use super::rules::Claims;
use crate::fetch::{FetchError, Fetcher, Fetching};
use crate::secret;
use crate::store::now;

/// How many seconds the provider's clock may be ahead of ours.
const CLOCK_SKEW: i64 = 300;

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;
type TokenError = RequestTokenError<FetchError, StandardErrorResponse<CoreErrorResponseType>>;

#[derive(Debug, thiserror::Error)]
pub enum ProviderError {
    /// The provider has answered, and doesn't honour this code or refresh token.
    #[error("the provider refused the sign-in, which may have expired: try again")]
    GrantRefused,
    #[error(
        "the provider doesn't accept this gateway's client id and secret: check --oidc-client-id \
         and --oidc-client-secret"
    )]
    ClientRefused,
    #[error("{0}")]
    Other(String),
}

/// The text quotes the provider, and goes to a log.
fn failure(text: impl AsRef<str>) -> ProviderError {
    ProviderError::Other(printable(head(text.as_ref(), 600)))
}

type Result<T> = std::result::Result<T, ProviderError>;

impl AsyncHttpClient<'_> for Fetcher {
    type Error = FetchError;
    type Future = Fetching;

    fn call(&self, request: HttpRequest) -> Fetching {
        self.send(request)
    }
}

/// The claims that the standard doesn't name, such as groups.
#[derive(Debug, Deserialize, Serialize)]
struct OtherClaims(Map<String, Value>);

impl AdditionalClaims for OtherClaims {}

type FullIdToken = IdToken<
    OtherClaims,
    CoreGenderClaim,
    CoreJweContentEncryptionAlgorithm,
    CoreJwsSigningAlgorithm,
>;

fn flattened(claims: &impl Serialize) -> Claims {
    match serde_json::to_value(claims) {
        Ok(Value::Object(claims)) => Claims(claims),
        _ => Claims::default(),
    }
}

/// The values that tie the provider's answer to one request of one browser.
pub struct Binding {
    pub state: String,
    pub nonce: String,
    pub verifier: String,
}

pub struct Registration {
    pub issuer: IssuerUrl,
    pub client_id: String,
    pub client_secret: Secret,
    pub scopes: Vec<String>,
    pub http: Fetcher,
}

/// The provider as it describes itself now. Its metadata and keys are fetched again for each sign-in
/// and each round of checks, so a rotated signing key needs no special handling.
pub struct Provider<'a> {
    registration: &'a Registration,
    client: Client,
    offers_offline_scope: bool,
}

impl Registration {
    pub async fn discover(&self) -> Result<Provider<'_>> {
        let found = CoreProviderMetadata::discover_async(self.issuer.clone(), &self.http).await;
        let metadata = found.map_err(|error| {
            let why = match error {
                DiscoveryError::Request(cause) => cause.to_string(),
                DiscoveryError::Parse(cause) => cause.to_string(),
                DiscoveryError::Validation(why) | DiscoveryError::Response(_, _, why) => why,
                other => other.to_string(),
            };
            failure(format!(
                "can't read the provider's configuration ({why}): check that --oidc-issuer is \
                 exactly its issuer, and that this machine can reach it"
            ))
        })?;
        if !broker_web::is_secure(metadata.authorization_endpoint().url()) {
            return Err(failure("the provider's sign-in page is not https"));
        }
        let offers_offline_scope = metadata
            .scopes_supported()
            .is_none_or(|scopes| scopes.iter().any(|scope| **scope == "offline_access"));
        let takes_basic = metadata
            .token_endpoint_auth_methods_supported()
            .is_none_or(|methods| methods.contains(&CoreClientAuthMethod::ClientSecretBasic));
        let client = CoreClient::from_provider_metadata(
            metadata,
            ClientId::new(self.client_id.clone()),
            Some(ClientSecret::new(self.client_secret.expose().clone())),
        );
        let auth_type = if takes_basic {
            AuthType::BasicAuth
        } else {
            AuthType::RequestBody
        };
        Ok(Provider {
            registration: self,
            client: client.set_auth_type(auth_type),
            offers_offline_scope,
        })
    }
}

fn token_failure(error: TokenError) -> ProviderError {
    let why = match error {
        RequestTokenError::ServerResponse(response) => match response.error() {
            CoreErrorResponseType::InvalidGrant => return ProviderError::GrantRefused,
            // The standard has this code only for the sign-in page, but it is as plain a refusal.
            CoreErrorResponseType::Extension(code) if code == "access_denied" => {
                return ProviderError::GrantRefused;
            }
            CoreErrorResponseType::InvalidClient => return ProviderError::ClientRefused,
            _ => response.to_string(),
        },
        RequestTokenError::Request(cause) => cause.to_string(),
        // The parser's own error is dropped, because it may quote a token.
        RequestTokenError::Parse(..) => "its answer is not a valid token response".into(),
        RequestTokenError::Other(why) => why,
    };
    failure(format!("the provider gave no tokens: {why}"))
}

fn no_token_endpoint(_: impl Sized) -> ProviderError {
    failure("the provider names no token endpoint, so it doesn't offer the code flow")
}

impl Provider<'_> {
    pub fn sign_in_url(&self, binding: Binding, callback: Url, ask_consent: bool) -> Url {
        let verifier = PkceCodeVerifier::new(binding.verifier);
        let scopes = ["profile", "email"].map(String::from).into_iter();
        let scopes = scopes.chain(self.registration.scopes.iter().cloned());
        let mut request = self
            .client
            .authorize_url(
                CoreAuthenticationFlow::AuthorizationCode,
                move || CsrfToken::new(binding.state),
                move || Nonce::new(binding.nonce),
            )
            .set_redirect_uri(Cow::Owned(RedirectUrl::from_url(callback)))
            .set_pkce_challenge(PkceCodeChallenge::from_code_verifier_sha256(&verifier))
            .add_scopes(scopes.map(Scope::new));
        request = if self.offers_offline_scope {
            request.add_scope(Scope::new("offline_access".into()))
        } else {
            // Google has no such scope, and gives a refresh token for this parameter instead.
            request.add_extra_param("access_type", "offline")
        };
        if ask_consent {
            request = request.add_prompt(CoreAuthPrompt::Consent);
        }
        request.url().0
    }

    pub async fn redeem(
        &self,
        code: &Secret,
        verifier: &str,
        callback: Url,
    ) -> Result<CoreTokenResponse> {
        self.client
            .exchange_code(AuthorizationCode::new(code.expose().clone()))
            .map_err(no_token_endpoint)?
            .set_redirect_uri(Cow::Owned(RedirectUrl::from_url(callback)))
            .set_pkce_verifier(PkceCodeVerifier::new(verifier.into()))
            .request_async(&self.registration.http)
            .await
            .map_err(token_failure)
    }

    /// Tries the client's secret on a code that was never issued. A provider authenticates the
    /// client first, so its refusal tells which of the two is wrong.
    pub async fn check_client(&self, callback: Url) -> Result<()> {
        let code = secret::token("check");
        match self
            .redeem(&code, &secret::hash(code.expose()), callback)
            .await
        {
            Err(ProviderError::ClientRefused) => Err(ProviderError::ClientRefused),
            _ => Ok(()),
        }
    }

    pub async fn refresh(&self, token: Secret) -> Result<CoreTokenResponse> {
        self.client
            .exchange_refresh_token(&RefreshToken::new(token.into_exposed()))
            .map_err(no_token_endpoint)?
            .request_async(&self.registration.http)
            .await
            .map_err(token_failure)
    }

    /// The subject and claims of a valid ID token. `nonce` is `None` after a refresh, which has none.
    pub fn verify(&self, token: &CoreIdToken, nonce: Option<&str>) -> Result<(String, Claims)> {
        let invalid = |why: &str| failure(format!("the provider's ID token is not valid: {why}"));
        let wrong_clock = |why: &str| {
            failure(format!(
                "the provider's ID token is out of date ({why}): set the clock of this gateway's \
                 machine, or the provider's"
            ))
        };
        let token: FullIdToken = token
            .to_string()
            .parse()
            .map_err(|_| invalid("its claims can't be read"))?;
        let verifier = self.client.id_token_verifier();
        let verified = match nonce {
            Some(nonce) => token.claims(&verifier, &Nonce::new(nonce.into())),
            None => token.claims(&verifier, |_: Option<&Nonce>| Ok(())),
        };
        let claims = verified.map_err(|error| match error {
            ClaimsVerificationError::Expired(why) => wrong_clock(&why),
            other => invalid(&other.to_string()),
        })?;
        let ahead = claims.issue_time().timestamp() - now();
        if ahead > CLOCK_SKEW {
            return Err(wrong_clock(&format!("it was issued {ahead} s from now")));
        }
        // The library leaves this check to its caller.
        let party = claims.authorized_party();
        if party.is_some_and(|party| **party != self.registration.client_id) {
            return Err(invalid("it was issued to another client"));
        }
        Ok((claims.subject().to_string(), flattened(claims)))
    }

    /// The claims at the UserInfo endpoint, which must be about `subject`. `None` if there is no
    /// such endpoint.
    pub async fn user_info(
        &self,
        tokens: &CoreTokenResponse,
        subject: &str,
    ) -> Result<Option<Claims>> {
        let subject = SubjectIdentifier::new(subject.into());
        let access_token = tokens.access_token().clone();
        let Ok(request) = self.client.user_info(access_token, Some(subject)) else {
            return Ok(None);
        };
        let answer = request.request_async(&self.registration.http).await;
        let claims: UserInfoClaims<OtherClaims, CoreGenderClaim> = answer.map_err(|error| {
            let why = anyhow::Error::new(error);
            failure(format!("the provider's UserInfo can't be used: {why:#}"))
        })?;
        Ok(Some(flattened(&claims)))
    }
}
