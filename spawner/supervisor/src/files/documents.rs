//! What a server may keep in another rule's project: files that no runtime loads code from.
//!
//! This lists what is allowed and not what is code, because nearly any file of settings can make a
//! runtime load more.

use std::path::Path;

use broker_sandbox::Area;
use broker_sandbox::protected::names::{below, is_among, is_within};

/// Editors write a `.tmp` file, and rename it to the document.
#[rustfmt::skip]
const ENDINGS: &[&str] = &[
    "md", "markdown", "rst", "adoc", "org", "txt", "log", "csv", "tsv", "pdf", "docx", "xlsx", "pptx",
    "odt", "ods", "png", "jpg", "jpeg", "gif", "webp", "tmp",
];
/// Python's tools take packages and entry points from text files with these in their paths.
const PACKAGE_LISTS: [&str; 6] = [
    "requirements",
    "constraints",
    "overrides",
    "cmakelists",
    ".egg-info",
    ".dist-info",
];
const PACKAGE_FOLDERS: [&str; 3] = ["node_modules", "site-packages", "__pycache__"];

pub fn is_document(area: &Area, path: &Path) -> bool {
    let ending = path.extension().unwrap_or_default();
    is_among(ending, ENDINGS) && is_open_place(area, path)
}

/// Whether `path` is left out of `area` only for lying in a project, among that one's own files.
pub fn is_open_place(area: &Area, path: &Path) -> bool {
    let mut holes = area.except.iter().filter(|hole| is_within(path, hole));
    let Some(project) = holes.next().filter(|hole| area.projects.contains(hole)) else {
        return false;
    };
    let is_plain = |name: &std::ffi::OsStr| {
        let text = name.to_string_lossy().to_uppercase().to_lowercase();
        !text.starts_with('.')
            && !is_among(name, &PACKAGE_FOLDERS)
            && !PACKAGE_LISTS.iter().any(|list| text.contains(list))
    };
    let rest = below(path, project).unwrap_or(Path::new(""));
    holes.next().is_none() && rest != Path::new("") && rest.iter().all(is_plain)
}
