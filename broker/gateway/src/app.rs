//! What every route shares.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::audit::Audit;
use crate::auth::Authenticator;
use crate::bus::{Bus, Change};
use crate::devices::Devices;
use crate::pace::Pace;
use crate::relay::{self, Relay};
use crate::serve;
use crate::site::Site;
use crate::store::{self, Store, Subject};

/// Another process's edit takes at most this long to be noticed.
const POLL: Duration = Duration::from_millis(400);

pub struct App {
    pub store: Store,
    pub auth: Authenticator,
    pub audit: Audit,
    pub bus: Bus,
    pub devices: Devices,
    pub relay: Relay,
    pub site: Site,
    pub(crate) pace: Pace,
    pub options: serve::Options,
    /// Cancelled when the gateway has been told to stop.
    pub stopping: CancellationToken,
    /// The last edit that has been applied.
    revision: tokio::sync::Mutex<i64>,
    store_up: AtomicBool,
}

impl App {
    pub async fn start(
        store: Store,
        site: Site,
        options: serve::Options,
    ) -> anyhow::Result<Arc<Self>> {
        let app = Arc::new(Self {
            revision: store.revision().await?.into(),
            store_up: true.into(),
            store,
            auth: Authenticator::default(),
            audit: Audit::default(),
            bus: Bus::default(),
            devices: Devices::default(),
            relay: Relay::new(&options.relay).await?,
            site,
            pace: Pace::default(),
            options,
            stopping: CancellationToken::new(),
        });
        tokio::spawn(app.clone().follow_edits());
        tokio::spawn(app.clone().keep_house());
        relay::start(&app).await?;
        Ok(app)
    }

    /// Applies the edits made so far: revokes principals, and updates devices and clients.
    pub async fn sync(&self) -> store::Result<()> {
        let mut applied = self.revision.lock().await;
        for (user, revision) in self.store.edited_since(*applied).await? {
            self.auth.recheck(&self.store, &user).await?;
            self.bus.publish(&user, Change::Stored);
            *applied = revision;
        }
        Ok(())
    }

    /// Why nobody new can be let in, if that is so.
    pub fn unready(&self) -> Option<&'static str> {
        if self.stopping.is_cancelled() {
            Some("the gateway is stopping")
        } else {
            self.outage()
        }
    }

    /// Which of the services that this gateway needs is down. One that is only stopping still takes calls.
    pub fn outage(&self) -> Option<&'static str> {
        if self.store_up.load(Ordering::Relaxed) {
            self.relay.unready()
        } else {
            Some("the database is unreachable")
        }
    }

    /// Records a change that this process has just made, and applies it.
    pub async fn changed(&self, change: Subject) -> store::Result<()> {
        self.sync().await?;
        self.store.note(change).await
    }

    async fn keep_house(self: Arc<Self>) {
        let days = u64::from(self.options.audit_days);
        let retention = (days > 0).then(|| Duration::from_hours(24 * days));
        let sweeping = async {
            loop {
                self.auth.sweep();
                if let Err(error) = self.store.sweep(retention).await {
                    tracing::warn!("expired records could not be deleted: {error}");
                }
                tokio::time::sleep(Duration::from_hours(1)).await;
            }
        };
        tokio::join!(sweeping, self.audit.keep_writing(&self.store));
    }

    async fn follow_edits(self: Arc<Self>) {
        loop {
            tokio::time::sleep(POLL).await;
            let outcome = self.sync().await;
            match (
                self.store_up.swap(outcome.is_ok(), Ordering::Relaxed),
                outcome,
            ) {
                (true, Err(error)) => tracing::error!("{error}"),
                (false, Ok(())) => tracing::info!("the database is back"),
                _ => {}
            }
        }
    }
}
