use broker_text::Secret;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use sqlx::{AssertSqlSafe, Row};

use super::{Actor, DeviceActor, EditError, GrantEnd, Result, SignIn};
use crate::limits::Limits;
use crate::secret;
use crate::store::{NewGrant, NewLogin, NewToken, Store};
use crate::testing::{Fixture, spec};

/// Every row of every table.
async fn contents(store: &Store) -> Vec<String> {
    let tables = sqlx::query_scalar(
        "SELECT name FROM sqlite_master WHERE type = 'table' AND name <> '_sqlx_migrations'",
    );
    let tables: Vec<String> = tables.fetch_all(store.pool()).await.unwrap();
    let mut contents = Vec::new();
    for table in tables {
        let query = sqlx::query(AssertSqlSafe(format!("SELECT * FROM {table}")));
        for row in query.fetch_all(store.pool()).await.unwrap() {
            let cell = |index| match row.try_get::<Option<i64>, _>(index) {
                Ok(number) => format!("{number:?}"),
                Err(_) => row.get(index),
            };
            contents.push(format!(
                "{table} {:?}",
                Vec::from_iter((0..row.len()).map(cell))
            ));
        }
    }
    contents
}

async fn execute(store: &Store, sql: &'static str) {
    sqlx::raw_sql(sql).execute(store.pool()).await.unwrap();
}

fn without_value<'a, T>(
    edit: impl Future<Output = Result<T>> + 'a,
) -> LocalBoxFuture<'a, Result<()>> {
    edit.map(|outcome| outcome.map(drop)).boxed_local()
}

#[tokio::test]
async fn an_edit_whose_audit_entry_cannot_be_written_changes_nothing() {
    let fixture = Fixture::new().await;
    let Fixture {
        store,
        editor,
        alice,
        files,
        ..
    } = &fixture;
    let admin = Actor::User(alice);
    let device = &fixture.laptop.device;
    let laptop = DeviceActor {
        owner: alice,
        device,
    };
    let bob = editor.add_user(admin, "bob", false).await.unwrap().id;
    let link = async |path: Result<Secret>| {
        let path = path.unwrap().into_exposed();
        let code = path.split_once('=').unwrap().1.into();
        store.link(&code).await.unwrap().unwrap()
    };
    let to_cancel = link(editor.invite(admin, false, "").await).await;
    let to_accept = link(editor.invite(admin, false, "").await).await;
    let sign_in_link = link(editor.create_sign_in_link(&bob).await).await;
    let cookie = secret::token("brks");
    let browser = || SignIn {
        cookie: &cookie,
        address: [127, 0, 0, 1].into(),
    };
    let new_grant = || NewGrant {
        user: alice,
        client_id: "id",
        client_name: "name",
        redirect_uri: "",
        audience: "/mcp",
        challenge: "",
        limits: Limits(None),
        replaces: &[],
    };
    let code = editor.begin_grant(new_grant()).await.unwrap();
    let grant = store.grant_of(&code).await.unwrap().unwrap();
    let login = NewLogin {
        challenge: "",
        installation: None,
        label: "phone",
        platform: "",
        address: "",
    };
    let (_, user_code) = store.begin_login(login).await.unwrap();
    let key = store.tokens(alice).await.unwrap().remove(0).id;
    let token = fixture.principal(alice, Limits(None)).await;
    let pending = editor
        .request_server(laptop, spec("pending", "sh"))
        .await
        .unwrap();
    let seen = pending.fingerprint();
    let unwanted = editor
        .request_server(laptop, spec("unwanted", "sh"))
        .await
        .unwrap();
    let no_servers = Limits(Some(Default::default()));
    let edits = || {
        [
            (
                "user.add",
                without_value(editor.add_user(admin, "carol", false)),
            ),
            ("user.invite", without_value(editor.invite(admin, true, ""))),
            (
                "user.uninvite",
                without_value(editor.cancel_invitation(admin, &to_cancel.hash)),
            ),
            (
                "user.join",
                without_value(editor.join(browser(), &to_accept, "dave", "hash")),
            ),
            ("user.link", without_value(editor.create_sign_in_link(&bob))),
            (
                "user.sign_in",
                without_value(editor.sign_in(browser(), &bob)),
            ),
            (
                "user.sign_in",
                without_value(editor.sign_in_by_link(browser(), &sign_in_link, None)),
            ),
            (
                "user.password",
                without_value(editor.set_password(&bob, "hash")),
            ),
            (
                "user.role",
                without_value(editor.set_role(admin, &bob, true)),
            ),
            (
                "user.remove",
                without_value(editor.remove_user(admin, &bob)),
            ),
            (
                "token.create",
                without_value(editor.create_token(admin, NewToken::new(alice, "new"))),
            ),
            (
                "token.change",
                without_value(editor.set_limits(admin, &token.holder, &no_servers)),
            ),
            (
                "token.revoke",
                without_value(editor.revoke(admin, &token.holder)),
            ),
            (
                "client.connect",
                without_value(editor.begin_grant(new_grant())),
            ),
            (
                "client.replay",
                without_value(editor.end_grant(&grant, GrantEnd::Replayed)),
            ),
            (
                "server.add",
                without_value(editor.add_server(alice, device, spec("added", "sh"))),
            ),
            (
                "server.request",
                without_value(editor.request_server(laptop, spec("asked", "sh"))),
            ),
            (
                "server.approve",
                without_value(editor.approve_server(admin, pending.id, &seen)),
            ),
            (
                "server.decline",
                without_value(editor.decline_server(admin, unwanted.id, &seen)),
            ),
            (
                "server.change",
                without_value(editor.change_server(alice, files.id, "sh", &[])),
            ),
            (
                "server.disable",
                without_value(editor.enable_server(admin, files.id, false)),
            ),
            (
                "server.value",
                without_value(editor.record_value_sent(alice, files, "KEY", true)),
            ),
            (
                "server.remove",
                without_value(editor.remove_server(admin, files.id)),
            ),
            (
                "server.remove",
                without_value(editor.remove_own_server(laptop, "pending", false)),
            ),
            (
                "device.confirm",
                without_value(editor.decide_login(admin, alice, &user_code, true)),
            ),
            ("device.logout", without_value(editor.log_out(laptop, &key))),
            (
                "device.remove",
                without_value(editor.remove_device(admin, alice, device)),
            ),
        ]
    };

    execute(
        store,
        "CREATE TRIGGER no_room BEFORE INSERT ON audit BEGIN SELECT RAISE(ABORT, 'no room'); END",
    )
    .await;
    let before = contents(store).await;
    for (action, edit) in edits() {
        let error = edit.await.unwrap_err();
        assert!(error.to_string().contains("no room"), "{action}: {error}");
        assert_eq!(contents(store).await, before, "{action}");
    }
    assert!(token.is_current());

    // The same edits work once the trail can be written, and each adds its one entry.
    execute(store, "DROP TRIGGER no_room").await;
    let mut expected = fixture.trail("admin", &["action"]).await;
    for (action, edit) in edits() {
        edit.await.unwrap();
        expected.push(action.into());
    }
    assert_eq!(fixture.trail("admin", &["action"]).await, expected);
    assert!(!token.is_current());
}

