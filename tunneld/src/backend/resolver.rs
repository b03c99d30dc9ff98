//! Noticing that we can't resolve names any more.
//!
//! The sandbox lets us read the resolver's files, such as `/etc/resolv.conf`. That right is tied to the
//! files as they were when we confined ourselves. A change of network often replaces one, and the right
//! doesn't pass to the new file, so we then make way for a new tunneld.

use std::os::unix::fs::MetadataExt;

use broker_sandbox::RESOLVER_FILES;

/// The device and inode of each of those files that exists.
#[derive(PartialEq)]
pub struct ResolverFiles([Option<(u64, u64)>; RESOLVER_FILES.len()]);

impl ResolverFiles {
    pub fn current() -> Self {
        Self(RESOLVER_FILES.map(|path| {
            let metadata = std::fs::metadata(path).ok()?;
            Some((metadata.dev(), metadata.ino()))
        }))
    }

    pub fn are_unchanged(&self) -> bool {
        *self == Self::current()
    }
}
