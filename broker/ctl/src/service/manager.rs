//! The machine's service manager and account tools.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fmt, fs, thread};

use anyhow::{Context, Result, ensure};
use nix::unistd::{Group, User, geteuid};

use super::pair::{Role, Service};
use super::{Accounts, launchd, systemd};
use crate::terminal::warn;

const NO_HOME: &str = "/var/empty";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Manager {
    Launchd,
    Systemd,
}

impl fmt::Display for Manager {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(if *self == Self::Launchd {
            "launchd"
        } else {
            "systemd"
        })
    }
}

impl Manager {
    pub const NATIVE: Self = if cfg!(target_os = "macos") {
        Self::Launchd
    } else {
        Self::Systemd
    };

    pub(super) fn folder(self, system: bool) -> Result<PathBuf> {
        let home = || env::home_dir().context("no home folder is known: set HOME");
        Ok(match (self, system) {
            (Self::Launchd, true) => "/Library/LaunchDaemons".into(),
            (Self::Launchd, false) => home()?.join("Library/LaunchAgents"),
            (Self::Systemd, true) => "/etc/systemd/system".into(),
            (Self::Systemd, false) => home()?.join(".config/systemd/user"),
        })
    }

    pub(super) fn file_name(self, role: Role) -> String {
        match self {
            Self::Launchd => format!("{}.plist", launchd::label(role)),
            Self::Systemd => format!("broker-{}.service", role.name()),
        }
    }

    pub(super) fn describe(self, service: &Service) -> Result<String> {
        match self {
            Self::Launchd => Ok(launchd::plist(service)),
            Self::Systemd => systemd::unit(service),
        }
    }

    pub fn is_installed(self, system: bool) -> bool {
        let holds = |folder: PathBuf| {
            Role::BOTH
                .iter()
                .any(|&role| folder.join(self.file_name(role)).exists())
        };
        self.folder(system).is_ok_and(holds)
    }

    /// Starts both services afresh, now and at every login or boot.
    pub(super) fn load(self, system: bool) -> Result<()> {
        if self == Self::Systemd {
            let loaded = systemctl(system, &["daemon-reload"], false)
                .and_then(|()| systemctl(system, &["enable"], true))
                .and_then(|()| systemctl(system, &["restart"], true));
            loaded.context(
                "systemd did not start the services. Where there is none, use `broker run`",
            )?;
            if !system {
                warn("to keep them running while you are logged out, run: loginctl enable-linger");
            }
            return Ok(());
        }
        for role in Role::BOTH {
            boot_out(system, role);
            run("launchctl", &["enable", &job(system, role)])?;
            let file = self.folder(system)?.join(self.file_name(role));
            run(
                "launchctl",
                &["bootstrap", &domain(system), &file.to_string_lossy()],
            )?;
        }
        Ok(())
    }

    pub(super) fn unload(self, system: bool) -> Result<()> {
        match self {
            Self::Launchd => Role::BOTH
                .into_iter()
                .for_each(|role| boot_out(system, role)),
            // An install that systemd never took up must be removable too.
            Self::Systemd => systemctl(system, &["disable", "--now"], true).unwrap_or_else(warn),
        }
        for role in Role::BOTH {
            let file = self.folder(system)?.join(self.file_name(role));
            if file.exists() {
                fs::remove_file(&file)
                    .with_context(|| format!("can't delete {}", file.display()))?;
            }
        }
        if self == Self::Systemd {
            let _ = systemctl(system, &["daemon-reload"], false);
        }
        Ok(())
    }

    /// Creates those that don't exist, each with a group of its own and no way to log in.
    pub(super) fn create_accounts(self, accounts: &Accounts) -> Result<()> {
        for name in [&accounts.spawner, &accounts.tunneld] {
            match (self, User::from_name(name)?) {
                (_, Some(_)) => {}
                (Self::Launchd, None) => create_macos_account(name)?,
                (Self::Systemd, None) => {
                    let unusable = [
                        "--no-create-home",
                        "--home-dir",
                        NO_HOME,
                        "--shell",
                        "/usr/sbin/nologin",
                    ];
                    run(
                        "useradd",
                        &[&["--system", "--user-group"], &unusable[..], &[name]].concat(),
                    )?;
                }
            }
        }
        if self == Self::Launchd {
            // A plist can't name a supplementary group, as a unit does.
            run(
                "dseditgroup",
                &[
                    "-o",
                    "edit",
                    "-a",
                    &accounts.spawner,
                    "-t",
                    "user",
                    &accounts.shared_group(),
                ],
            )?;
        }
        Ok(())
    }
}

fn create_macos_account(name: &str) -> Result<()> {
    let is_free = |&id: &u32| {
        matches!(
            (User::from_uid(id.into()), Group::from_gid(id.into())),
            (Ok(None), Ok(None))
        )
    };
    // Below 500, macOS keeps an account off the login window. Its own take the low numbers.
    let id = (450..500)
        .rev()
        .find(is_free)
        .context("no id from 450 to 499 is free for a new account")?;
    let (id, group, user) = (
        id.to_string(),
        format!("/Groups/{name}"),
        format!("/Users/{name}"),
    );
    let facts = [
        [&group, "PrimaryGroupID", &id],
        [&user, "UniqueID", &id],
        [&user, "PrimaryGroupID", &id],
        [&user, "UserShell", "/usr/bin/false"],
        [&user, "NFSHomeDirectory", NO_HOME],
        [&user, "Password", "*"],
    ];
    facts
        .iter()
        .try_for_each(|fact| run("dscl", &[&[".", "-create"], &fact[..]].concat()))
}

fn domain(system: bool) -> String {
    if system {
        "system".into()
    } else {
        format!("gui/{}", geteuid())
    }
}

fn job(system: bool, role: Role) -> String {
    format!("{}/{}", domain(system), launchd::label(role))
}

/// `bootout` fails if the job isn't loaded, and may return before it is gone.
fn boot_out(system: bool, role: Role) {
    let _ = run("launchctl", &["bootout", &job(system, role)]);
    for _ in (0..120).take_while(|_| run("launchctl", &["print", &job(system, role)]).is_ok()) {
        thread::sleep(Duration::from_millis(100));
    }
}

fn systemctl(system: bool, words: &[&str], on_units: bool) -> Result<()> {
    let units = Role::BOTH.map(|role| Manager::Systemd.file_name(role));
    let mut args = vec![if system { "--system" } else { "--user" }];
    args.extend(words);
    args.extend(units.iter().map(String::as_str).filter(|_| on_units));
    run("systemctl", &args)
}

fn run(program: &str, args: &[&str]) -> Result<()> {
    let done = Command::new(program)
        .args(args)
        .stdin(Stdio::null())
        .output();
    let done = done.with_context(|| format!("can't run {program}"))?;
    let said = String::from_utf8_lossy(&done.stderr);
    ensure!(
        done.status.success(),
        "`{program} {}` failed: {}",
        args.join(" "),
        said.trim()
    );
    Ok(())
}
