//! What the grant allows at a path. Every path here is absolute and free of links.

use std::path::{Path, PathBuf};

use broker_sandbox::protected::names::{below, is_protected, is_same, is_within};
use broker_sandbox::protected::repositories;
use broker_sandbox::{Area, Grant, is_hidden_in_home, protected};
use rustix::fs::{FileType, Stat};

use super::drafts::Drafts;
use super::projects::{self, Projects};
use super::resolve::kind_of;
use super::{counterpart, documents};

#[derive(Debug, PartialEq)]
pub enum Refusal {
    /// No write grant covers it.
    Outside,
    /// It is, lies in or holds this protected entry.
    Protected(PathBuf),
    /// It would be a way round a hole, so there is no grant to suggest.
    Never,
}

pub struct Access {
    /// The folders that the server's own Landlock layer lets it read whole.
    direct: Vec<PathBuf>,
    readable: Vec<Area>,
    /// The deepest root first, since the grant that names a path most exactly decides about it.
    writable: Vec<Area>,
    home: Option<PathBuf>,
    owners_home: Option<PathBuf>,
    projects: Projects,
    drafts: Drafts,
}

impl Access {
    pub fn new(grant: &Grant) -> Self {
        // A granted file is never direct. Landlock ties a right to the inode, so the server's layer
        // has none on a new file that takes the same name.
        let whole_folders = grant
            .read
            .iter()
            .filter(|area| !area.is_split_at(&area.root) && area.root.is_dir());
        let mut writable = grant.write.clone();
        writable.sort_by(|one, other| other.root.cmp(&one.root));
        Self {
            direct: whole_folders
                .map(|area| area.root.clone())
                .chain(grant.home.clone())
                .collect(),
            readable: [&grant.read[..], &grant.write].concat(),
            writable,
            home: grant.home.clone(),
            owners_home: grant.owners_home.clone(),
            projects: Projects::new(grant.owners_home.clone().unwrap_or_default()),
            drafts: Drafts::default(),
        }
    }

    /// Whether the server can open `path` for reading without our help.
    pub fn is_direct(&self, path: &Path) -> bool {
        self.direct.iter().any(|folder| path.starts_with(folder))
    }

    pub fn may_read(&self, path: &Path, file: &Stat) -> bool {
        let allows = |area: &Area| covers(area, path) && !is_alias(area, path, file);
        self.readable.iter().any(allows) || self.plain_file_area(path, Some(file)).is_some()
    }

    /// Whether one of the entries of `folder` is granted.
    pub fn holds_granted_path(&self, folder: &Path) -> bool {
        let mut areas = self.readable.iter();
        areas.any(|area| area.root.parent() == Some(folder))
    }

    /// Whether the server may make a file or folder at `path`, or write to the `file` that is there.
    pub fn may_write(&mut self, path: &Path, file: Option<&Stat>) -> Result<(), Refusal> {
        let plain_file_area = self.plain_file_area(path, file);
        let may_be_new_draft = plain_file_area.is_some() && file.is_none();
        let area = match plain_file_area {
            Some(area) => area,
            None => area_of(&self.writable, path)?,
        };
        if file.is_some_and(|file| is_alias(area, path, file)) {
            return Err(Refusal::Never);
        }
        self.check_names(area.root.clone(), path)?;
        if may_be_new_draft {
            self.drafts.note_new(path);
        }
        Ok(())
    }

    /// Whether the server may make a folder at `path`, though it may not make a file there: on the
    /// way to a granted path that doesn't exist yet, or for documents in another rule's project.
    pub fn may_make_only_folder(&mut self, path: &Path) -> bool {
        let is_on_the_way = |area: &Area| area.root != path && area.root.starts_with(path);
        if self.writable.iter().any(is_on_the_way) {
            return true;
        }
        // A folder with a name such as `util.py` would keep the project from having that file.
        let is_open =
            |area: &&Area| path.extension().is_none() && documents::is_open_place(area, path);
        match self.writable.iter().find(is_open) {
            Some(area) => self.check_names(area.root.clone(), path).is_ok(),
            None => false,
        }
    }

