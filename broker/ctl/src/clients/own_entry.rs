//! Our entry in a client's settings.

use std::fs;
use std::path::Path;

use anyhow::Result;
use broker_disk::sibling;
use broker_text::Secret;
use serde_json::{Value, json};
use url::Url;

use super::client::Client;
use super::limits::zed_profile;

pub const NAME: &str = "broker";

/// How a client reaches us.
#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    /// By HTTP, with the token in its settings.
    Direct,
    /// Through `broker connect`, which reads the token from a file of ours.
    Bridged,
}

impl Transport {
    /// Claude Desktop's settings can only start programs. And a token must not go into a file that may
    /// be committed, such as one that is linked into a repository of dotfiles.
    pub fn for_file(client: Client, settings: &Path) -> Self {
        let real = settings
            .ancestors()
            .find_map(|path| fs::canonicalize(path).ok());
        let is_checkout = |folder: &Path| {
            [".git", ".hg", ".jj"]
                .iter()
                .any(|it| folder.join(it).exists())
        };
        if client == Client::ClaudeDesktop
            || real.is_some_and(|path| path.ancestors().any(is_checkout))
        {
            Self::Bridged
        } else {
            Self::Direct
        }
    }
}

pub fn keys(client: Client) -> Vec<String> {
    vec![client.server_table().into(), NAME.into()]
}

pub fn direct(client: Client, url: &str, token: &Secret) -> Value {
    let headers = json!({"Authorization": format!("Bearer {}", token.expose())});
    match client {
        Client::ClaudeCode | Client::Vscode => {
            json!({"type": "http", "url": url, "headers": headers})
        }
        Client::Codex => json!({"url": url, "http_headers": headers}),
        Client::Gemini => json!({"httpUrl": url, "headers": headers}),
        Client::Opencode => {
            json!({"type": "remote", "url": url, "headers": headers, "oauth": false})
        }
        _ => json!({"url": url, "headers": headers}),
    }
}

pub fn bridged(client: Client, url: &str, token_file: &Path) -> Result<Value> {
    // A desktop application has no shell's PATH.
    let program = serde_json::to_value(sibling("broker")?)?;
    let token_file = serde_json::to_value(token_file)?;
    let args = json!(["connect", url, "--token-file", token_file]);
    Ok(match client {
        Client::Opencode => {
            json!({"type": "local", "command": [program, "connect", url, "--token-file", token_file]})
        }
        Client::ClaudeCode | Client::Vscode => {
            json!({"type": "stdio", "command": program, "args": args})
        }
        _ => json!({"command": program, "args": args}),
    })
}

/// The keys that say how to reach us. Any other key in our entry is its user's own choice.
const CONNECTION_KEYS: [&str; 8] = [
    "type",
    "url",
    "httpUrl",
    "headers",
    "http_headers",
    "oauth",
    "command",
    "args",
];

/// `new`, with what the user has added to the `old` entry, such as a limit on its tools.
pub fn with_users_keys(mut new: Value, old: Option<&Value>) -> Value {
    for (key, value) in old.and_then(Value::as_object).into_iter().flatten() {
        if !CONNECTION_KEYS.contains(&key.as_str()) {
            new[key] = value.clone();
        }
    }
    new
}

/// The URL of `entry`, if that is one for a `broker up`: written by us, or pasted by its user.
pub fn local_url(entry: &Value) -> Option<&str> {
    let words = entry["args"].as_array().or(entry["command"].as_array());
    let mut words = words.into_iter().flatten().filter_map(Value::as_str);
    let headers = entry.get("headers").unwrap_or(&entry["http_headers"]);
    let url = if words.any(|word| word == "connect") {
        words
            .next()
            .filter(|_| words.next() == Some("--token-file"))
    } else if headers["Authorization"]
        .as_str()?
        .starts_with("Bearer brk_")
    {
        entry["url"].as_str().or(entry["httpUrl"].as_str())
    } else {
        None
    }?;
    let parsed = Url::parse(url).ok()?;
    (broker_dial::is_loopback(parsed.host_str()?) && parsed.path() == "/mcp").then_some(url)
}

/// What in a client's `settings` would keep it from using our entry, with the way to lift that.
pub fn obstacle(client: Client, settings: &Value) -> Option<&'static str> {
    let names_us = |list: &Value| {
        list.as_array()
            .is_some_and(|list| list.contains(&NAME.into()))
    };
    match client {
        Client::Gemini => {
            let allowed = &settings["mcp"]["allowed"];
            let has_list = allowed.as_array().is_some_and(|list| !list.is_empty());
            let is_blocked =
                (has_list && !names_us(allowed)) || names_us(&settings["mcp"]["excluded"]);
            is_blocked.then_some(
                "its `mcp.allowed` or `mcp.excluded` keeps broker out. Allow \"broker\" there",
            )
        }
        Client::Zed => {
            let profile = zed_profile(settings);
            let is_blocked = profile["enable_all_context_servers"] == false
                && profile["context_servers"][NAME].is_null();
            is_blocked.then_some(
                "its default profile has only the tools that it names. Enable broker's there",
            )
        }
        _ => None,
    }
}
