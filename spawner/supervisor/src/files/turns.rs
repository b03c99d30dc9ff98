//! Supervisors whose write grants overlap take turns at making names.
//!
//! Whether a name may be made depends on what else is on the disk. Without turns, one instance could
//! move a folder out of their shared home just after its contents were checked, while another puts a
//! hook into it. And two servers could each make half of a bare git repository.
//!
//! Each path stands for one byte of a lock file. A turn holds the byte of each granted path exclusively,
//! and those of the folders above it shared. So two grants wait for each other only if one lies in the
//! other, and a slow disk or a large move holds up no other server.

use std::collections::BTreeMap;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::sync::Arc;

use broker_sandbox::Grant;
use broker_sandbox::protected::names::folded;
use libc::{F_RDLCK, F_UNLCK, F_WRLCK, c_int};
use nix::fcntl::{FcntlArg, fcntl};
use rustix::io::Errno;

use crate::call::errno_of;

pub struct Turns {
    /// Every supervisor has opened this for itself, and no server can open it.
    file: Arc<File>,
    /// The kind of lock for each byte. All take them in this order, so none waits in a circle.
    bytes: BTreeMap<i64, c_int>,
}

/// While this exists, no other server makes or moves anything in our write grants.
#[must_use]
pub struct Turn(Arc<File>);

impl Turns {
    pub fn new(file: File, grant: &Grant) -> Self {
        let mut bytes = BTreeMap::new();
        for area in &grant.write {
            bytes.insert(byte_of(&area.root), F_WRLCK);
            // No grant of a folder above the private homes reaches into them, so a home needs no
            // lock on the folders above it.
            if Some(&area.root) != grant.home.as_ref() {
                for folder in area.root.ancestors().skip(1) {
                    bytes.entry(byte_of(folder)).or_insert(F_RDLCK);
                }
            }
        }
        Self {
            file: file.into(),
            bytes,
        }
    }

    /// Waits for the others. The kernel ends the turn of a supervisor that dies.
    pub fn take(&self) -> Result<Turn, Errno> {
        let turn = Turn(self.file.clone());
        for (byte, kind) in &self.bytes {
            set_lock(&self.file, *kind, *byte, 1)?;
        }
        Ok(turn)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        // A length of 0 means every byte. Unlocking those fails only for a descriptor that is not open.
        let _ = set_lock(&self.0, F_UNLCK, 0, 0);
    }
}

/// This hasher has fixed keys, so every supervisor finds the same byte.
fn byte_of(path: &Path) -> i64 {
    let mut hasher = DefaultHasher::new();
    folded(path.as_os_str()).hash(&mut hasher);
    (hasher.finish() >> 2) as i64
}

fn set_lock(file: &File, kind: c_int, start: i64, length: i64) -> Result<(), Errno> {
    let lock = libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: start,
        l_len: length,
        l_pid: 0,
    };
    fcntl(file, FcntlArg::F_OFD_SETLKW(&lock)).map_err(|errno| errno_of(errno.into()))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use broker_sandbox::Area;

    use super::*;

    fn must_wait(one: &[&str], other: &[&str]) -> bool {
        let [one, other] = [one, other].map(|roots| {
            let grant = Grant {
                write: roots.iter().map(Area::whole).collect(),
                home: Some(roots[0].into()),
                ..Grant::default()
            };
            Turns::new(tempfile::tempfile().unwrap(), &grant).bytes
        });
        one.iter().any(|(byte, kind)| {
            let theirs = other.get(byte);
            theirs.is_some_and(|theirs| [*kind, *theirs].contains(&F_WRLCK))
        })
    }

    #[test]
    fn only_those_wait_who_can_write_the_same_place() {
        let ours = ["/me/homes/a", "/me/work/app"];
        assert!(must_wait(&ours, &["/me/homes/a"]));
        for shared in ["/me", "/me/work/app", "/me/Work/App/src"] {
            assert!(must_wait(&ours, &["/me/homes/b", shared]), "{shared}");
        }
        assert!(!must_wait(&ours, &["/me/homes/b", "/me/work/notes"]));
        assert!(!must_wait(&["/me/homes/a"], &["/me/homes/b", "/me"]));
    }
}
