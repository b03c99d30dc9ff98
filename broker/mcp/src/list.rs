//! The lists that a server has, and reading all pages of one.

use std::collections::HashSet;
use std::sync::Arc;

use crate::{Client, Error, Json, Method, Nobody, Object, Request, Revision, Service, code};

const MAX_PAGES: usize = 10_000;
const MAX_LIST_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum List {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl List {
    pub fn of(method: &str) -> Option<Self> {
        [Self::Tools, Self::Prompts, Self::Resources, Self::Templates]
            .into_iter()
            .find(|list| list.method() == method)
    }

    pub fn method(self) -> Method {
        [
            Method::ListTools,
            Method::ListPrompts,
            Method::ListResources,
            Method::ListResourceTemplates,
        ][self as usize]
            .clone()
    }

    /// The member of the result that holds the items.
    pub fn member(self) -> &'static str {
        ["tools", "prompts", "resources", "resourceTemplates"][self as usize]
    }

    /// The member of an item that identifies it.
    pub fn key(self) -> &'static str {
        ["name", "name", "uri", "uriTemplate"][self as usize]
    }

    pub fn changed(self) -> Method {
        match self {
            Self::Tools => Method::ToolsChanged,
            Self::Prompts => Method::PromptsChanged,
            Self::Resources | Self::Templates => Method::ResourcesChanged,
        }
    }

    /// The items of every page, each once and with its key. A server without this list has none.
    pub async fn fetch(self, service: &dyn Service) -> Result<Vec<(String, Json)>, Error> {
        let client = Arc::new(Client::own(Revision::MODERN));
        let (mut items, mut keys, mut cursors, mut bytes) =
            (Vec::new(), HashSet::new(), HashSet::new(), 0);
        let mut params = Object::new();
        while cursors.len() < MAX_PAGES && bytes < MAX_LIST_BYTES {
            let page = match service
                .call(
                    Request::new(self.method(), params, client.clone()),
                    Arc::new(Nobody),
                )
                .await
            {
                Err(error) if error.code() == code::METHOD_NOT_FOUND => return Ok(items),
                page => page?,
            };
            for item in page
                .get(self.member())
                .and_then(Json::items)
                .unwrap_or_default()
            {
                let key = item.at(&[self.key()]).and_then(|key| key.read::<String>());
                if let Some(key) = key.filter(|key| keys.insert(key.clone())) {
                    bytes += item.text().len();
                    items.push((key, item.detached()));
                }
            }
            match page
                .str("nextCursor")
                .filter(|cursor| cursors.insert(cursor.to_string()))
            {
                Some(cursor) => params = Object::new().with("cursor", &*cursor),
                None => return Ok(items),
            }
            bytes += params.get("cursor").map_or(0, |cursor| cursor.text().len());
        }
        Err(Error::new(
            code::OVER_LIMIT,
            format!("{} has over {MAX_PAGES} pages or 32 MiB", self.method()),
        ))
    }
}
