//! Logging in for a rule, with its owner at hand.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use broker_disk::network::Settings;
use broker_disk::remote::RemoteServer;
use broker_text::head;
use http::header::AUTHORIZATION;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};

use super::saved::{Credential, SavedLogin, without_query};
use super::{own_host, parse};
use crate::aauth::keys::random;
use crate::bridge::bridge;
use crate::client::{Client, Credentials};
use crate::oauth::Store;
use crate::remote::HttpTransport;
use crate::web::{self, Web};
use crate::{aauth, oauth};

#[derive(clap::Args)]
pub struct LoginArgs {
    /// Only print the page of the login or consent, without opening a browser
    #[arg(long)]
    no_open: bool,
    /// Allow plain http to this login server. Anyone on the way can then read your tokens
    #[arg(long, value_name = "HOST")]
    allow_http: Vec<String>,
    #[command(flatten)]
    oauth: oauth::Args,
    #[command(flatten)]
    aauth: aauth::Options,
}

pub struct Outcome {
    pub login: SavedLogin,
    /// Where the rule's bridge must be able to connect to keep the login alive.
    pub origins: BTreeSet<String>,
}

/// Opens a session with `server`, and goes through whatever it demands on the way. `None` if it
/// demands nothing and offers no login. The options of the `earlier` login hold unless others are given.
pub fn log_in(
    server: &RemoteServer,
    args: LoginArgs,
    earlier: Option<SavedLogin>,
    network: Settings,
) -> Result<Option<Outcome>> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(run(server, args, earlier, network))
}

async fn run(
    server: &RemoteServer,
    mut args: LoginArgs,
    earlier: Option<SavedLogin>,
    network: Settings,
) -> Result<Option<Outcome>> {
    let (url, headers) = parse(server)?;
    ensure!(
        !headers.contains_key(AUTHORIZATION),
        "its rule has an Authorization header, which is sent in place of any login. To drop that, run: \
         broker ctl server update {} --no-header Authorization",
        server.name
    );
    let mut client_secret = oauth::secret_from_env();
    let mut bound_issuer = None;
    if let Some(earlier) = earlier.filter(|earlier| earlier.is_for(&url)) {
        let mut scopes = BTreeSet::from_iter(std::mem::take(&mut args.oauth.scope));
        scopes.extend(earlier.oauth.scope.iter().cloned());
        if args.oauth == oauth::Args::default() {
            args.oauth = earlier.oauth;
            args.allow_http.extend(earlier.plain_http_hosts);
            client_secret = client_secret.or(earlier.client_secret);
            bound_issuer = issuer_of(&earlier.credential);
        }
        args.oauth.scope = Vec::from_iter(scopes);
        if let Credential::AAuth(agent) = earlier.credential
            && !args.aauth.names_an_agent()
        {
            args.aauth.saved = Some(agent);
        }
    }

    let credentials = Credentials {
        headers,
        token_file: None,
        aauth: args.aauth,
        oauth: oauth::Options {
            bound_issuer,
            ..args.oauth.options(client_secret.clone())
        },
    };
    let web = Web::new(network, !args.no_open)
        .allowing_plain_http([own_host(&url), args.allow_http.clone()].concat())
        .recording_origins();
    let store = Store::Memory(Default::default());
    let client = Arc::new(Client::with_store(url.clone(), credentials, web, store)?);
    client.check().await?;
    open_session(client.clone()).await?;

    let Some((credential, origins)) = credential_of(&client).await? else {
        return Ok(None);
    };
    let login = SavedLogin {
        id: u64::from_le_bytes(random()),
        server: without_query(&url).into(),
        credential,
        oauth: args.oauth,
        client_secret,
        plain_http_hosts: Vec::from_iter(BTreeSet::from_iter(args.allow_http)),
    };
    Ok(Some(Outcome { login, origins }))
}

fn issuer_of(credential: &Credential) -> Option<String> {
    match credential {
        Credential::OAuth(login) => Some(login.issuer.clone()),
        Credential::AAuth(_) => None,
    }
}

/// What `client` has ended up authorizing with, and the origins that it needs for that.
async fn credential_of(client: &Client) -> Result<Option<(Credential, BTreeSet<String>)>> {
    if let Some(agent) = client.signing_agent().await {
        let mut origins = client.web().visited_origins();
        // The agent's own site is read only to choose among its keys, which is now done.
        origins.remove(&agent.issuer);
        origins.extend(agent.person_server.clone());
        return Ok(Some((Credential::AAuth(agent.into()), origins)));
    }
    if client.oauth().current().is_none() {
        client.oauth().log_in_if_advertised().await?;
    }
    Ok(client.oauth().current().map(|login| {
        let origins = BTreeSet::from([web::origin(&login.token_endpoint)]);
        (Credential::OAuth(Box::new((*login).clone())), origins)
    }))
}

/// Does what a client does first. It goes through the bridge, which knows every revision and transport.
async fn open_session(client: Arc<Client>) -> Result<()> {
    let (ours, theirs) = tokio::io::duplex(64 << 10);
    let (input, output) = tokio::io::split(theirs);
    let never = std::future::pending();
    let relay = bridge(input, output, HttpTransport::new(client), never);
    let (relayed, greeted) = tokio::join!(relay, greet(BufReader::new(ours)));
    relayed?;
    greeted
}

async fn greet(mut bridge: BufReader<DuplexStream>) -> Result<()> {
    let hello = json!({
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "broker", "version": env!("CARGO_PKG_VERSION")},
    });
    let answer = ask(&mut bridge, "initialize", hello).await?;
    let initialized = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
    bridge
        .write_all(format!("{initialized}\n").as_bytes())
        .await?;
    if answer["capabilities"].get("tools").is_some() {
        ask(&mut bridge, "tools/list", json!({})).await?;
    }
    Ok(())
}

async fn ask(bridge: &mut BufReader<DuplexStream>, method: &str, params: Value) -> Result<Value> {
    let request = json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params});
    bridge.write_all(format!("{request}\n").as_bytes()).await?;
    let mut lines = bridge.lines();
    loop {
        let line = lines.next_line().await?.context("the bridge has ended")?;
        let mut message: Value = serde_json::from_str(&line)?;
        if message["id"] != method || message.get("method").is_some() {
            continue;
        }
        if let Some(error) = message.get("error") {
            bail!(
                "{}",
                head(error["message"].as_str().unwrap_or_default(), 1000)
            );
        }
        return Ok(message["result"].take());
    }
}
