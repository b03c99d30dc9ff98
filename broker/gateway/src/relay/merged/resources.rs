//! Finding a resource's server.
//!
//! URIs stay as they are, since results link to them. Only those that two servers share are listed
//! as `broker://SLUG/URI`, a form that is accepted for any.

use std::collections::HashMap;
use std::sync::Arc;

use broker_mcp::{Era, Error, Json, List, Object, Outcome, Peer, Request, Service, code};

use super::Merged;
use super::lists::Items;
use crate::ids::Slug;

const SCHEME: &str = "broker://";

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
    let listed = items().filter_map(|(slug, uri, item)| match owners[uri] {
        1 if !uri.starts_with(SCHEME) => Some(item.clone()),
        _ => Some(
            item.object()?
                .with(list.key(), &*format!("{SCHEME}{slug}/{uri}"))
                .into(),
        ),
    });
    listed.collect()
}

/// Whether `uri` has the template's literal parts, in order.
fn fits(template: &str, uri: &str) -> bool {
    let mut literals = template.split(['{', '}']).step_by(2);
    let Some(rest) = literals.next().and_then(|start| uri.strip_prefix(start)) else {
        return false;
    };
    let mut literals: Vec<_> = literals.collect();
    let Some(end) = literals.pop() else {
        return rest.is_empty();
    };
    let middle = rest.strip_suffix(end);
    middle
        .and_then(|middle| {
            literals
                .iter()
                .try_fold(middle, |rest, part| Some(rest.split_once(part)?.1))
        })
        .is_some()
}

fn not_found(code: i64, uri: &str) -> Error {
    Error::new(code, "Resource not found").with_data(Object::new().with("uri", uri))
}

impl Merged {
    /// The one server that lists the URI or a template for it, else every server that has
    /// resources. With them, the URI as they know it.
    async fn candidates(&self, uri: &str) -> Result<(Vec<Slug>, String), Error> {
        if let Some((slug, own)) = uri
            .strip_prefix(SCHEME)
            .and_then(|rest| rest.split_once('/'))
        {
            return Ok((vec![slug.into()], own.into()));
        }
        let mut all = Vec::new();
        for (fresh, list) in [false, true]
            .into_iter()
            .flat_map(|fresh| [(fresh, List::Resources), (fresh, List::Templates)])
        {
            let servers = self.gather(list, fresh).await?;
            let claims = |key: &str| key == uri || list == List::Templates && fits(key, uri);
            let owners = servers
                .iter()
                .filter(|(_, items)| items.iter().any(|(key, _)| claims(key)));
            let owners: Vec<_> = owners.map(|(slug, _)| slug.clone()).collect();
            // If the server that last listed it is down, the client must get that server's error,
            // and not another server's resource with the same URI.
            if owners.is_empty()
                && let Some(absent) = self.absent_owner(list, claims).await?
            {
                return Ok((vec![absent], uri.into()));
            }
            all = servers.into_iter().map(|(slug, _)| slug).collect();
            match &owners[..] {
                [] if all.len() > 1 => {}
                [] => break,
                [_] => return Ok((owners, uri.into())),
                _ => return Err(ambiguous(&owners, uri)),
            }
        }
        Ok((all, uri.into()))
    }

    /// The slug, and the server's own URI.
    pub(super) async fn find_resource(&self, uri: &str) -> Result<(Slug, String), Error> {
        let (slugs, own) = self.candidates(uri).await?;
        match &slugs[..] {
            [] => Err(not_found(code::INVALID_PARAMS, uri)),
            [slug] => Ok((slug.clone(), own)),
            _ => Err(ambiguous(&slugs, uri)),
        }
    }

    pub(super) async fn read(
        &self,
        uri: &str,
        mut request: Request,
        peer: Arc<dyn Peer>,
    ) -> Outcome {
        let (slugs, own) = self.candidates(uri).await?;
        request.params.set("uri", &*own);
        // A tool's result may link to a resource that no list has, and reading changes nothing.
        let mut silent = None;
        for slug in &slugs {
            match self.route(slug).call(request.clone(), peer.clone()).await {
                Err(error) if matches!(error.code(), code::UNAVAILABLE | code::TIMED_OUT) => {
                    silent = Some(error)
                }
                Err(_) if slugs.len() > 1 => {}
                outcome => return outcome,
            }
        }
        let legacy = request.client.era() == Era::Legacy;
        Err(silent.unwrap_or_else(|| {
            not_found(
                if legacy {
                    code::RESOURCE_NOT_FOUND
                } else {
                    code::INVALID_PARAMS
                },
                uri,
            )
        }))
    }
}

fn ambiguous(slugs: &[Slug], uri: &str) -> Error {
    let servers = slugs.join(", ");
    Error::invalid_params(format!(
        "That may be a resource of any of {servers}: ask for {SCHEME}SERVER/{uri:.500}"
    ))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_uri_fits_a_template_by_its_literal_parts() {
        assert!(super::fits("db://{table}/rows/{id}", "db://a/rows/7"));
        assert!(super::fits("file:///{+path}", "file:///a/b"));
        assert!(!super::fits("db://{table}/rows/{id}", "db://a/cells/7"));
        assert!(!super::fits("db://{table}.csv", "db://a.json"));
        assert!(!super::fits("db://a", "db://ab"));
    }
}
