//! The unprivileged account that tunneld, servers and host tools run as.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use nix::unistd::{Group, User, getegid, geteuid, setgid, setuid};
use serde::{Deserialize, Serialize};

use crate::{Error, sys};

/// Never root: no constructor here gives one with uid 0.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    /// What `~` means in a rule.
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

    /// Our own account, unless we are root: then `wanted`, else sudo's caller, else `nobody`.
    pub fn choose(wanted: Option<&str>) -> Result<Self, AccountError> {
        let me = geteuid();
        if me.is_root() {
            let caller = env::var("SUDO_USER")
                .ok()
                .filter(|name| Self::named(name).is_ok());
            return Self::named(wanted.or(caller.as_deref()).unwrap_or("nobody"));
        }
        if let Some(wanted) = wanted.map(Self::named).transpose()?
            && wanted.uid != me.as_raw()
        {
            return Err(AccountError::NotOurs(wanted.name));
        }
        // A container may run us under a uid that has no name.
        let user = User::from_uid(me).ok().flatten();
        Ok(Self {
            name: user.map_or_else(|| me.to_string(), |user| user.name),
            uid: me.as_raw(),
            gid: getegid().as_raw(),
            home: env::home_dir().unwrap_or_else(|| "/nonexistent".into()),
        })
    }

    /// The uid of the account given to `--peer`, or else our own. In the hardened install, only
    /// that uid may be at the other end of the socket between the spawner and tunneld.
    pub fn uid_of_peer(peer: Option<&str>) -> Result<u32, AccountError> {
        match peer {
            Some(name) => Ok(Self::named(name)?.uid),
            None => Ok(geteuid().as_raw()),
        }
    }

    /// Becomes this account for good, with all of its groups and no capability.
    pub fn assume(&self) -> Result<(), Error> {
        self.switch(|| sys::init_groups(&self.name, self.gid))
    }

    /// The same with only its primary group, for a process of ours that opens none of its files.
    pub fn assume_alone(&self) -> Result<(), Error> {
        self.switch(|| sys::set_groups(&[self.gid]))
    }

    fn switch(&self, set_groups: impl FnOnce() -> io::Result<()>) -> Result<(), Error> {
        if geteuid().is_root() {
            // Each step needs a capability that the change of uid takes away, so that comes last.
            crate::drop_bounding_set()?;
            let change_ids = || {
                set_groups()?;
                setgid(self.gid.into())?;
                Ok(setuid(self.uid.into())?)
            };
            change_ids().map_err(|cause| Error::Account {
                name: self.name.clone(),
                cause,
            })?;
        }
        crate::drop_capabilities()
    }

    /// Whether the modes of the folders above `path` let this account get to it. This guides
    /// choices and messages only: the kernel has the last word.
    pub fn can_reach(&self, path: &Path) -> bool {
        // Anyone but root is this account already, and finds out by trying.
        if !geteuid().is_root() {
            return true;
        }
        let mut above = path
            .ancestors()
            .skip(1)
            .filter_map(|folder| fs::metadata(folder).ok());
        above.all(|folder| self.can_search(&folder))
    }

    fn can_search(&self, folder: &fs::Metadata) -> bool {
        let [owner, group, others] = [0o100, 0o010, 0o001].map(|bit| folder.mode() & bit != 0);
        if folder.uid() == self.uid {
            owner
        } else if folder.gid() == self.gid {
            group
        } else {
            // Looking up a group is slow, so that is done only where it could change the answer.
            others || (group && self.is_member_of(folder.gid()))
        }
    }

    fn is_member_of(&self, gid: u32) -> bool {
        matches!(Group::from_gid(gid.into()), Ok(Some(group)) if group.mem.contains(&self.name))
    }
}
