//! Changing modes and owners.

use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use broker_disk::paths::ResolvedPath;
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat};
use rustix::fs::{AtFlags, FileType, Gid, Stat, Uid, chownat};
use rustix::io::Errno;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::access::{Access, Target};
use crate::call::Call;
use crate::output::Output;
use crate::system::accounts::{self, NameCache};
use crate::system::mode;
use crate::tool::{Effect, Tool, tool};
use crate::walk::{DirEntry, Visitor, walk};

pub const TOOLS: &[Tool] = &[
    tool!(
        "files_chmod",
        chmod,
        Effect::WritesFiles,
        [Privileged],
        "Change permissions. A path with a link in it is refused, and recursion skips links."
    ),
    tool!(
        "files_chown",
        chown,
        Effect::WritesFiles,
        [Privileged],
        "Change the owner or group, as far as this account may. A path with a link in it is refused, and recursion skips links."
    ),
];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Chmod {
    /// An absolute path
    path: String,
    /// Octal, like 644, or symbolic, like u+x,go-w
    mode: String,
    /// Also change everything below a folder
    #[serde(default)]
    recursive: bool,
}

fn chmod(call: &Call, args: Chmod) -> Result<Output> {
    // Tried on a dummy first, so that a bad `mode` is an error of its own and changes nothing.
    mode::apply(&args.mode, 0, false)
        .context("`mode` is octal, like 644, or symbolic, like u+x,go-w")?;
    let set = |entry: &DirEntry| {
        let new = mode::apply(
            &args.mode,
            mode::of(&entry.stat()?),
            entry.kind == FileType::Directory,
        );
        let new = Mode::from_bits_truncate(new.ok_or(Errno::INVAL)? as _);
        fchmodat(
            entry.parent,
            entry.name,
            new,
            FchmodatFlags::NoFollowSymlink,
        )
        .map_err(|error| Errno::from_raw_os_error(error as i32))
    };
    change(call, &args.path, args.recursive, set, |stat| {
        format!("{:04o}", mode::of(stat))
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Chown {
    /// An absolute path
    path: String,
    /// USER, USER:GROUP, :GROUP, or USER: for that user's own group. Names or ids
    owner: String,
    /// Also change everything below a folder
    #[serde(default)]
    recursive: bool,
}

fn chown(call: &Call, args: Chown) -> Result<Output> {
    let (uid, gid) = match args.owner.split_once(':') {
        None => (Some(accounts::uid(&args.owner)?), None),
        Some(("", group)) => (None, Some(accounts::gid(group)?)),
        Some((user, "")) => (
            Some(accounts::uid(user)?),
            Some(accounts::login_group(user)?),
        ),
        Some((user, group)) => (Some(accounts::uid(user)?), Some(accounts::gid(group)?)),
    };
    let uid = uid.map(Uid::from_raw);
    let gid = gid.map(Gid::from_raw);
    let set = |entry: &DirEntry| {
        chownat(
            entry.parent,
            entry.name,
            uid,
            gid,
            AtFlags::SYMLINK_NOFOLLOW,
        )
    };
    change(call, &args.path, args.recursive, set, |stat| {
        let mut names = NameCache::default();
        format!("{}:{}", names.user(stat.st_uid), names.group(stat.st_gid))
    })
}

/// Applies `set` to each entry that is not a link, and counts them.
struct Change<F> {
    set: F,
    recursive: bool,
    count: Mutex<usize>,
}

impl<F: Fn(&DirEntry) -> rustix::io::Result<()> + Sync> Visitor for Change<F> {
    type Tally = usize;

    fn visit(&self, entry: &DirEntry, count: &mut usize) -> rustix::io::Result<bool> {
        if entry.kind != FileType::Symlink {
            (self.set)(entry)?;
            *count += 1;
        }
        Ok(self.recursive)
    }

    fn gather(&self, _: &Path, _: usize, count: usize) {
        *self.count.lock().expect("adding doesn't panic") += count;
    }
}

/// Applies `set` at `path`, and reports what `show` gives for it before and after.
fn change(
    call: &Call,
    path: &str,
    recursive: bool,
    set: impl Fn(&DirEntry) -> rustix::io::Result<()> + Sync,
    show: impl Fn(&Stat) -> String,
) -> Result<Output> {
    let target = changeable(call, path)?;
    let old = show(&target.stat()?);
    let change = Change {
        set,
        recursive,
        count: Mutex::new(0),
    };
    let left_out = walk(call, &target, &change)?;
    let new = show(&target.stat()?);
    let count = change.count.into_inner().expect("adding doesn't panic");
    let mut text = format!("{path}: {old} -> {new}");
    if recursive {
        text += &format!(" ({count} entries)");
    }
    Ok(Output::new(
        text,
        json!({"path": path, "old": old, "new": new, "entries": count}),
    )
    .note(left_out))
}

/// The target at `path`, if its mode and owner may be changed.
fn changeable(call: &Call, path: &str) -> Result<Target> {
    let target = call.target(path, Access::Write)?;
    ensure!(
        ResolvedPath::of(path.as_ref()).links.is_empty(),
        "{path} has a symbolic link in it: name the real path, {target}"
    );
    ensure!(
        !target.bounds().hides_something_below(target.path()),
        "{path} holds the home folder's dot-entries or broker's own files, so its mode and owner stay as they are"
    );
    Ok(target)
}
