//! `import`: other programs' settings become rules, secrets and a login, and the clients can then be
//! switched over to broker.

mod plan;
mod switch;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use self::plan::Plan;
use self::switch::Switch;
use crate::installation::Installation;
use crate::local::{HOW_TO_START, Local};
use crate::terminal::{confirm, is_interactive, say, warn};
use crate::{clients, user_paths};

#[derive(clap::Args)]
pub struct Import {
    /// A client's settings, or stdiod's config.toml [default: all that are found]
    file: Option<PathBuf>,
    /// Add what is shown without asking. The clients' files change only with --switch
    #[arg(long, short)]
    yes: bool,
    /// Also put broker in place of these servers in the clients' settings. `client remove` goes back
    #[arg(long)]
    switch: bool,
    /// Only show what would be done
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
}

impl Import {
    pub fn run(self, installation: &Installation) -> Result<()> {
        let home = user_paths::home().context("no home folder is known: set HOME")?;
        let local = Local::of(installation);
        if self.switch && !self.dry_run {
            super::client::refuse_sudo()?;
            ensure!(
                local.is_in_use(),
                "nothing was changed, since the clients would have no broker to switch to. {HOW_TO_START}"
            );
        }
        let files = match &self.file {
            Some(file) => vec![std::path::absolute(file)?],
            None => clients::discover(&home),
        };
        ensure!(
            !files.is_empty(),
            "no client's settings were found. Name the file: broker ctl import FILE"
        );
        let mut plan = Plan::new(&home, installation)?;
        let mut unread = 0;
        for file in &files {
            match plan.read(file) {
                Err(error) if self.file.is_some() => return Err(error),
                Err(error) => {
                    warn(error);
                    unread += 1;
                }
                Ok(()) => {}
            }
        }

        let mut submitted = Ok(());
        if plan.is_empty() {
            say("There is nothing to add.");
        } else if !self.dry_run {
            self.require_consent("Add these?")?;
            plan.save()?;
            // A backend that can't be reached is no reason to leave the clients as they are.
            submitted = plan.submit();
        }
        self.offer(Switch::new(&plan, &home, installation), &local)?;
        submitted?;
        ensure!(unread == 0, "{unread} file(s) could not be read: see above");
        Ok(())
    }

    fn require_consent(&self, question: &str) -> Result<()> {
        ensure!(
            self.yes || is_interactive(),
            "nothing was changed. To do what is shown, run this with --yes"
        );
        ensure!(self.yes || confirm(question)?, "nothing was changed");
        Ok(())
    }

    fn offer(&self, switch: Switch, local: &Local) -> Result<()> {
        if switch.is_empty() {
            if self.switch {
                say("There is no client to switch over. To give one broker: broker ctl client add");
            }
            return Ok(());
        }
        let can_ask = is_interactive() && !self.yes && !self.dry_run && local.is_in_use();
        if !self.switch && !can_ask {
            let first = if local.is_in_use() {
                ""
            } else {
                "`broker ctl install --local`, and then "
            };
            say(format_args!(
                "The clients' own files are unchanged, with any secrets in them. \
                To switch them over to broker, run {first}`broker ctl import --switch`."
            ));
            return Ok(());
        }
        switch.show();
        if self.dry_run {
            return Ok(());
        }
        const QUESTION: &str = "Switch these clients over?";
        if self.switch {
            self.require_consent(QUESTION)?;
        } else if !confirm(QUESTION)? {
            say("The clients' own files are unchanged.");
            return Ok(());
        }
        switch.run(local)
    }
}
