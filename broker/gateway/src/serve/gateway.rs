//! Putting the layers together, each with only the parts that it uses, and stopping them in order.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use tokio_util::task::TaskTracker;

use super::Options;
use super::probes::{self, Probes};
use crate::api::{self, Api};
use crate::audit::Audit;
use crate::auth::Authenticator;
use crate::bus::Bus;
use crate::cluster::Cluster;
use crate::dashboard::{self, Dashboard};
use crate::devices::{ClusteredDirectory, Directory, LocalDirectory};
use crate::edit_feed::EditFeed;
use crate::edits::Editor;
use crate::health::Health;
use crate::metrics::Metrics;
use crate::oauth::{self, OAuth};
use crate::oidc::{self, Oidc};
use crate::rate_limit::RateLimiter;
use crate::relay::Relay;
use crate::site::Site;
use crate::store::{Bell, Device, Store};
use crate::web;

pub struct Gateway {
    pub health: Arc<Health>,
    pub audit: Arc<Audit>,
    store: Store,
    pub auth: Arc<Authenticator>,
    metrics: Arc<Metrics>,
    pub editor: Arc<Editor>,
    cluster: Option<Arc<Cluster>>,
    pub devices: Directory,
    relay: Arc<Relay>,
    pub oidc: Option<Arc<Oidc>>,
    /// Background work that must not be cut off halfway.
    chores: TaskTracker,
}

impl Gateway {
    /// Builds everything below HTTP, and starts its background tasks.
    pub async fn start(
        store: Store,
        options: &Options,
        bell: Option<Bell>,
    ) -> anyhow::Result<Arc<Self>> {
        let oidc = Oidc::new(&options.oidc)?.map(Arc::new);
        let cluster = match &options.nats {
            Some(urls) => {
                let credentials = options.nats_creds.as_deref();
                Some(Arc::new(
                    Cluster::connect(urls.expose(), credentials).await?,
                ))
            }
            None => None,
        };
        anyhow::ensure!(
            cluster.is_none() || store.is_shared(),
            "replicas share their state, so --nats needs --database postgres://..."
        );
        let bus = Arc::new(Bus::default());
        let metrics = Arc::new(Metrics::default());
        let health = Arc::new(Health::new(cluster.clone()));
        let auth = Arc::new(Authenticator::new(store.clone(), health.clone()));
        let audit = Arc::new(Audit::new(store.clone(), metrics.clone()));
        let feed = Arc::new(EditFeed::new(store.clone(), auth.clone(), bus.clone()).await?);

        let editor = Arc::new(Editor::in_gateway(
            store.clone(),
            feed.clone(),
            options.auto_approve,
        ));

        let call_timeout = Duration::from_secs(options.call_timeout.into());
        let local = LocalDirectory::new(store.clone(), bus.clone(), health.clone(), call_timeout);
        let devices = match &cluster {
            Some(cluster) => {
                Directory::Clustered(Arc::new(ClusteredDirectory::new(local, cluster.clone())))
            }
            None => Directory::Local(Arc::new(local)),
        };
        let relay = Arc::new(Relay::new(
            store.clone(),
            devices.clone(),
            cluster.clone(),
            bus,
            audit.clone(),
            health.clone(),
        ));
        if let Some(cluster) = &cluster
            && let Directory::Clustered(devices) = &devices
        {
            cluster
                .start(devices.clone(), relay.sessions.clone())
                .await?;
        }

        // Only `broker up` has a bell. Its one user has no identity provider, so this task's timer would
        // wake an idle laptop for nothing.
        if bell.is_none() {
            tokio::spawn(oidc::suspend_lapsed(
                options.oidc.clone(),
                store.clone(),
                editor.clone(),
            ));
        }
        tokio::spawn(feed.follow(health.clone(), bell));
        tokio::spawn(health.clone().announce_lapses());
        tokio::spawn(audit.clone().keep_writing());
        let chores = TaskTracker::new();
        if let Some(oidc) = oidc.clone() {
            chores.spawn(oidc.keep_checking(store.clone(), editor.clone(), health.stop.clone()));
        }
        chores.close();
        let gateway = Arc::new(Self {
            health,
            audit,
            store,
            auth,
            metrics,
            editor,
            cluster,
            devices,
            relay,
            oidc,
            chores,
        });
        let client_timeout = Duration::from_secs(options.client_timeout.into());
        tokio::spawn(gateway.clone().free_idle_memory(client_timeout));
        tokio::spawn(gateway.clone().delete_expired(options.audit_days));
        tokio::spawn(gateway.clone().record_used_credentials());
        tokio::spawn(gateway.clone().record_connected_devices());
        Ok(gateway)
    }

