//! The options that `server add`, `server approve`, `server grant` and `broker up` share.

use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::{Result, bail};
use broker_disk::{Denial, DenialKind};
use broker_policy::{Idle, Instances, Placeholder, Rule, Sandbox};
use broker_sandbox::{Host, MemorySize};
use broker_text::name::is_variable_name;
use broker_text::shell_word;

use crate::user_paths::absolute;

#[derive(Default, PartialEq, clap::Args)]
pub struct GrantOptions {
    /// Let the server read this file or folder
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Let the server read and change this file or folder
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Let the server use this Unix socket
    #[arg(long, value_name = "PATH")]
    socket: Vec<PathBuf>,
    /// Let the server connect to this: public, api.example.com, *.example.com, localhost:5432 or
    /// 10.0.0.0/8. A new rule gets only the hosts that you name
    #[arg(long, value_name = "HOST")]
    host: Vec<Host>,
    /// Let the server connect anywhere, this machine and its networks included
    #[arg(long, conflicts_with = "host")]
    any_host: bool,
    /// Keep the server off the network
    #[arg(long, conflicts_with_all = ["host", "any_host"])]
    no_network: bool,
    /// Cap the memory of the server and all that it starts, as in 512M or 2G
    #[arg(long, value_name = "SIZE")]
    memory: Option<MemorySize>,
    /// Cap the number of the server's processes
    #[arg(long, value_name = "N")]
    processes: Option<NonZeroU32>,
    /// Let the backend send this value, as from its dashboard. It fills {KEY} in the arguments, or
    /// else becomes the variable KEY
    #[arg(long, value_name = "KEY", value_parser = value_name)]
    pub(crate) allow_value: Vec<String>,
    /// Start a process for each client (the default) or each session, or one that all share
    #[arg(long, value_name = "client|session|shared")]
    instances: Option<Instances>,
    /// Stop a process that has been unused this long, as in 15m or 1h (the default), or never
    #[arg(long, value_name = "TIME")]
    idle: Option<Idle>,
    /// Let the server be shared with other users of the gateway. Each gets a home of their own, and
    /// the use of its grants and secrets
    #[arg(long)]
    pub(crate) shareable: bool,
    /// Let servers whose write grants cover this one's script and project change them, and so run
    /// code with its grants and secrets
    #[arg(long)]
    pub(crate) editable: bool,
    /// Use the weaker sandbox that has no supervisor, for a system that can't run one
    #[arg(long)]
    basic_sandbox: bool,
    /// Run the server with all the rights of its account, as one that drives Docker needs
    #[arg(long, conflicts_with_all = ["no_network", "basic_sandbox"])]
    no_sandbox: bool,
}

impl GrantOptions {
    /// The same as the option in [`Denial::command`].
    pub(crate) fn lifting(denial: &Denial) -> Result<Self> {
        let (_, value) = denial.option();
        let mut options = Self::default();
        match denial.kind {
            DenialKind::Read => options.read.push(value.into()),
            DenialKind::Write | DenialKind::Protected => options.write.push(value.into()),
            DenialKind::Socket => options.socket.push(value.into()),
            DenialKind::Host => options.host.push(value.parse()?),
            DenialKind::Processes => options.processes = Some(value.parse()?),
        }
        Ok(options)
    }

