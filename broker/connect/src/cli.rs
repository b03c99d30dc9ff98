//! `broker connect` and its subcommands.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use broker_disk::{Places, network, remote};
use http::{HeaderMap, HeaderName};
use url::Url;

use crate::client::{Client, Credentials};
use crate::error::say;
use crate::web::{self, Web};
use crate::{aauth, oauth, rule, stdio, tilde};

const EXAMPLE: &str = r#"An MCP client starts this command. In its settings:
  { "command": "broker", "args": ["connect", "https://example.com/mcp"] }"#;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true, after_help = EXAMPLE)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// The server's MCP endpoint: https, or http on this machine
    #[arg(required = true)]
    url: Option<String>,
    /// Send a header with every request. ${NAME} in its value stands for that environment variable
    #[arg(long, short = 'H', value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// Send the bearer token in this file
    #[arg(long, value_name = "FILE", value_parser = tilde::path_parser())]
    token_file: Option<PathBuf>,
    /// Only print the page of a login or consent, without opening a browser
    #[arg(long)]
    no_open: bool,
    /// Allow plain http to the server's host, or with =HOST to that one. Anyone on the way can then read tokens and calls
    #[arg(long, value_name = "HOST", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    allow_http: Vec<String>,
    #[command(flatten)]
    oauth: oauth::Args,
    #[command(flatten)]
    aauth: aauth::Options,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make an AAuth agent's key, and the two documents to publish
    Init {
        /// The folder to write .well-known/ in
        #[arg(long, value_name = "FOLDER", default_value = ".")]
        out: PathBuf,
        #[command(flatten)]
        aauth: aauth::Options,
    },
    /// Delete the stored OAuth login for a server
    Logout { url: String },
    /// What the daemon runs for a rule that has a `url`
    #[command(hide = true, name = remote::SUBCOMMAND)]
    ForRule,
}

pub fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(async {
        match args.command.take() {
            None => return connect(args).await,
            Some(Command::ForRule) => return rule::serve().await,
            Some(Command::Init { out, aauth }) => {
                println!("{}", aauth::init::init(&aauth, &out).await?)
            }
            Some(Command::Logout { url }) => {
                let folder = logins_folder(&Places::from_env()?);
                if oauth::forget(&folder, &parse_url(&url)?).await? {
                    println!("Deleted the login.");
                } else {
                    println!("No login is stored for that URL.");
                }
            }
        }
        Ok(())
    });
    // A read of stdin can't be interrupted, and dropping the runtime would wait for it.
    runtime.shutdown_background();
    outcome.map(|()| ExitCode::SUCCESS)
}

async fn connect(args: Args) -> anyhow::Result<()> {
    let places = Places::from_env()?;
    let oauth = oauth::Options {
        folder: logins_folder(&places),
        ..args.oauth.options(oauth::secret_from_env())
    };
    let headers = parse_headers(&args.header, |name| std::env::var(name).ok())?;
    let credentials = Credentials {
        headers,
        token_file: args.token_file,
        aauth: args.aauth,
        oauth,
    };
    let url = parse_url(&args.url.unwrap_or_default())?;
    let mut plain_http_hosts = args.allow_http;
    for host in plain_http_hosts.iter_mut().filter(|host| host.is_empty()) {
        *host = url.host_str().unwrap_or_default().into();
    }
    let web =
        Web::new(network::load(&places)?, !args.no_open).allowing_plain_http(plain_http_hosts);
    let client = Client::new(url, credentials, web)?;
    client.check().await?;
    if std::io::stdin().is_terminal() {
        say(
            "waiting for JSON-RPC on stdin. An MCP client is meant to start this command: see --help",
        );
    }
    stdio::serve(client).await
}

fn logins_folder(places: &Places) -> PathBuf {
    places.state.join("connect")
}

/// Not left to clap, whose errors quote the argument: some servers' URLs hold a key.
fn parse_url(url: &str) -> anyhow::Result<Url> {
    let url = Url::parse(url).ok().filter(Url::has_host);
    url.context("the server's URL must be whole, as in https://example.com/mcp")
}

/// Reads the `--header` options. No error here quotes a header's value, which is often a
/// credential.
fn parse_headers(
    lines: &[String],
    variable: impl Fn(&str) -> Option<String>,
) -> anyhow::Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for line in lines {
        let (name, value) = expand_header(line, &variable)?;
        let name: HeaderName = name.parse()?;
        ensure!(
            !["host", "content-length", "transfer-encoding"].contains(&name.as_str()),
            "--header can't set {name}"
        );
        let value =
            web::sensitive_value(value.trim()).with_context(|| format!("--header {name}"))?;
        headers.append(name, value);
    }
    Ok(headers)
}

/// The name and the value of a `--header` option, with each `${NAME}` replaced by that `variable`.
pub fn expand_header(
    line: &str,
    variable: impl Fn(&str) -> Option<String>,
) -> anyhow::Result<(String, String)> {
    const USAGE: &str = "--header takes 'Name: value'";
    let (name, template) = line.split_once(':').context(USAGE)?;
    let Ok(parsed) = name.trim().parse::<HeaderName>() else {
        bail!(USAGE)
    };
    let value = expand_variables(&parsed, template, variable)?;
    Ok((name.trim().into(), value))
}

/// Replaces each `${NAME}` in the value of `header`. A variable's own value is not searched for
/// more.
fn expand_variables(
    header: &HeaderName,
    template: &str,
    variable: impl Fn(&str) -> Option<String>,
) -> anyhow::Result<String> {
    let mut expanded = String::new();
    let mut rest = template;
    while let Some((before, after)) = rest.split_once("${") {
        let Some((name, after)) = after.split_once('}') else {
            bail!("a ${{ in --header {header} has no }}")
        };
        let Some(value) = variable(name).filter(|value| !value.is_empty()) else {
            bail!("--header {header} needs ${{{name}}}, which is not set")
        };
        expanded.push_str(before);
        expanded.push_str(&value);
        rest = after;
    }
    expanded.push_str(rest);
    Ok(expanded)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> anyhow::Result<HeaderMap> {
        parse_headers(&[line.into()], |name| {
            (name == "KEY").then(|| "s3cret${KEY}".into())
        })
    }

    #[test]
    fn variables_are_replaced_once() {
        assert_eq!(
            read("X-Key:  a:${KEY} $KEY ").unwrap()["x-key"],
            "a:s3cret${KEY} $KEY"
        );
    }

    #[test]
    fn a_bad_header_is_refused_without_its_value() {
        for line in [
            "Bearer s3cret",
            "A b: s3cret",
            "A: s3cret\r\nB: c",
            "A: s3cret${",
            "A: s3cret${UNSET}",
        ] {
            assert!(
                !format!("{:#}", read(line).unwrap_err()).contains("s3cret"),
                "{line}"
            );
        }
        assert!(
            read("A: ${UNSET}")
                .unwrap_err()
                .to_string()
                .contains("${UNSET}")
        );
    }
}
