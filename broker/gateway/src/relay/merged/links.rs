//! Making the links in a server's result lead back to that server.

use broker_mcp::{Json, Object};
use tokio::sync::OnceCell;

use super::lists::Wanted;
use super::resources::Claims;
use super::{Merged, uris};
use crate::ids::Slug;

/// Whether a result may have a link or an embedded resource. Most have none, and are not opened.
pub fn may_have_links(result: &Object) -> bool {
    let members = ["content", "messages", "result"].into_iter();
    let mut members = members.filter_map(|member| result.get(member));
    members.any(|member| memchr::memmem::find(member.text().as_bytes(), b"\"uri\"").is_some())
}

/// The links of one result.
pub struct Links<'a> {
    merged: &'a Merged,
    /// The server that sent them.
    slug: &'a Slug,
    /// Fetched once, however many links there are.
    claims: OnceCell<Option<Claims>>,
}

impl<'a> Links<'a> {
    pub(super) fn new(merged: &'a Merged, slug: &'a Slug) -> Self {
        Self {
            merged,
            slug,
            claims: OnceCell::new(),
        }
    }

    /// Qualifies the links in the result of a tool, a prompt or a finished task.
    pub async fn qualify_all(&self, mut result: Object) -> Object {
        if let Some(mut of_task) = result.get("result").and_then(Json::object) {
            self.qualify_content(&mut of_task).await;
            result.set("result", of_task);
        }
        self.qualify_content(&mut result).await;
        if let Some(mut messages) = result.get("messages").and_then(Json::items) {
            for message in &mut messages {
                let parts = message.object().unwrap_or_default();
                if let Some(block) = self.qualified_block(parts.child("content")).await {
                    *message = parts.with("content", block).into();
                }
            }
            result.set("messages", messages);
        }
        result
    }

    async fn qualify_content(&self, result: &mut Object) {
        let Some(mut blocks) = result.get("content").and_then(Json::items) else {
            return;
        };
        for block in &mut blocks {
            let parts = block.object().unwrap_or_default();
            if let Some(qualified) = self.qualified_block(parts).await {
                *block = qualified.into();
            }
        }
        result.set("content", blocks);
    }

    /// `None` if the block of content can stay as it is.
    async fn qualified_block(&self, mut block: Object) -> Option<Object> {
        if block.str("type")? == "resource_link" {
            return self.qualify(&mut block).await.then_some(block);
        }
        let mut resource = block.get("resource")?.object()?;
        let is_changed = self.qualify(&mut resource).await;
        is_changed.then(|| block.with("resource", resource))
    }

    /// Qualifies the `uri` of something that the server sent, unless it can stay as it is.
    /// Returns whether it did.
    pub async fn qualify(&self, link: &mut Object) -> bool {
        let Some(uri) = link.str("uri") else {
            return false;
        };
        // The call has run, so its result must not be lost to a failure here. A qualified URI is
        // always right.
        if self.can_stay(&uri).await == Some(true) {
            return false;
        }
        let qualified = uris::qualify(self.slug, &uri);
        link.set("uri", &*qualified);
        true
    }

    async fn can_stay(&self, uri: &str) -> Option<bool> {
        if uris::split(uri).is_some() {
            return Some(false);
        }
        let is_only = |servers: &[Slug]| servers.iter().all(|server| server == self.slug);
        if is_only(&self.merged.resource_servers().await.ok()?) {
            return Some(true);
        }
        let load = async || self.merged.claims(Wanted::WithoutStarting).await.ok();
        let claims = self.claims.get_or_init(load).await.as_ref()?;
        let claimants = claims.owners(uri);
        if claimants.is_empty() {
            // A client opens a web address by itself, which it could not do with a qualified one.
            return Some(uri.starts_with("https://") || uri.starts_with("http://"));
        }
        Some(is_only(&claimants) && claims.are_certain_of(uri))
    }
}
