//! Services on Linux: systemd's units, `systemctl`, and accounts.

use anyhow::{Context, Result, ensure};

use super::accounts::{Accounts, NO_HOME};
use super::definition::{Daemon, Scope, Service};
use super::system_command::run;
use crate::terminal::warn;

/// Servers inherit every restriction on the spawner, so these are only the ones that no server
/// should notice. `ProtectClock` is not one: before systemd 252 it also closes serial ports and GPUs.
const SPAWNER_HARDENING: &str = "\
NoNewPrivileges=yes
CapabilityBoundingSet=
ProtectSystem=full
ProtectControlGroups=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
RestrictRealtime=yes
";

/// tunneld confines itself, with the system calls on the last line. These settings are a second
/// layer around that.
///
/// Two are left out. `PrivateUsers` would hide the spawner's uid from the check of the socket's
/// peer. `RestrictSUIDSGID` turns off `openat2`, which building a Landlock rule needs.
const TUNNELD_HARDENING: &str = "\
NoNewPrivileges=yes
CapabilityBoundingSet=
UMask=0077
LockPersonality=yes
MemoryDenyWriteExecute=yes
PrivateDevices=yes
PrivateIPC=yes
PrivateMounts=yes
PrivateTmp=yes
ProcSubset=pid
ProtectClock=yes
ProtectControlGroups=yes
ProtectHome=yes
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
ProtectProc=invisible
ProtectSystem=strict
RemoveIPC=yes
RestrictAddressFamilies=AF_INET AF_INET6 AF_UNIX
RestrictNamespaces=yes
RestrictRealtime=yes
SystemCallArchitectures=native
SystemCallErrorNumber=EPERM
SystemCallFilter=@system-service
SystemCallFilter=~@privileged @resources
SystemCallFilter=capset seccomp landlock_create_ruleset landlock_add_rule landlock_restrict_self
";

pub fn file_name(daemon: Daemon) -> String {
    format!("broker-{}.service", daemon.name())
}

/// The text of the unit. No unit names another: they start in any order, and each restarts alone.
pub fn unit(service: &Service) -> Result<String> {
    let program = &service.command[0];
    ensure!(
        !program.contains(['"', '\'', '\\']),
        "systemd can't start {program}: move it to a path without quotes"
    );
    // `$` is expanded in the arguments, but not in the program's path.
    let args: Vec<_> = service.command[1..]
        .iter()
        .map(|arg| quote(&arg.replace('$', "$$")))
        .collect();
    let job = match service.daemon {
        Daemon::Spawner => "starts the MCP servers that the policy allows",
        Daemon::Tunneld => "holds the connection to the backend",
        Daemon::Up => {
            "serves the MCP servers that the policy allows to the clients on this machine"
        }
    };
    // `broker up` restarts its own parts. If it ends, the cause is one that lasts, such as a port in use.
    let pause = if service.daemon == Daemon::Up {
        "2s"
    } else {
        "250ms"
    };
    let mut unit = format!(
        "[Unit]\nDescription=broker {}: {job}\nStartLimitIntervalSec=0\n\n[Service]\nType=exec\n\
        ExecStart={} {}\nRestart=always\nRestartSec={pause}\nKillMode=mixed\nTimeoutStopSec=10\n",
        service.daemon.name(),
        quote(program),
        args.join(" "),
    );
    for (name, value) in &service.env {
        unit += &format!("Environment={}\n", quote(&format!("{name}={value}")));
    }
    if service.daemon != Daemon::Tunneld {
        // One server that runs out of memory must not take the others with it.
        unit += "OOMPolicy=continue\n";
    }
    if let (Some(accounts), Some(account)) = (service.accounts, service.account()) {
        unit += &format!("User={account}\n");
        unit += &match service.daemon {
            Daemon::Spawner | Daemon::Up => format!(
                "SupplementaryGroups={}\n{SPAWNER_HARDENING}",
                accounts.shared_group()
            ),
            Daemon::Tunneld => TUNNELD_HARDENING.into(),
        };
    }
    let target = if service.accounts.is_some() {
        "multi-user"
    } else {
        "default"
    };
    Ok(format!("{unit}\n[Install]\nWantedBy={target}.target\n"))
}

pub fn start(scope: Scope, daemons: &[Daemon]) -> Result<()> {
    let by_hand = if daemons == Daemon::LOCAL {
        "broker up"
    } else {
        "broker run"
    };
    reload(scope)
        .and_then(|()| systemctl_on_units(scope, daemons, &["enable"]))
        .and_then(|()| systemctl_on_units(scope, daemons, &["restart"]))
        .with_context(|| {
            format!("systemd did not start it. Where there is no systemd, use `{by_hand}`")
        })?;
    if scope == Scope::User && daemons == Daemon::PAIR {
        warn("to keep them running while you are logged out, run: loginctl enable-linger");
    }
    Ok(())
}

/// A failure is only a warning, since units that systemd never loaded must be removable too.
pub fn stop(scope: Scope, daemons: &[Daemon]) {
    systemctl_on_units(scope, daemons, &["disable", "--now"]).unwrap_or_else(warn);
}

/// Has systemd read the unit files again.
pub fn reload(scope: Scope) -> Result<()> {
    run("systemctl", &[scope_option(scope), "daemon-reload"])
}

pub fn create_accounts(accounts: &Accounts) -> Result<()> {
    for name in accounts.missing()? {
        let args = [
            "--system",
            "--user-group",
            "--no-create-home",
            "--home-dir",
            NO_HOME,
            "--shell",
            "/usr/sbin/nologin",
            name,
        ];
        run("useradd", &args)?;
    }
    Ok(())
}

fn systemctl_on_units(scope: Scope, daemons: &[Daemon], command: &[&str]) -> Result<()> {
    let units: Vec<_> = daemons.iter().copied().map(file_name).collect();
    let mut args = vec![scope_option(scope)];
    args.extend(command);
    args.extend(units.iter().map(String::as_str));
    run("systemctl", &args)
}

fn scope_option(scope: Scope) -> &'static str {
    match scope {
        Scope::System => "--system",
        Scope::User => "--user",
    }
}

/// One word of a unit file. `%` would begin a specifier there.
fn quote(word: &str) -> String {
    format!(
        "\"{}\"",
        word.replace('\\', r"\\")
            .replace('"', "\\\"")
            .replace('%', "%%")
    )
}
