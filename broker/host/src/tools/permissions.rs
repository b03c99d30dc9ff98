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

use super::accounts::{self, Names};
use super::mode;
use crate::call::Call;
use crate::output::Output;
use crate::reach::{Access, Target};
use crate::tool::{Effect, Tool, tool};
use crate::walk::{Entry, Visitor, walk};

pub const TOOLS: &[Tool] = &[
    tool!(
        "files/chmod",
        chmod,
        Effect::WritesFiles,
        [Privileged],
        "Change permissions. A path with a link in it is refused, and recursion skips links."
    ),
    tool!(
        "files/chown",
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
    mode::apply(&args.mode, 0, false)
        .context("`mode` is octal, like 644, or symbolic, like u+x,go-w")?;
    let set = |entry: &Entry| {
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
    let (uid, gid) = (uid.map(Uid::from_raw), gid.map(Gid::from_raw));
    let set = |entry: &Entry| {
        chownat(
            entry.parent,
            entry.name,
            uid,
            gid,
            AtFlags::SYMLINK_NOFOLLOW,
        )
    };
    change(call, &args.path, args.recursive, set, |stat| {
        let mut names = Names::default();
        format!("{}:{}", names.user(stat.st_uid), names.group(stat.st_gid))
    })
}

struct Change<F> {
    set: F,
    recursive: bool,
    count: Mutex<usize>,
}

impl<F: Fn(&Entry) -> rustix::io::Result<()> + Sync> Visitor for Change<F> {
    type Tally = usize;

    fn visit(&self, entry: &Entry, count: &mut usize) -> rustix::io::Result<bool> {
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

fn change(
    call: &Call,
    path: &str,
    recursive: bool,
    set: impl Fn(&Entry) -> rustix::io::Result<()> + Sync,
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
    let (new, count) = (
        show(&target.stat()?),
        change.count.into_inner().expect("adding doesn't panic"),
    );
    let text = format!("{path}: {old} -> {new}")
        + &if recursive {
            format!(" ({count} entries)")
        } else {
            String::new()
        };
    Ok(Output::new(
        text,
        json!({"path": path, "old": old, "new": new, "entries": count}),
    )
    .note(left_out))
}

fn changeable(call: &Call, path: &str) -> Result<Target> {
    let target = call.host.reach.target(path, Access::Write)?;
    ensure!(
        ResolvedPath::of(path.as_ref()).links.is_empty(),
        "{path} has a symbolic link in it: name the real path, {target}"
    );
    ensure!(
        !target.bounds().shelters(target.path()),
        "{path} holds the home folder's dot-entries or broker's own files, so its mode and owner stay as they are"
    );
    Ok(target)
}
