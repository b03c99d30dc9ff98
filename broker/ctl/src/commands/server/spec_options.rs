//! The options by which `server add` and `server update` are told what a server is.

use std::path::PathBuf;

use anyhow::Result;

use crate::rules::ServerSpec;

#[derive(clap::Args)]
pub struct SpecOptions {
    /// The program
    #[arg(long, value_name = "EXE", conflicts_with = "words")]
    command: Option<String>,
    /// One argument for --command. It may begin with a dash
    #[arg(
        long = "arg",
        value_name = "ARG",
        allow_hyphen_values = true,
        requires = "command",
        conflicts_with_all = ["words", "url"]
    )]
    args: Vec<String>,
    /// The MCP endpoint of an HTTP server, in place of a command
    #[arg(long, value_name = "URL", conflicts_with_all = ["command", "words", "working_dir"])]
    url: Option<String>,
    /// Send this header to the URL, and keep its value as a secret. ${NAME} stands for that variable
    /// of your environment
    #[arg(long, short = 'H', value_name = "NAME: VALUE", conflicts_with_all = ["command", "words"])]
    header: Vec<String>,
    /// Allow a plain http URL beyond your own network. Anyone on the way can then read calls and secrets
    #[arg(long, requires = "url")]
    allow_http: bool,
    /// Set a variable. KEY alone takes its value from your environment and keeps it as a secret
    #[arg(long, short, value_name = "KEY[=VALUE]")]
    env: Vec<String>,
    /// Have {KEY} in the arguments stand for a secret, to be given with `server secret set`
    #[arg(long, value_name = "KEY")]
    secret: Vec<String>,
    /// The folder to run in. A new server's default is its private home
    #[arg(long, value_name = "DIR")]
    working_dir: Option<PathBuf>,
    /// The program and its arguments
    #[arg(last = true, value_name = "COMMAND")]
    words: Vec<String>,
}

impl SpecOptions {
    /// `backend_keys` are the values that the backend may send, which may be placeholders too.
    pub fn to_spec(&self, backend_keys: &[String]) -> Result<ServerSpec> {
        let command = self.command.iter().chain(&self.args).chain(&self.words);
        let mut spec = ServerSpec {
            command: command.cloned().collect(),
            url: self.url.clone(),
            allows_http: self.allow_http,
            working_dir: self.working_dir.clone(),
            placeholders: self.secret.clone(),
            ..ServerSpec::default()
        };
        spec.declare_if_used(backend_keys);
        spec.set_variables(&self.env)?;
        spec.set_headers(&self.header)?;
        Ok(spec)
    }
}
