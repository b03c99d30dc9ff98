//! Finding a resource's server.
//!
//! A URI means something only to the server that gave it, so the server is never guessed. A URI stays
//! as it is where that leads to its server, and is otherwise qualified (see [`uris`]).

use std::collections::HashMap;
use std::sync::Arc;

use broker_mcp::{Era, Error, Json, List, Object, Outcome, Peer, Request, Service, code};

use super::lists::Items;
use super::{Merged, uris};
use crate::ids::Slug;
use crate::relay::apps::VIEW_SCHEME;

pub fn merge(list: List, servers: &[(Slug, Items)]) -> Vec<Json> {
    let items = || {
        servers
            .iter()
            .flat_map(|(slug, items)| items.iter().map(move |(uri, item)| (slug, uri, item)))
    };
    let mut owners = HashMap::<_, usize>::new();
    for (_, uri, _) in items() {
        *owners.entry(uri).or_default() += 1;
    }
    let listed = items().filter_map(|(slug, uri, item)| {
        let mut item = item.object()?;
        super::mend::resource(&mut item, uri);
        if owners[uri] > 1 || uris::split(uri).is_some() {
            item.set(list.key(), &*uris::qualify(slug, uri));
        }
        Some(item.into())
    });
    listed.collect()
}

impl Merged {
    /// The servers that have a tool with this view, else that list the URI, else that have a template
    /// for it. A server that is down counts by what it last listed, so that the client gets its error
    /// and not another server's resource.
    pub(super) async fn claimants(&self, uri: &str, fresh: bool) -> Result<Vec<Slug>, Error> {
        if uri.starts_with(VIEW_SCHEME) {
            let owners = self.view_owners(uri).await?;
            if !owners.is_empty() {
                return Ok(owners);
            }
        }
        for list in [List::Resources, List::Templates] {
            let claims = |key: &str| key == uri || list == List::Templates && uris::fits(key, uri);
            let mut owners = self.absent_owners(list, claims).await?;
            for (slug, items) in self.gather(list, fresh).await? {
                if items.iter().any(|(key, _)| claims(key)) {
                    owners.push(slug);
                }
            }
            if !owners.is_empty() {
                return Ok(owners);
            }
        }
        Ok(Vec::new())
    }

    /// The servers that may have resources. Of one that isn't ready, that is not known.
    pub(super) async fn resource_servers(&self) -> Result<Vec<Slug>, Error> {
        let catalog = self.catalog().await?;
        let servers = catalog.servers.iter().filter(|server| {
            self.principal.limits.allows_all_of(&server.slug)
                && server.ready().is_none_or(|status| status.has_resources)
        });
        Ok(servers.map(|server| server.slug.clone()).collect())
    }

    /// The slug, and the server's own URI.
    pub(super) async fn find_resource(&self, uri: &str, era: Era) -> Result<(Slug, String), Error> {
        if let Some(found) = uris::split(uri) {
            return Ok(found);
        }
        let mut owners = self.claimants(uri, false).await?;
        if owners.is_empty() {
            let servers = self.resource_servers().await?;
            owners = match servers.len() {
                1 => servers,
                _ => self.claimants(uri, true).await?,
            };
        }
        let advice = format!("ask for {}SERVER/{uri:.500}", uris::PREFIX);
        match &owners[..] {
            [slug] => Ok((slug.clone(), uri.into())),
            [] => {
                let code = match era {
                    Era::Legacy => code::RESOURCE_NOT_FOUND,
                    Era::Modern => code::INVALID_PARAMS,
                };
                let why =
                    format!("Resource not found: no server lists it. If one has it, {advice}");
                Err(Error::new(code, why).with_data(Object::new().with("uri", uri)))
            }
            _ => Err(Error::invalid_params(format!(
                "That may be a resource of any of {}: {advice}",
                owners.join(", ")
            ))),
        }
    }

    pub(super) async fn read(
        &self,
        uri: &str,
        mut request: Request,
        peer: Arc<dyn Peer>,
    ) -> Outcome {
        let (slug, own) = self.find_resource(uri, request.client.era()).await?;
        request.params.set("uri", &*own);
        let mut result = self.route(&slug).call(request, peer).await?;
        let Some(mut contents) = result.get("contents").and_then(Json::items) else {
            return Ok(result);
        };
        for content in &mut contents {
            let mut part = content.object().unwrap_or_default();
            if part.str("uri").as_deref() == Some(&own) {
                *content = part.with("uri", uri).into();
            } else if self.qualify_link(&slug, &mut part).await {
                *content = part.into();
            }
        }
        result.set("contents", contents);
        Ok(result)
    }
}