    pub fn routes(&self, site: &Arc<Site>, options: &Options) -> Router {
        let limiter = Arc::new(RateLimiter::default());
        let api = Api {
            site: site.clone(),
            auth: self.auth.clone(),
            limiter: limiter.clone(),
            health: self.health.clone(),
            store: self.store.clone(),
            editor: self.editor.clone(),
            devices: self.devices.clone(),
            relay: self.relay.clone(),
        };
        let oauth = Arc::new(OAuth {
            site: site.clone(),
            limiter: limiter.clone(),
            store: self.store.clone(),
            editor: self.editor.clone(),
            client_documents: !options.no_client_documents,
        });
        let dashboard = Dashboard {
            site: site.clone(),
            limiter,
            audit: self.audit.clone(),
            store: self.store.clone(),
            editor: self.editor.clone(),
            devices: self.devices.clone(),
            relay: self.relay.clone(),
            oauth: oauth.clone(),
            oidc: self.oidc.clone(),
            allows_passwords: !options.oidc.no_passwords,
        };
        let probes = Probes {
            site: site.clone(),
            health: self.health.clone(),
            metrics: self.metrics.clone(),
            devices: self.devices.local().clone(),
            metrics_token: options.metrics_token.clone(),
            is_public: options.public_url.is_some(),
        };
        web::with_cors(api::routes(api).merge(oauth::routes(oauth)), site)
            .merge(dashboard::routes(dashboard))
            .merge(probes::routes(probes))
    }

    /// After the order to stop: waits until the calls in flight have ended and their replies have
    /// left.
    pub async fn drain(&self) {
        self.devices.local().drain().await;
        self.relay.drain().await;
        if let Some(cluster) = &self.cluster {
            cluster.drain().await;
        }
        self.chores.wait().await;
    }

    async fn free_idle_memory(self: Arc<Self>, client_timeout: Duration) {
        loop {
            tokio::time::sleep(client_timeout / 4).await;
            if let Directory::Clustered(devices) = &self.devices {
                devices.sweep();
            }
            self.relay.sweep(client_timeout).await;
        }
    }

    async fn record_used_credentials(self: Arc<Self>) {
        loop {
            self.auth.has_used.notified().await;
            tokio::time::sleep(Duration::from_secs(1)).await;
            if let Err(error) = self.store.note_used(&self.auth.take_used()).await {
                tracing::warn!("the use of some tokens was not recorded: {error}");
            }
        }
    }

    async fn record_connected_devices(self: Arc<Self>) {
        loop {
            tokio::time::sleep(Device::SEEN_INTERVAL).await;
            let connected = self.devices.local().connected().into_iter();
            let connected = Vec::from_iter(connected.map(|key| (key.user, key.device)));
            if let Err(error) = self.store.note_seen(&connected).await {
                tracing::warn!("which devices are connected was not recorded: {error}");
            }
        }
    }

    async fn delete_expired(self: Arc<Self>, audit_days: u16) {
        let retention = (audit_days > 0).then(|| Duration::from_hours(24 * u64::from(audit_days)));
        loop {
            self.auth.sweep();
            if let Err(error) = self.store.sweep(retention).await {
                tracing::warn!("expired records could not be deleted: {error}");
            }
            tokio::time::sleep(Duration::from_hours(1)).await;
        }
    }
}
