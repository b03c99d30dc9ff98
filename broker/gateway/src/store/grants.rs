//! Users' consent to OAuth clients, and the codes and refresh tokens that stand for it.
//!
//! A grant's code and refresh tokens are `FAMILY.SECRET`, and each is good once. The family never
//! changes, so that a spent one is still recognised.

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

pub struct NewGrant<'a> {
    pub user: &'a UserId,
    pub client_id: &'a str,
    pub client_name: &'a str,
    pub redirect_uri: &'a str,
    pub audience: &'a str,
    pub challenge: &'a str,
    pub limits: Limits,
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

fn successor(family: &str) -> Secret {
    format!("{family}.{}", secret::token("s").expose()).into()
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
        let refresh = successor(family(secret));
        let mut transaction = self.pool.begin().await?;
        let spend = sqlx::query(
            "UPDATE grants SET latest = $1, challenge = NULL, expires_at = $2 WHERE id = $3 AND latest = $4",
        )
        .bind(secret::hash(refresh.expose()))
        .bind(now() + REFRESH_SECONDS)
        .bind(&grant.id)
        .bind(secret::hash(secret.expose()));
        if spend.execute(&mut transaction).await?.rows_affected() == 0 {
            return Ok(Exchange::Replayed);
        }
        let new = NewToken {
            user: &grant.user,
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
    pub async fn begin_grant(&mut self, new: NewGrant<'_>) -> Result<Secret> {
        self.mark_changed(new.user).await?;
        let code = successor(secret::token("brkg").expose());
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
