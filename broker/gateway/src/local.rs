//! The one user and one device of a gateway that serves only the machine it runs on.
//!
//! Enrolling copies the owner's policy file into the store at each start and reload. Nobody makes
//! those changes through the gateway, so they bypass `edits` and leave nothing in the audit trail.
//!
//! Each function may be called while the gateway runs, and leaves no thread behind.

use std::path::{Path, PathBuf};

use anyhow::Context;
use broker_disk::files;
use broker_schema::Server;
use broker_text::Secret;

use crate::edits::{Actor, Editor};
use crate::ids::{DeviceId, UserId};
use crate::secret;
use crate::store::{NewServer, NewToken, Purpose, Store};

pub const USER: &str = "local";
/// This machine's id as a device.
pub const DEVICE: &str = "local";

/// Makes sure that the local user, `device`, and exactly these approved servers on it exist.
/// `temporary` names the one of them that is in no policy. Returns the token in [`client_token_file`].
pub fn enrol(
    data: &Path,
    device: &str,
    servers: &[Server],
    temporary: Option<&str>,
) -> anyhow::Result<Secret> {
    with_store(data, async |store| {
        enrol_in(store, data, &device.into(), servers, temporary).await
    })
}

/// The path and query of a one-time link that signs the enrolled user in to the dashboard.
pub fn sign_in_link(data: &Path) -> anyhow::Result<Secret> {
    with_store(data, async |store| {
        let user = store
            .user_named(USER)
            .await?
            .context("the local user has not been enrolled")?;
        let mut edit = store.edit().await?;
        let link = edit
            .create_link(Purpose::SignIn, Some(&user.id), "")
            .await?;
        edit.commit_unaudited().await?;
        Ok(link)
    })
}

/// Where the enrolled device's key is kept.
pub fn device_key_file(data: &Path) -> PathBuf {
    data.join("device-key")
}

/// Where the token is kept that `broker up --json` prints.
pub fn client_token_file(data: &Path) -> PathBuf {
    data.join("client-token")
}

/// The token in that file, which is replaced first if it has been revoked.
pub fn client_token(data: &Path) -> anyhow::Result<Secret> {
    with_store(data, async |store| {
        let user = local_user(store).await?;
        kept_token(store, &client_token_file(data), &user, None).await
    })
}

/// Makes a token of the local user's for one client, which is good only from the owner's account.
pub fn create_token(data: &Path, label: &str) -> anyhow::Result<Secret> {
    with_store(data, async |store| {
        let user = local_user(store).await?;
        let editor = Editor::outside_gateway(store.clone());
        let new = NewToken {
            is_for_owner: true,
            ..NewToken::new(&user, label)
        };
        Ok(editor.create_token(Actor::Operator, new).await?)
    })
}

/// False if it was never issued here, has expired, or has been revoked.
pub fn is_valid(data: &Path, token: &Secret) -> anyhow::Result<bool> {
    with_store(data, async |store| {
        let known = store.token_by_hash(&secret::hash(token.expose())).await?;
        Ok(known.is_some())
    })
}

/// It is no error if `token` is not valid any more.
pub fn revoke(data: &Path, token: &Secret) -> anyhow::Result<()> {
    with_store(data, async |store| {
        if let Some(known) = store.token_by_hash(&secret::hash(token.expose())).await? {
            let editor = Editor::outside_gateway(store.clone());
            editor.revoke(Actor::Operator, &known.holder).await?;
        }
        Ok(())
    })
}

/// Adds the user if this is its first use.
async fn local_user(store: &Store) -> anyhow::Result<UserId> {
    if let Some(user) = store.user_named(USER).await? {
        return Ok(user.id);
    }
    let mut edit = store.edit().await?;
    let user = edit.add_user(USER, true, None).await?;
    edit.commit_unaudited().await?;
    Ok(user.id)
}

fn with_store<T>(
    data: &Path,
    work: impl AsyncFnOnce(&Store) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(async {
            let store = Store::open(data, None).await?;
            let outcome = work(&store).await;
            store.pool().close().await;
            outcome
        })
}

async fn enrol_in(
    store: &Store,
    data: &Path,
    device: &DeviceId,
    servers: &[Server],
    temporary: Option<&str>,
) -> anyhow::Result<Secret> {
    let user = local_user(store).await?;
    kept_token(store, &device_key_file(data), &user, Some(device)).await?;
    let client_token = kept_token(store, &client_token_file(data), &user, None).await?;
    let mut stale = store.servers(&user, Some(device)).await?;
    stale.retain(|old| servers.iter().all(|server| *server.server_id != old.name));
    let mut edit = store.edit().await?;
    edit.follow_policy(&user, device, temporary).await?;
    for old in stale {
        edit.remove_server(&user, old.id).await?;
    }
    for server in servers {
        let new = NewServer {
            user: &user,
            device,
            name: &server.server_id,
            display_name: None,
            command: &server.command,
            args: &server.args,
            working_dir: server.working_dir.as_deref(),
            approved: true,
        };
        let stored = edit.put_server(new).await?;
        // The user has just asked for it, and `broker up` waits for it to start.
        if temporary == Some(&*server.server_id) {
            edit.enable_server(&user, stored.id, true).await?;
        }
    }
    edit.commit_unaudited().await?;
    Ok(client_token)
}

/// The token in the file at `path`, replaced by a new one if it has been revoked.
async fn kept_token(
    store: &Store,
    path: &Path,
    user: &UserId,
    device: Option<&DeviceId>,
) -> anyhow::Result<Secret> {
    let kept = files::read_text(path)?.trim().to_owned();
    let known = store.token_by_hash(&secret::hash(&kept)).await?;
    if known.is_some_and(|token| token.user.id == *user && token.device.as_ref() == device) {
        return Ok(kept.into());
    }
    let mut edit = store.edit().await?;
    let token = edit
        .create_token(NewToken {
            device,
            ..NewToken::new(user, "broker up")
        })
        .await?;
    edit.commit_unaudited().await?;
    files::replace(path, token.expose().as_bytes(), 0o600)?;
    Ok(token)
}
