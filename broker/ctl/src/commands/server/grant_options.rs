//! The options that `server add`, `server approve` and `server grant` share.

use std::path::PathBuf;

use anyhow::Result;
use broker_policy::{Rule, Sandbox};
use broker_text::shell_word;

use crate::user_paths::absolute;

#[derive(Default, clap::Args)]
pub struct GrantOptions {
    /// Let the server read this file or folder
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Let the server read and change this file or folder
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Let the server use this Unix socket
    #[arg(long, value_name = "PATH")]
    socket: Vec<PathBuf>,
    /// Keep the server off the network
    #[arg(long)]
    pub no_network: bool,
    /// Run the server with all the rights of its account, as one that drives Docker needs
    #[arg(long, conflicts_with = "no_network")]
    no_sandbox: bool,
}

impl GrantOptions {
    /// Adds the paths to the rule's grants, and turns off what the flags name.
    pub fn apply(&self, rule: &mut Rule) -> Result<()> {
        let lists = [
            (&self.read, &mut rule.read),
            (&self.write, &mut rule.write),
            (&self.socket, &mut rule.sockets),
        ];
        for (paths, granted) in lists {
            for path in paths {
                let path = absolute(path)?;
                if !granted.contains(&path) {
                    granted.push(path);
                }
            }
        }
        if self.no_network {
            rule.network = Some(false);
        }
        if self.no_sandbox {
            rule.sandbox = Sandbox::Off;
        }
        Ok(())
    }

    /// These options again, each after a space, for a command that the owner can paste.
    pub fn to_arguments(&self) -> Result<String> {
        let mut words = String::new();
        for (option, paths) in [
            ("read", &self.read),
            ("write", &self.write),
            ("socket", &self.socket),
        ] {
            for path in paths {
                words += &format!(" --{option} {}", shell_word(&absolute(path)?));
            }
        }
        if self.no_network {
            words += " --no-network";
        }
        if self.no_sandbox {
            words += " --no-sandbox";
        }
        Ok(words)
    }
}
