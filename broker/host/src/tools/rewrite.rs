//! Giving a file new content, so that it holds the old or the new whenever this process ends.
//!
//! The content goes to a file beside it, which then takes its name. Where that would lose something
//! that the file has, it is changed in place instead. Only SIGKILL or a power cut can tear that.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt, fchown};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use anyhow::{Result, ensure};
use rustix::fs::{self, AtFlags, Mode, OFlags, XattrFlags};
use rustix::io::Errno;
use tokio::signal::unix::{SignalKind, signal};

use crate::access::Target;

/// Linux's limit on a file's list of extended attributes, and on the value of one.
const MAX_ATTRIBUTE: usize = 64 << 10;

static EDITING: Mutex<()> = Mutex::new(());

/// Takes the lock that all edits share, so that two at once can't undo each other. A signal to end
/// this process waits for it too.
pub fn lock() -> MutexGuard<'static, ()> {
    static SIGNALS: Once = Once::new();
    SIGNALS.call_once(|| {
        for kind in [
            SignalKind::terminate(),
            SignalKind::interrupt(),
            SignalKind::hangup(),
        ] {
            let mut signals = signal(kind).expect("these signals can be caught");
            tokio::spawn(async move {
                signals.recv().await;
                let _no_edit_is_under_way = lock();
                std::process::exit(128 + kind.as_raw_value());
            });
        }
    });
    EDITING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes `content` the content of `target`, which `file` is open on for writing.
pub fn rewrite(target: &Target, file: &File, content: &[u8]) -> io::Result<()> {
    replace(target, file, content).or_else(|_| overwrite(file, content))
}

/// Puts a new file in the place of `file`. After an error, nothing has changed.
pub fn replace(target: &Target, file: &File, content: &[u8]) -> Result<()> {
    ensure!(file.metadata()?.nlink() == 1, "it has other names");
    let may_write_beside = target
        .path()
        .parent()
        .is_some_and(|folder| !target.bounds().hides(folder));
    ensure!(may_write_beside, "its folder is not granted");

    let (folder, name) = target.open_parent()?;
    let draft = format!(".broker-{}", broker_mcp::nonce());
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let new = File::from(fs::openat(&folder, &draft, flags, Mode::RUSR | Mode::WUSR)?);
    let outcome = fill(&new, file, content).and_then(|()| take_name(&folder, &draft, name, file));
    if outcome.is_err() {
        let _ = fs::unlinkat(&folder, &draft, AtFlags::empty());
    }
    outcome
}

/// Gives `new` the content, and the owner, extended attributes and mode of `old`. On Linux the
/// attributes include the ACL.
fn fill(mut new: &File, old: &File, content: &[u8]) -> Result<()> {
    let metadata = old.metadata()?;
    let given = new.metadata()?;
    if given.uid() != metadata.uid() || given.gid() != metadata.gid() {
        fchown(new, Some(metadata.uid()), Some(metadata.gid()))?;
    }
    new.write_all(content)?;
    let wanted = attributes(old)?;
    let inherited = attributes(new)?;
    for name in inherited.keys().filter(|name| !wanted.contains_key(*name)) {
        fs::fremovexattr(new, &name[..])?;
    }
    for (name, value) in &wanted {
        if inherited.get(name) != Some(value) {
            fs::fsetxattr(new, &name[..], value, XattrFlags::empty())?;
        }
    }
    new.set_permissions(metadata.permissions())?;
    Ok(new.sync_all()?)
}

fn take_name(folder: &OwnedFd, draft: &str, name: &OsStr, old: &File) -> Result<()> {
    let named = fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
    ensure!(named.st_ino == fs::fstat(old)?.st_ino, "it has been moved");
    Ok(fs::renameat(folder, draft, folder, name)?)
}

fn attributes(file: &File) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
    let mut names = vec![0; MAX_ATTRIBUTE];
    let length = match fs::flistxattr(file, &mut names[..]) {
        Err(Errno::NOTSUP) => 0,
        length => length?,
    };
    let mut all = BTreeMap::new();
    for name in names[..length]
        .split(|&byte| byte == 0)
        .filter(|name| !name.is_empty())
    {
        let mut value = vec![0; MAX_ATTRIBUTE];
        let length = fs::fgetxattr(file, name, &mut value[..])?;
        value.truncate(length);
        all.insert(name.to_vec(), value);
    }
    Ok(all)
}

/// Replaces the file's content in place. The part beyond the old end is written first: if the disk
/// is full, the old content is then still whole.
fn overwrite(file: &File, content: &[u8]) -> io::Result<()> {
    let old_length = file.metadata()?.len();
    let (over, beyond) = content.split_at(content.len().min(old_length as usize));
    if let Err(error) = file.write_all_at(beyond, old_length) {
        file.set_len(old_length)?;
        return Err(error);
    }
    file.write_all_at(over, 0)?;
    file.set_len(content.len() as u64)
}
