//! The layers below HTTP on a temporary database, for tests that need no socket.

use std::sync::Arc;
use std::time::Duration;

use broker_mcp::{Client, Method, Object, Request, Revision};
use futures_util::TryStreamExt;
use serde_json::Value;
use tempfile::TempDir;

use crate::audit::Audit;
use crate::auth::{Authenticator, Principal};
use crate::bus::Bus;
use crate::devices::{DeviceKey, Directory, LocalDirectory};
use crate::edit_feed::EditFeed;
use crate::edits::{Actor, Editor, ServerSpec};
use crate::health::Health;
use crate::ids::UserId;
use crate::limits::Limits;
use crate::relay::Relay;
use crate::store::{Filter, NewToken, Store, StoredServer};

/// The admin alice, with a device `laptop` that is to run the server `files`.
pub struct Fixture {
    pub store: Store,
    pub editor: Editor,
    pub health: Arc<Health>,
    pub devices: Directory,
    pub relay: Arc<Relay>,
    pub alice: UserId,
    pub laptop: DeviceKey,
    pub files: StoredServer,
    auth: Arc<Authenticator>,
    audit: Arc<Audit>,
    _folder: TempDir,
}

pub fn spec<'a>(name: &'a str, command: &'a str) -> ServerSpec<'a> {
    ServerSpec {
        name,
        display_name: None,
        command,
        args: &[],
    }
}

pub fn request(method: Method, params: Object) -> Request {
    Request::new(method, params, Client::own(Revision::LATEST_LEGACY).into())
}

pub fn tool_call(name: &str) -> Request {
    request(Method::CallTool, Object::new().with("name", name))
}

/// Fails a test that would otherwise hang.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(Duration::from_secs(30), future).await;
    outcome.expect("it should have happened by now")
}

impl Fixture {
    pub async fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let store = Store::open(folder.path(), None).await.unwrap();
        let bus = Arc::new(Bus::default());
        let health = Arc::new(Health::new(None));
        let auth = Arc::new(Authenticator::new(store.clone(), health.clone()));
        let audit = Arc::new(Audit::new(store.clone(), Arc::default()));
        let feed = EditFeed::new(store.clone(), auth.clone(), bus.clone())
            .await
            .unwrap();
        let editor = Editor::in_gateway(store.clone(), feed.into(), false);
        let local = LocalDirectory::new(
            store.clone(),
            bus.clone(),
            health.clone(),
            Duration::from_secs(60),
        );
        let devices = Directory::Local(local.into());
        let relay = Relay::new(
            store.clone(),
            devices.clone(),
            None,
            bus,
            audit.clone(),
            health.clone(),
        );

        let alice = editor
            .add_user(Actor::Operator, "alice", true)
            .await
            .unwrap()
            .id;
        let laptop = DeviceKey::new(&alice, &"laptop".into());
        let key = NewToken {
            device: Some(&laptop.device),
            ..NewToken::new(&alice, "key")
        };
        editor.create_token(Actor::Operator, key).await.unwrap();
        let files = editor
            .add_server(&alice, &laptop.device, spec("files", "cat"))
            .await
            .unwrap();
        Self {
            store,
            editor,
            health,
            devices,
            relay: relay.into(),
            alice,
            laptop,
            files,
            auth,
            audit,
            _folder: folder,
        }
    }

    /// The principal of a new token.
    pub async fn principal(&self, user: &UserId, limits: Limits) -> Arc<Principal> {
        let new = NewToken {
            limits,
            ..NewToken::new(user, "token")
        };
        let token = self
            .editor
            .create_token(Actor::Operator, new)
            .await
            .unwrap();
        self.auth.principal(token.expose()).await.unwrap().unwrap()
    }

    /// These members of each audit entry of this `kind`, joined by spaces, oldest first.
    pub async fn trail(&self, kind: &str, members: &[&str]) -> Vec<String> {
        self.audit.flush().await.unwrap();
        let export = self.store.export_audit(Filter::default());
        let text: String = export.try_collect().await.unwrap();
        let mut entries = Vec::new();
        for line in text.lines() {
            let entry: Value = serde_json::from_str(line).unwrap();
            if entry["kind"] == kind {
                let values = members.iter().map(|name| entry[name].as_str().unwrap());
                entries.push(Vec::from_iter(values).join(" "));
            }
        }
        entries
    }
}