    /// The area that reaches `path` only as a regular file: a document in another rule's project,
    /// or a granted file's draft. A `file` with more than one hard link doesn't count, since it could
    /// also be one that the grant leaves out.
    fn plain_file_area(&self, path: &Path, file: Option<&Stat>) -> Option<&Area> {
        let is_plain = |file: &Stat| kind_of(file) == FileType::RegularFile && file.st_nlink == 1;
        let mut areas = self.writable.iter();
        let area = areas.find(|area| {
            documents::is_document(area, path) || self.drafts.covers(&area.root, path)
        })?;
        (file.is_none_or(is_plain) && area_of(&self.writable, path).is_err()).then_some(area)
    }

    /// What to grant, if the server has looked in its private home for a file that its owner has.
    pub fn counterpart(&self, missing: &Path) -> Option<PathBuf> {
        let wanted =
            counterpart::in_owners_home(missing, self.home.as_ref()?, self.owners_home.as_ref()?)?;
        let is_granted = self.readable.iter().any(|area| covers(area, &wanted));
        (!is_granted).then_some(wanted)
    }

    /// Refuses a `path` that is protected in the write grant of `root`.
    fn check_names(&mut self, root: PathBuf, path: &Path) -> Result<(), Refusal> {
        if self.home.as_ref() == Some(&root) {
            return Ok(());
        }
        // git writes a file's new content to its `.lock` first, so the two are granted together.
        let locked = match path.extension() {
            Some(ending) if ending == "lock" => path.with_extension(""),
            _ => path.to_owned(),
        };
        let is_named = |file: &Path| self.writable.iter().any(|area| area.root == file);
        // The root is the owner's own choice, so only the names below it are looked at.
        let mut folder = root.clone();
        let mut is_in_git = false;
        for name in below(path, &root).into_iter().flatten() {
            let entry = folder.join(name);
            is_in_git |= is_same(name, protected::GIT);
            if is_protected(name)
                || (is_same(name, protected::GIT) && entry == path)
                || (entry == path && repositories::would_make_repository(&folder, name))
            {
                return Err(Refusal::Protected(entry));
            }
            if repositories::is_git_setting(&folder, name) && !(entry == path && is_named(&locked))
            {
                return Err(Refusal::Protected(if entry == path {
                    locked
                } else {
                    entry
                }));
            }
            // The folder that holds `.git` is the last one that can be a project.
            if !is_in_git || is_same(name, protected::GIT) {
                let linked = self.projects.linked_from(&folder, folder == root);
                let applies =
                    |target: &&PathBuf| is_within(path, target) && !is_within(&root, target);
                if let Some(target) = linked.iter().find(applies) {
                    return Err(Refusal::Protected(target.clone()));
                }
            }
            folder = entry;
        }
        Ok(())
    }

    /// For modes, owners and attributes. With those of a folder above a hole, a server could open
    /// what is in the hole to other accounts, or close it to broker.
    pub fn may_change_permissions(&mut self, path: &Path, file: &Stat) -> Result<(), Refusal> {
        self.may_write(path, Some(file))?;
        if self.plain_file_area(path, Some(file)).is_some() {
            return Ok(());
        }
        match has_hole_below(area_of(&self.writable, path)?, path) {
            true => Err(Refusal::Never),
            false => Ok(()),
        }
    }

    /// Whether `folder` may be made one that its owner can't list or enter. We could then no longer see
    /// the protected entries in it, or follow their links through it, as if it had been moved away.
    pub fn may_close_folder(&mut self, folder: &Path) -> Result<(), Refusal> {
        self.may_replace(folder, None)?;
        self.may_move_contents(folder, folder)
    }

