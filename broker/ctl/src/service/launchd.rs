//! Services on macOS: launchd's property lists, `launchctl`, and accounts.

use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::unistd::{Group, User, geteuid};
use plist::{Dictionary, Value};

use super::accounts::{Accounts, NO_HOME};
use super::definition::{Daemon, Scope, Service};
use super::system_command::run;

pub fn file_name(daemon: Daemon) -> String {
    format!("{}.plist", label(daemon))
}

/// The job's file, as XML. launchd.plist(5) describes the keys.
pub fn property_list(service: &Service) -> Result<Vec<u8>> {
    let arguments: Vec<Value> = service
        .command
        .iter()
        .map(|word| word.as_str().into())
        .collect();
    let variables: Dictionary = service.env.iter().cloned().collect();
    let mut job = Dictionary::from_iter([
        ("Label", Value::from(label(service.daemon))),
        ("ProgramArguments", arguments.into()),
        ("EnvironmentVariables", variables.into()),
        ("RunAtLoad", true.into()),
        ("KeepAlive", true.into()),
        // By default, launchd starts a job at most every 10 seconds.
        ("ThrottleInterval", 1.into()),
        ("ExitTimeOut", 10.into()),
        // By default, launchd throttles a job's CPU and I/O, and so those of the servers.
        ("ProcessType", "Interactive".into()),
    ]);
    if let Some(account) = service.account() {
        job.insert("UserName".into(), account.into());
    }
    let mut xml = Vec::new();
    Value::from(job).to_writer_xml(&mut xml)?;
    xml.push(b'\n');
    Ok(xml)
}

/// Loads the jobs from their files in `folder`, in place of any that are loaded.
pub fn start(scope: Scope, daemons: &[Daemon], folder: &Path) -> Result<()> {
    // A user's `gui` domain exists only during a login at the screen, and without it `launchctl`
    // says no more than "Domain does not support specified action".
    if matches!(scope, Scope::User) {
        run("launchctl", &["print", &domain(scope)]).context(
            "you aren't logged in at this Mac's screen, so the services will start only when you \
             are. For services that need no login, run `broker ctl uninstall`, and then \
             `sudo broker ctl install --hardened`",
        )?;
    }
    for &daemon in daemons {
        boot_out(scope, daemon);
        run("launchctl", &["enable", &service_target(scope, daemon)])?;
        let file = folder.join(file_name(daemon));
        run(
            "launchctl",
            &["bootstrap", &domain(scope), &file.to_string_lossy()],
        )?;
    }
    Ok(())
}

pub fn stop(scope: Scope, daemons: &[Daemon]) {
    for &daemon in daemons {
        boot_out(scope, daemon);
    }
}

pub fn create_accounts(accounts: &Accounts) -> Result<()> {
    for name in accounts.missing()? {
        create_account(name)?;
    }
    // A plist can't name a supplementary group, so the spawner's account joins it for good.
    let group = accounts.shared_group();
    run(
        "dseditgroup",
        &["-o", "edit", "-a", &accounts.spawner, "-t", "user", &group],
    )
}

fn create_account(name: &str) -> Result<()> {
    let is_free = |&id: &u32| {
        matches!(User::from_uid(id.into()), Ok(None))
            && matches!(Group::from_gid(id.into()), Ok(None))
    };
    // macOS keeps an account with an id below 500 off the login window. Its own accounts take the
    // low numbers, so ours count down from the top.
    let id = (450..500)
        .rev()
        .find(is_free)
        .context("no id from 450 to 499 is free for a new account")?
        .to_string();
    let group = format!("/Groups/{name}");
    let user = format!("/Users/{name}");
    let attributes: [[&str; 3]; 6] = [
        [&group, "PrimaryGroupID", &id],
        [&user, "UniqueID", &id],
        [&user, "PrimaryGroupID", &id],
        [&user, "UserShell", "/usr/bin/false"],
        [&user, "NFSHomeDirectory", NO_HOME],
        [&user, "Password", "*"],
    ];
    for [record, key, value] in attributes {
        run("dscl", &[".", "-create", record, key, value])?;
    }
    Ok(())
}

/// Unloads a job, and waits for up to 12 seconds until it is gone: `bootout` may return sooner.
fn boot_out(scope: Scope, daemon: Daemon) {
    let target = service_target(scope, daemon);
    // This fails if the job isn't loaded, and then there is nothing to unload.
    let _ = run("launchctl", &["bootout", &target]);
    for _ in 0..120 {
        if run("launchctl", &["print", &target]).is_err() {
            break;
        }
        thread::sleep(Duration::from_millis(100));
    }
}

fn label(daemon: Daemon) -> String {
    format!("local.broker.{}", daemon.name())
}

fn domain(scope: Scope) -> String {
    match scope {
        Scope::System => "system".into(),
        Scope::User => format!("gui/{}", geteuid()),
    }
}

/// How `launchctl` names a job.
fn service_target(scope: Scope, daemon: Daemon) -> String {
    format!("{}/{}", domain(scope), label(daemon))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(accounts: Option<&Accounts>) -> Value {
        let service = Service {
            daemon: Daemon::Tunneld,
            command: vec!["/a & <b>/broker-tunneld".into(), "\"é' ".into()],
            env: vec![("BROKER_HOME", "/x</string>".into())],
            accounts,
        };
        Value::from_reader_xml(&property_list(&service).unwrap()[..]).unwrap()
    }

    #[test]
    fn a_job_has_exactly_its_keys_whatever_the_paths_hold() {
        let expected = r#"<plist version="1.0"><dict>
            <key>Label</key><string>local.broker.tunneld</string>
            <key>ProgramArguments</key>
            <array><string>/a &amp; &lt;b&gt;/broker-tunneld</string><string>"é' </string></array>
            <key>EnvironmentVariables</key>
            <dict><key>BROKER_HOME</key><string>/x&lt;/string&gt;</string></dict>
            <key>RunAtLoad</key><true/>
            <key>KeepAlive</key><true/>
            <key>ThrottleInterval</key><integer>1</integer>
            <key>ExitTimeOut</key><integer>10</integer>
            <key>ProcessType</key><string>Interactive</string>
        </dict></plist>"#;
        let mut expected = Value::from_reader_xml(expected.as_bytes()).unwrap();
        assert_eq!(parsed(None), expected);

        let keys = expected.as_dictionary_mut().unwrap();
        keys.insert("UserName".into(), "_broker_tunneld".into());
        assert_eq!(parsed(Some(&Accounts::with_prefix("_broker_"))), expected);
    }
}
