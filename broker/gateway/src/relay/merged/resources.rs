//! Finding a resource's server.
//!
//! A URI means something only to the server that gave it, so the server is never guessed. A URI stays
//! as it is where that leads to its server, and is otherwise qualified (see [`uris`]).

use std::collections::HashMap;
use std::sync::Arc;

use broker_mcp::{Era, Error, Json, List, Object, Outcome, Peer, Request, Service, code};

use super::links::Links;
use super::lists::{Items, Wanted};
use super::{Merged, uris};
use crate::ids::Slug;
use crate::relay::catalog::CatalogServer;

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

/// What each server says that it has. A server that is down counts by what it last listed, so that
/// the client gets its error and not another server's resource.
pub struct Claims {
    views: Vec<(Slug, String)>,
    resources: Vec<(Slug, Items)>,
    templates: Vec<(Slug, Items)>,
    /// Some server was left out, since it would have had to be started.
    is_partial: bool,
}

impl Claims {
    /// Whether no server that was left out could be among the [`Self::owners`].
    pub fn are_certain_of(&self, uri: &str) -> bool {
        !self.is_partial || self.views.iter().any(|(_, view)| view == uri)
    }

    /// The servers that have a tool with this view, else that list the URI, else that have a template
    /// for it.
    pub fn owners(&self, uri: &str) -> Vec<Slug> {
        let having = |lists: &[(Slug, Items)], claims: &dyn Fn(&str) -> bool| {
            let owners = lists
                .iter()
                .filter(|(_, items)| items.iter().any(|(key, _)| claims(key)));
            owners.map(|(slug, _)| slug.clone()).collect()
        };
        let viewers = self.views.iter().filter(|(_, view)| view == uri);
        let mut owners: Vec<_> = viewers.map(|(slug, _)| slug.clone()).collect();
        owners.dedup();
        if owners.is_empty() {
            owners = having(&self.resources, &|listed| listed == uri);
        }
        if owners.is_empty() {
            owners = having(&self.templates, &|template| {
                template == uri || uris::fits(template, uri)
            });
        }
        owners
    }
}

impl Merged {
    pub(super) async fn claims(&self, wanted: Wanted) -> Result<Claims, Error> {
        let of = async |list| {
            let mut lists = self.gather(list, wanted).await?;
            lists.extend(self.lists_of_absent(list).await?);
            Ok::<_, Error>(lists)
        };
        let (resources, templates) = tokio::try_join!(of(List::Resources), of(List::Templates))?;
        let catalog = self.catalog().await?;
        let is_left_out = |server: &CatalogServer| {
            let slug = &server.slug;
            let status = server.ready().filter(|status| status.has_resources);
            self.principal.limits.allows_all_of(slug)
                && status.is_some()
                && [&resources, &templates]
                    .iter()
                    .any(|lists| lists.iter().all(|(it, _)| it != slug))
        };
        Ok(Claims {
            is_partial: catalog.servers.iter().any(is_left_out),
            views: self.views().await?,
            resources,
            templates,
        })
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
        let mut claims = self.claims(Wanted::WithoutStarting).await?;
        if !claims.are_certain_of(uri) {
            claims = self.claims(Wanted::Cached).await?;
        }
        let mut owners = claims.owners(uri);
        if owners.is_empty() {
            let servers = self.resource_servers().await?;
            owners = match servers.len() {
                1 => servers,
                _ => self.claims(Wanted::Fresh).await?.owners(uri),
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
        let links = Links::new(self, &slug);
        for content in &mut contents {
            let mut part = content.object().unwrap_or_default();
            if part.str("uri").as_deref() == Some(&own) {
                *content = part.with("uri", uri).into();
            } else if links.qualify(&mut part).await {
                *content = part.into();
            }
        }
        result.set("contents", contents);
        Ok(result)
    }
}
