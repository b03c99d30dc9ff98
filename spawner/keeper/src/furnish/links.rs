//! The links by which a granted `~/.kube` is at `~/.kube` for the server.
//!
//! A link grants nothing: the sandbox judges where it leads.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;

use broker_disk::{files, paths};
use broker_policy::LaunchDetails;
use broker_sandbox::home_layout::is_shared_folder;

use super::{
    has_only_folders_above, is_private, names_in, note, own_file, read, remove, write_own,
};

/// The generated file that lists the links which we have made, each name followed by a NUL.
const RECORD: &str = "links";

pub fn update(launch: &LaunchDetails, log: &mut dyn Write) -> io::Result<()> {
    let wanted = &launch.furnishings.links;
    let recorded = read(&own_file(&launch.home, RECORD)).unwrap_or_default();
    let mut linker = Linker {
        launch,
        log,
        record: Vec::new(),
    };
    // Another process of this server may be using the links, so one that is still wanted must never be
    // missing. One that isn't goes first, since it may be in the way of a new one.
    for name in names(&recorded) {
        let is_entry_of_wanted = name.parent().is_some_and(is_shared_folder)
            && wanted.iter().any(|link| name.starts_with(link));
        if !wanted.iter().any(|link| link == name) && !is_entry_of_wanted {
            linker.unlink(name)?;
        }
    }
    for name in wanted {
        linker.link(name)?;
    }
    let current = BTreeSet::from_iter(names(&linker.record));
    let stale = Vec::from_iter(names(&recorded).filter(|name| !current.contains(name)));
    for name in &stale {
        linker.unlink(name)?;
    }
    // A link to a folder was in the way of those to its entries.
    for name in wanted {
        if stale.iter().any(|old| name != old && name.starts_with(old)) && !linker.is_linked(name) {
            linker.link(name)?;
        }
    }
    if linker.record == recorded {
        return Ok(());
    }
    write_own(&launch.home, RECORD, &linker.record)
}

fn names(record: &[u8]) -> impl Iterator<Item = &Path> {
    let names = record.split(|&byte| byte == 0);
    names.map(|name| Path::new(OsStr::from_bytes(name)))
}

struct Linker<'a> {
    launch: &'a LaunchDetails,
    log: &'a mut dyn Write,
    record: Vec<u8>,
}

impl Linker<'_> {
    fn is_linked(&self, name: &Path) -> bool {
        let LaunchDetails { home, account, .. } = self.launch;
        has_only_folders_above(home, name)
            && fs::read_link(home.join(name)).is_ok_and(|target| target == account.home.join(name))
    }

    /// Leaves alone whatever the server has put in the link's place.
    fn unlink(&self, name: &Path) -> io::Result<()> {
        if self.is_linked(name) {
            remove(&self.launch.home, name)?;
        }
        Ok(())
    }

    fn link(&mut self, name: &Path) -> io::Result<()> {
        let LaunchDetails { home, account, .. } = self.launch;
        if is_private(name) || !has_only_folders_above(home, name) {
            return Ok(());
        }
        let link = home.join(name);
        let target = account.home.join(name);
        // The server must stay able to keep its own settings and caches in a shared folder.
        if is_shared_folder(name) {
            return self.link_entries(name);
        }
        // The server may have made the folder before it was granted. An empty one can make way.
        let is_own_folder = link.symlink_metadata().is_ok_and(|found| found.is_dir());
        if is_own_folder && target.is_dir() && fs::remove_dir(&link).is_err() {
            let text = format_args!(
                "the server has a folder of its own, {}, so its new files go there and not to {}. \
                 Move that folder away to change this",
                link.display(),
                target.display()
            );
            note(self.log, text);
            return self.link_entries(name);
        }
        files::private_dir(link.parent().unwrap_or(home))?;
        match symlink(&target, &link) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
        if self.is_linked(name) {
            self.record.extend(name.as_os_str().as_bytes());
            self.record.push(0);
        } else {
            let text = format_args!(
                "the server has stored {} and finds that in place of {}. Remove it to change that",
                link.display(),
                target.display()
            );
            note(self.log, text);
        }
        Ok(())
    }

    fn link_entries(&mut self, folder: &Path) -> io::Result<()> {
        let LaunchDetails { account, grant, .. } = self.launch;
        for name in names_in(&account.home, folder) {
            let target = paths::real(&account.home.join(&name));
            let mut readable = grant.iter().flat_map(|grant| &grant.read);
            // The top of the private home is the working directory, where runtimes look for
            // settings files of many names.
            let is_safe = folder != Path::new("") || target.is_dir();
            if is_safe && readable.any(|area| area.covers(&target)) {
                self.link(&name)?;
            }
        }
        Ok(())
    }
}
