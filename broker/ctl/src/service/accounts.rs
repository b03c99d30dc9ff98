//! The hardened installation's accounts and files.

use std::fs::{self, File, OpenOptions, Permissions};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use broker_disk::network::{Settings, TRUST};
use broker_disk::paths::ResolvedPath;
use broker_disk::{Places, files};
use broker_sandbox::Account;
use nix::fcntl::OFlag;
use nix::unistd::Group;
use serde::{Deserialize, Serialize};

use super::Manager;

/// Root's copies of programs and certificates. Servers must be able to read here, so it is not the home.
pub(super) const COPIES: &str = "/usr/local/lib/broker";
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

    pub fn load(places: &Places) -> Result<Option<Self>> {
        let path = Self::file(places);
        if !path.exists() {
            return Ok(None);
        }
        let table: toml::Table = files::parse_toml(&path, &files::read_text(&path)?)?;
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

    pub(super) fn default_for(manager: Manager) -> Self {
        let prefix = if manager == Manager::Launchd {
            "_broker_"
        } else {
            "broker-"
        };
        let (spawner, tunneld) = (format!("{prefix}spawner"), format!("{prefix}tunneld"));
        Self {
            version: VERSION,
            spawner,
            tunneld,
            programs: COPIES.into(),
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        for name in [&self.spawner, &self.tunneld] {
            let is_plain = broker_text::name::is_variable_name(name)
                && !name.starts_with('-')
                && name != "root";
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
            .and_then(|it| Group::from_gid(it.gid.into()).ok()?);
        group.map_or_else(|| self.tunneld.clone(), |group| group.name)
    }
}

pub struct Entry {
    pub path: PathBuf,
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
    is_folder: bool,
}

pub fn socket_folder(places: &Places) -> PathBuf {
    places.config.join("run")
}

/// Every name that root opens is taken from the start: the spawner may create files in the top
/// folder, for `state.json`, and the sticky bit keeps it from replacing those of others.
pub fn layout(places: &Places, accounts: &Accounts) -> Result<Vec<Entry>> {
    let (spawner, tunneld) = (
        Account::named(&accounts.spawner)?,
        Account::named(&accounts.tunneld)?,
    );
    let apart = spawner.uid != tunneld.uid && spawner.gid != tunneld.gid;
    ensure!(
        apart,
        "{} and {} share an id or a group: name accounts that don't",
        spawner.name,
        tunneld.name
    );
    let entry = |is_folder, path, uid, gid, mode| Entry {
        path,
        uid,
        gid,
        mode,
        is_folder,
    };
    let mut entries = vec![
        entry(false, places.policy(), 0, spawner.gid, 0o640),
        entry(false, places.network(), 0, tunneld.gid, 0o640),
        entry(false, places.credential(), tunneld.uid, tunneld.gid, 0o600),
    ];
    let locks: Vec<_> = entries
        .iter()
        .map(|file| file.path.with_added_extension("lock"))
        .collect();
    entries.extend(
        locks
            .into_iter()
            .map(|lock| entry(false, lock, 0, 0, 0o600)),
    );
    entries.extend([
        entry(false, Accounts::file(places), 0, 0, 0o644),
        entry(true, places.state.clone(), spawner.uid, spawner.gid, 0o700),
        entry(true, places.logs.clone(), spawner.uid, spawner.gid, 0o700),
        entry(true, socket_folder(places), spawner.uid, tunneld.gid, 0o750),
        entry(true, places.config.clone(), 0, spawner.gid, 0o1775),
    ]);
    Ok(entries)
}

/// Creates what is missing and sets every owner and mode. Contents are kept.
pub(super) fn lay_out(places: &Places, accounts: &Accounts) -> Result<()> {
    let entries = layout(places, accounts)?;
    fs::create_dir_all(&places.config)
        .with_context(|| format!("can't create {}", places.config.display()))?;
    for entry in entries {
        entry
            .apply()
            .with_context(|| format!("can't set up {}", entry.path.display()))?;
    }
    Ok(files::replace(
        &Accounts::file(places),
        toml::to_string(accounts)?.as_bytes(),
        0o644,
    )?)
}

impl Entry {
    /// By descriptor, and never through a link, since a service account may have been here before.
    fn apply(&self) -> Result<()> {
        if self.is_folder {
            files::private_dir(&self.path)?;
        }
        let (is_file, mut options) = (!self.is_folder, OpenOptions::new());
        options
            .read(true)
            .append(is_file)
            .create(is_file)
            .mode(0o600);
        let file: File = options
            .custom_flags((OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK).bits())
            .open(&self.path)?;
        ensure!(
            self.is_folder || file.metadata()?.nlink() == 1,
            "it is a hard link: delete it"
        );
        fchown(&file, Some(self.uid), Some(self.gid))?;
        Ok(file.set_permissions(Permissions::from_mode(self.mode))?)
    }
}

/// Whether only root can change what is at `path`, while every account, and a unit, can read it.
pub(super) fn is_roots(path: &Path) -> bool {
    let is_safe = |place: &Path| {
        let is_open = |about: fs::Metadata| about.uid() == 0 && about.mode() & 0o026 == 0o004;
        !place.ends_with("home") && fs::metadata(place).is_ok_and(is_open)
    };
    ResolvedPath::of(path)
        .links_and_target()
        .all(|stop| stop.ancestors().all(is_safe))
}

/// The folder to run the programs from: theirs, or one of copies if others could replace them there.
pub(super) fn secure_programs(folder: &Path) -> Result<PathBuf> {
    let names = ["broker", "broker-spawner", "broker-tunneld"];
    if names.iter().all(|name| is_roots(&folder.join(name))) {
        return Ok(folder.into());
    }
    names
        .iter()
        .try_for_each(|name| copy(&folder.join(name), name, 0o755).map(drop))?;
    Ok(COPIES.into())
}

pub(super) fn secure_certificates(settings: &mut Settings) -> Result<()> {
    for (name, file) in settings
        .iter_mut()
        .filter(|(name, _)| TRUST.contains(&name.as_str()))
    {
        if Path::new(file).is_file() && !is_roots(Path::new(file)) {
            *file = copy(Path::new(file), &format!("{name}.pem"), 0o644)?;
        }
    }
    Ok(())
}

fn copy(from: &Path, name: &str, mode: u32) -> Result<String> {
    fs::create_dir_all(COPIES)?;
    fs::set_permissions(COPIES, Permissions::from_mode(0o755))?;
    ensure!(
        is_roots(Path::new(COPIES)),
        "others can change {COPIES}: move {} to a folder that only root can change",
        from.display()
    );
    let (to, content) = (
        format!("{COPIES}/{name}"),
        fs::read(from).with_context(|| from.display().to_string())?,
    );
    files::replace(Path::new(&to), &content, mode)?;
    crate::terminal::say(format_args!("Copied {} to {to}", from.display()));
    Ok(to)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_opens_whole_and_a_newer_one_is_refused() {
        let formats = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/formats/1");
        let accounts = Accounts::load(&Places::under(&formats)).unwrap().unwrap();
        assert_eq!(
            [accounts.spawner, accounts.tunneld],
            ["broker-spawner", "broker-tunneld"]
        );
        assert_eq!(accounts.programs, Path::new(COPIES));

        let folder = tempfile::tempdir().unwrap();
        let places = Places::under(folder.path());
        fs::write(Accounts::file(&places), "version = 2").unwrap();
        assert!(
            Accounts::load(&places).is_err_and(|error| error.to_string().contains("newer broker"))
        );
    }
}
