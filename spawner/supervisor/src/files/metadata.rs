//! Modes, owners, times and extended attributes.
//!
//! Landlock judges none of these calls, so none of them ever goes on in the kernel.

use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{
    self, AtFlags, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid, XattrFlags,
};
use rustix::io::Errno;

use super::Files;
use super::access::Refusal;
use super::resolve::{
    PathArgument, descriptor_link, kind_of, names_a_file, read_link, through_proc,
};
use crate::call::{Call, Outcome, Reply};

/// The kernel's limit on an attribute's value.
const MAX_ATTRIBUTE_BYTES: u64 = 64 << 10;
const ACL_ATTRIBUTE: &[u8] = b"system.posix_acl_access";
/// Its value is a version of 4 bytes, and then entries that begin with a tag of 2 bytes and the rights,
/// in little-endian order. The kernel demands that the owner's entry is the first.
const ACL_OWNERS_RIGHTS: usize = 6;
const LIST_AND_ENTER: u32 = 0o5;

/// The file that a call is about.
pub enum Subject {
    Descriptor(RawFd),
    /// With the call's `AT_` flags.
    Path(PathArgument, i32),
}

/// The change that a call asks for. A `u64` is an address in the server, except for `length`.
pub enum Metadata {
    Mode(i32),
    /// -1 leaves one as it is.
    Owner {
        user: i32,
        group: i32,
    },
    Times {
        address: u64,
        unit: TimeUnit,
    },
    Attribute {
        name: u64,
        value: u64,
        length: u64,
        flags: i32,
    },
    NoAttribute {
        name: u64,
    },
}

/// The finest part of each of the two times.
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
pub enum TimeUnit {
    Seconds,
    Microseconds,
    Nanoseconds,
}

impl Files {
    pub fn change(&mut self, call: &Call, subject: Subject, change: Metadata) -> Outcome {
        let (pinned, paths) = self.pin(call, subject)?;
        let file = fs::fstat(&pinned)?;
        for path in &paths {
            let verdict = match change {
                Metadata::Times { .. } => self.access.may_write(path, Some(&file)),
                _ => self.access.may_change_permissions(path, &file),
            };
            if let Err(refusal) = verdict {
                return Err(self.refuse_change(path, refusal));
            }
        }
        let check_owners_rights = |rights: u32| {
            if kind_of(&file) == FileType::Directory && rights & LIST_AND_ENTER != LIST_AND_ENTER {
                for path in &paths {
                    self.access.may_close_folder(path).or(Err(Errno::PERM))?;
                }
            }
            Ok(())
        };
        Reply::of(apply(call, &pinned, change, check_owners_rights))
    }

    fn refuse_change(&self, path: &Path, refusal: Refusal) -> Errno {
        self.report_refusal(path, refusal);
        Errno::PERM
    }

    /// Opens the file with `O_PATH`, and gives the paths at which it may lie.
    fn pin(&self, call: &Call, subject: Subject) -> Result<(OwnedFd, Vec<PathBuf>), Errno> {
        let (argument, flags) = match subject {
            Subject::Descriptor(number @ 0..) => return pin_descriptor(call, number),
            Subject::Descriptor(_) => return Err(Errno::BADF),
            Subject::Path(argument, flags) => (argument, flags),
        };
        let given = call.read_string(argument.address)?;
        if given.is_empty() && flags & libc::AT_EMPTY_PATH != 0 {
            return pin_descriptor(call, argument.folder);
        }
        let follow = flags & libc::AT_SYMLINK_NOFOLLOW == 0;
        let target = self
            .resolver
            .target_of(call, argument.folder, &given, follow)?;
        Ok((target.pinned.ok_or(Errno::NOENT)?, vec![target.path]))
    }
}

fn pin_descriptor(call: &Call, number: RawFd) -> Result<(OwnedFd, Vec<PathBuf>), Errno> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let pinned =
        fs::open(descriptor_link(call, number), flags, Mode::empty()).map_err(|_| Errno::BADF)?;
    // The server's descriptor may be another file's by now, so we ask about our own.
    let path = read_link(&through_proc(&pinned))?;
    if path.is_absolute() && names_a_file(&path) {
        return Ok((pinned, vec![path]));
    }
    // A pipe, a socket, or a file that has no name left: changing it affects nobody else.
    if !path.is_absolute() || fs::fstat(&pinned)?.st_nlink == 0 {
        return Ok((pinned, Vec::new()));
    }
    // The path ends in " (deleted)". Either that is part of the file's name, or the file has lost this
    // name and has another hard link. Both readings must be allowed.
    let text = path.as_os_str().as_bytes();
    let earlier =
        std::ffi::OsStr::from_bytes(text.strip_suffix(b" (deleted)").unwrap_or(text)).into();
    Ok((pinned, vec![path, earlier]))
}

/// `check_owners_rights` is asked first if the change sets what the file's owner may do, as three bits.
fn apply(
    call: &Call,
    file: &OwnedFd,
    change: Metadata,
    check_owners_rights: impl FnOnce(u32) -> Result<(), Errno>,
) -> Result<(), Errno> {
    match change {
        Metadata::Mode(mode) => {
            check_owners_rights(mode as u32 >> 6)?;
            fs::chmod(through_proc(file), Mode::from_raw_mode(mode as u32))
        }
        Metadata::Owner { user, group } => {
            let user = (user != -1).then(|| Uid::from_raw(user as u32));
            let group = (group != -1).then(|| Gid::from_raw(group as u32));
            fs::chownat(file, "", user, group, AtFlags::EMPTY_PATH)
        }
        Metadata::Times { address, unit } => fs::utimensat(
            file,
            "",
            &read_times(call, address, unit)?,
            AtFlags::EMPTY_PATH,
        ),
        Metadata::Attribute {
            name,
            value,
            length,
            flags,
        } => {
            if length > MAX_ATTRIBUTE_BYTES {
                return Err(Errno::TOOBIG);
            }
            let value = call.read(value, length as usize)?;
            let flags = XattrFlags::from_bits_retain(flags as u32);
            let name = call.read_string(name)?;
            if name == ACL_ATTRIBUTE
                && let Some(&rights) = value.get(ACL_OWNERS_RIGHTS)
            {
                check_owners_rights(rights.into())?;
            }
            fs::setxattr(through_proc(file), name, &value, flags)
        }
        Metadata::NoAttribute { name } => {
            fs::removexattr(through_proc(file), call.read_string(name)?)
        }
    }
}

fn read_times(call: &Call, address: u64, unit: TimeUnit) -> Result<Timestamps, Errno> {
    let [accessed, accessed_part, modified, modified_part] = match unit {
        _ if address == 0 => [0, fs::UTIME_NOW as u64, 0, fs::UTIME_NOW as u64],
        TimeUnit::Nanoseconds => call.read_words(address)?,
        TimeUnit::Microseconds => {
            let [accessed, accessed_part, modified, modified_part] = call.read_words(address)?;
            [
                accessed,
                accessed_part.saturating_mul(1000),
                modified,
                modified_part.saturating_mul(1000),
            ]
        }
        TimeUnit::Seconds => {
            let [accessed, modified] = call.read_words(address)?;
            [accessed, 0, modified, 0]
        }
    };
    let time = |seconds: u64, nanoseconds: u64| Timespec {
        tv_sec: seconds as i64,
        tv_nsec: nanoseconds as i64,
    };
    Ok(Timestamps {
        last_access: time(accessed, accessed_part),
        last_modification: time(modified, modified_part),
    })
}
