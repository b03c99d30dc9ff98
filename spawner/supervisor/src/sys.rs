//! The calls that have no safe wrapper in our dependencies. All of this crate's `unsafe` is here.
#![expect(unsafe_code)]

use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use libc::{seccomp_notif, seccomp_notif_addfd, seccomp_notif_resp};
use rustix::io::Errno;

fn checked(result: libc::c_int) -> Result<libc::c_int, Errno> {
    match result {
        0.. => Ok(result),
        _ => Err(Errno::from_raw_os_error(nix::errno::Errno::last_raw())),
    }
}

/// Waits for the next call.
pub fn receive(listener: &OwnedFd) -> Result<seccomp_notif, Errno> {
    // SAFETY: the structure is all integers, for which zero is valid. The kernel insists on zeroes.
    let mut call: seccomp_notif = unsafe { std::mem::zeroed() };
    let request = libc::SECCOMP_IOCTL_NOTIF_RECV;
    // SAFETY: the request's number holds the structure's size, and no more than that is written.
    checked(unsafe { libc::ioctl(listener.as_raw_fd(), request, &raw mut call) })?;
    Ok(call)
}

pub fn respond(listener: &OwnedFd, mut response: seccomp_notif_resp) -> Result<(), Errno> {
    let request = libc::SECCOMP_IOCTL_NOTIF_SEND;
    // SAFETY: the request reads this one structure.
    checked(unsafe { libc::ioctl(listener.as_raw_fd(), request, &raw mut response) }).map(drop)
}

/// Gives the caller a copy of `file`, as the result of its call: under `number`, or else under the
/// lowest number that it has free.
pub fn respond_with_descriptor(
    listener: &OwnedFd,
    id: u64,
    file: &OwnedFd,
    number: Option<RawFd>,
    close_on_exec: bool,
) -> Result<(), Errno> {
    let with_number = number.map_or(0, |_| libc::SECCOMP_ADDFD_FLAG_SETFD);
    let addition = seccomp_notif_addfd {
        id,
        flags: (libc::SECCOMP_ADDFD_FLAG_SEND | with_number) as u32,
        srcfd: file.as_raw_fd() as u32,
        newfd: number.unwrap_or(0) as u32,
        newfd_flags: if close_on_exec {
            libc::O_CLOEXEC as u32
        } else {
            0
        },
    };
    let request = libc::SECCOMP_IOCTL_NOTIF_ADDFD;
    // SAFETY: the request reads this one structure, and changes only the caller's descriptors.
    checked(unsafe { libc::ioctl(listener.as_raw_fd(), request, &raw const addition) }).map(drop)
}

/// Whether the call still waits for its answer, which shows that its thread is alive.
pub fn is_waiting(listener: &OwnedFd, id: u64) -> bool {
    let request = libc::SECCOMP_IOCTL_NOTIF_ID_VALID;
    // SAFETY: the request reads this one integer.
    unsafe { libc::ioctl(listener.as_raw_fd(), request, &raw const id) == 0 }
}

/// Has the caller and us take turns on one processor, which saves waking another for each call.
/// Linux before 6.6 refuses this, and is only slower.
pub fn prefer_switching_directly(listener: &OwnedFd) {
    const SYNC_WAKE_UP: libc::c_ulong = 1;
    let request = libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS;
    // SAFETY: the argument is a number, and no memory is touched.
    unsafe { libc::ioctl(listener.as_raw_fd(), request, SYNC_WAKE_UP) };
}

/// `address` is a `sockaddr` of any family, as the server gave it.
pub fn connect(socket: &OwnedFd, address: &[u8]) -> Result<(), Errno> {
    let length = address.len() as libc::socklen_t;
    // SAFETY: the kernel copies `length` bytes, whatever their alignment.
    checked(unsafe { libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), length) }).map(drop)
}

/// As [`connect`].
pub fn bind(socket: &OwnedFd, address: &[u8]) -> Result<(), Errno> {
    let length = address.len() as libc::socklen_t;
    // SAFETY: the kernel copies `length` bytes, whatever their alignment.
    checked(unsafe { libc::bind(socket.as_raw_fd(), address.as_ptr().cast(), length) }).map(drop)
}
