//! `logs`.

use std::io::{self, BufWriter};

use anyhow::{Context, Result, ensure};
use broker_text::name::ServerName;

use crate::installation::Installation;
use crate::log_tail;

#[derive(clap::Args)]
pub struct Logs {
    /// A server, for what it wrote to stderr [default: the daemon]
    #[arg(group = "log")]
    server: Option<ServerName>,
    /// Keep printing what is added
    #[arg(short, long)]
    follow: bool,
    /// How many lines to begin with
    #[arg(short = 'n', long, default_value_t = 200)]
    lines: u64,
    /// The record of launches, refusals, pins and your own changes
    #[arg(long, group = "log")]
    audit: bool,
    /// Your own changes alone, which nothing that a backend does can push out
    #[arg(long, group = "log")]
    changes: bool,
    /// The calls that went through a tool filter
    #[arg(long, group = "log")]
    calls: bool,
}

impl Logs {
    pub fn run(self, installation: &Installation) -> Result<()> {
        let path = match &self.server {
            Some(server) => installation.places.server_log(server),
            None if self.audit => installation.places.audit_log(),
            None if self.changes => installation.places.changes_log(),
            None if self.calls => installation.places.calls_log(),
            None => installation.places.daemon_log(),
        };
        installation.as_spawner(|| {
            ensure!(
                self.follow || log_tail::exists(&path),
                "there is no log at {} yet. See: broker ctl status",
                path.display()
            );
            let mut out = BufWriter::new(io::stdout().lock());
            let printed = if self.follow {
                log_tail::follow(&path, self.lines, &mut out)
            } else {
                log_tail::print(&path, self.lines, &mut out)
            };
            match printed {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
                outcome => outcome.with_context(|| path.display().to_string()),
            }
        })
    }
}
