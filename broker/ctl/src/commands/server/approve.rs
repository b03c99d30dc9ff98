//! `server pending` and `server approve`.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use broker_disk::stored::{Pending, Pins, VersionedFile};
use broker_policy::Policy;
use broker_text::name::{ServerName, is_server_name};
use broker_text::printable;
use serde_json::json;

use crate::installation::Installation;
use crate::rules::review::{Change, Review, requested_rule};
use crate::rules::{GrantOptions, PolicyFile, store};
use crate::terminal::{confirm, is_interactive, print_json, say};

const CHANGED: &str =
    "what awaits approval is not what was shown, so nothing was approved. Look again";

#[derive(clap::Args)]
pub struct ShowPending {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Approve {
    name: ServerName,
    /// Approve without asking, if what awaits approval still has this digest
    #[arg(long)]
    digest: Option<String>,
    #[command(flatten)]
    grants: GrantOptions,
}

impl ShowPending {
    pub fn run(self, installation: &Installation) -> Result<()> {
        let policy = installation.policy()?;
        let mut names: BTreeSet<_> = pending(installation)?
            .servers
            .into_keys()
            .filter(|name| is_server_name(name))
            .collect();
        names.extend(policy.servers.keys().cloned());
        let mut reviews = Vec::new();
        for name in &names {
            if let Some(review) =
                pending_review(name, &GrantOptions::default(), &policy, installation).transpose()
            {
                reviews.push((name, review));
            }
        }

        if self.json {
            let entries: Vec<_> = reviews
                .iter()
                .map(|(name, review)| json_entry(name, review))
                .collect();
            return Ok(print_json(&entries)?);
        }
        if reviews.is_empty() {
            say("Nothing awaits approval.");
        }
        for (name, review) in reviews {
            match review {
                Ok(review) => say(format_args!(
                    "{}\nTo approve: broker ctl server approve {name} --digest {}\n",
                    review.text,
                    review.digest()
                )),
                Err(error) => say(format_args!("{error:#}\n")),
            }
        }
        Ok(())
    }
}

fn json_entry(name: &str, review: &Result<Review>) -> serde_json::Value {
    match review {
        Ok(review) => {
            let text = anstream::adapter::strip_str(&review.text).to_string();
            json!({"name": name, "review": text, "digest": review.digest()})
        }
        Err(error) => json!({"name": name, "error": format!("{error:#}")}),
    }
}

impl Approve {
    pub fn run(self, installation: &Installation) -> Result<()> {
        let name = &*self.name;
        let shown = pending_review(name, &self.grants, &installation.policy()?, installation)?;
        let shown = shown.with_context(|| {
            format!("nothing awaits approval for {name}. See: broker ctl server pending")
        })?;
        say(&shown.text);
        match &self.digest {
            Some(digest) => ensure!(*digest == shown.digest(), CHANGED),
            None if is_interactive() => ensure!(confirm("Approve this?")?, "nothing was approved"),
            None => bail!(
                "nothing was approved, since there is no terminal to ask on. To approve exactly this, run: \
                broker ctl server approve {name}{} --digest {}",
                self.grants.to_arguments()?,
                shown.digest()
            ),
        }

        // Nothing was locked while the owner read, so the backend may have changed its request. The
        // review is made again under the lock, and must come out the same.
        let mut file = PolicyFile::open(&installation.places.policy())?;
        ensure!(
            pending_review(name, &self.grants, file.policy(), installation)?.as_ref()
                == Some(&shown),
            CHANGED
        );
        let details = match &shown.change {
            Change::Rule(rule) => {
                file.set(name, rule)?;
                file.save()?;
                let mut details = store::audit_details(rule);
                details["digest"] = shown.digest().into();
                details
            }
            Change::Tools(tools) => {
                let approve = |pins: &mut Pins| {
                    pins.withheld
                        .retain(|tool, definition| tools.get(tool) != Some(definition));
                    pins.approved.extend(tools.clone());
                };
                installation.as_spawner(|| {
                    Ok(Pins::edit(&store::pins_file(name, installation), approve)?)
                })?;
                json!({"digest": shown.digest(), "tools": tools.keys().collect::<Vec<_>>()})
            }
        };
        installation.audit("approval", name, details)?;
        say(format_args!("Approved {name}."));
        Ok(())
    }
}

fn pending(installation: &Installation) -> Result<Pending> {
    installation.as_spawner(|| {
        let local = installation.places.of_local_daemon();
        let mut pending = Pending::load(&local.pending())?;
        let for_backend = Pending::load(&installation.places.pending())?;
        pending.servers.extend(for_backend.servers);
        Ok(pending)
    })
}

/// What awaits approval for `name`, if anything. A refused launch comes before withheld tools,
/// which are of no use while the server can't start.
fn pending_review(
    name: &str,
    grants: &GrantOptions,
    policy: &Policy,
    installation: &Installation,
) -> Result<Option<Review>> {
    if let Some(request) = pending(installation)?.servers.get(name) {
        let secret_names = store::secret_names(name, installation)?;
        let machine = installation.machine()?;
        let old_rule = policy.servers.get(name);
        let review = requested_rule(request, old_rule).and_then(|mut rule| {
            match old_rule {
                Some(_) => grants.apply(&mut rule)?,
                None => grants.apply_to_new(&mut rule)?,
            }
            Review::of_server(name, request, rule, &secret_names, policy, &machine)
        });
        let review = review.map_err(|error| {
            anyhow!(
                "the backend asks for {name}, which can't be approved: {}",
                printable(&error.to_string())
            )
        })?;
        // An approved request stays in the file until the daemon has noticed the new rule.
        let is_approved = matches!(&review.change, Change::Rule(rule) if old_rule == Some(rule));
        if !is_approved {
            return Ok(Some(review));
        }
    }
    let pins =
        installation.as_spawner(|| Ok(Pins::load(&store::pins_file(name, installation))?))?;
    if pins.withheld.is_empty() {
        return Ok(None);
    }
    ensure!(
        grants.is_empty(),
        "only tools await approval. For grants, use: broker ctl server grant {name}"
    );
    Ok(Some(Review::of_tools(name, pins)))
}
