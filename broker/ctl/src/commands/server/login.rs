//! `server login` and `server logout`, for a rule that has a `url`.

use anyhow::{Context, Result, ensure};
use broker_connect::rule::{LoginArgs, Outcome, log_in};
use broker_disk::remote::LOGIN_SECRET;
use broker_policy::{Rule, remote, remote_server};
use broker_sandbox::Host;
use broker_text::name::ServerName;
use broker_text::printable;
use serde_json::json;

use crate::installation::Installation;
use crate::rules::{PolicyFile, grant_login_hosts, logins, rule_named, store};
use crate::terminal::{say, warn};

#[derive(clap::Args)]
pub struct Login {
    name: ServerName,
    #[command(flatten)]
    options: LoginArgs,
}

impl Login {
    pub fn run(self, installation: &Installation) -> Result<()> {
        let name = &self.name;
        let rule = rule_named(&installation.policy()?, name)?.clone();
        let secrets = store::secrets(name, installation)?;
        let server = remote_server(name, &rule, &secrets)?.with_context(|| {
            format!(
                "{name} runs a command, and only a server that was added with --url has a login"
            )
        })?;
        ensure!(
            !rule.shareable,
            "{name} is shareable, and a login is yours alone. First run: broker ctl server grant {name} \
             --not-shareable"
        );
        let earlier = logins::saved(name, &secrets);
        let outcome = log_in(&server, self.options, earlier, installation.network()?)
            .with_context(|| format!("can't log in to {name}"))?;
        match outcome {
            Some(outcome) => save(name, &rule, outcome, installation),
            None => {
                say(format_args!("{name} works without a login."));
                // A server may want one for only some calls, and not say so beforehand.
                if secrets.contains_key(LOGIN_SECRET) {
                    warn(format_args!(
                        "its earlier login stays. To delete that: broker ctl server logout {name}"
                    ));
                }
                Ok(())
            }
        }
    }
}

/// `asked` is the rule as it was when the login began, which may be minutes ago.
fn save(name: &str, asked: &Rule, outcome: Outcome, installation: &Installation) -> Result<()> {
    let Outcome { login, origins } = outcome;
    let mut file = PolicyFile::open(&installation.places.policy())?;
    let mut rule = rule_named(file.policy(), name)?.clone();
    ensure!(
        logins::carries_over(asked, &rule),
        "the URL of {name} has changed meanwhile: log in again"
    );
    let hosts: Vec<Host> = origins
        .iter()
        .filter_map(|it| remote::host_of(it))
        .collect();
    let granted = grant_login_hosts(&mut rule, &hosts)?;
    if !granted.is_empty() {
        file.set(name, &rule)?;
        file.save()?;
        installation.audit("grant", name, store::audit_details(&rule))?;
    }
    logins::delete_tokens(name, installation)?;
    store::edit_secrets(name, installation, |secrets| {
        secrets.insert(LOGIN_SECRET.into(), login.to_secret())
    })?;
    installation.audit("secret", name, json!({"key": LOGIN_SECRET, "set": true}))?;

    say(format_args!("Logged in to {name}."));
    for host in granted {
        say(format_args!("It may now connect to {host}, for its login."));
    }
    if let Some(agent) = login.agent() {
        warn(format_args!(
            "a copy of the private key of {} is now among the secrets of {name}, which signs with it. \
             To delete that: broker ctl server logout {name}",
            printable(agent)
        ));
    }
    Ok(())
}

pub fn logout(name: &str, installation: &Installation) -> Result<()> {
    ensure!(delete(name, installation)?, "{name} has no login");
    say(format_args!("Deleted the login to {name}."));
    Ok(())
}

/// Returns whether there was a login.
fn delete(name: &str, installation: &Installation) -> Result<bool> {
    let old = store::edit_secrets(name, installation, |secrets| secrets.remove(LOGIN_SECRET))?;
    logins::delete_tokens(name, installation)?;
    if old.is_some() {
        installation.audit("secret", name, json!({"key": LOGIN_SECRET, "set": false}))?;
    }
    Ok(old.is_some())
}
