//! The unprivileged account that tunneld, servers and host tools run as.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use nix::unistd::{Gid, Group, Uid, User, geteuid, setgid, setuid};
use serde::{Deserialize, Serialize};

use crate::{sandbox, sys};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    /// What `~` means.
    pub home: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum AccountError {
    #[error("there is no account named {0:?}: give --user an existing one")]
    Unknown(String),
    #[error("{0} has uid 0, and nothing runs as root here: give --user an ordinary account")]
    Root(String),
    #[error("only root can act as {0}: drop --user, or use sudo")]
    NotOurs(String),
}

impl Account {
    pub fn named(name: &str) -> Result<Self, AccountError> {
        match User::from_name(name).ok().flatten() {
            None => Err(AccountError::Unknown(name.into())),
            Some(user) if user.uid.is_root() => Err(AccountError::Root(name.into())),
            Some(user) => Ok(Self {
                name: user.name,
                uid: user.uid.as_raw(),
                gid: user.gid.as_raw(),
                home: user.dir,
            }),
        }
    }

    /// Ourselves, unless we are root: then `wanted`, else sudo's caller, else `nobody`.
    pub fn choose(wanted: Option<&str>) -> Result<Self, AccountError> {
        let me = geteuid();
        if me.is_root() {
            let caller = env::var("SUDO_USER")
                .ok()
                .filter(|name| Self::named(name).is_ok());
            return Self::named(wanted.or(caller.as_deref()).unwrap_or("nobody"));
        }
        if let Some(other) = wanted
            .map(Self::named)
            .transpose()?
            .filter(|account| account.uid != me.as_raw())
        {
            return Err(AccountError::NotOurs(other.name));
        }
        // A container may run us under a uid that has no name.
        let name = User::from_uid(me)
            .ok()
            .flatten()
            .map_or_else(|| me.to_string(), |user| user.name);
        let home = env::home_dir().unwrap_or_else(|| "/nonexistent".into());
        Ok(Self {
            name,
            uid: me.as_raw(),
            gid: nix::unistd::getegid().as_raw(),
            home,
        })
    }

    /// Becomes this account for good, with its groups and no capability. Call it with one thread.
    pub fn assume(&self) -> io::Result<()> {
        self.assume_with(|| sys::init_groups(&self.name, self.gid))
    }

    /// The same without its other groups, for a process of ours that opens none of the account's files.
    pub fn assume_alone(&self) -> io::Result<()> {
        self.assume_with(|| sys::only_group(self.gid))
    }

    fn assume_with(&self, set_groups: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        if geteuid().is_root() {
            sandbox::shed_bounding_set()?;
            set_groups()?;
            setgid(self.gid.into())?;
            setuid(self.uid.into())?;
        }
        sandbox::shed_capabilities()
    }

    fn is_in(&self, gid: u32) -> bool {
        matches!(Group::from_gid(gid.into()), Ok(Some(group)) if group.mem.contains(&self.name))
    }

    /// Whether file modes let this account get as far as `path`. A guide for choosing and for
    /// messages: the kernel has the last word.
    pub fn can_reach(&self, path: &Path) -> bool {
        let mut above = path
            .ancestors()
            .skip(1)
            .filter_map(|folder| fs::metadata(folder).ok());
        !geteuid().is_root()
            || above.all(|folder| {
                let search = match () {
                    () if folder.uid() == self.uid => 0o100,
                    () if folder.gid() == self.gid
                        || folder.mode() & 0o001 == 0 && self.is_in(folder.gid()) =>
                    {
                        0o010
                    }
                    () => 0o001,
                };
                folder.mode() & search != 0
            })
    }
}

/// Whether `gid` is a group that exists for the user `uid` alone.
pub(crate) fn has_own_group(uid: u32, gid: u32) -> bool {
    let (user, group) = (
        User::from_uid(Uid::from_raw(uid)),
        Group::from_gid(Gid::from_raw(gid)),
    );
    matches!((user, group), (Ok(Some(user)), Ok(Some(group)))
        if user.gid == group.gid && user.name == group.name && group.mem.iter().all(|member| *member == user.name))
}
