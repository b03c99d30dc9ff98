//! One order at the certificate authority (RFC 8555). Each step's failure says what to set right.

use std::pin::Pin;
use std::time::Duration;

use anyhow::{Context, anyhow};
use broker_text::{Secret, head, printable};
use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Full};
use instant_acme::{
    Account, AuthorizationStatus, BodyWrapper, BytesResponse, ChallengeType, Error, HttpClient,
    Identifier, Key, NewOrder, Order, OrderStatus, Problem, RetryPolicy,
};
use rcgen::{CertificateParams, DistinguishedName};
use rustls::pki_types::PrivatePkcs8KeyDer;

use super::Acme;
use super::certificate::new_key;
use crate::fetch::Fetcher;

/// For the authority's check of the name, and again for its signing.
const PATIENCE: RetryPolicy = RetryPolicy::new()
    .backoff(1.5)
    .timeout(Duration::from_secs(120));

impl HttpClient for Fetcher {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        let fetcher = self.clone();
        Box::pin(async move {
            let (parts, body) = request.into_parts();
            let Ok(body) = body.collect().await;
            let request = Request::from_parts(parts, body.to_bytes().into());
            let response = fetcher.send(request).await;
            let response = response.map_err(|error| Error::Other(error.into()))?;
            Ok(response.map(Full::<Bytes>::from).into())
        })
    }
}

/// The text may quote the authority, and goes to a log.
fn describe(error: &Error) -> String {
    let text = match error {
        Error::Api(Problem {
            detail: Some(detail),
            ..
        }) => detail.clone(),
        Error::Json(_) => "its answer is not ACME".into(),
        other => other.to_string(),
    };
    printable(head(&text, 600))
}

/// `advice` is for a refusal by the authority. Any other failure is on the way there.
fn explain(error: Error, advice: &str) -> anyhow::Error {
    let why = describe(&error);
    match error {
        Error::Api(problem) => {
            let advice = match problem.r#type.as_deref() {
                Some("urn:ietf:params:acme:error:rateLimited") => "wait until its limit has passed",
                Some("urn:ietf:params:acme:error:serverInternal") => "try again later",
                _ => advice,
            };
            anyhow!("the certificate authority refused ({why}): {advice}")
        }
        Error::Timeout(_) => anyhow!("the certificate authority took too long: try again later"),
        _ => anyhow!(
            "can't talk to the certificate authority ({why}): check that --acme-directory is its \
             directory's URL, that this machine can reach it, and that this machine's clock is right"
        ),
    }
}

fn unexpected(error: Error) -> anyhow::Error {
    explain(error, "try again later")
}

/// Why the authority's check failed. An order need not say so itself.
async fn challenge_problem(order: &mut Order) -> Option<Problem> {
    let mut authorizations = order.authorizations();
    let mut authorization = authorizations.next().await?.ok()?;
    let challenges = &authorization.refresh().await.ok()?.challenges;
    challenges.iter().find_map(|it| it.error.clone())
}

impl Acme {
    /// Returns a new key and its certificate chain, as PEM.
    pub(super) async fn order(&self, key: PrivatePkcs8KeyDer<'static>) -> anyhow::Result<Secret> {
        let account = self.account(key).await?;
        let names = [Identifier::Dns(self.name.clone())];
        let order = account.new_order(&NewOrder::new(&names)).await;
        let advice = "give --public-url a name that it issues certificates for";
        let mut order = order.map_err(|error| explain(error, advice))?;
        self.answer_challenge(&mut order).await?;
        self.await_check(&mut order).await?;
        let key = new_key()?;
        let mut params = CertificateParams::new([self.name.clone()])?;
        // The library's default is a made-up common name, which an authority would refuse.
        params.distinguished_name = DistinguishedName::new();
        let request = params.serialize_request(&key)?;
        order
            .finalize_csr(request.der())
            .await
            .map_err(unexpected)?;
        let chain = order.poll_certificate(&PATIENCE).await;
        Ok((key.serialize_pem() + &chain.map_err(unexpected)?).into())
    }

    /// The authority finds an account by its key, and makes one if there is none. So only the key is
    /// stored.
    async fn account(&self, key: PrivatePkcs8KeyDer<'static>) -> anyhow::Result<Account> {
        let signer = Key::from_pkcs8_der(key.clone_key())
            .context("account.key is not a P-256 key: delete it to get a new account")?;
        let created = Account::builder_with_http(Box::new(self.http.clone()))
            .create_from_key((signer, key.into()), self.directory.to_string())
            .await;
        let advice = "give --acme-directory an authority that opens accounts for anyone, \
                      or use --tls-cert and --tls-key";
        let (account, _) = created.map_err(|error| explain(error, advice))?;
        Ok(account)
    }

    async fn answer_challenge(&self, order: &mut Order) -> anyhow::Result<()> {
        let mut authorizations = order.authorizations();
        // An order for one name has one authorization, which is still valid if the last check is recent.
        let Some(authorization) = authorizations.next().await else {
            return Ok(());
        };
        let mut authorization = authorization.map_err(unexpected)?;
        if authorization.status == AuthorizationStatus::Valid {
            return Ok(());
        }
        let mut challenge = authorization.challenge(ChallengeType::TlsAlpn01).context(
            "the certificate authority doesn't offer the check TLS-ALPN-01 for this name: give \
             --acme-directory one that does, or use --tls-cert and --tls-key",
        )?;
        let digest = challenge.key_authorization().digest().as_ref().to_vec();
        self.resolver.begin_challenge(&self.name, &digest)?;
        let begun = challenge.set_ready().await;
        begun.map_err(|error| self.explain_check(error))
    }

    async fn await_check(&self, order: &mut Order) -> anyhow::Result<()> {
        let error = match order.poll_ready(&PATIENCE).await {
            Ok(OrderStatus::Ready) => return Ok(()),
            Ok(_) => Error::Api(Problem {
                r#type: None,
                detail: Some("its check of the name failed".into()),
                status: None,
                subproblems: Vec::new(),
            }),
            Err(error) => error,
        };
        let cause = challenge_problem(order).await.map_or(error, Error::Api);
        Err(self.explain_check(cause))
    }

    fn explain_check(&self, error: Error) -> anyhow::Error {
        let advice = format!(
            "point every DNS record of {} at this machine, and let its port 443 reach --listen {} \
             with no proxy in between that ends TLS",
            self.name, self.listen
        );
        explain(error, &advice)
    }
}
