//! Making a server's private home folder.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::Path;

use broker_disk::files;
use broker_sandbox::Account;
use nix::unistd::geteuid;

/// Makes `home` exist and belong to `account`. The folders above it stay ours, so that no server
/// can swap its home for a link.
pub fn prepare(home: &Path, account: &Account) -> io::Result<()> {
    if !geteuid().is_root() {
        return files::private_dir(home);
    }
    fs::create_dir_all(home.parent().unwrap_or(home))?;
    // The two folders above a home are broker's own. The account may pass through them, which
    // doesn't let it list them.
    for folder in home.ancestors().skip(1).take(2) {
        if !account.can_reach(home) {
            let mode = fs::metadata(folder)?.mode() | 0o011;
            let _ = fs::set_permissions(folder, Permissions::from_mode(mode));
        }
    }
    // After a change of --user the home holds files that the new account can't use. It is put
    // aside under its owner's uid, and comes back when that account is used again.
    let set_aside = |uid: u32| home.with_added_extension(uid.to_string());
    if let Ok(owner) = fs::metadata(home).map(|metadata| metadata.uid())
        && owner != account.uid
        && owner != 0
    {
        fs::rename(home, set_aside(owner))?;
        let _ = fs::rename(set_aside(account.uid), home);
    }
    files::private_dir(home)?;
    lchown(home, Some(account.uid), Some(account.gid))
}
