//! The system calls that each of our own confined processes may make, with the reason for each. x86-64 and AArch64.

use libc::*;
use nix::unistd::Pid;

use super::seccomp::Arg::{Is, Masked};
use super::seccomp::{Call, calls};
use crate::Role;

/// The bits of a socket's type that aren't flags.
pub const KIND: i32 = 0xf;

/// Older spellings that only x86-64 has.
#[cfg(target_arch = "x86_64")]
mod old {
    use libc::*;
    pub const OPEN: &[i64] = &[SYS_open];
    pub const WAIT: &[i64] = &[SYS_poll, SYS_epoll_wait];
    pub const LOOK: &[i64] = &[SYS_stat, SYS_lstat, SYS_access, SYS_readlink];
    pub const CHANGE: &[i64] = &[SYS_unlink, SYS_mkdir, SYS_rename];
}
#[cfg(not(target_arch = "x86_64"))]
mod old {
    pub const OPEN: &[i64] = &[];
    pub const WAIT: &[i64] = &[];
    pub const LOOK: &[i64] = &[];
    pub const CHANGE: &[i64] = &[];
}

/// All that one of our own confined processes may call.
#[rustfmt::skip]
pub fn open_to(role: &Role) -> Vec<Call> {
    let me = Pid::this().as_raw();
    let mut list = vec![
        calls(&[SYS_read, SYS_readv, SYS_write, SYS_writev, SYS_close], &[], "the descriptors it holds"),
        calls(&[SYS_recvmsg, SYS_recvfrom, SYS_shutdown], &[], "the sockets it holds"),
        calls(&[SYS_sendmsg], &[Masked(2, MSG_FASTOPEN, 0)], "likewise; Fast Open would connect unseen by Landlock"),
        calls(&[SYS_sendto, SYS_sendmmsg], &[Masked(3, MSG_FASTOPEN, 0)], "likewise"),
        calls(&[SYS_brk, SYS_mmap, SYS_mremap, SYS_munmap, SYS_mprotect, SYS_madvise], &[], "the allocator"),
        calls(&[SYS_clone], &[Masked(0, CLONE_THREAD, CLONE_THREAD)], "threads, but never a process"),
        calls(&[SYS_futex, SYS_set_robust_list, SYS_rseq, SYS_sched_yield], &[], "threads and their locks"),
        calls(&[SYS_sched_getaffinity], &[], "counting cores"),
        calls(&[SYS_prctl], &[Is(0, PR_SET_NAME)], "naming a thread"),
        calls(&[SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack], &[], "its own signals"),
        calls(&[SYS_restart_syscall], &[], "resuming after it was stopped"),
        calls(&[SYS_tgkill, SYS_kill], &[Is(0, me)], "aborting or stopping itself"),
        calls(&[SYS_getpid, SYS_gettid, SYS_getuid, SYS_geteuid], &[], "who it is"),
        calls(&[SYS_clock_gettime, SYS_gettimeofday], &[], "time, where the vDSO lacks it"),
        calls(&[SYS_clock_nanosleep, SYS_nanosleep], &[], "sleeping, as glibc and musl do it"),
        calls(&[SYS_getrandom], &[], "keys, masks and hash seeds"),
        calls(&[SYS_exit, SYS_exit_group], &[], "ending"),
    ];
    for command in [F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_DUPFD_CLOEXEC, F_SETPIPE_SZ] {
        list.push(calls(&[SYS_fcntl], &[Is(1, command)], "modes and sizes of its own descriptors"));
    }
    if matches!(role, Role::Tunnel { .. } | Role::Gateway { .. }) {
        // Landlock doesn't see truncation before ABI 3. tunneld writes no file, which then holds without Landlock too.
        let closed_flags = match role {
            Role::Tunnel { .. } => O_TRUNC | O_CREAT | O_WRONLY | O_RDWR,
            _ => O_TRUNC,
        };
        list.extend([
            calls(&[SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_eventfd2, SYS_ppoll], &[], "the event loop"),
            calls(old::WAIT, &[], "likewise"),
            calls(&[SYS_socketpair], &[Is(0, AF_UNIX), Masked(1, KIND, SOCK_STREAM)], "the runtime's signal pipe; such a pair reaches nothing else"),
            calls(&[SYS_getsockopt, SYS_setsockopt, SYS_getsockname, SYS_getpeername], &[], "TCP_NODELAY, errors, addresses"),
            calls(&[SYS_ioctl], &[Is(1, FIONBIO as i32)], "non-blocking mode"),
            calls(&[SYS_ioctl], &[Is(1, FIONREAD as i32)], "the size of a DNS answer"),
            calls(&[SYS_openat], &[Masked(2, closed_flags, 0)], "the files that Landlock admits"),
            calls(old::OPEN, &[Masked(1, closed_flags, 0)], "likewise"),
            calls(&[SYS_fstat, SYS_newfstatat, SYS_statx, SYS_lseek, SYS_pread64], &[], "reading them, and noticing changes"),
            calls(&[SYS_faccessat, SYS_readlinkat, SYS_uname], &[], "finding them, and the default DNS domain"),
            calls(old::LOOK, &[], "likewise"),
        ]);
    }
    match role {
        Role::Filter => {}
        Role::Scrubber => {
            list.extend([
                calls(&[SYS_ppoll], &[], "waiting for servers' output"),
                calls(old::WAIT, &[], "likewise"),
                calls(&[SYS_newfstatat, SYS_statx, SYS_readlinkat], &[], "whether a path that a server was denied exists"),
                calls(old::LOOK, &[], "likewise"),
            ]);
        }
        Role::Tunnel { .. } => {
            for family in [AF_INET, AF_INET6] {
                for (kind, protocol) in [(SOCK_STREAM, 0), (SOCK_STREAM, IPPROTO_TCP), (SOCK_DGRAM, 0), (SOCK_DGRAM, IPPROTO_UDP)] {
                    let when = [Is(0, family), Masked(1, KIND, kind), Is(2, protocol)];
                    list.push(calls(&[SYS_socket], &when, "plain TCP and UDP, whose ports Landlock limits"));
                }
            }
            list.push(calls(&[SYS_connect, SYS_bind], &[], "the backend, the proxy and DNS; there is no listen"));
            list.push(calls(&[SYS_timerfd_create, SYS_timerfd_settime], &[], "its heartbeat"));
        }
        Role::Gateway { .. } => {
            list.extend([
                calls(&[SYS_accept4], &[], "clients of the socket that it already holds"),
                calls(&[SYS_pwrite64, SYS_fsync, SYS_fdatasync, SYS_ftruncate, SYS_flock], &[], "its database"),
                calls(&[SYS_unlinkat, SYS_mkdirat, SYS_renameat, SYS_renameat2, SYS_getcwd, SYS_getdents64], &[], "its database's side files"),
                calls(old::CHANGE, &[], "likewise"),
            ]);
            for command in [F_GETLK, F_SETLK, F_SETLKW] {
                list.push(calls(&[SYS_fcntl], &[Is(1, command)], "its database's locks"));
            }
        }
    }
    list.into_iter().flatten().collect()
}

