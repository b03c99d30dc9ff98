//! Accounts that belong to an OpenID Connect provider, and sign-ins that are under way there.

use sqlx::FromRow;

use super::columns::Flag;
use super::pool::Connection;
use super::{Edit, Result, Store, User, caption, check_name, fold_case, now, unused};
use crate::ids::UserId;

/// How long someone may take at the provider.
const ATTEMPT_SECONDS: i64 = 15 * 60;
/// Anyone can begin a sign-in, so past this many the oldest go.
const MOST_ATTEMPTS: i64 = 2000;

#[derive(FromRow)]
pub struct Identity {
    pub issuer: String,
    pub subject: String,
    #[sqlx(rename = "user_id")]
    pub user: UserId,
    /// Encrypted, or empty if there is none.
    pub refresh_token: String,
    pub check_at: i64,
    pub confirmed_until: i64,
    /// While this is set, none of the user's browsers, tokens and devices is let in.
    #[sqlx(try_from = "Flag")]
    pub suspended: bool,
}

/// A browser's visit to the provider.
#[derive(Default, FromRow)]
pub struct SignInAttempt {
    pub next_page: String,
    /// The account that is to be connected to the provider. `None` for an ordinary sign-in.
    #[sqlx(rename = "user_id")]
    pub connects: Option<UserId>,
    #[sqlx(try_from = "Flag")]
    pub asks_consent: bool,
}

async fn identity_of(db: &mut Connection, user: &UserId) -> Result<Option<Identity>> {
    let query = sqlx::query_as("SELECT * FROM identities WHERE user_id = $1");
    Ok(query.bind(user).fetch_optional(db).await?)
}

impl Store {
    pub async fn identity_of(&self, user: &UserId) -> Result<Option<Identity>> {
        identity_of(&mut self.pool.acquire().await?, user).await
    }

    pub async fn has_identities_of(&self, issuer: &str) -> Result<bool> {
        let query = sqlx::query("SELECT subject FROM identities WHERE issuer = $1 LIMIT 1");
        let row = query.bind(issuer).fetch_optional(&self.pool).await?;
        Ok(row.is_some())
    }

    /// The accounts that it is time to ask their provider about.
    pub async fn identities_to_check(&self, issuer: &str) -> Result<Vec<Identity>> {
        let query = sqlx::query_as(
            "SELECT * FROM identities WHERE issuer = $1 AND refresh_token <> '' AND check_at <= $2
             ORDER BY check_at",
        );
        Ok(query.bind(issuer).bind(now()).fetch_all(&self.pool).await?)
    }

