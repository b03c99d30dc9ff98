//! Passwords, hashed with Argon2id at its default cost of 19 MiB and two passes.

use argon2::Argon2;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use tokio::sync::Semaphore;

use crate::secret;
use crate::web::Problem;

pub const SHORTEST: usize = 10;

/// Bounds the memory and processors that a flood of sign-ins can take from calls.
static TURNS: Semaphore = Semaphore::const_new(2);

async fn in_turn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let turn = TURNS.acquire().await;
    // The turn goes with the work, which carries on if the client leaves.
    let task = tokio::task::spawn_blocking(move || (work(), turn).0);
    task.await.expect("hashing doesn't panic")
}

fn salted(password: &str) -> String {
    let hash =
        Argon2::default().hash_password_with_salt(password.as_bytes(), &secret::random::<16>());
    hash.expect("the salt and the parameters are valid")
        .to_string()
}

pub async fn hash(password: &str) -> Result<String, Problem> {
    if password.chars().count() < SHORTEST {
        return Err(Problem::invalid(format!(
            "Choose a password of at least {SHORTEST} characters."
        )));
    }
    let password = password.to_owned();
    Ok(in_turn(move || salted(&password)).await)
}

/// Takes as long without a `hash` as with one, so that it doesn't tell which names exist.
pub async fn verify(password: &str, hash: Option<String>) -> bool {
    let password = password.to_owned();
    in_turn(move || match hash {
        Some(hash) => Argon2::default()
            .verify_password(password.as_bytes(), hash.as_str())
            .is_ok(),
        None => {
            std::hint::black_box(salted(&password));
            false
        }
    })
    .await
}
