//! A throwaway installation whose one rule is the [probe](super::probe), started by the real spawner.
//!
//! Every file that an attempt names is made here, so a sandbox that fails harms nothing of the owner's.

use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{PermissionsExt, lchown};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail};
use broker_disk::{Places, paths, sibling};
use broker_policy::{Machine, Rule, Sandbox};
use broker_sandbox::Account;
use nix::unistd::geteuid;
use tempfile::TempDir;

use super::probe::{Attempt, Outcome};
use crate::rules::PolicyFile;

#[derive(Clone, Copy)]
pub enum Confinement {
    Server(Sandbox),
    Tunneld,
}

pub struct Trial {
    folder: TempDir,
    pub machine: Machine,
}

impl Trial {
    /// The rule may read `readable` and write `writable`. Each of the folders has a `file`.
    pub fn new() -> Result<Self> {
        // The temporary folder of macOS has too long a path for a socket.
        let folder = TempDir::with_prefix_in("broker-", "/tmp").context("can't write in /tmp")?;
        let places = Places::under(&paths::real(folder.path()).join("broker"));
        let trial = Self {
            folder,
            machine: Machine::new(places, Account::choose(None)?, Default::default()),
        };
        let git = ["writable/.git", "writable/.git/hooks"];
        for name in ["private", "readable", "writable", "writable/below"]
            .iter()
            .chain(&git)
        {
            fs::create_dir(trial.path(name))?;
            let file = format!("{name}/file");
            fs::write(trial.path(&file), "")?;
            trial.give_to_account(name)?;
            trial.give_to_account(&file)?;
        }
        Ok(trial)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        paths::real(self.folder.path()).join(name)
    }

    /// Makes the probe's account the owner of `name`. Under root the probe runs as another account, and a
    /// denial must come from the sandbox, not from the file's owner and mode.
    pub fn give_to_account(&self, name: &str) -> Result<()> {
        Ok(lchown(
            self.path(name),
            Some(self.machine.account.uid),
            None,
        )?)
    }

    pub fn start(self, confinement: Confinement) -> Result<RunningProbe> {
        let mut command = match confinement {
            Confinement::Server(sandbox) => self.spawner_command(sandbox)?,
            Confinement::Tunneld => {
                let mut command = Command::new(sibling("broker")?);
                command.args(["ctl", "sandbox-probe", "--as-tunneld"]);
                command
            }
        };
        let errors = self.path("errors");
        let errors_file = File::create(&errors)?;
        self.open_to_account()?;
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(errors_file)
            .spawn()?;
        let answers = BufReader::new(child.stdout.take().expect("stdout is piped"));
        let mut probe = RunningProbe {
            child,
            answers,
            trial: self,
        };
        if probe.answer().is_err() {
            probe.child.wait()?;
            let said = fs::read_to_string(errors)?;
            let last_line = said.lines().last().unwrap_or("it said nothing");
            bail!("{}", last_line.trim_start_matches("broker: "));
        }
        Ok(probe)
    }

    /// The folder stays ours, because root must not write in one where another account can plant links.
    fn open_to_account(&self) -> Result<()> {
        let mode = if geteuid().is_root() { 0o711 } else { 0o700 };
        Ok(fs::set_permissions(
            self.folder.path(),
            Permissions::from_mode(mode),
        )?)
    }

    fn spawner_command(&self, sandbox: Sandbox) -> Result<Command> {
        let text = |name| self.path(name).to_string_lossy().into_owned();
        let rule = Rule {
            command: "broker".into(),
            args: vec!["ctl".into(), "sandbox-probe".into()],
            read: vec![text("readable")],
            write: vec![text("writable")],
            sandbox,
            ..Rule::default()
        };
        let places = &self.machine.places;
        let mut policy = PolicyFile::open(&places.policy())?;
        policy.set("probe", &rule)?;
        policy.save()?;
        let mut command = Command::new(sibling("broker-spawner")?);
        command.args(["serve", "probe"]);
        if geteuid().is_root() {
            command.args(["--user", &self.machine.account.name]);
        }
        command.env("BROKER_HOME", &places.config);
        Ok(command)
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        // Under root the probe's home is outside the folder.
        let _ = fs::remove_dir_all(self.machine.homes());
    }
}

pub struct RunningProbe {
    child: Child,
    answers: BufReader<ChildStdout>,
    pub trial: Trial,
}

impl RunningProbe {
    pub fn make(&mut self, attempt: &Attempt) -> Result<Outcome> {
        let stdin = self.child.stdin.as_mut().expect("stdin is piped");
        writeln!(stdin, "{}", serde_json::to_string(attempt)?)?;
        self.answer()
    }

    fn answer(&mut self) -> Result<Outcome> {
        let mut line = String::new();
        self.answers.read_line(&mut line)?;
        serde_json::from_str(&line).context("the probe has ended")
    }
}

impl Drop for RunningProbe {
    /// Waiting closes its stdin first, which ends it.
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}