/// All that a supervisor may call. It makes its server's calls for it, but starts no process.
#[rustfmt::skip]
pub fn open_to_supervisor() -> Vec<Call> {
    let list = [
        open_to(&Role::Scrubber),
        calls(&[SYS_ioctl], &[], "its server's calls and their answers; terminals; non-blocking mode"),
        calls(&[SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_open, SYS_pidfd_getfd], &[], "those calls' arguments; Landlock holds this to the server's tree"),
        calls(&[SYS_openat, SYS_openat2, SYS_fstat, SYS_lseek, SYS_getdents64, SYS_faccessat, SYS_faccessat2], &[], "finding and opening files"),
        calls(old::OPEN, &[], "likewise"),
        calls(&[SYS_mkdirat, SYS_mknodat, SYS_unlinkat, SYS_renameat2, SYS_linkat, SYS_symlinkat, SYS_ftruncate, SYS_umask], &[], "changing them"),
        calls(&[SYS_fcntl], &[Is(1, F_OFD_SETLKW)], "taking turns at that with other supervisors"),
        calls(&[SYS_fchmodat, SYS_fchownat, SYS_utimensat, SYS_setxattr, SYS_removexattr], &[], "changing their metadata"),
        calls(&[SYS_inotify_add_watch], &[], "watching them"),
        calls(&[SYS_socket, SYS_socketpair, SYS_connect, SYS_bind, SYS_listen, SYS_accept4], &[], "the server's sockets, DNS and the proxy"),
        calls(&[SYS_getsockopt, SYS_setsockopt, SYS_getsockname, SYS_getpeername], &[], "likewise"),
        calls(&[SYS_wait4, SYS_kill, SYS_getpgid, SYS_getsid], &[], "ending the server's tree, and telling who is in it"),
    ];
    list.into_iter().flatten().collect()
}
