//! Passwords, hashed with Argon2id at its default cost of 19 MiB and two passes.

use argon2::Argon2;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use broker_text::Secret;
use maud::Markup;
use tokio::sync::Semaphore;

use super::field::Field;
use crate::secret;
use crate::web::Problem;

const SHORTEST: usize = 10;

/// Bounds the memory and processors that a flood of sign-ins can take from calls.
static HASHING_PERMITS: Semaphore = Semaphore::const_new(2);

async fn with_permit<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let permit = HASHING_PERMITS.acquire().await;
    // The work carries on if the client leaves, so the permit is released by the work itself.
    let task = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        work()
    });
    task.await.expect("hashing doesn't panic")
}

fn salted(password: &Secret) -> String {
    let hash = Argon2::default()
        .hash_password_with_salt(password.expose().as_bytes(), &secret::random::<16>());
    hash.expect("the salt and the parameters are valid")
        .to_string()
}

/// The field for a new password. It has the name under which [`hash`] reports one that is too short.
pub fn new_field(label: &str, problem: Option<&Problem>) -> Markup {
    let field = Field {
        hint: &format!("At least {SHORTEST} characters."),
        autocomplete: Some("new-password"),
        required: true,
        ..Field::new("password", label, problem)
    };
    field.input("password")
}

pub async fn hash(password: &Secret) -> Result<String, Problem> {
    if password.expose().chars().count() < SHORTEST {
        let why = format!("Choose a password of at least {SHORTEST} characters.");
        return Err(Problem::invalid(why).in_field("password"));
    }
    let password = password.clone();
    Ok(with_permit(move || salted(&password)).await)
}

/// Takes as long without a `hash` as with one, so that it doesn't tell which names exist.
pub async fn verify(password: &Secret, hash: Option<String>) -> bool {
    let password = password.clone();
    with_permit(move || match hash {
        Some(hash) => Argon2::default()
            .verify_password(password.expose().as_bytes(), hash.as_str())
            .is_ok(),
        None => {
            std::hint::black_box(salted(&password));
            false
        }
    })
    .await
}
