//! Completions and man pages, made from the command line's own definition.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Command;
use clap_mangen::Man;

#[derive(clap::Args)]
pub struct Completions {
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
pub struct Pages {
    /// The command to describe, such as `ctl server add`
    #[arg(conflicts_with = "output")]
    command: Vec<String>,
    /// Write a page for every command into this folder
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
}

impl Completions {
    pub fn run(self, mut top: Command) -> Result<ExitCode> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut top, "broker", &mut script);
        print(&script)
    }
}

impl Pages {
    pub fn run(self, top: Command) -> Result<ExitCode> {
        let mut top = top.disable_help_subcommand(true);
        if let Some(folder) = self.output {
            std::fs::create_dir_all(&folder)
                .and_then(|()| clap_mangen::generate_to(top, &folder))
                .with_context(|| format!("can't write to {}", folder.display()))?;
            return Ok(ExitCode::SUCCESS);
        }
        top.build();
        let command = self.command.iter().try_fold(&top, |above, name| {
            above
                .find_subcommand(name)
                .with_context(|| format!("{above} has no command {name:?}"))
        })?;
        let mut page = Vec::new();
        Man::new(command.clone()).render(&mut page)?;
        print(&page)
    }
}

fn print(text: &[u8]) -> Result<ExitCode> {
    match io::stdout().write_all(text) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}
