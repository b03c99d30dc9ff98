//! Users' consent to OAuth clients, and the codes and refresh tokens that stand for it.
//!
//! A grant's code and refresh tokens are `FAMILY.SECRET`, and each is good once. The family never
//! changes, so that a spent one is still recognised.
//!
//! A client with two calls in flight may refresh twice with one token, and one that lost the answer
//! tries again. So for a short while a spent refresh token gives the same successor once more. The chain
//! never forks, so if two parties hold it, the one that refreshes later is still caught.

use broker_text::Secret;
use sqlx::FromRow;

use super::Edit;
use super::columns::encode_limits;
use super::tokens::insert_token;
use super::{NewToken, Result, Store, now};
use crate::ids::{HolderId, UserId};
use crate::limits::Limits;
use crate::secret;

const CODE_SECONDS: i64 = 120;
const ACCESS_SECONDS: i64 = 3600;
/// Counted from the last refresh.
const REFRESH_SECONDS: i64 = 90 * 86_400;
/// How long a refresh may be repeated, provided that its successor is unspent.
const GRACE_SECONDS: i64 = 30;

pub struct NewGrant<'a> {
    pub user: &'a UserId,
    pub client_id: &'a str,
    pub client_name: &'a str,
    pub redirect_uri: &'a str,
    pub audience: &'a str,
    pub challenge: &'a str,
    pub limits: Limits,
    /// The user's earlier grants that this one takes the place of.
    pub replaces: &'a [HolderId],
}

#[derive(FromRow)]
pub struct Grant {
    pub id: HolderId,
    #[sqlx(rename = "user_id")]
    pub user: UserId,
    pub client_id: String,
    pub client_name: String,
    pub redirect_uri: String,
    /// The path at and below which its tokens are good.
    pub audience: String,
    /// PKCE's, until the code has been exchanged.
    pub challenge: Option<String>,
    pub limits: Limits,
    pub created_at: i64,
    pub used_at: Option<i64>,
}

impl Grant {
    /// Whether its client has come for its tokens.
    pub fn is_connected(&self) -> bool {
        self.challenge.is_none()
    }
}

pub struct Tokens {
    pub access: Secret,
    pub expires_in: i64,
    pub refresh: Secret,
}

pub enum Exchange {
    Done(Tokens),
    /// The secret had been used before, so someone else may have it too.
    Replayed,
}

fn family(secret: &Secret) -> &str {
    secret
        .expose()
        .split_once('.')
        .map_or("", |(family, _)| family)
}

/// Neither the spent secret nor the stored salt gives the successor without the other.
fn successor(spent: &Secret, salt: &str) -> Secret {
    let derived = secret::hash(&format!("{salt} {}", spent.expose()));
    format!("{}.s_{derived}", family(spent)).into()
}

impl Store {
    /// The grant that a code or refresh token is from, spent or not.
    pub async fn grant_of(&self, secret: &Secret) -> Result<Option<Grant>> {
        let query = sqlx::query_as("SELECT * FROM grants WHERE family = $1 AND expires_at > $2");
        let grant = query
            .bind(secret::hash(family(secret)))
            .bind(now())
            .fetch_optional(&self.pool)
            .await?;
        Ok(grant)
    }

    pub async fn grant_behind(&self, access_token: &Secret) -> Result<Option<Grant>> {
        let query = sqlx::query_as(
            "SELECT * FROM grants WHERE id = (SELECT grant_id FROM tokens WHERE hash = $1)",
        );
        let grant = query
            .bind(secret::hash(access_token.expose()))
            .fetch_optional(&self.pool)
            .await?;
        Ok(grant)
    }

    /// Spends the grant's code or refresh token.
    pub async fn exchange(&self, grant: &Grant, secret: &Secret) -> Result<Exchange> {
        let salt = secret::token("salt").into_exposed();
        let mut refresh = successor(secret, &salt);
        let mut transaction = self.pool.begin().await?;
        let spend = sqlx::query(
            "UPDATE grants SET latest = $1, challenge = NULL, expires_at = $2, refreshed_at = $5, salt = $6
             WHERE id = $3 AND latest = $4",
        )
        .bind(secret::hash(refresh.expose()))
        .bind(now() + REFRESH_SECONDS)
        .bind(&grant.id)
        .bind(secret::hash(secret.expose()))
        // A code gets no grace.
        .bind(if grant.challenge.is_some() { 0 } else { now() })
        .bind(salt);
        if spend.execute(&mut transaction).await?.rows_affected() == 0 {
            let query = "SELECT salt, latest FROM grants WHERE id = $1 AND refreshed_at > $2";
            let recent: Option<(String, String)> = sqlx::query_as(query)
                .bind(&grant.id)
                .bind(now() - GRACE_SECONDS)
                .fetch_optional(&mut transaction)
                .await?;
            let Some((salt, latest)) = recent else {
                return Ok(Exchange::Replayed);
            };
            refresh = successor(secret, &salt);
            if secret::hash(refresh.expose()) != latest {
                return Ok(Exchange::Replayed);
            }
        }
        let new = NewToken {
            user: &grant.user,
            is_for_owner: false,
            device: None,
            grant: Some(&grant.id),
            label: &grant.client_name,
            limits: grant.limits.clone(),
            expires_at: Some(now() + ACCESS_SECONDS),
        };
        let access = insert_token(&mut transaction, &new).await?;
        transaction.commit().await?;
        Ok(Exchange::Done(Tokens {
            access,
            expires_in: ACCESS_SECONDS,
            refresh,
        }))
    }

    /// Newest first.
    pub async fn grants(&self, user: &UserId) -> Result<Vec<Grant>> {
        let query = "SELECT * FROM grants WHERE user_id = $1 AND expires_at > $2 ORDER BY created_at DESC, id";
        let grants = sqlx::query_as(query)
            .bind(user)
            .bind(now())
            .fetch_all(&self.pool)
            .await?;
        Ok(grants)
    }
}

impl Edit {
    /// Returns the authorization code.
    pub async fn begin_grant(&mut self, new: &NewGrant<'_>) -> Result<Secret> {
        self.mark_changed(new.user).await?;
        let code = format!(
            "{}.{}",
            secret::token("brkg").expose(),
            secret::token("s").expose()
        );
        let code = Secret::from(code);
        sqlx::query(
            "INSERT INTO grants (id, family, latest, challenge, user_id, client_id, client_name, redirect_uri,
                                 audience, limits, created_at, expires_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)",
        )
        .bind(secret::id())
        .bind(secret::hash(family(&code)))
        .bind(secret::hash(code.expose()))
        .bind(new.challenge)
        .bind(new.user)
        .bind(new.client_id)
        .bind(new.client_name)
        .bind(new.redirect_uri)
        .bind(new.audience)
        .bind(encode_limits(&new.limits))
        .bind(now())
        .bind(now() + CODE_SECONDS)
        .execute(self.db())
        .await?;
        Ok(code)
    }
}
