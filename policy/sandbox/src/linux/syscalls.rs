//! The system calls that each kind of process may make, with the reason for each. x86-64 and AArch64.

use libc::*;
use nix::unistd::Pid;

use super::seccomp::Arg::{Is, IsNot, Masked};
use super::seccomp::{Call, calls};
use crate::{Grant, Role};

/// The bits of a socket's type that aren't flags.
const KIND: i32 = 0xf;
const F_SETOWN_EX: i32 = 15;
const FIOSETOWN: i32 = 0x8901;
const SIOCSPGRP: i32 = 0x8902;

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
        calls(&[SYS_tgkill], &[Is(0, me)], "abort"),
        calls(&[SYS_getpid, SYS_gettid, SYS_getuid, SYS_geteuid], &[], "who it is"),
        calls(&[SYS_clock_gettime, SYS_gettimeofday, SYS_clock_nanosleep], &[], "time, where the vDSO lacks it"),
        calls(&[SYS_getrandom], &[], "keys, masks and hash seeds"),
        calls(&[SYS_exit, SYS_exit_group], &[], "ending"),
    ];
    for command in [F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_DUPFD_CLOEXEC, F_SETPIPE_SZ] {
        list.push(calls(&[SYS_fcntl], &[Is(1, command)], "modes and sizes of its own descriptors"));
    }
    if matches!(role, Role::Tunnel { .. } | Role::Gateway { .. }) {
        list.extend([
            calls(&[SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_eventfd2, SYS_ppoll], &[], "the event loop"),
            calls(old::WAIT, &[], "likewise"),
            calls(&[SYS_socketpair], &[Is(0, AF_UNIX), Masked(1, KIND, SOCK_STREAM)], "the runtime's signal pipe; such a pair reaches nothing else"),
            calls(&[SYS_getsockopt, SYS_setsockopt, SYS_getsockname, SYS_getpeername], &[], "TCP_NODELAY, errors, addresses"),
            calls(&[SYS_ioctl], &[Is(1, FIONBIO as i32)], "non-blocking mode"),
            calls(&[SYS_ioctl], &[Is(1, FIONREAD as i32)], "the size of a DNS answer"),
            calls(&[SYS_openat], &[Masked(2, O_TRUNC, 0)], "the files that Landlock admits; ABI 2 doesn't see truncation"),
            calls(old::OPEN, &[Masked(1, O_TRUNC, 0)], "likewise"),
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
        }
        Role::Gateway { .. } => {
            list.extend([
                calls(&[SYS_accept4], &[], "clients of the socket that it already holds"),
                calls(&[SYS_pwrite64, SYS_fsync, SYS_fdatasync, SYS_ftruncate, SYS_flock], &[], "its database"),
                calls(&[SYS_unlinkat, SYS_mkdirat, SYS_renameat2, SYS_getcwd, SYS_getdents64], &[], "its database's side files"),
                calls(old::CHANGE, &[], "likewise"),
            ]);
            for command in [F_GETLK, F_SETLK, F_SETLKW] {
                list.push(calls(&[SYS_fcntl], &[Is(1, command)], "its database's locks"));
            }
        }
    }
    list.into_iter().flatten().collect()
}

/// What a server may not call: the ways around Landlock, and what this `abi` of it doesn't cover.
#[rustfmt::skip]
pub fn closed_to_servers(grant: &Grant, abi: i32, protected: &[Pid]) -> Vec<Call> {
    let mut families = Vec::new();
    if grant.network {
        families.extend([AF_INET, AF_INET6, AF_NETLINK]);
    }
    if !grant.sockets.is_empty() {
        families.push(AF_UNIX);
    }
    let other_family: Vec<_> = families.into_iter().map(|family| IsNot(0, family)).collect();
    let mut list = vec![
        calls(&[SYS_socket], &other_family, "the user's Unix sockets, and the network unless granted"),
        calls(&[SYS_socket], &[Is(0, AF_NETLINK), IsNot(2, NETLINK_ROUTE)], "netlink, but for listing interfaces"),
        calls(&[SYS_socketpair], &[IsNot(0, AF_UNIX)], "pairs of other families"),
        calls(&[SYS_socketpair], &[Masked(1, KIND, SOCK_DGRAM)], "such a pair can send to any named socket"),
        calls(&[SYS_socketpair], &[Masked(1, KIND, SOCK_RAW)], "likewise"),
        calls(&[SYS_listen], &[], "the machine opens no port"),
        calls(&[SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register], &[], "its requests bypass this filter"),
        calls(&[SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_getfd], &[], "other processes' memory"),
        calls(&[SYS_shmget, SYS_shmat, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl], &[], "the account's System V memory"),
        calls(&[SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink], &[], "the account's message queues"),
        calls(&[SYS_keyctl, SYS_add_key, SYS_request_key], &[], "the account's keyring"),
        calls(&[SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_setns, SYS_syslog], &[], "kernel interfaces that no server needs"),
        calls(&[SYS_prlimit64], &[IsNot(0, 0)], "it could starve its keeper of descriptors"),
        calls(&[SYS_ioctl], &[Is(1, TIOCSTI as i32)], "typing into a terminal"),
        calls(&[SYS_ioctl], &[Is(1, TIOCLINUX as i32)], "pasting into a console"),
    ];
    if abi < 3 {
        list.extend([
            calls(&[SYS_truncate, SYS_openat2], &[], "Landlock doesn't see truncation yet"),
            calls(&[SYS_openat], &[Masked(2, O_TRUNC | O_WRONLY | O_RDWR, O_TRUNC)], "which needs no more than read access"),
            calls(&[SYS_openat], &[Masked(2, O_TRUNC | O_WRONLY | O_RDWR, O_TRUNC | O_WRONLY | O_RDWR)], "or, in mode 3, none"),
            calls(old::OPEN, &[Masked(1, O_TRUNC | O_WRONLY | O_RDWR, O_TRUNC)], "likewise"),
            calls(old::OPEN, &[Masked(1, O_TRUNC | O_WRONLY | O_RDWR, O_TRUNC | O_WRONLY | O_RDWR)], "likewise"),
        ]);
    }
    if abi < 6 {
        let senders = [SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo];
        // Each process by its id, each as a group, and "every process that I may signal".
        for target in protected.iter().flat_map(|pid| [pid.as_raw(), -pid.as_raw()]).chain([-1]) {
            list.push(calls(&senders, &[Is(0, target)], "Landlock doesn't scope signals yet"));
        }
        list.extend([
            calls(&[SYS_pidfd_send_signal], &[], "a signal whose target this filter can't see"),
            calls(&[SYS_fcntl], &[Is(1, F_SETOWN)], "a signal sent by way of a descriptor"),
            calls(&[SYS_fcntl], &[Is(1, F_SETOWN_EX)], "likewise"),
            calls(&[SYS_ioctl], &[Is(1, FIOSETOWN)], "likewise"),
            calls(&[SYS_ioctl], &[Is(1, SIOCSPGRP)], "likewise"),
        ]);
    }
    list.into_iter().flatten().collect()
}