    /// Whether something of this `kind` may be moved or linked to `path`, in place of what is there.
    pub fn may_put(
        &mut self,
        path: &Path,
        kind: FileType,
        old: Option<&Stat>,
    ) -> Result<(), Refusal> {
        if kind == FileType::RegularFile && self.plain_file_area(path, old).is_some() {
            return self.may_write(path, old);
        }
        self.may_replace(path, old)?;
        if kind != FileType::Symlink {
            return Ok(());
        }
        // At the next start a link at a root would be granted in its place. And the planner trusts
        // the links in a folder that has a hole below it: see `WriteGrants::can_redirect`.
        let is_root = self
            .readable
            .iter()
            .any(|area| below(path, &area.root) == Some("".as_ref()));
        match is_root || is_beside_hole(area_of(&self.writable, path)?, path) {
            true => Err(Refusal::Never),
            false => Ok(()),
        }
    }

    /// Whether `file` may be taken away from `path`.
    pub fn may_remove(&mut self, path: &Path, file: &Stat) -> Result<(), Refusal> {
        if self.plain_file_area(path, Some(file)).is_some() {
            return self.may_write(path, Some(file));
        }
        self.may_replace(path, Some(file))?;
        match !self.is_in_home(path) && repositories::is_mark_of_repository(path) {
            true => Err(Refusal::Protected(path.into())),
            false => Ok(()),
        }
    }

    /// Whether all that is in the folder `from` may end up under `to`.
    pub fn may_move_contents(&self, from: &Path, to: &Path) -> Result<(), Refusal> {
        if self.is_in_home(from) && self.is_in_home(to) {
            return Ok(());
        }
        match projects::find_protected(from) {
            Ok(None) => Ok(()),
            // A grant of that one entry would not make the move possible.
            Ok(Some(_)) | Err(_) => Err(Refusal::Never),
        }
    }

    /// What stands at `path` decides what the paths through it mean, so no hole or protected file
    /// may lie below it.
    fn may_replace(&mut self, path: &Path, old: Option<&Stat>) -> Result<(), Refusal> {
        // A hard link beside a hole may be removed or replaced, since that neither reads nor changes
        // the file. So `old` is checked only if it is a symbolic link.
        self.may_write(path, old.filter(|file| kind_of(file) == FileType::Symlink))?;
        let area = area_of(&self.writable, path)?;
        if has_hole_below(area, path) {
            return Err(Refusal::Never);
        }
        if self.is_in_home(path) {
            return Ok(());
        }
        let above = path.ancestors().skip(1);
        for folder in above.take_while(|folder| folder.starts_with(&area.root)) {
            let linked = self.projects.linked_from(folder, folder == area.root);
            if linked
                .iter()
                .any(|target| target != path && is_within(target, path))
            {
                return Err(Refusal::Never);
            }
        }
        Ok(())
    }

    pub fn is_in_home(&self, path: &Path) -> bool {
        self.home
            .as_ref()
            .is_some_and(|home| path.starts_with(home))
    }
}

fn area_of<'a>(areas: &'a [Area], path: &Path) -> Result<&'a Area, Refusal> {
    areas
        .iter()
        .find(|area| covers(area, path))
        .ok_or(Refusal::Outside)
}

/// As [`Area::covers`], but a hole can't be evaded by spelling it in another letter case.
fn covers(area: &Area, path: &Path) -> bool {
    let is_hidden =
        |home: &PathBuf| below(path, home).is_some_and(|rest| is_hidden_in_home("".as_ref(), rest));
    path.starts_with(&area.root)
        && !area.except.iter().any(|hole| is_within(path, hole))
        && !area.homes.iter().any(is_hidden)
}

fn has_hole_below(area: &Area, folder: &Path) -> bool {
    let mut holes = area.except.iter().chain(&area.homes);
    holes.any(|hole| is_within(hole, folder))
}

fn is_beside_hole(area: &Area, path: &Path) -> bool {
    path != area.root
        && path
            .parent()
            .is_some_and(|folder| has_hole_below(area, folder))
}

/// Whether `file` is a link, hard or symbolic, directly in a folder that has a hole below it. It
/// may well be another name for something in the hole.
fn is_alias(area: &Area, path: &Path, file: &Stat) -> bool {
    let is_link = match kind_of(file) {
        FileType::Symlink => true,
        FileType::Directory => false,
        _ => file.st_nlink > 1,
    };
    is_link && is_beside_hole(area, path)
}