    /// The accounts, of any provider, that have gone unconfirmed for too long.
    pub async fn lapsed_identities(&self) -> Result<Vec<Identity>> {
        let query = "SELECT * FROM identities WHERE suspended = 0 AND confirmed_until <= $1";
        let query = sqlx::query_as(query).bind(now());
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// Sets the refresh token and the time of the next check, in the row and in `identity`. Returns
    /// false, and sets nothing, if another replica or a sign-in has changed either since `identity`
    /// was read.
    pub async fn advance_check(
        &self,
        identity: &mut Identity,
        refresh_token: String,
        check_at: i64,
    ) -> Result<bool> {
        let updated = sqlx::query(
            "UPDATE identities SET refresh_token = $4, check_at = $5
             WHERE user_id = $1 AND refresh_token = $2 AND check_at = $3",
        )
        .bind(&identity.user)
        .bind(&identity.refresh_token)
        .bind(identity.check_at)
        .bind(&refresh_token)
        .bind(check_at)
        .execute(&self.pool)
        .await?;
        if updated.rows_affected() == 0 {
            return Ok(false);
        }
        identity.refresh_token = refresh_token;
        identity.check_at = check_at;
        Ok(true)
    }

    pub async fn confirm_identity(&self, user: &UserId, until: i64) -> Result<()> {
        let query = sqlx::query("UPDATE identities SET confirmed_until = $2 WHERE user_id = $1");
        query.bind(user).bind(until).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn begin_sign_in_attempt(&self, hash: &str, attempt: &SignInAttempt) -> Result<()> {
        let evict = sqlx::query(
            "DELETE FROM sign_in_attempts WHERE expires_at <=
                 (SELECT expires_at FROM sign_in_attempts ORDER BY expires_at DESC LIMIT 1 OFFSET $1)",
        );
        evict.bind(MOST_ATTEMPTS).execute(&self.pool).await?;
        sqlx::query(
            "INSERT INTO sign_in_attempts (hash, next_page, user_id, asks_consent, expires_at)
             VALUES ($1, $2, $3, $4, $5)",
        )
        .bind(hash)
        .bind(&attempt.next_page)
        .bind(attempt.connects.as_ref())
        .bind(i64::from(attempt.asks_consent))
        .bind(now() + ATTEMPT_SECONDS)
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    /// Returns the attempt to one caller only.
    pub async fn take_sign_in_attempt(&self, hash: &str) -> Result<Option<SignInAttempt>> {
        let query = "DELETE FROM sign_in_attempts WHERE hash = $1 AND expires_at > $2 RETURNING *";
        let query = sqlx::query_as(query).bind(hash).bind(now());
        Ok(query.fetch_all(&self.pool).await?.pop())
    }
}

impl Edit {
    pub async fn identity_of(&mut self, user: &UserId) -> Result<Option<Identity>> {
        identity_of(self.db(), user).await
    }

    pub async fn identity(&mut self, issuer: &str, subject: &str) -> Result<Option<Identity>> {
        check_name("a provider's subject", subject)?;
        let query = sqlx::query_as("SELECT * FROM identities WHERE issuer = $1 AND subject = $2");
        let query = query.bind(issuer).bind(subject);
        Ok(query.fetch_optional(self.db()).await?)
    }

    /// Adds a member whose name is like `wanted`, and is nobody else's.
    pub async fn add_user_named_like(&mut self, wanted: &str) -> Result<User> {
        let query = sqlx::query_scalar("SELECT name FROM users");
        let mut taken: Vec<String> = query.fetch_all(self.db()).await?;
        taken.push(super::EVERYONE.into());
        let taken = Vec::from_iter(taken.iter().map(|name| fold_case(name)));
        // Names in parentheses are the audit trail's. 60 characters leave room for a number.
        let shown = caption(wanted).replace(['(', ')'], "");
        let base = match broker_text::head(&shown, 60).trim() {
            "" => "user",
            base => base,
        };
        let name = unused(base, |name| taken.contains(&fold_case(name)));
        self.add_user(&name, false, None).await
    }

    /// Adds the identity, or replaces what is known of it.
    pub async fn save_identity(&mut self, identity: &Identity) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO identities
                 (issuer, subject, user_id, refresh_token, check_at, confirmed_until, suspended)
             VALUES ($1, $2, $3, $4, $5, $6, $7)
             ON CONFLICT (user_id) DO UPDATE SET issuer = $1, subject = $2, refresh_token = $4,
                 check_at = $5, confirmed_until = $6, suspended = $7",
        )
        .bind(&identity.issuer)
        .bind(&identity.subject)
        .bind(&identity.user)
        .bind(&identity.refresh_token)
        .bind(identity.check_at)
        .bind(identity.confirmed_until)
        .bind(i64::from(identity.suspended));
        self.change(&identity.user, query).await?;
        Ok(())
    }

    pub async fn set_suspended(&mut self, user: &UserId, suspended: bool) -> Result<()> {
        let query = sqlx::query("UPDATE identities SET suspended = $2 WHERE user_id = $1");
        self.change(user, query.bind(user).bind(i64::from(suspended)))
            .await?;
        Ok(())
    }

    pub async fn remove_identity(&mut self, user: &UserId) -> Result<bool> {
        let query = sqlx::query("DELETE FROM identities WHERE user_id = $1");
        self.change(user, query.bind(user)).await
    }

    pub async fn remove_password(&mut self, user: &UserId) -> Result<()> {
        let query = sqlx::query("UPDATE users SET password = NULL WHERE id = $1");
        query.bind(user).execute(self.db()).await?;
        Ok(())
    }
}
