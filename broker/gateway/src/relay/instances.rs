//! What the relay asks of a server's instances, apart from clients' calls.

use std::sync::Arc;

use broker_mcp::{Client, Json, Nobody, Object, Outcome, Request};
use broker_schema::Instances;
use futures_util::future::join_all;

use super::catalog::ServerRecord;
use super::{Endpoint, Route};
use crate::devices::own_method;
use crate::ids::Target;

impl Route {
    async fn ask_pool(&self, server: &ServerRecord, method: &str, client: &Arc<Client>) -> Outcome {
        let request = Request::new(method, Object::new(), client.clone());
        self.forward(server, request, Arc::new(Nobody)).await
    }

    /// Starts the client's instance, and has that list its tools. Returns whether they have changed.
    pub(super) async fn relist(
        &self,
        server: &ServerRecord,
        client: &Arc<Client>,
    ) -> Result<bool, broker_mcp::Error> {
        let answer = self.ask_pool(server, own_method::RELIST, client).await?;
        Ok(answer.get("changed").and_then(Json::read) == Some(true))
    }

    /// For lists that have expired. If this fails, they are shown as they are.
    pub(super) async fn refresh_lists(&self, server: &ServerRecord, client: &Arc<Client>) {
        let _ = self.ask_pool(server, own_method::REFRESH, client).await;
    }
}

impl Endpoint {
    /// Stops the instances that were for the session of `client` alone. One that is missed stops when it
    /// has been idle.
    pub(super) async fn stop_instances_of_session(&self, client: Client) {
        let Ok(catalog) = self.relay.catalog(&self.principal.user).await else {
            return;
        };
        let client = Arc::new(client);
        let servers = catalog.servers.iter().filter(|server| {
            let sharing = server.status.as_ref().and_then(|status| status.sharing);
            let is_its_target = match &self.target {
                Target::Merged => true,
                Target::Server(slug) => *slug == server.slug,
            };
            is_its_target && sharing == Some(Instances::Session)
        });
        let stop = async |server: &ServerRecord| {
            let route = self.route(&server.slug);
            let _ = route
                .ask_pool(server, own_method::END_SESSION, &client)
                .await;
        };
        join_all(Vec::from_iter(servers.map(|server| stop(server)))).await;
    }
}
