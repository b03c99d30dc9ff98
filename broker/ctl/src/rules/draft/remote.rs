//! The part of a draft that is for a remote server: its URL and headers, whose secrets move to the
//! secret store.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use broker_policy::{Sandbox, remote};
use broker_sandbox::{AddressClass, Host, HostPattern};
use broker_text::name::{apparent_placeholders, is_variable_name};
use percent_encoding::percent_decode_str;
use url::{Position, Url};

use super::RuleDraft;
use crate::rules::grant_options::add_host;
use crate::rules::named_hosts::class;
use crate::rules::secrecy::{is_secret_setting, looks_secret};
use crate::rules::spec::ServerSpec;

/// Names with these endings are never on the internet.
const LOCAL_ENDINGS: [&str; 5] = [".local", ".lan", ".home", ".home.arpa", ".internal"];
/// These words may begin a header's value, and are no part of its secret.
const SCHEMES: [&str; 4] = ["bearer", "basic", "token", "apikey"];

impl RuleDraft {
    /// No error here quotes the URL, which may hold a key.
    pub(super) fn set_url(&mut self, text: &str, spec: &ServerSpec) -> Result<()> {
        const WHOLE: &str = "the URL must be whole, as in https://example.com/mcp";
        let text = text.trim();
        let url = Url::parse(text).ok().context(WHOLE)?;
        let origin = url.origin().ascii_serialization();
        let host = remote::host_of(&origin).context(WHOLE)?;
        ensure!(
            class(&host) != Some(AddressClass::LinkLocal),
            "{host} is link-local, where a cloud may serve this machine's credentials. \
             If you mean it, write the rule in policy.toml"
        );
        if !broker_web::is_secure(&url) {
            ensure!(
                spec.allows_http || is_on_local_network(&host),
                "{origin} is plain http, so anyone on the way could read its calls and secrets. \
                 Use https, or else: broker ctl server add NAME --url URL --allow-http"
            );
            self.notes.push(format!(
                "{origin} is plain http: anyone on the network between can read its calls and secrets"
            ));
        }

        self.rule.command.clear();
        self.rule.args.clear();
        self.rule.path.clear();
        self.rule.placeholders.clear();
        let old_url = self.rule.url.take();
        // The parser has escaped the braces of the owner's placeholders.
        let mut rest = url[Position::BeforePath..Position::AfterQuery].to_owned();
        for key in apparent_placeholders(text) {
            rest = rest.replace(&format!("%7B{key}%7D"), &format!("{{{key}}}"));
            self.reserved_keys.push(key.into());
        }
        let rest = self.hide_secrets_in_url(&rest, spec);
        self.rule.url = Some(origin + &rest);
        self.is_new_url = self.rule.url != old_url;
        if !url.username().is_empty() || url.password().is_some() {
            let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            let login: Vec<u8> = percent_decode_str(&login).collect();
            let value = format!("Basic {}", BASE64_STANDARD.encode(login));
            self.set_header("Authorization", &value, spec)?;
        }

        let is_here = url.host_str().is_some_and(broker_dial::is_loopback);
        if cfg!(target_os = "macos") && !is_here && self.rule.sandbox == Sandbox::Full {
            add_host(&mut self.rule, &Host::PUBLIC);
            let note = "macOS can't hold a server to one other machine, so it is granted `public`";
            self.notes.push(note.into());
        }
        Ok(())
    }

    /// `rest` is a URL's path and query.
    fn hide_secrets_in_url(&mut self, rest: &str, spec: &ServerSpec) -> String {
        let mut hide = |name: &str, value: &str, is_secret: bool| {
            let is_known = spec.has_known_secret(&percent_decode_str(value).decode_utf8_lossy());
            if has_placeholder(value) || !(is_secret || is_known) {
                return value.to_owned();
            }
            format!("{{{}}}", self.store_under_new_key(name, value))
        };
        let (path, query) = match rest.split_once('?') {
            Some((path, query)) => (path, Some(query)),
            None => (rest, None),
        };
        let segments: Vec<_> = path
            .split('/')
            .map(|segment| hide("URL_KEY", segment, looks_secret(segment)))
            .collect();
        let mut hidden = segments.join("/");
        for (index, pair) in query.iter().flat_map(|query| query.split('&')).enumerate() {
            hidden.push(if index == 0 { '?' } else { '&' });
            hidden += &match pair.split_once('=') {
                Some((name, value)) if !looks_secret(name) => {
                    format!(
                        "{name}={}",
                        hide(name, value, is_secret_setting(name, value))
                    )
                }
                _ => hide("URL_KEY", pair, looks_secret(pair)),
            };
        }
        hidden
    }

    /// Every value is a secret, whatever its header's name, unless it has the owner's own placeholder.
    pub(super) fn set_header(&mut self, name: &str, value: &str, spec: &ServerSpec) -> Result<()> {
        // The error doesn't quote the name: it may be a secret that was typed without a header's name.
        ensure!(is_variable_name(name), remote::RemoteError::HeaderName);
        let value = value.trim();
        ensure!(
            !value.contains(char::is_control) || spec.has_known_secret(value),
            remote::RemoteError::HeaderValue(name.into())
        );
        self.remove_header(name);
        let is_template = has_placeholder(value) && !spec.has_known_secret(value);
        let template = if value.is_empty() || is_template || spec.has_placeholder(value) {
            value.to_owned()
        } else {
            let is_scheme = |(word, _): &(&str, &str)| SCHEMES.contains(&&*word.to_lowercase());
            match value.split_once(' ').filter(is_scheme) {
                Some((scheme, secret)) => {
                    format!(
                        "{scheme} {{{}}}",
                        self.store_under_new_key(name, secret.trim())
                    )
                }
                None => format!("{{{}}}", self.store_under_new_key(name, value)),
            }
        };
        self.rule.headers.insert(name.into(), template);
        Ok(())
    }

    /// Returns whether the rule had it.
    pub fn remove_header(&mut self, name: &str) -> bool {
        let headers = &mut self.rule.headers;
        let count = headers.len();
        headers.retain(|known, _| !known.eq_ignore_ascii_case(name));
        headers.len() < count
    }
}

fn has_placeholder(text: &str) -> bool {
    !apparent_placeholders(text).is_empty()
}

fn is_on_local_network(host: &Host) -> bool {
    match &host.pattern {
        HostPattern::Name(name) => {
            !name.contains('.') || LOCAL_ENDINGS.iter().any(|ending| name.ends_with(ending))
        }
        _ => class(host) == Some(AddressClass::Private),
    }
}
