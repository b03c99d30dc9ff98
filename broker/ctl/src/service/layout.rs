//! The owners and modes of a hardened installation's files.

use std::fs::{self, OpenOptions, Permissions};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use broker_disk::{Places, files};
use broker_sandbox::Account;
use nix::fcntl::OFlag;

use super::accounts::Accounts;

const ROOT: u32 = 0;

/// A file or folder, with the owner and mode that it must have.
pub struct WantedPath {
    pub path: PathBuf,
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
    is_folder: bool,
}

/// Where the two services meet.
pub fn socket_folder(places: &Places) -> PathBuf {
    places.config.join("run")
}

/// All that `install` creates.
///
/// The spawner may create files in the top folder, which it needs for `state.json`. It could use
/// that to plant a file that root later opens. So every such file is created here from the start,
/// the locks too, and the folder's sticky bit keeps the spawner from replacing them.
pub fn wanted_paths(places: &Places, accounts: &Accounts) -> Result<Vec<WantedPath>> {
    let spawner = Account::named(&accounts.spawner)?;
    let tunneld = Account::named(&accounts.tunneld)?;
    ensure!(
        spawner.uid != tunneld.uid && spawner.gid != tunneld.gid,
        "{} and {} share an id or a group: name accounts that don't",
        spawner.name,
        tunneld.name
    );
    let file = |path, uid, gid, mode| WantedPath {
        path,
        uid,
        gid,
        mode,
        is_folder: false,
    };
    let folder = |path, uid, gid, mode| WantedPath {
        path,
        uid,
        gid,
        mode,
        is_folder: true,
    };
    let lock = |path: PathBuf| file(path.with_added_extension("lock"), ROOT, ROOT, 0o600);
    Ok(vec![
        file(places.policy(), ROOT, spawner.gid, 0o640),
        file(places.network(), ROOT, tunneld.gid, 0o640),
        file(places.credential(), tunneld.uid, tunneld.gid, 0o600),
        lock(places.policy()),
        lock(places.network()),
        lock(places.credential()),
        file(Accounts::file(places), ROOT, ROOT, 0o644),
        folder(places.state.clone(), spawner.uid, spawner.gid, 0o700),
        folder(places.logs.clone(), spawner.uid, spawner.gid, 0o700),
        folder(socket_folder(places), spawner.uid, tunneld.gid, 0o750),
        // Last, so that the spawner can't write here until the rest exists.
        folder(places.config.clone(), ROOT, spawner.gid, 0o1775),
    ])
}

/// Creates what is missing and sets every owner and mode. Contents are kept.
pub fn create(places: &Places, accounts: &Accounts) -> Result<()> {
    let paths = wanted_paths(places, accounts)?;
    fs::create_dir_all(&places.config)
        .with_context(|| format!("can't create {}", places.config.display()))?;
    for wanted in paths {
        wanted
            .create()
            .with_context(|| format!("can't set up {}", wanted.path.display()))?;
    }
    accounts.save(places)
}

impl WantedPath {
    /// Whether it exists with its owner and mode.
    pub fn is_in_place(&self) -> bool {
        fs::symlink_metadata(&self.path).is_ok_and(|found| {
            found.uid() == self.uid && found.gid() == self.gid && found.mode() & 0o7777 == self.mode
        })
    }

    /// On a second install, a service's account may have left a link here, to have root give it
    /// some other file. So links are refused, and the changes are made through the descriptor.
    fn create(&self) -> Result<()> {
        if self.is_folder {
            files::private_dir(&self.path)?;
        }
        let is_file = !self.is_folder;
        let file = OpenOptions::new()
            .read(true)
            .append(is_file)
            .create(is_file)
            .mode(0o600)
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
