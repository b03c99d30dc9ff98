//! The calls that have no safe wrapper in our dependencies. All of this crate's `unsafe` is here.
//!
//! A function is safe only if it has no precondition, or checks it itself.
#![expect(unsafe_code)]

use std::ffi::CString;
use std::io;
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::Command;

use broker_disk::paths::children;
use nix::errno::Errno;
use nix::unistd::{ForkResult, Pid, setgid, setuid};

/// Closes every descriptor beyond the standard three, so that nothing which our parent left open
/// reaches a confined process or a server.
///
/// # Safety
///
/// No object may own such a descriptor. That holds until the program opens its first file.
pub unsafe fn close_inherited() {
    for entry in children(Path::new("/dev/fd")) {
        let number = entry
            .file_name()
            .and_then(|name| name.to_str()?.parse().ok());
        if let Some(descriptor @ 3..) = number {
            // SAFETY: the caller has promised that nothing owns it.
            unsafe { libc::close(descriptor) };
        }
    }
}

/// Runs `child` in a copy of this process, which then exits: with status 0 if `child` returned true.
///
/// Fails if this process has a second thread. That thread could hold a lock, such as the
/// allocator's, which nothing in the copy would ever release.
pub fn fork(child: impl FnOnce() -> bool) -> io::Result<Pid> {
    if thread_count() != 1 {
        return Err(io::Error::other("only a process with one thread may fork"));
    }
    // SAFETY: this is the only thread, so the copy is whole and may run any code.
    match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => {
            // A panic must not unwind into the parent's code, which would then run twice.
            let succeeded = catch_unwind(AssertUnwindSafe(child)).unwrap_or(false);
            // SAFETY: it ends the copy, and touches no memory.
            unsafe { libc::_exit(i32::from(!succeeded)) }
        }
    }
}

/// 0 if it can't be told.
#[cfg(target_os = "linux")]
fn thread_count() -> usize {
    children(Path::new("/proc/self/task")).len()
}

/// 0 if it can't be told.
#[cfg(target_os = "macos")]
fn thread_count() -> usize {
    // SAFETY: the structure is all integers, for which zero is valid.
    let mut task: libc::proc_taskinfo = unsafe { std::mem::zeroed() };
    let (me, size) = (Pid::this().as_raw(), size_of_val(&task) as i32);
    // SAFETY: the call writes at most `size` bytes to `task`.
    unsafe { libc::proc_pidinfo(me, libc::PROC_PIDTASKINFO, 0, (&raw mut task).cast(), size) };
    task.pti_threadnum as usize
}

/// Makes `command` run with these ids and supplementary groups. Only root can start it then.
pub fn run_as(command: &mut Command, uid: u32, gid: u32, groups: Vec<u32>) {
    let change_ids = move || {
        set_groups(&groups)?;
        setgid(gid.into())?;
        Ok(setuid(uid.into())?)
    };
    // SAFETY: the closure makes three system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(change_ids) };
}

/// `gid`, and every group that lists `user` as a member.
pub fn group_list(user: &str, gid: u32) -> io::Result<Vec<u32>> {
    /// Linux's limit on a process's groups, which is far above macOS's.
    const MAX_GROUPS: usize = 65_536;
    let user = CString::new(user)?;
    let mut groups = vec![0u32; MAX_GROUPS];
    let mut count = MAX_GROUPS as i32;
    // SAFETY: `user` is a C string, and `groups` has room for `count` ids of 32 bits.
    Errno::result(unsafe {
        libc::getgrouplist(
            user.as_ptr(),
            gid as _,
            groups.as_mut_ptr().cast(),
            &mut count,
        )
    })?;
    groups.truncate(count as usize);
    Ok(groups)
}

/// Gives this process `gid` and the groups that list `user`, as its supplementary groups.
pub fn init_groups(user: &str, gid: u32) -> io::Result<()> {
    let user = CString::new(user)?;
    // SAFETY: `user` is a C string that outlives the call.
    Errno::result(unsafe { libc::initgroups(user.as_ptr(), gid as _) })?;
    Ok(())
}

pub(crate) fn set_groups(groups: &[u32]) -> io::Result<()> {
    // SAFETY: the call reads as many ids as the slice has.
    Errno::result(unsafe { libc::setgroups(groups.len() as _, groups.as_ptr()) })?;
    Ok(())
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

/// Installs a seccomp filter, and returns the descriptor on which its notifications arrive.
#[cfg(target_os = "linux")]
pub(crate) fn install_with_listener(
    program: &[seccompiler::sock_filter],
) -> io::Result<std::os::fd::OwnedFd> {
    use std::os::fd::FromRawFd;
    // Without the second flag, a signal could interrupt a call that the supervisor has already made,
    // and its restart would make it twice.
    const FLAGS: libc::c_ulong =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    let filter = libc::sock_fprog {
        len: program.len().try_into().map_err(io::Error::other)?,
        filter: program.as_ptr().cast_mut().cast(),
    };
    // SAFETY: seccompiler's instructions have the kernel's layout, and the kernel only reads them.
    let listener = Errno::result(unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            FLAGS,
            &raw const filter,
        )
    })?;
    // SAFETY: the call has just made this descriptor, so nothing else owns it.
    Ok(unsafe { FromRawFd::from_raw_fd(listener as i32) })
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

/// Reads the arguments and environment of a process, as `ps` does, only to learn whether that is allowed.
#[cfg(target_os = "macos")]
pub fn read_arguments(pid: i32) -> io::Result<()> {
    let mut name = [libc::CTL_KERN, libc::KERN_PROCARGS2, pid];
    let mut buffer = vec![0u8; 256 << 10];
    let mut size = buffer.len();
    // SAFETY: `name` has three numbers, and the call writes at most `size` bytes to `buffer`.
    Errno::result(unsafe {
        libc::sysctl(
            name.as_mut_ptr(),
            3,
            buffer.as_mut_ptr().cast(),
            &mut size,
            std::ptr::null_mut(),
            0,
        )
    })?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    #[test]
    fn a_process_with_a_second_thread_does_not_fork() {
        let (keep_waiting, until_dropped) = mpsc::channel::<()>();
        let second = std::thread::spawn(move || until_dropped.recv());
        assert!(
            super::fork(|| true)
                .unwrap_err()
                .to_string()
                .contains("one thread")
        );
        drop(keep_waiting);
        second.join().unwrap().unwrap_err();
    }
}
