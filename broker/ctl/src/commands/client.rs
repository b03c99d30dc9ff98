//! `client`: our entry in the settings of this account's MCP clients.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use broker_disk::Places;
use broker_text::printable;
use serde::Serialize;

use crate::clients::{self, Client, Presence, Wiring};
use crate::installation::Installation;
use crate::local::{HOW_TO_START, Local};
use crate::terminal::{command_line, confirm, is_interactive, print_json, say, table, warn};
use crate::user_paths;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write the entry `broker` into clients' settings, each with a token of its own
    Add(Selection),
    /// Take the entry out, revoke its token, and put back the servers that `import` took out
    Remove(Selection),
    /// Show which clients have the entry
    List(List),
}

#[derive(clap::Args)]
pub struct Selection {
    /// [default: for add, all that are installed; for remove, all that have the entry]
    #[arg(value_name = "CLIENT")]
    clients: Vec<Client>,
    /// Don't ask
    #[arg(long, short)]
    yes: bool,
}

#[derive(clap::Args)]
pub struct List {
    /// [default: all]
    #[arg(value_name = "CLIENT")]
    clients: Vec<Client>,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row {
    client: String,
    file: String,
    state: &'static str,
    /// What is wrong, and how to mend it.
    advice: Option<String>,
    /// The servers that `client remove` would put back.
    replaces: Vec<String>,
}

/// The clients and the service are an ordinary account's, and root would make their files its own.
pub fn refuse_sudo() -> Result<()> {
    ensure!(
        user_paths::sudo_caller().is_none(),
        "your clients are your own account's: run this without sudo"
    );
    Ok(())
}

impl Command {
    pub fn run(self) -> Result<()> {
        refuse_sudo()?;
        let home = user_paths::home().context("no home folder is known: set HOME")?;
        // Never the hardened installation, which has no gateway on this machine.
        let installation = Installation {
            places: Places::from_env()?,
            hardened: None,
        };
        match self {
            Self::Add(selection) => selection.add(&home, &installation),
            Self::Remove(selection) => selection.remove(&home, &installation),
            Self::List(list) => list.run(&home, &installation),
        }
    }
}

impl Selection {
    fn add(&self, home: &Path, installation: &Installation) -> Result<()> {
        let local = Local::of(installation);
        let url = local.url()?;
        let wirings = self.choose(home, installation, |wiring| {
            wiring.client.is_installed(home)
        });
        ensure!(
            !wirings.is_empty(),
            "no client was found. Name one, as in: broker ctl client add claude-code"
        );
        self.ask(&format!("Add broker, at {url}, to these?"), &wirings)?;
        let outcome = for_each(&wirings, |wiring| {
            let client = wiring.client;
            if wiring.add(&url, &[])? {
                say(printable(&format!(
                    "Added broker to {client}, in {}. Restart it.",
                    wiring.file.display()
                )));
            } else {
                say(format_args!("{client} has broker already."));
            }
            if let Some(obstacle) = clients::obstacle(client, &wiring.settings()?.value) {
                warn(format_args!("{client} won't use it yet: {obstacle}"));
            }
            Ok(())
        });
        if !local.is_in_use() {
            warn(format_args!("broker up is not running. {HOW_TO_START}"));
        }
        outcome
    }

    fn remove(&self, home: &Path, installation: &Installation) -> Result<()> {
        let wirings = self.choose(home, installation, Wiring::has_anything_to_undo);
        if wirings.is_empty() {
            say("No client has broker.");
            return Ok(());
        }
        self.ask("Take broker out of these?", &wirings)?;
        for_each(&wirings, go_back)
    }

    /// The clients that are named, or else those for which `is_default` holds.
    fn choose(
        &self,
        home: &Path,
        installation: &Installation,
        is_default: impl Fn(&Wiring) -> bool,
    ) -> Vec<Wiring> {
        let mut wirings = Wiring::all(home, &installation.places);
        if self.clients.is_empty() {
            wirings.retain(is_default);
        } else {
            wirings.retain(|wiring| self.clients.contains(&wiring.client));
        }
        wirings
    }