    /// These grants, for paths and hosts that are written as in a rule.
    pub(crate) fn of(read: &[String], write: &[String], hosts: &[String]) -> Result<Self> {
        let mut options = Self {
            read: read.iter().map(PathBuf::from).collect(),
            write: write.iter().map(PathBuf::from).collect(),
            ..Self::default()
        };
        for host in hosts {
            options.host.push(host.parse()?);
        }
        Ok(options)
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn names_hosts(&self) -> bool {
        !self.host.is_empty()
    }

    /// Whether these can only take something away from `rule`.
    pub(crate) fn only_narrow(&self, rule: &Rule) -> bool {
        let lowers_memory = |new: &MemorySize| rule.memory.is_none_or(|old| *new <= old);
        let lowers_processes = |new: &NonZeroU32| rule.processes.is_none_or(|old| *new <= old);
        let narrowing = Self {
            no_network: self.no_network,
            memory: self.memory.filter(lowers_memory),
            processes: self.processes.filter(lowers_processes),
            ..Self::default()
        };
        *self == narrowing
    }

    /// For a rule that is being made. If hosts are named, it gets exactly those.
    pub fn apply_to_new(&self, rule: &mut Rule) -> Result<()> {
        if self.names_hosts() {
            rule.hosts = Some(Vec::new());
        }
        self.apply(rule)
    }

    /// For a rule that exists. Paths and hosts are added to those that it has.
    pub(crate) fn apply(&self, rule: &mut Rule) -> Result<()> {
        let lists = [
            (&self.read, &mut rule.read),
            (&self.write, &mut rule.write),
            (&self.socket, &mut rule.sockets),
        ];
        for (paths, granted) in lists {
            for path in paths {
                let path = absolute(path)?;
                if !granted.contains(&path) {
                    granted.push(path);
                }
            }
        }
        for host in &self.host {
            add_host(rule, host);
        }
        if self.any_host || self.no_network {
            rule.network = Some(self.any_host);
            rule.hosts = None;
        }
        for key in &self.allow_value {
            allow_value(rule, key);
        }
        rule.memory = self.memory.or(rule.memory);
        rule.processes = self.processes.or(rule.processes);
        rule.instances = self.instances.or(rule.instances);
        rule.idle = self.idle.or(rule.idle);
        rule.editable |= self.editable;
        rule.shareable |= self.shareable;
        if self.basic_sandbox {
            rule.sandbox = Sandbox::Basic;
        }
        if self.no_sandbox {
            rule.sandbox = Sandbox::Off;
        }
        check_limits_are_enforced(rule)
    }

    /// These options again, each after a space, for a command that the owner can paste.
    pub(crate) fn to_arguments(&self) -> Result<String> {
        let mut words = String::new();
        for (option, paths) in [
            ("read", &self.read),
            ("write", &self.write),
            ("socket", &self.socket),
        ] {
            for path in paths {
                words += &format!(" --{option} {}", shell_word(&absolute(path)?));
            }
        }
        words += &host_arguments(&self.host);
        for key in &self.allow_value {
            words += &format!(" --allow-value={key}");
        }
        if let Some(memory) = self.memory {
            words += &format!(" --memory {memory}");
        }
        if let Some(processes) = self.processes {
            words += &format!(" --processes {processes}");
        }
        if let Some(instances) = self.instances {
            words += &format!(" --instances {instances}");
        }
        if let Some(idle) = self.idle {
            words += &format!(" --idle {idle}");
        }
        for (flag, is_set) in [
            (" --any-host", self.any_host),
            (" --no-network", self.no_network),
            (" --editable", self.editable),
            (" --shareable", self.shareable),
            (" --basic-sandbox", self.basic_sandbox),
            (" --no-sandbox", self.no_sandbox),
        ] {
            if is_set {
                words += flag;
            }
        }
        Ok(words)
    }
}

/// The name of a variable or of a placeholder, without the braces that the latter may be given with.
pub(crate) fn value_name(text: &str) -> Result<String, &'static str> {
    let unbraced = text.strip_prefix('{').and_then(|it| it.strip_suffix('}'));
    let key = unbraced.unwrap_or(text);
    if !is_variable_name(key) {
        return Err("give only a name, of letters, digits and `_`");
    }
    Ok(key.into())
}

/// A placeholder that the backend may fill already keeps its bounds.
fn allow_value(rule: &mut Rule, key: &String) {
    let braced = format!("{{{key}}}");
    if rule.args.iter().any(|arg| arg.contains(&braced)) {
        if let None | Some(Placeholder::Secret(_)) = rule.placeholders.get(key) {
            rule.placeholders
                .insert(key.clone(), Placeholder::Any(true));
        }
    } else if !rule.remote_env.contains(key) {
        rule.remote_env.push(key.clone());
    }
}

/// A `--host` option for each of `hosts`, each after a space.
pub fn host_arguments(hosts: &[Host]) -> String {
    let option = |host: &Host| format!(" --host {}", shell_word(&host.to_string()));
    hosts.iter().map(option).collect()
}

/// Lets the rule's server reach `host` as well as all that it reaches now.
pub(super) fn add_host(rule: &mut Rule, host: &Host) {
    let mut hosts = match rule.network {
        Some(true) => return,
        Some(false) => Vec::new(),
        None => rule.listed_hosts(),
    };
    if !hosts.contains(host) {
        hosts.push(host.clone());
    }
    rule.network = None;
    rule.hosts = Some(hosts);
}

/// A weaker sandbox never drops a limit by itself: the owner has to give that up by name.
fn check_limits_are_enforced(rule: &Rule) -> Result<()> {
    if rule.sandbox == Sandbox::Full {
        return Ok(());
    }
    for (is_set, limit, option) in [
        (rule.hosts.is_some(), "a list of hosts", "--any-host"),
        (rule.memory.is_some(), "a memory cap", "--no-memory-cap"),
        (
            rule.processes.is_some(),
            "a process cap",
            "--no-process-cap",
        ),
    ] {
        if is_set {
            bail!(
                "only the full sandbox enforces {limit}. Do without one of the two: \
                `server grant` takes --sandbox for the full sandbox, and {option} to lift the limit"
            );
        }
    }
    Ok(())
}
