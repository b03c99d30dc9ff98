//! Where the tools look for system programs.

use std::path::PathBuf;

/// PATH, then the usual folders. A relative entry of PATH could lead anywhere, so it is dropped.
pub fn folders() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path)
        .filter(|folder| folder.is_absolute())
        .chain(["/usr/bin", "/bin", "/usr/sbin", "/sbin"].map(Into::into))
        .collect()
}
