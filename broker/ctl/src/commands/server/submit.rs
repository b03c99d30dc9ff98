//! `server submit`: asking the backend for servers that have their rules. `add` and `import` end
//! with the same step.

use anyhow::{Context, Result, bail};
use broker_policy::Rule;
use broker_text::name::ServerName;

use crate::backend::{Api, Submission};
use crate::commands::login;
use crate::installation::Installation;
use crate::local::Local;
use crate::rules::rule_named;
use crate::terminal::say;

/// A server to ask the backend for.
pub struct ServerRequest<'a> {
    pub name: &'a str,
    pub display_name: Option<&'a str>,
    pub rule: &'a Rule,
}

pub fn run(names: &[ServerName], installation: &Installation) -> Result<()> {
    let policy = installation.policy()?;
    let mut requests = Vec::new();
    for name in names {
        requests.push(ServerRequest {
            name,
            display_name: None,
            rule: rule_named(&policy, name)?,
        });
    }
    match Api::with_saved_login(installation)? {
        Some(api) => send(&requests, &api)?,
        None if Local::of(installation).is_alone() => {
            say("There is no backend to ask: broker up serves every rule.")
        }
        None => bail!("not logged in. {}", login::advice()),
    }
    Ok(())
}

/// Without a login, says how to submit the servers later.
pub fn send_if_logged_in(requests: &[ServerRequest], installation: &Installation) -> Result<()> {
    match Api::with_saved_login(installation)? {
        Some(api) => send(requests, &api)?,
        None if Local::of(installation).is_in_use() => {
            let url = Local::of(installation).url()?;
            say(format_args!("broker up serves every rule, at {url}"))
        }
        None => say(format_args!(
            "For this machine's clients, run: broker ctl install --local\n\
            No backend has been asked yet. After `broker ctl login`, run: {}",
            submit_command(requests)
        )),
    }
    Ok(())
}

/// Stops at the first failure, whose message gives the command for those that are left.
fn send(requests: &[ServerRequest], api: &Api) -> Result<()> {
    for (index, request) in requests.iter().enumerate() {
        let name = request.name;
        let submission = api
            .submit(name, request.display_name, request.rule)
            .with_context(|| {
                let retry = submit_command(&requests[index..]);
                format!("{name} has its rule, but the backend lacks it (later, run `{retry}`)")
            })?;
        report(name, submission);
    }
    Ok(())
}

pub(super) fn report(name: &str, submission: Submission) {
    match submission {
        Submission::Approved => say(format_args!("The backend has approved {name}.")),
        Submission::AwaitsAdmin => say(format_args!(
            "{name} now waits for the backend's admin to approve it."
        )),
    }
}

fn submit_command(requests: &[ServerRequest]) -> String {
    let names: Vec<_> = requests.iter().map(|request| request.name).collect();
    format!("broker ctl server submit {}", names.join(" "))
}
