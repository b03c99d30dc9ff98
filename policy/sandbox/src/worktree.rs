//! Finding the repository of a git checkout whose `.git` is a file.

use std::path::{Path, PathBuf};

use broker_disk::{files, paths};

/// Where a linked worktree or a submodule keeps its objects, configuration and hooks.
///
/// The `.git` file may have come with a download, and could name anyone's repository. So it counts
/// only if that repository names `checkout` in turn.
pub fn linked_repository(checkout: &Path) -> Option<PathBuf> {
    let pointer = paths::real(&checkout.join(".git"));
    let folder = paths::real(&checkout.join(read(&pointer)?.strip_prefix("gitdir: ")?));
    let leads_to = |path: &str| paths::real(&folder.join(path));
    if let Some(common) = read(&folder.join("commondir")) {
        let repository = leads_to(&common);
        let is_mutual = leads_to(&read(&folder.join("gitdir"))?) == pointer;
        let is_its_worktree = folder.parent()? == repository.join("worktrees");
        return (is_mutual && is_its_worktree).then_some(repository);
    }
    let configuration = read(&folder.join("config"))?;
    let worktree = configuration
        .lines()
        .find_map(|line| line.trim().strip_prefix("worktree = "))?;
    let is_mutual = leads_to(worktree) == paths::real(checkout);
    is_mutual.then_some(folder)
}

fn read(file: &Path) -> Option<String> {
    // Opening a FIFO would wait for a writer.
    if !file.is_file() {
        return None;
    }
    Some(files::read_text(file).ok()?.trim_end().to_owned())
}
