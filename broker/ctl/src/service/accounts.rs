//! The accounts of a hardened installation.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use broker_disk::{Places, files};
use broker_sandbox::Account;
use broker_text::name::is_variable_name;
use nix::unistd::{Group, User};
use serde::{Deserialize, Serialize};

use super::root_copies;

/// The home folder of the accounts that `install` creates.
pub(super) const NO_HOME: &str = "/var/empty";
const VERSION: u32 = 1;

/// `accounts.toml`, whose presence marks a folder as hardened.
#[derive(Serialize, Deserialize)]
pub struct Accounts {
    version: u32,
    pub spawner: String,
    pub tunneld: String,
    /// The folder of the programs that the services run.
    pub programs: PathBuf,
}

impl Accounts {
    pub fn file(places: &Places) -> PathBuf {
        places.config.join("accounts.toml")
    }

    /// `None` if the installation isn't hardened.
    pub fn load(places: &Places) -> Result<Option<Self>> {
        let path = Self::file(places);
        if !path.exists() {
            return Ok(None);
        }
        let table: toml::Table = files::parse_toml(&path, &files::read_settings(&path)?)?;
        let is_known = table.get("version") == Some(&VERSION.into());
        ensure!(
            is_known,
            "{} is from a newer broker: upgrade this one",
            path.display()
        );
        Ok(Some(
            table
                .try_into()
                .with_context(|| path.display().to_string())?,
        ))
    }

    pub(super) fn save(&self, places: &Places) -> Result<()> {
        let text = toml::to_string(self)?;
        Ok(files::replace(&Self::file(places), text.as_bytes(), 0o644)?)
    }

    /// The accounts `PREFIXspawner` and `PREFIXtunneld`.
    pub(super) fn with_prefix(prefix: &str) -> Self {
        Self {
            version: VERSION,
            spawner: format!("{prefix}spawner"),
            tunneld: format!("{prefix}tunneld"),
            programs: root_copies::PROGRAMS.into(),
        }
    }

    /// The names that the system has no account for yet.
    pub(super) fn missing(&self) -> Result<Vec<&str>> {
        let mut missing = Vec::new();
        for name in [&self.spawner, &self.tunneld] {
            if User::from_name(name)?.is_none() {
                missing.push(name.as_str());
            }
        }
        Ok(missing)
    }

    /// The names go into service files and onto `useradd`'s command line, so they must be plain words.
    pub fn check(&self) -> Result<()> {
        for name in [&self.spawner, &self.tunneld] {
            let is_plain = is_variable_name(name) && !name.starts_with('-') && name != "root";
            ensure!(
                is_plain,
                "{name:?} can't be a service's account: name an ordinary one"
            );
        }
        ensure!(
            self.spawner != self.tunneld,
            "the two services need different accounts"
        );
        Ok(())
    }

    /// tunneld's group, which the spawner joins so that both can read what only root may write.
    pub(super) fn shared_group(&self) -> String {
        let group = Account::named(&self.tunneld)
            .ok()
            .and_then(|account| Group::from_gid(account.gid.into()).ok()?);
        group.map_or_else(|| self.tunneld.clone(), |group| group.name)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    #[test]
    fn version_1_opens_whole_and_a_newer_one_is_refused() {
        let formats = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/formats/1");
        let accounts = Accounts::load(&Places::under(&formats)).unwrap().unwrap();
        assert_eq!(
            [accounts.spawner, accounts.tunneld],
            ["broker-spawner", "broker-tunneld"]
        );
        assert_eq!(accounts.programs, Path::new(root_copies::FORMER_FOLDER));

        let folder = tempfile::tempdir().unwrap();
        let places = Places::under(folder.path());
        fs::write(Accounts::file(&places), "version = 2").unwrap();
        assert!(
            Accounts::load(&places).is_err_and(|error| error.to_string().contains("newer broker"))
        );
    }
}
