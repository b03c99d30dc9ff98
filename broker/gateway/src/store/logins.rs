//! Devices' logins, from the code on their screen to their key (RFC 8628, with PKCE).

use sqlx::Row;

use super::tokens::insert_token;
use super::{NewToken, Result, Store, now};
use crate::ids::{DeviceId, UserId};
use crate::secret;

/// Anyone can begin a login, so past this many the oldest unconfirmed ones go.
const MOST_WAITING: i64 = 2000;
/// No vowels, so no words, and nothing that looks like a digit.
const LETTERS: &[u8; 20] = b"BCDFGHJKLMNPQRSTVWXZ";

pub struct NewLogin<'a> {
    pub challenge: &'a str,
    /// From an earlier login of the same device.
    pub installation: Option<&'a str>,
    pub label: &'a str,
    pub platform: &'a str,
    pub address: &'a str,
}

/// A login that waits for someone to confirm it.
pub struct DeviceLogin {
    pub user_code: String,
    pub label: String,
    pub platform: String,
    /// The network address that it came from.
    pub address: String,
}

impl DeviceLogin {
    pub const SECONDS: i64 = 600;
}

pub enum Poll {
    Pending,
    Denied,
    /// Also one that never was, or is asked for without its verifier.
    Expired,
    Done {
        key: String,
        user: UserId,
        device: DeviceId,
        installation: String,
    },
}

/// A user code as it is shown and stored, however it was typed.
fn tidy(typed: &str) -> String {
    let mut code: String = typed.chars().filter(char::is_ascii_alphanumeric).collect();
    code.insert(code.len().min(4), '-');
    code.to_ascii_uppercase()
}

/// A device's id, made from its label.
fn id_for(label: &str) -> String {
    let words = label
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty());
    let id = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
    if id.is_empty() { "device".into() } else { id }
}

impl Store {
    /// Returns the device's secret code, and the code that it shows its user.
    pub async fn begin_login(&self, new: NewLogin<'_>) -> Result<(String, String)> {
        let device_code = secret::token("brkc");
        let number = u64::from_be_bytes(secret::random());
        let letters =
            (0..8).map(|place| char::from(LETTERS[(number / 20u64.pow(place) % 20) as usize]));
        let user_code = tidy(&letters.collect::<String>());
        sqlx::query(
            "DELETE FROM device_logins WHERE expires_at <= $1 OR user_id IS NULL AND expires_at <=
                 (SELECT expires_at FROM device_logins ORDER BY expires_at DESC LIMIT 1 OFFSET $2)",
        )
        .bind(now())
        .bind(MOST_WAITING)
        .execute(&self.pool)
        .await?;
        sqlx::query(
            "INSERT INTO device_logins (hash, user_code, challenge, installation, label, platform, address,
                                        expires_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
        )
        .bind(secret::hash(&device_code))
        .bind(&user_code)
        .bind(new.challenge)
        .bind(new.installation)
        .bind(new.label)
        .bind(new.platform)
        .bind(new.address)
        .bind(now() + DeviceLogin::SECONDS)
        .execute(&self.pool)
        .await?;
        Ok((device_code, user_code))
    }

    pub async fn waiting_login(&self, user_code: &str) -> Result<Option<DeviceLogin>> {
        let query = sqlx::query_as(
            "SELECT user_code, label, platform, address FROM device_logins
             WHERE user_code = $1 AND user_id IS NULL AND expires_at > $2",
        );
        let row = query
            .bind(tidy(user_code))
            .bind(now())
            .fetch_optional(&self.pool)
            .await?;
        Ok(
            row.map(|(user_code, label, platform, address)| DeviceLogin {
                user_code,
                label,
                platform,
                address,
            }),
        )
    }

    /// Confirms or denies a login. Returns its label, if it was waiting.
    pub async fn decide_login(
        &self,
        user_code: &str,
        user: &UserId,
        confirm: bool,
    ) -> Result<Option<String>> {
        let query = sqlx::query_scalar(
            "UPDATE device_logins SET user_id = $1, denied = $2
             WHERE user_code = $3 AND user_id IS NULL AND expires_at > $4 RETURNING label",
        );
        let query = query
            .bind(user)
            .bind(i64::from(!confirm))
            .bind(tidy(user_code))
            .bind(now());
        Ok(query.fetch_all(&self.pool).await?.pop())
    }

    /// Enrols the device if its login has been confirmed. That works once.
    pub async fn poll_login(&self, device_code: &str, verifier: &str) -> Result<Poll> {
        let hash = secret::hash(device_code);
        let query = sqlx::query(
            "SELECT * FROM device_logins WHERE hash = $1 AND challenge = $2 AND expires_at > $3",
        );
        let query = query.bind(&hash).bind(secret::hash(verifier)).bind(now());
        let Some(login) = query.fetch_optional(&self.pool).await? else {
            return Ok(Poll::Expired);
        };
        let Some(user): Option<UserId> = login.try_get("user_id")? else {
            return Ok(Poll::Pending);
        };
        if login.try_get::<i64, _>("denied")? != 0 {
            return Ok(Poll::Denied);
        }
        let label: String = login.try_get("label")?;
        let claimed: Option<String> = login.try_get("installation")?;

        let mut edit = self.edit(&user).await?;
        let spend = sqlx::query("DELETE FROM device_logins WHERE hash = $1").bind(&hash);
        if spend.execute(&mut *edit).await?.rows_affected() == 0 {
            return Ok(Poll::Expired);
        }
        let known: Vec<(String, Option<String>, i64)> = sqlx::query_as(
            "SELECT id, installation,
                 (SELECT COUNT(*) FROM tokens WHERE user_id = $1 AND device_id = devices.id)
             FROM devices WHERE user_id = $1",
        )
        .bind(&user)
        .fetch_all(&mut *edit)
        .await?;
        // The same installation, or a namesake that has logged out, gets its servers back.
        let mut device = id_for(&label);
        let same = known
            .iter()
            .find(|(_, installation, _)| claimed.is_some() && *installation == claimed);
        let mut installation = secret::id();
        match same.or_else(|| {
            known
                .iter()
                .find(|(id, _, keys)| *id == device && *keys == 0)
        }) {
            Some((id, old, _)) => {
                (device, installation) = (id.clone(), old.clone().unwrap_or(installation))
            }
            None => {
                device = super::unused(&device, |id| known.iter().any(|(taken, ..)| taken == id))
            }
        }
        sqlx::query(
            "INSERT INTO devices (user_id, id, installation, label, os, created_at)
             VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (user_id, id) DO UPDATE SET installation = $3",
        )
        .bind(&user)
        .bind(&device)
        .bind(&installation)
        .bind(&label)
        .bind(login.try_get::<String, _>("platform")?)
        .bind(now())
        .execute(&mut *edit)
        .await?;
        let device = DeviceId::from(device);
        let old_keys = sqlx::query("DELETE FROM tokens WHERE user_id = $1 AND device_id = $2");
        old_keys
            .bind(&user)
            .bind(&device)
            .execute(&mut *edit)
            .await?;
        let new = NewToken {
            device: Some(&device),
            ..NewToken::new(&user, "login")
        };
        let key = insert_token(&mut edit, &new).await?;
        edit.commit().await?;
        Ok(Poll::Done {
            key,
            user,
            device,
            installation,
        })
    }
}
