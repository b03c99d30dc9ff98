//! An entry that connects to a URL.

use anyhow::{Context, Result, ensure};
use broker_disk::SecretVariables;

use super::ServerEntry;
use crate::clients::client::Client;
use crate::clients::variables::{Expander, Grammar, INPUT_MARKER};
use crate::rules::ServerSpec;

/// In order of precedence.
pub const URL_KEYS: [&str; 4] = ["httpUrl", "serverUrl", "url", "uri"];

impl ServerEntry<'_> {
    pub(super) fn remote_spec(&self, expander: &mut Expander) -> Result<ServerSpec> {
        let fields = &self.fields;
        for key in ["headersHelper", "http_headers_helper", "targetAudience"] {
            ensure!(
                !fields.has(key),
                "the client makes its credentials, with `{key}`"
            );
        }
        let provider = fields.text("authProviderType")?;
        ensure!(
            provider.is_none_or(|provider| provider == "dynamic_discovery"),
            "the client makes its credentials, with `authProviderType`"
        );
        // goose fills in a remote entry from that entry's own variables.
        if self.source.client == Some(Client::Goose) {
            let own = self.environment(expander)?;
            expander.variables.extend(own);
            expander.grammar = Grammar::Shell;
        }
        let key = URL_KEYS
            .into_iter()
            .find(|key| fields.has(key))
            .unwrap_or("url");
        let url = expander.expand(fields.text(key)?.context("it has no `url`")?)?;
        ensure!(
            !url.contains(INPUT_MARKER),
            "the client asks you for a part of its URL. Add it with: broker ctl server add NAME --url URL"
        );
        let oauth = fields.get("oauth");
        if oauth
            .as_object()
            .is_some_and(|it| it.keys().any(|key| key != "enabled"))
        {
            let note =
                "Its `oauth` settings are not carried over. See: broker ctl server login --help";
            expander.notes.insert(note.into());
        }
        Ok(ServerSpec {
            url: Some(url),
            headers: self.headers(expander)?,
            ..ServerSpec::default()
        })
    }

    fn headers(&self, expander: &mut Expander) -> Result<SecretVariables> {
        let fields = &self.fields;
        let mut headers = SecretVariables::new();
        let mut set = |name: &str, value: String| {
            headers.retain(|known: &String, _| !known.eq_ignore_ascii_case(name));
            headers.insert(name.into(), value.into());
        };
        for key in ["headers", "http_headers"] {
            for (name, value) in fields.table(key)? {
                set(&name, expander.expand(&value)?);
            }
        }
        // The rest are Codex's.
        for (name, variable) in fields.table("env_http_headers")? {
            set(&name, expander.variable(&variable, None)?);
        }
        if let Some(token) = fields.text("bearer_token")? {
            set("Authorization", format!("Bearer {token}"));
        }
        if let Some(variable) = fields.text("bearer_token_env_var")? {
            let token = expander.variable(variable, None)?;
            set("Authorization", format!("Bearer {token}"));
        }
        Ok(headers)
    }
}
