//! The lists that a server has, and reading all pages of one.

use std::collections::HashSet;
use std::sync::Arc;

use crate::{Client, Error, Json, Method, Nobody, Object, Request, Service, code};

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

/// All pages of one list.
#[derive(Default)]
pub struct Listed {
    /// Each item once, with its key.
    pub items: Vec<(String, Json)>,
    /// For how long the first page says that it may be kept.
    pub ttl_ms: Option<u64>,
}

impl Listed {
    pub fn into_definitions(self) -> Vec<Json> {
        self.items.into_iter().map(|(_, item)| item).collect()
    }
}

impl List {
    /// One for each notification of a change.
    pub const CHANGING: [Self; 3] = [Self::Tools, Self::Prompts, Self::Resources];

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
        let listed = self.fetch_as(service, &Client::lister()).await?;
        Ok(listed.items)
    }

    /// As [`Self::fetch`], in the name of `client`.
    pub async fn fetch_as(
        self,
        service: &dyn Service,
        client: &Arc<Client>,
    ) -> Result<Listed, Error> {
        let mut listed = Listed::default();
        let mut keys = HashSet::new();
        let mut cursors = HashSet::new();
        let mut bytes = 0;
        let mut params = Object::new();
        while cursors.len() < MAX_PAGES && bytes < MAX_LIST_BYTES {
            let request = Request::new(self.method(), params, client.clone());
            let page = match service.call(request, Arc::new(Nobody)).await {
                Err(error) if error.code() == code::METHOD_NOT_FOUND => return Ok(listed),
                page => page?,
            };
            if cursors.is_empty() {
                listed.ttl_ms = page.get("ttlMs").and_then(Json::read);
            }
            let page_items = page.get(self.member()).and_then(Json::items);
            for item in page_items.unwrap_or_default() {
                if let Some(key) = item.at(&[self.key()]).and_then(|key| key.read::<String>())
                    && keys.insert(key.clone())
                {
                    bytes += item.text().len();
                    listed.items.push((key, item.detached()));
                }
            }
            let Some(cursor) = page.str("nextCursor") else {
                return Ok(listed);
            };
            // A server that names a cursor twice would go round in circles.
            if !cursors.insert(cursor.to_string()) {
                return Ok(listed);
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
