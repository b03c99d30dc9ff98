//! The lists that a server has, and reading all pages of one.

use std::collections::HashSet;
use std::sync::Arc;

use crate::{
    Client, Error, Json, Method, Nobody, Object, Request, Revision, Service, code, extension,
};

const MAX_PAGES: usize = 10_000;
/// For a list's items and cursors together.
const MAX_LIST_BYTES: usize = 32 << 20;

/// One of the four things that a server lists.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum List {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl List {
    /// The list that `method` asks for, if any.
    pub fn of(method: &str) -> Option<Self> {
        [Self::Tools, Self::Prompts, Self::Resources, Self::Templates]
            .into_iter()
            .find(|list| list.method().as_str() == method)
    }

    /// The request for a page of it.
    pub fn method(self) -> Method {
        match self {
            Self::Tools => Method::ListTools,
            Self::Prompts => Method::ListPrompts,
            Self::Resources => Method::ListResources,
            Self::Templates => Method::ListResourceTemplates,
        }
    }

    /// The member of the result that holds the items.
    pub fn member(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Prompts => "prompts",
            Self::Resources => "resources",
            Self::Templates => "resourceTemplates",
        }
    }

    /// The member of an item that identifies it.
    pub fn key(self) -> &'static str {
        match self {
            Self::Tools | Self::Prompts => "name",
            Self::Resources => "uri",
            Self::Templates => "uriTemplate",
        }
    }

    /// The notification that it has changed.
    pub fn changed(self) -> Method {
        match self {
            Self::Tools => Method::ToolsChanged,
            Self::Prompts => Method::PromptsChanged,
            Self::Resources | Self::Templates => Method::ResourcesChanged,
        }
    }

    /// The items of every page, each once and with its key. A server without this list has none.
    pub async fn fetch(self, service: &dyn Service) -> Result<Vec<(String, Json)>, Error> {
        // A server may name its tools' views only to a client that can show them.
        let apps = extension::declare(Object::new(), extension::APPS, extension::apps_settings());
        let client = Arc::new(Client {
            capabilities: apps.into(),
            ..Client::own(Revision::MODERN)
        });
        let mut items = Vec::new();
        let mut keys = HashSet::new();
        let mut cursors = HashSet::new();
        let mut bytes = 0;
        let mut params = Object::new();
        while cursors.len() < MAX_PAGES && bytes < MAX_LIST_BYTES {
            let request = Request::new(self.method(), params, client.clone());
            let page = match service.call(request, Arc::new(Nobody)).await {
                Err(error) if error.code() == code::METHOD_NOT_FOUND => return Ok(items),
                page => page?,
            };
            let page_items = page.get(self.member()).and_then(Json::items);
            for item in page_items.unwrap_or_default() {
                if let Some(key) = item.at(&[self.key()]).and_then(|key| key.read::<String>())
                    && keys.insert(key.clone())
                {
                    bytes += item.text().len();
                    items.push((key, item.detached()));
                }
            }
            let Some(cursor) = page.str("nextCursor") else {
                return Ok(items);
            };
            // A server that names a cursor twice would go round in circles.
            if !cursors.insert(cursor.to_string()) {
                return Ok(items);
            }
            let cursor = Json::from(&*cursor);
            bytes += cursor.text().len();
            params = Object::new().with("cursor", cursor);
        }
        Err(Error::new(
            code::OVER_LIMIT,
            format!("{} has over {MAX_PAGES} pages or 32 MiB", self.method()),
        ))
    }
}
