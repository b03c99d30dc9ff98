//! The part of the file system that one call may use.

use std::path::Path;

use broker_sandbox::{Area, Grant};

/// What a tool wants to do with a path.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    /// As `Read`, but a link at the end of the path is not followed.
    Inspect,
    Write,
}

/// The areas that are open to one kind of access.
pub struct Bounds {
    pub(super) areas: Vec<Area>,
    pub(super) access: Access,
}

impl Bounds {
    /// Whether `path` is in none of the areas.
    pub fn hides(&self, path: &Path) -> bool {
        !self.areas.iter().any(|area| area.covers(path))
    }

    /// Whether `folder` or anything below it may be hidden. Whoever can write to such a folder can
    /// replace what is hidden in it.
    pub fn hides_something_below(&self, folder: &Path) -> bool {
        let covers_all = |area: &Area| area.covers(folder) && !area.is_split_at(folder);
        !self.areas.iter().any(covers_all)
    }

    /// The same bounds, for the sandbox to enforce.
    pub(super) fn to_grant(&self) -> Grant {
        let mut grant = Grant::default();
        match self.access {
            Access::Write => grant.write = self.areas.clone(),
            Access::Read | Access::Inspect => grant.read = self.areas.clone(),
        }
        grant
    }
}
