//! The calls that have no safe wrapper. All of this crate's `unsafe` is here.
#![expect(unsafe_code)]

use std::ffi::CString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::errno::Errno;

/// Closes what our parent left open beyond the standard three. Call it first in `main`.
pub fn close_inherited() {
    let open = crate::route::children(Path::new("/dev/fd"));
    let numbers = open
        .iter()
        .filter_map(|path| path.file_name()?.to_str()?.parse::<i32>().ok());
    for descriptor in numbers.filter(|&descriptor| descriptor > 2) {
        // SAFETY: the program has opened nothing yet, so no object owns this descriptor.
        unsafe { libc::close(descriptor) };
    }
}

/// Runs `step` in the child, between fork and exec. The calling process must have one thread.
pub fn before_exec(
    command: &mut Command,
    step: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
) {
    // SAFETY: with one thread no lock is held across the fork, so `step` may even allocate.
    unsafe { command.pre_exec(step) };
}

/// Whether whoever started us, such as `nohup`, had us ignore `signal`.
pub fn is_ignored(signal: nix::sys::signal::Signal) -> bool {
    let mut action = std::mem::MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: without a new action the call only fills in `action`, for which zeroes are valid too.
    unsafe {
        libc::sigaction(signal as i32, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

pub(crate) fn only_group(gid: u32) -> io::Result<()> {
    // SAFETY: the list is one group, which outlives the call.
    Errno::result(unsafe { libc::setgroups(1, &gid) })?;
    Ok(())
}

pub fn init_groups(user: &str, gid: u32) -> io::Result<()> {
    let user = CString::new(user)?;
    // SAFETY: `user` is a C string that outlives the call.
    Errno::result(unsafe { libc::initgroups(user.as_ptr(), gid as _) })?;
    Ok(())
}

/// Tries `step` in a copy of this process, which must have one thread.
#[cfg(target_os = "linux")]
pub(crate) fn succeeds_in_a_fork(step: impl FnOnce() -> io::Result<()>) -> bool {
    use nix::sys::wait::{WaitStatus, waitpid};
    use nix::unistd::{ForkResult, fork};
    // SAFETY: with one thread no lock is held across the fork.
    match unsafe { fork() } {
        // SAFETY: it ends the copy without running our exit handlers.
        Ok(ForkResult::Child) => unsafe { libc::_exit(step().is_err().into()) },
        Ok(ForkResult::Parent { child }) => {
            waitpid(child, None) == Ok(WaitStatus::Exited(child, 0))
        }
        Err(_) => false,
    }
}

/// The kernel's Landlock ABI, or 0 if it has none.
#[cfg(target_os = "linux")]
pub(crate) fn landlock_abi() -> i32 {
    const VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call reads no memory and makes no descriptor.
    let abi = unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            std::ptr::null::<u8>(),
            0usize,
            VERSION,
        )
    };
    abi.max(0) as i32
}

#[cfg(target_os = "macos")]
pub(crate) fn seatbelt(profile: &str) -> io::Result<()> {
    use std::ffi::{CStr, c_char, c_int};
    unsafe extern "C" {
        fn sandbox_init(profile: *const c_char, flags: u64, error: *mut *mut c_char) -> c_int;
    }
    let (profile, mut error) = (CString::new(profile)?, std::ptr::null_mut());
    // SAFETY: `profile` is a C string, and `error` is a place for one.
    match unsafe { sandbox_init(profile.as_ptr(), 0, &mut error) } {
        0 => Ok(()),
        _ if error.is_null() => Err(io::Error::other("Seatbelt refused the profile")),
        // SAFETY: on failure `error` points to a C string, which we never free.
        _ => Err(io::Error::other(
            unsafe { CStr::from_ptr(error) }.to_string_lossy(),
        )),
    }
}

#[cfg(target_os = "macos")]
pub(crate) fn deny_attach() -> io::Result<()> {
    // SAFETY: this request takes no address.
    Errno::result(unsafe { libc::ptrace(libc::PT_DENY_ATTACH, 0, std::ptr::null_mut(), 0) })?;
    Ok(())
}
