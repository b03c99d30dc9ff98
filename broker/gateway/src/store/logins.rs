//! Devices' logins, from the code on their screen to their key (RFC 8628, with PKCE).

use broker_text::{Secret, head};
use sqlx::FromRow;

use super::Edit;
use super::columns::Flag;
use super::tokens::insert_token;
use super::{NewToken, Result, Store, now};
use crate::ids::{DeviceId, UserId};
use crate::secret;

/// Anyone can begin a login, so past this many the oldest unconfirmed ones go.
const MOST_WAITING: i64 = 2000;
/// As long as a label can be. Its transliteration may be much longer.
const LONGEST_ID: usize = 128;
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
#[derive(FromRow)]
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

/// A login as the device that began it finds it.
#[derive(FromRow)]
pub struct LoginState {
    hash: String,
    /// Who has confirmed or denied it, once someone has.
    #[sqlx(rename = "user_id")]
    pub user: Option<UserId>,
    #[sqlx(try_from = "Flag")]
    pub denied: bool,
    installation: Option<String>,
    label: String,
    platform: String,
}

pub struct EnrolledDevice {
    pub user: UserId,
    pub device: DeviceId,
    pub installation: String,
    pub key: Secret,
}

#[derive(FromRow)]
struct KnownDevice {
    id: DeviceId,
    installation: Option<String>,
    #[sqlx(try_from = "Flag")]
    has_key: bool,
}

/// The id and installation that a confirmed login gets. It takes over the device, and so the
/// servers, of the same installation, or else of a namesake that has logged out. Otherwise it is a
/// new device.
fn identify(login: &LoginState, known: &[KnownDevice]) -> (DeviceId, String) {
    let id = id_for(&login.label);
    let same_installation = known
        .iter()
        .find(|device| login.installation.is_some() && device.installation == login.installation);
    let namesake = known
        .iter()
        .find(|device| *device.id == id && !device.has_key);
    match same_installation.or(namesake) {
        Some(device) => (
            device.id.clone(),
            device.installation.clone().unwrap_or_else(secret::id),
        ),
        None => {
            let id = super::unused(&id, |id| known.iter().any(|device| *device.id == *id));
            (id.into(), secret::id())
        }
    }
}

/// A user code as it is shown and stored, however it was typed.
fn normalize_code(typed: &str) -> String {
    let mut code: String = typed.chars().filter(char::is_ascii_alphanumeric).collect();
    code.insert(code.len().min(4), '-');
    code.to_ascii_uppercase()
}

/// A device's id, made from its label. It travels in a header, so other scripts are transliterated.
fn id_for(label: &str) -> String {
    let latin = any_ascii::any_ascii(label);
    let words = latin
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty());
    let id = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
    match head(&id, LONGEST_ID).trim_end_matches('-') {
        "" => "device".into(),
        id => id.into(),
    }
}

impl Store {
    /// Returns the device's secret code, and the code that it shows its user.
    pub async fn begin_login(&self, new: NewLogin<'_>) -> Result<(Secret, String)> {
        let device_code = secret::token("brkc");
        let number = u64::from_be_bytes(secret::random());
        let letters =
            (0..8).map(|place| char::from(LETTERS[(number / 20u64.pow(place) % 20) as usize]));
        let user_code = normalize_code(&letters.collect::<String>());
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
        .bind(secret::hash(device_code.expose()))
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
        let query = query.bind(normalize_code(user_code)).bind(now());
        Ok(query.fetch_optional(&self.pool).await?)
    }

    /// `None` if the login has expired, never was, or is asked for without its verifier.
    pub async fn login_state(
        &self,
        device_code: &Secret,
        verifier: &Secret,
    ) -> Result<Option<LoginState>> {
        let query = sqlx::query_as(
            "SELECT * FROM device_logins WHERE hash = $1 AND challenge = $2 AND expires_at > $3",
        )
        .bind(secret::hash(device_code.expose()))
        .bind(secret::hash(verifier.expose()))
        .bind(now());
        Ok(query.fetch_optional(&self.pool).await?)
    }
}

impl Edit {
    /// Confirms or denies a login. Returns its label, if it was waiting.
    pub async fn decide_login(
        &mut self,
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
            .bind(normalize_code(user_code))
            .bind(now());
        Ok(query.fetch_all(self.db()).await?.pop())
    }

    /// Spends a login that `user` has confirmed, and replaces the device's keys with a new one.
    /// `None` if the login has been spent meanwhile.
    pub async fn enrol_device(
        &mut self,
        user: &UserId,
        login: &LoginState,
    ) -> Result<Option<EnrolledDevice>> {
        let spend = sqlx::query("DELETE FROM device_logins WHERE hash = $1").bind(&login.hash);
        if !self.change(user, spend).await? {
            return Ok(None);
        }
        let query = sqlx::query_as(
            "SELECT id, installation,
                 (SELECT COUNT(*) FROM tokens WHERE user_id = $1 AND device_id = devices.id) AS has_key
             FROM devices WHERE user_id = $1",
);
        let known = query.bind(user).fetch_all(self.db()).await?;
        let (device, installation) = identify(login, &known);
        sqlx::query(
            "INSERT INTO devices (user_id, id, installation, label, os, created_at)
             VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (user_id, id) DO UPDATE SET installation = $3",
        )
        .bind(user)
        .bind(&device)
        .bind(&installation)
        .bind(&login.label)
        .bind(&login.platform)
        .bind(now())
        .execute(self.db())
        .await?;

        let old_keys = sqlx::query("DELETE FROM tokens WHERE user_id = $1 AND device_id = $2");
        old_keys.bind(user).bind(&device).execute(self.db()).await?;
        let new = NewToken {
            device: Some(&device),
            ..NewToken::new(user, "login")
        };
        self.mark_changed(new.user).await?;
        let key = insert_token(self.db(), &new).await?;
        Ok(Some(EnrolledDevice {
            user: user.clone(),
            device,
            installation,
            key,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_in_any_script_gives_an_id_that_tells_devices_apart() {
        assert_eq!(id_for("Jürgen's Mac"), "jurgen-s-mac");
        assert_eq!(id_for("さくら パソコン"), "sakura-pasokon");
        assert_eq!(id_for("Ноутбук 2"), "noutbuk-2");
        assert_ne!(id_for("会社"), id_for("自宅"));
        assert_eq!(id_for("..."), "device");
        assert_eq!(id_for(&"会".repeat(128)).len(), LONGEST_ID);
    }
}
