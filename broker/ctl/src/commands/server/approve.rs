//! `server pending` and `server approve`.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use broker_disk::stored::{Pending, Pins, VersionedFile};
use broker_policy::Policy;
use broker_text::name::is_server_name;
use broker_text::printable;
use serde_json::json;

use super::grant::Grants;
use super::review::{Change, Review};
use super::{audit, pins_file};
use crate::device::Device;
use crate::policy_file::PolicyFile;
use crate::terminal::{self, confirm, is_interactive, say};

const CHANGED: &str =
    "what awaits approval is not what was shown, so nothing was approved. Look again";

#[derive(clap::Args)]
pub struct List {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Approve {
    #[arg(value_parser = super::name)]
    name: String,
    /// Approve without asking, if what awaits approval still has this digest
    #[arg(long)]
    digest: Option<String>,
    #[command(flatten)]
    grants: Grants,
}

impl List {
    pub fn run(self, device: &Device) -> Result<()> {
        let policy = device.policy()?;
        let mut names: BTreeSet<_> = pending(device)?
            .servers
            .into_keys()
            .filter(|name| is_server_name(name))
            .collect();
        names.extend(policy.servers.keys().cloned());
        let reviewed = |name: String| {
            Some((
                review(&name, &Grants::default(), &policy, device).transpose()?,
                name,
            ))
        };
        let reviews: Vec<_> = names.into_iter().filter_map(reviewed).collect();

        if self.json {
            let entry = |(review, name): &(Result<Review>, String)| match review {
                Ok(review) => {
                    let text = anstream::adapter::strip_str(&review.text).to_string();
                    json!({"name": name, "review": text, "digest": review.digest()})
                }
                Err(error) => json!({"name": name, "error": format!("{error:#}")}),
            };
            return Ok(terminal::json(
                &reviews.iter().map(entry).collect::<Vec<_>>(),
            )?);
        }
        if reviews.is_empty() {
            say("Nothing awaits approval.");
        }
        for (review, name) in reviews {
            say(match review {
                Ok(it) => format!(
                    "{}\nTo approve: broker ctl server approve {name} --digest {}\n",
                    it.text,
                    it.digest()
                ),
                Err(error) => format!("{error:#}\n"),
            });
        }
        Ok(())
    }
}

impl Approve {
    pub fn run(self, device: &Device) -> Result<()> {
        let name = &self.name;
        let shown = review(name, &self.grants, &device.policy()?, device)?;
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
                self.grants.words()?,
                shown.digest()
            ),
        }

        // Nothing was locked while the owner read. What is saved is what was shown, if it still holds.
        let mut file = PolicyFile::open(&device.places.policy())?;
        ensure!(
            review(name, &self.grants, file.policy(), device)?.as_ref() == Some(&shown),
            CHANGED
        );
        let details = match &shown.change {
            Change::Rule(rule) => {
                file.set(name, rule)?;
                file.save()?;
                json!({"digest": shown.digest(), "command": rule.command, "args": rule.args, "remote_env": rule.remote_env})
            }
            Change::Tools(tools) => {
                let approve = |pins: &mut Pins| {
                    pins.withheld
                        .retain(|tool, definition| tools.get(tool) != Some(definition));
                    pins.approved.extend(tools.clone());
                };
                device.as_spawner(|| Ok(Pins::edit(&pins_file(&device.places, name), approve)?))?;
                json!({"digest": shown.digest(), "tools": tools.keys().collect::<Vec<_>>()})
            }
        };
        audit(device, "approval", name, details)?;
        say(format_args!("Approved {name}."));
        Ok(())
    }
}

fn pending(device: &Device) -> Result<Pending> {
    device.as_spawner(|| Ok(Pending::load(&device.places.pending())?))
}

/// A refused server comes before its tools, which can't be reached while it is refused.
fn review(name: &str, grants: &Grants, policy: &Policy, device: &Device) -> Result<Option<Review>> {
    if let Some(wish) = pending(device)?.servers.get(name) {
        let secrets = super::secret::keys(name, device)?;
        match Review::of_server(name, wish, grants, &secrets, policy, &device.machine()?) {
            // The daemon has yet to notice an approval, or is not running.
            Ok(Review {
                change: Change::Rule(rule),
                ..
            }) if policy.servers.get(name) == Some(&rule) => {}
            Ok(review) => return Ok(Some(review)),
            Err(error) => bail!(
                "the backend asks for {name}, which can't be approved: {}",
                printable(&error.to_string())
            ),
        }
    }
    let pins = device.as_spawner(|| Ok(Pins::load(&pins_file(&device.places, name))?))?;
    if pins.withheld.is_empty() {
        return Ok(None);
    }
    ensure!(
        grants.words()?.is_empty(),
        "only tools await approval. For grants, use: broker ctl server grant {name}"
    );
    Ok(Some(Review::of_tools(name, pins)))
}