    /// Shows the clients that were found, and fails unless the user agrees. Nothing is asked about clients
    /// that are named on the command line.
    fn ask(&self, question: &str, wirings: &[Wiring]) -> Result<()> {
        if self.yes || !self.clients.is_empty() {
            return Ok(());
        }
        let row = |wiring: &Wiring| [wiring.client.id(), wiring.file.display().to_string()];
        table(["CLIENT", "SETTINGS"], wirings.iter().map(row));
        ensure!(
            is_interactive(),
            "nothing was changed. Name the clients, or for all of these add --yes"
        );
        ensure!(confirm(question)?, "nothing was changed");
        Ok(())
    }
}

/// Takes broker out of every client that we have put it into.
pub fn remove_all(installation: &Installation) -> Result<()> {
    let Some(home) = user_paths::home() else {
        return Ok(());
    };
    let mut wirings = Wiring::all(&home, &installation.places);
    wirings.retain(Wiring::has_history);
    for_each(&wirings, go_back)
}

fn go_back(wiring: &Wiring) -> Result<()> {
    let client = wiring.client;
    if !wiring.has_anything_to_undo() {
        // Settings that can't be read may have the entry all the same.
        wiring.settings()?;
        say(format_args!("{client} doesn't have broker."));
        return Ok(());
    }
    let servers = wiring.servers_taken_out()?;
    let notes = wiring.remove()?;
    if servers.is_empty() {
        say(format_args!("Removed broker from {client}."));
    } else {
        say(format_args!(
            "Removed broker from {client}, which has its own again: {}",
            command_line(&servers)
        ));
    }
    notes.iter().for_each(warn);
    if wiring.has_anything_to_undo() {
        warn(format_args!(
            "{client} is back to an entry for broker that you wrote. To remove that too, run this again"
        ));
    }
    Ok(())
}

/// One client's fault doesn't keep the others from their turn.
fn for_each(wirings: &[Wiring], work: impl Fn(&Wiring) -> Result<()>) -> Result<()> {
    let mut faults = Vec::new();
    for wiring in wirings {
        if let Err(error) = work(wiring) {
            faults.push(format!("{}: {error:#}", wiring.client));
        }
    }
    ensure!(faults.is_empty(), faults.join("\n"));
    Ok(())
}

impl List {
    fn run(&self, home: &Path, installation: &Installation) -> Result<()> {
        let url = Local::of(installation).url()?;
        let mut rows = Vec::new();
        for wiring in Wiring::all(home, &installation.places) {
            if self.clients.is_empty() || self.clients.contains(&wiring.client) {
                rows.push(Row::of(&wiring, &url, home)?);
            }
        }
        if self.json {
            return Ok(print_json(&rows)?);
        }
        let cells = |row: &Row| {
            [
                row.client.clone(),
                row.state.into(),
                row.file.clone(),
                row.replaces.join(" "),
            ]
        };
        table(
            ["CLIENT", "BROKER", "SETTINGS", "IN PLACE OF"],
            rows.iter().map(cells),
        );
        for row in &rows {
            if let Some(advice) = &row.advice {
                warn(format_args!("{}: {advice}", row.client));
            }
        }
        Ok(())
    }
}

impl Row {
    fn of(wiring: &Wiring, url: &str, home: &Path) -> Result<Self> {
        let client = wiring.client;
        let mend = format!("To mend that: broker ctl client add {}", client.id());
        let (state, advice) = match wiring.presence(url) {
            Ok(Presence::Present) => {
                let obstacle = clients::obstacle(client, &wiring.settings()?.value);
                ("added", obstacle.map(String::from))
            }
            Ok(Presence::Absent) if client.is_installed(home) => ("not added", None),
            Ok(Presence::Absent) => ("not installed", None),
            Ok(Presence::NameTaken) => ("not added", Some("another server is named broker".into())),
            Ok(Presence::Elsewhere(other)) => (
                "outdated",
                Some(format!("it has {other}, and broker is at {url}. {mend}")),
            ),
            Ok(Presence::Revoked) => (
                "revoked",
                Some(format!("its token is not valid any more. {mend}")),
            ),
            Err(error) => ("unreadable", Some(format!("{error:#}"))),
        };
        Ok(Self {
            client: client.id(),
            file: wiring.file.display().to_string(),
            state,
            advice,
            replaces: wiring.servers_taken_out()?,
        })
    }
}
