//! Switching clients over: our entry takes the place of the servers that were imported from them.

use std::collections::BTreeMap;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use broker_text::{printable, shell_word};

use super::plan::{FoundServer, Outcome, Plan};
use crate::backend::Api;
use crate::clients::{self, Client, Wiring};
use crate::installation::Installation;
use crate::local::{Local, ServerState, ServerStatus};
use crate::rules::labelled_line;
use crate::terminal::{GOOD, WARNING, paint, say, warn};

/// A first start may have to download the server.
const START_TIME: Duration = Duration::from_secs(90);
/// A failure that is shown sooner may be from before the owner's last change, such as a new secret.
const RETRY_TIME: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Switch<'a> {
    plan: &'a Plan<'a>,
    home: &'a Path,
    installation: &'a Installation,
    /// The clients that have a server to give up.
    clients: Vec<Client>,
}

impl<'a> Switch<'a> {
    pub fn new(plan: &'a Plan<'a>, home: &'a Path, installation: &'a Installation) -> Self {
        let mut switch = Self {
            plan,
            home,
            installation,
            clients: Vec::new(),
        };
        // Under sudo, the files that we would write are another account's.
        if crate::commands::client::refuse_sudo().is_ok() {
            let has_servers = |&client: &Client| switch.replaceable(client).next().is_some();
            switch.clients = Client::writable().filter(has_servers).collect();
        }
        switch
    }

    pub fn is_empty(&self) -> bool {
        self.clients.is_empty()
    }

    fn servers_of(&self, client: Client) -> impl Iterator<Item = &'a FoundServer> + use<'a> {
        self.plan
            .found
            .iter()
            .filter(move |server| server.client == client)
    }

    /// Each with its rule's name. A project's file is shared with others, so it is never changed.
    fn replaceable(
        &self,
        client: Client,
    ) -> impl Iterator<Item = (&'a FoundServer, &'a String)> + use<'a> {
        self.servers_of(client)
            .filter_map(|server| match &server.outcome {
                Outcome::Served(rule) if server.is_in_account_file => Some((server, rule)),
                _ => None,
            })
    }

    pub fn show(&self) {
        for &client in &self.clients {
            let names: Vec<_> = self
                .replaceable(client)
                .map(|(server, _)| shell_word(&server.name))
                .collect();
            say(format_args!(
                "{} {client}: broker takes the place of {}",
                paint(GOOD, "Switch"),
                names.join(", ")
            ));
            for server in self.servers_of(client) {
                let name = shell_word(&server.name);
                let note = match &server.outcome {
                    Outcome::Served(_) if server.is_in_account_file => continue,
                    Outcome::Served(_) => format!(
                        "{name} also stays in {}, which is not ours to change",
                        server.location.file.display()
                    ),
                    Outcome::Incomplete(why) => format!("{name} stays, since {why}"),
                    Outcome::Skipped => match self.plan.rule_called(&server.name) {
                        Some(rule) => format!(
                            "{name} was skipped, but the client gets the rule {rule} through broker"
                        ),
                        None => continue,
                    },
                };
                say(labelled_line("note", &printable(&note)));
            }
        }
        say("Each of them then has all of broker's servers. Their files are backed up first.");
    }

    pub fn run(&self, local: &Local) -> Result<()> {
        local.wait_for_origin();
        let api = local.client_api()?.context(
            "no client was switched, since broker up is not serving. See: broker ctl doctor",
        )?;
        let faults = self.wait_for_servers(&api)?;
        let url = local.url()?;
        let mut switched = Vec::new();
        let mut failures = 0;
        for &client in &self.clients {
            match self.switch_client(client, &url, &faults) {
                Ok(true) => switched.push(client.id()),
                Ok(false) => {}
                Err(error) => {
                    warn(format_args!("{client} was not switched: {error:#}"));
                    failures += 1;
                }
            }
        }
        for (rule, fault) in &faults {
            say(format_args!(
                "{} doesn't run under broker, so its clients keep their own:",
                paint(WARNING, rule)
            ));
            for line in fault.lines() {
                say(format_args!("  {}", printable(line)));
            }
        }
        if !faults.is_empty() {
            say("Once that is mended, run again: broker ctl import --switch");
        }
        if !switched.is_empty() {
            say(format_args!(
                "Restart the clients. To go back: broker ctl client remove {}",
                switched.join(" ")
            ));
        }
        ensure!(
            failures == 0,
            "{failures} client(s) could not be switched: see above"
        );
        ensure!(!switched.is_empty(), "no client was switched");
        Ok(())
    }

    /// Returns false if none of its servers can be given up yet.
    fn switch_client(
        &self,
        client: Client,
        url: &str,
        faults: &BTreeMap<String, String>,
    ) -> Result<bool> {
        let working = self
            .replaceable(client)
            .filter(|(_, rule)| !faults.contains_key(*rule));
        let locations: Vec<_> = working.map(|(server, _)| server.location.clone()).collect();
        if locations.is_empty() {
            return Ok(false);
        }
        let wiring = Wiring::new(client, self.home, &self.installation.places);
        if let Some(obstacle) = clients::obstacle(client, &wiring.settings()?.value) {
            bail!("{obstacle}, and import again");
        }
        wiring.add(url, &locations)?;
        say(format_args!(
            "Switched {client}. The backup is in {}",
            printable(&wiring.folder.to_string_lossy())
        ));
        Ok(true)
    }

    /// A client gives up a server only once broker has started it. Returns why the others don't run.
    fn wait_for_servers(&self, api: &Api) -> Result<BTreeMap<String, String>> {
        let began = Instant::now();
        let mut has_said = false;
        loop {
            let statuses = api.statuses()?;
            let mut faults = BTreeMap::new();
            let mut is_any_starting = false;
            for (_, rule) in self
                .clients
                .iter()
                .flat_map(|&client| self.replaceable(client))
            {
                let fault = match statuses.iter().find(|status| status.name == *rule) {
                    Some(ServerStatus {
                        state: ServerState::Ready,
                        ..
                    }) => continue,
                    Some(ServerStatus {
                        state: ServerState::Failed | ServerState::Refused,
                        error,
                        ..
                    }) => error.clone().unwrap_or_default(),
                    _ => {
                        is_any_starting = true;
                        format!("it is still starting. See: broker ctl logs {rule}")
                    }
                };
                faults.insert(rule.clone(), fault);
            }
            let patience = if is_any_starting {
                START_TIME
            } else {
                RETRY_TIME
            };
            if faults.is_empty() || began.elapsed() > patience {
                return Ok(faults);
            }
            if !has_said {
                say("Waiting for the servers to start. A first download can take a minute.");
                has_said = true;
            }
            thread::sleep(POLL_INTERVAL);
        }
    }
}
