//! `broker run`: check the settings while there is a user to tell, then become the spawner.

use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::Context;
use broker_dial::login::{self, ConfigError, Login};
use broker_disk::{Config, Places, sibling};
use broker_text::Secret;

/// The prefixes that a variable's name may have, in order of precedence.
const PREFIXES: [&str; 3] = ["BROKER", "SEALGATE", "EDISON"];

#[derive(clap::Args)]
pub struct Args {
    /// The gateway's origin, such as https://gateway.example.com [env: BROKER_BACKEND_URL]
    #[arg(long, value_name = "URL")]
    backend: Option<String>,
    /// The device's key, in place of a login [env: BROKER_API_KEY]
    #[arg(long, value_name = "KEY")]
    api_key: Option<String>,
    /// This device's id at the gateway; by default its host name [env: BROKER_DEVICE_ID]
    #[arg(long, value_name = "ID")]
    device_id: Option<String>,
    /// The name that the gateway shows for this device [env: BROKER_DEVICE_LABEL]
    #[arg(long)]
    label: Option<String>,
    /// Under root, the account that tunneld and servers run as; by default sudo's caller, else nobody
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let flags = Config {
        backend_url: args.backend.or(variable("BACKEND_URL")),
        api_key: args.api_key.or(variable("API_KEY")).map(Secret::new),
        sealgate_secret_key: variable("SECRET_KEY").map(Secret::new),
        device_id: args.device_id.or(variable("DEVICE_ID")),
        device_label: args.label.or(variable("DEVICE_LABEL")),
        ..Config::default()
    };
    let stored = login::load(&Places::from_env()?.credential())?;
    match Login::new(stored, flags.clone()) {
        // Having no login yet is no error here: tunneld reports it, and waits for one.
        Ok(_) | Err(ConfigError::NoCredential(_)) => {}
        Err(ConfigError::NoBackend) if flags.api_key.is_none() => {}
        Err(error) => return Err(error.into()),
    }
    // The spawner gets the flags only as a descriptor to pass on, so that the token is in no process's
    // arguments or environment.
    let sealed = sealed_file(&serde_json::to_vec(&flags)?)?;
    let mut command = spawner_command(args.user.as_deref())?;
    // `exec` returns only if it fails.
    let error = command.arg("--sealed").stdin(sealed).exec();
    Err(error).context("broker-spawner could not be started")
}

/// The value of the variable `name` under the first prefix that has one. An empty value counts as
/// unset.
fn variable(name: &str) -> Option<String> {
    PREFIXES
        .iter()
        .filter_map(|prefix| std::env::var(format!("{prefix}_{name}")).ok())
        .find(|value| !value.is_empty())
}

pub fn spawner_command(user: Option<&str>) -> anyhow::Result<Command> {
    let mut command = Command::new(sibling("broker-spawner")?);
    command.arg("run");
    if let Some(user) = user {
        command.args(["--user", user]);
    }
    for prefix in PREFIXES {
        command
            .env_remove(format!("{prefix}_API_KEY"))
            .env_remove(format!("{prefix}_SECRET_KEY"));
    }
    Ok(command)
}

/// A file in memory that holds `content`, and that nobody can change.
#[cfg(target_os = "linux")]
fn sealed_file(content: &[u8]) -> std::io::Result<File> {
    use nix::fcntl::{FcntlArg, SealFlag, fcntl};
    use nix::sys::memfd::{MFdFlags, memfd_create};
    let mut file = File::from(memfd_create(
        "settings",
        MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING,
    )?);
    file.write_all(content)?;
    fcntl(
        &file,
        FcntlArg::F_ADD_SEALS(
            SealFlag::F_SEAL_WRITE
                | SealFlag::F_SEAL_GROW
                | SealFlag::F_SEAL_SHRINK
                | SealFlag::F_SEAL_SEAL,
        ),
    )?;
    Ok(file)
}

/// The nearest that macOS has: a file with no name, open only for reading.
#[cfg(target_os = "macos")]
fn sealed_file(content: &[u8]) -> std::io::Result<File> {
    let named = tempfile::NamedTempFile::new()?;
    let reader = File::open(named.path())?;
    // This removes the name, before the content is written.
    let mut writer = named.into_file();
    writer.write_all(content)?;
    Ok(reader)
}
