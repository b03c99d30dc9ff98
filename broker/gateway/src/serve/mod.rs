//! Listening and serving until told to stop.

mod acme;
mod connections;
mod gateway;
mod in_place;
mod listener;
mod occupancy;
mod options;
mod own_device;
mod peer_account;
mod probes;
mod tls;

use std::io::Write;
use std::net::SocketAddr;

use std::sync::Arc;
use std::time::Duration;

use acme::Acme;
use anyhow::Context;
use connections::Connections;
use gateway::Gateway;
pub use options::{Options, Storage};
pub use own_device::OwnDevice;
use peer_account::PeerAccounts;
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::task::TaskTracker;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::edits::Editor;
use crate::lanes::{self, Account};
use crate::site::Site;
use crate::store::{BellWatch, Store};

/// How long work on other threads has to end, once the gateway has stopped.
const LAST_TASKS: Duration = Duration::from_secs(1);

/// Runs the gateway. `bound` is called once it listens, before any thread starts or the store is
/// opened.
pub fn serve(
    storage: &Storage,
    options: Options,
    own_device: Option<OwnDevice>,
    bound: &dyn Fn(SocketAddr) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    start_logging();
    let proxy_hops = if options.behind_proxy {
        options.proxy_hops.into()
    } else {
        0
    };
    let site = Arc::new(Site::new(
        options.listen,
        options.public_url.as_ref(),
        options.acme || options.tls_cert.is_some(),
        proxy_hops,
        &options.allow_origin,
    )?);
    let acme = Acme::new(&options, storage)?;
    let files = options.tls_cert.clone().zip(options.tls_key.clone());
    let tls = match (&acme, files) {
        (Some(acme), _) => Some(acme.acceptor()?),
        (None, Some((certificate, key))) => Some(tls::acceptor_from_files(certificate, key)?),
        (None, None) => None,
    };
    let descriptor_limit = listener::raise_descriptor_limit()?;
    let listener = listener::bind(options.listen).with_context(|| {
        format!(
            "can't listen on {} (choose another with --listen)",
            options.listen
        )
    })?;
    let address = listener.local_addr()?;
    let _only_gateway = storage.claim()?;
    let has_own_device = own_device.is_some();
    let bell = match has_own_device {
        true => Some(BellWatch::new(&storage.folder()?).context("can't watch the database")?),
        false => None,
    };
    let accounts = has_own_device
        .then(|| PeerAccounts::open(address))
        .flatten();
    if has_own_device && accounts.is_none() {
        tracing::warn!(
            "this system doesn't tell who connects, so your clients' tokens work from any account"
        );
    }
    bound(address)?;
    let serving = async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut told_to_stop =
            async || tokio::select!(_ = terminate.recv() => (), _ = interrupt.recv() => ());
        let store = storage.open().await?;
        let bell = bell.map(BellWatch::listen).transpose()?;
        let gateway = Gateway::start(store.clone(), &options, bell).await?;
        if let Some(oidc) = gateway.oidc.clone() {
            oidc.check_settings(&store, site.origin_on(address)).await?;
        }
        let stop = &gateway.health.stop;
        let routes = gateway.routes(&site, &options);
        let connections = Connections::new(
            site.clone(),
            stop.clone(),
            routes,
            tls,
            accounts,
            descriptor_limit,
        );
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let mut accepting = Box::pin(connections.clone().accept(listener));
        // The certificate authority connects to the listener before it issues the first certificate.
        if let Some(acme) = acme {
            tokio::select! {
                started = acme.start() => started?,
                () = &mut accepting => return Ok(()),
                () = told_to_stop() => return Ok(()),
            }
        }
        announce(&store, &gateway.editor, &site, address, &options).await?;
        let acceptor = TaskTracker::new();
        lanes::spawn(acceptor.track_future(accepting), || Account::STRANGERS);
        acceptor.close();

        match own_device {
            Some(device) => {
                let origin = format!("http://{address}");
                let data = storage.folder()?;
                let device = own_device::connect(device, &gateway, &data, origin).await?;
                tokio::select! {
                    () = told_to_stop() => {}
                    ended = device => if let Err(error) = ended? {
                        tracing::error!("{error:#}");
                    }
                }
            }
            None => told_to_stop().await,
        }
        gateway.health.set_leaving();
        // A load balancer goes on sending requests until its health check has failed.
        let delay = Duration::from_secs(options.stop_delay);
        let _ = tokio::time::timeout(delay, told_to_stop()).await;
        tracing::info!("stopping once the calls in flight have ended");
        stop.cancel();
        acceptor.wait().await;
        let drained = async { tokio::join!(gateway.drain(), connections.close()) };
        tokio::select! {
            _ = drained => {}
            () = tokio::time::sleep(Duration::from_secs(options.drain_timeout)) => {
                tracing::warn!("some calls were cut off: --drain-timeout has passed");
            }
            () = told_to_stop() => {}
        }
        gateway
            .audit
            .flush()
            .await
            .context("the last calls are missing from the audit trail")
    };
    if has_own_device {
        // With both ends of the tunnel on one thread, a call wakes no other.
        let mut builder = Builder::new_current_thread();
        let runtime = builder.enable_all().build_local(Default::default())?;
        let outcome = runtime.block_on(serving);
        runtime.shutdown_timeout(LAST_TASKS);
        outcome
    } else {
        let runtime = Builder::new_multi_thread().enable_all().build()?;
        let heavy_lane = lanes::start(&runtime)?;
        let outcome = runtime.block_on(serving);
        heavy_lane.shutdown_timeout(LAST_TASKS);
        runtime.shutdown_timeout(LAST_TASKS);
        outcome
    }
}

fn start_logging() {
    // Libraries report each retry and each migration that they skip.
    let ours = Targets::new()
        .with_default(Level::WARN)
        .with_target("broker", Level::INFO);
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .finish()
        .with(ours)
        .init();
}

async fn announce(
    store: &Store,
    editor: &Editor,
    site: &Site,
    address: SocketAddr,
    options: &Options,
) -> anyhow::Result<()> {
    let origin = site.origin_on(address);
    store.set_origin(&origin).await?;
    tracing::info!("listening on {address}, as {origin}");
    if store.users().await?.iter().any(|user| user.admin) {
        return Ok(());
    }
    if !options.oidc.oidc_admin.is_empty() {
        tracing::info!("there is no admin yet: whoever --oidc-admin names can sign in at {origin}");
    } else if options.oidc.no_passwords {
        tracing::info!(
            "there is no admin yet: sign in, and run `broker gateway user role NAME admin`"
        );
    } else {
        let link = editor.create_first_admin_link().await?;
        // Not in the log, since it is a secret. A closed stdout is no reason not to serve.
        let _ = writeln!(
            std::io::stdout(),
            "Open this link to make the first admin's account:\n{origin}{}",
            link.expose()
        );
    }
    Ok(())
}
