//! systemd units.

use anyhow::{Result, ensure};

use super::pair::{Role, Service};

/// Servers inherit whatever binds the spawner, so it gets only what no server should miss.
const SPAWNER: &str = "\
NoNewPrivileges=yes
CapabilityBoundingSet=
ProtectSystem=full
ProtectClock=yes
ProtectControlGroups=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
RestrictRealtime=yes
";

/// A second wall, around the one that tunneld builds itself with the calls named last.
/// `PrivateUsers` is left out: it would hide the spawner's uid from the check of the socket's peer.
/// So is `RestrictSUIDSGID`: it turns off `openat2`, which building a Landlock rule needs.
const TUNNELD: &str = "\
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

/// Neither unit names the other: they start in any order, and each restarts alone.
pub fn unit(service: &Service) -> Result<String> {
    let (program, args) = (&service.command[0], &service.command[1..]);
    ensure!(
        !program.contains(['"', '\'', '\\']),
        "systemd can't start {program}: move it to a path without quotes"
    );
    // `$` is expanded in the arguments, but not in the program's path.
    let args: Vec<_> = args
        .iter()
        .map(|arg| quote(&arg.replace('$', "$$")))
        .collect();
    let job = match service.role {
        Role::Spawner => "starts the MCP servers that the policy allows",
        Role::Tunneld => "holds the connection to the backend",
    };
    let mut unit = format!(
        "[Unit]\nDescription=broker {}: {job}\nStartLimitIntervalSec=0\n\n[Service]\nType=exec\n\
        ExecStart={} {}\nRestart=always\nRestartSec=250ms\nKillMode=mixed\nTimeoutStopSec=10\n",
        service.role.name(),
        quote(program),
        args.join(" "),
    );
    for (name, value) in &service.env {
        unit += &format!("Environment={}\n", quote(&format!("{name}={value}")));
    }
    if service.role == Role::Spawner {
        // One server that runs out of memory must not take the others with it.
        unit += "OOMPolicy=continue\n";
    }
    if let (Some(accounts), Some(account)) = (service.accounts, service.account()) {
        unit += &format!("User={account}\n");
        unit += &match service.role {
            Role::Spawner => format!("SupplementaryGroups={}\n{SPAWNER}", accounts.shared_group()),
            Role::Tunneld => TUNNELD.into(),
        };
    }
    let target = if service.accounts.is_some() {
        "multi-user"
    } else {
        "default"
    };
    Ok(format!("{unit}\n[Install]\nWantedBy={target}.target\n"))
}

fn quote(word: &str) -> String {
    format!(
        "\"{}\"",
        word.replace('\\', r"\\")
            .replace('"', "\\\"")
            .replace('%', "%%")
    )
}