#[tokio::test]
async fn a_member_changes_nothing_of_anothers_and_an_admin_gains_no_access_to_it() {
    let fixture = Fixture::new().await;
    let Fixture {
        store,
        editor,
        alice,
        files,
        ..
    } = &fixture;
    let device = &fixture.laptop.device;
    let member = editor
        .add_user(Actor::Operator, "bob", false)
        .await
        .unwrap()
        .id;
    let admin = editor
        .add_user(Actor::Operator, "carol", true)
        .await
        .unwrap()
        .id;
    let token = fixture.principal(alice, Limits(None)).await;
    let before = contents(store).await;

    let bob = Actor::User(&member);
    for outcome in [
        editor.add_user(bob, "dave", true).await.map(drop),
        editor.invite(bob, true, "").await.map(drop),
        editor.cancel_invitation(bob, "").await,
        editor.set_role(bob, &member, true).await,
        editor.remove_user(bob, alice).await,
        editor.decline_server(bob, files.id, "").await,
        editor
            .approve_server(bob, files.id, &files.fingerprint())
            .await,
    ] {
        assert!(matches!(outcome, Err(EditError::AdminsOnly)), "{outcome:?}");
    }
    let carol = Actor::User(&admin);
    for outcome in [
        editor.enable_server(bob, files.id, false).await,
        editor.remove_server(bob, files.id).await,
        editor.remove_device(bob, alice, device).await,
        editor
            .create_token(carol, NewToken::new(alice, "theirs"))
            .await
            .map(drop),
        editor.revoke(bob, &token.holder).await.map(drop),
        editor.set_limits(carol, &token.holder, &Limits(None)).await,
        editor.change_server(&admin, files.id, "sh", &[]).await,
        editor
            .add_server(&admin, device, spec("planted", "sh"))
            .await
            .map(drop),
        editor.record_value_sent(&admin, files, "KEY", true).await,
    ] {
        assert!(matches!(outcome, Err(EditError::NotFound)), "{outcome:?}");
    }
    let outcome = editor
        .approve_server(carol, files.id, "another command's")
        .await;
    assert!(matches!(outcome, Err(EditError::RequestChanged)));
    assert_eq!(contents(store).await, before);
}

#[tokio::test]
async fn two_admins_who_demote_each_other_at_once_leave_one() {
    let fixture = Fixture::new().await;
    let Fixture {
        store,
        editor,
        alice,
        ..
    } = &fixture;
    let bob = editor
        .add_user(Actor::Operator, "bob", true)
        .await
        .unwrap()
        .id;
    let (first, second) = tokio::join!(
        editor.set_role(Actor::User(alice), &bob, false),
        editor.set_role(Actor::User(&bob), alice, false),
    );
    assert_ne!(first.is_ok(), second.is_ok());
    let users = store.users().await.unwrap();
    assert_eq!(users.iter().filter(|user| user.admin).count(), 1);
}
