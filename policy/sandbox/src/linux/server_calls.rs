//! The system calls that a server can't make, or makes through its supervisor, with the reason for
//! each. x86-64 and AArch64.

use std::ops::Range;

use libc::*;
use nix::unistd::Pid;

use super::seccomp::Arg::{Is, IsNot, Masked, NotNull};
use super::seccomp::{Action, Call, Filter, calls};
use super::syscalls::KIND;
use crate::{Caps, Grant, Network};

/// The descriptor numbers that the supervisor gives to its stand-ins for UDP sockets. A filter can
/// see a descriptor's number but not its kind, so this is how calls on all other sockets stay fast.
/// They lie just below 1,024, the usual limit and the most that `select` takes.
pub const STAND_IN_DESCRIPTORS: Range<i32> = 960..1024;
pub const SYS_FCHMODAT2: i64 = 452;

const F_SETOWN_EX: i32 = 15;
const IOPRIO_WHO_PROCESS: i32 = 1;
const IOPRIO_WHO_PGRP: i32 = 2;
const FIOSETOWN: i32 = 0x8901;
const SIOCSPGRP: i32 = 0x8902;
/// The bit of an ioctl's number which says that it passes data to the kernel.
const IOCTL_WRITES: i32 = 0x4000_0000;
const IOCTL_FAMILY: i32 = 0xff00;
const FS_IOC_FIEMAP: i32 = 0xc020_660b_u32 as i32;
const SIGNAL_SENDERS: [i64; 5] = [
    SYS_kill,
    SYS_tkill,
    SYS_tgkill,
    SYS_rt_sigqueueinfo,
    SYS_rt_tgsigqueueinfo,
];
const SCHEDULER_SETTERS: [i64; 5] = [
    SYS_sched_setaffinity,
    SYS_sched_setscheduler,
    SYS_sched_setparam,
    SYS_sched_setattr,
    SYS_prlimit64,
];

/// Older spellings that only x86-64 has.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
mod old {
    use libc::*;
    pub const OPEN: &[i64] = &[SYS_open];
    pub const FORK: &[i64] = &[SYS_fork, SYS_vfork];
    pub const CHANGE: &[i64] = &[SYS_creat, SYS_mkdir, SYS_mknod, SYS_rmdir, SYS_unlink, SYS_rename, SYS_link, SYS_symlink];
    pub const METADATA: &[i64] = &[SYS_chmod, SYS_chown, SYS_lchown, SYS_utime, SYS_utimes, SYS_futimesat];
}
#[cfg(not(target_arch = "x86_64"))]
mod old {
    pub const OPEN: &[i64] = &[];
    pub const FORK: &[i64] = &[];
    pub const CHANGE: &[i64] = &[];
    pub const METADATA: &[i64] = &[];
}

/// For a server with no supervisor. It can never signal `protected`.
pub fn basic(grant: &Grant, abi: i32, protected: &[Pid]) -> Filter {
    let denied = [
        closed_to_all(grant, abi),
        closed_without_supervisor(grant, abi, protected),
    ];
    Filter {
        lists: denied.map(|list| (Action::Deny, list)).into(),
        otherwise: Action::Allow,
    }
}

/// `umask` is the one that the server starts with.
pub fn supervised(grant: &Grant, caps: Caps, abi: i32, umask: i32) -> Filter {
    Filter {
        lists: vec![
            (Action::Hide, hidden_under_supervisor()),
            (Action::Deny, closed_to_all(grant, abi)),
            (Action::Deny, closed_under_supervisor(grant, abi)),
            (Action::Ignore, ignored(grant)),
            (Action::Notify, answered(grant, caps, abi, umask)),
        ],
        otherwise: Action::Allow,
    }
}

/// The ways around Landlock, and what this `abi` of it doesn't cover.
#[rustfmt::skip]
fn closed_to_all(grant: &Grant, abi: i32) -> Vec<Call> {
    let families: &[i32] = match grant.network {
        Network::Closed => &[AF_UNIX],
        _ => &[AF_UNIX, AF_INET, AF_INET6, AF_NETLINK],
    };
    let other_family: Vec<_> = families.iter().map(|&family| IsNot(0, family)).collect();
    let mut list = vec![
        calls(&[SYS_socket], &other_family, "the network unless granted, and families that nothing here judges"),
        calls(&[SYS_socket], &[Is(0, AF_NETLINK), IsNot(2, NETLINK_ROUTE)], "netlink, but for listing interfaces"),
        calls(&[SYS_socketpair], &[IsNot(0, AF_UNIX)], "pairs of other families"),
        calls(&[SYS_socketpair], &[Masked(1, KIND, SOCK_DGRAM)], "such a pair can send to any named socket"),
        calls(&[SYS_socketpair], &[Masked(1, KIND, SOCK_RAW)], "likewise"),
        calls(&[SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register], &[], "its requests bypass this filter"),
        calls(&[SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_getfd], &[], "other processes' memory"),
        calls(&[SYS_shmget, SYS_shmat, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl], &[], "the account's System V memory"),
        calls(&[SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink], &[], "the account's message queues"),
        calls(&[SYS_keyctl, SYS_add_key, SYS_request_key], &[], "the account's keyring"),
        calls(&[SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_setns, SYS_syslog], &[], "kernel interfaces that no server needs"),
        calls(&[SYS_fanotify_init], &[], "it tells the names of files in use, in any folder"),
        calls(&[SYS_ioctl], &[Is(1, TIOCSTI as i32)], "typing into a terminal"),
        calls(&[SYS_ioctl], &[Is(1, TIOCLINUX as i32)], "pasting into a console"),
        calls(&[SYS_setpriority], &[IsNot(0, PRIO_PROCESS as i32), IsNot(0, PRIO_PGRP as i32)], "the priority of a whole account"),
        calls(&[SYS_ioprio_set], &[IsNot(0, IOPRIO_WHO_PROCESS), IsNot(0, IOPRIO_WHO_PGRP)], "likewise"),
    ];
    // These are the families of the file systems' own ioctls: the common ones and ext4's, the inode's
    // version, FAT's, XFS's, f2fs's, bcachefs's and btrfs's.
    for family in [b'f', b'v', b'r', b'X', 0xf5, 0xbc, 0x94] {
        let writes = Masked(1, IOCTL_WRITES | IOCTL_FAMILY, IOCTL_WRITES | i32::from(family) << 8);
        let when = [writes, IsNot(1, FS_IOC_FIEMAP), IsNot(1, FICLONE as i32), IsNot(1, FICLONERANGE as i32)];
        list.push(calls(&[SYS_ioctl], &when, "changing a file's flags, or making a subvolume, through a read-only descriptor"));
    }
    if abi < 3 {
        list.extend([
            calls(&[SYS_openat], &[Masked(2, O_TRUNC | O_WRONLY | O_RDWR, O_TRUNC)], "Landlock doesn't see truncation yet, which needs no more than read access"),
            calls(&[SYS_openat], &[Masked(2, O_TRUNC | O_WRONLY | O_RDWR, O_TRUNC | O_WRONLY | O_RDWR)], "or no access at all, if both of those bits are set"),
            calls(old::OPEN, &[Masked(1, O_TRUNC | O_WRONLY | O_RDWR, O_TRUNC)], "likewise"),
            calls(old::OPEN, &[Masked(1, O_TRUNC | O_WRONLY | O_RDWR, O_TRUNC | O_WRONLY | O_RDWR)], "likewise"),
        ]);
    }
    if abi < 6 {
        list.extend([
            calls(&[SYS_pidfd_send_signal], &[], "Landlock doesn't scope signals yet, and this filter can't see this one's target"),
            calls(&[SYS_fcntl], &[Is(1, F_SETOWN)], "a signal sent by way of a descriptor"),
            calls(&[SYS_fcntl], &[Is(1, F_SETOWN_EX)], "likewise"),
            calls(&[SYS_ioctl], &[Is(1, FIOSETOWN)], "likewise"),
            calls(&[SYS_ioctl], &[Is(1, SIOCSPGRP)], "likewise"),
        ]);
    }
    list.into_iter().flatten().collect()
}

/// What only a supervisor could judge case by case.
#[rustfmt::skip]
fn closed_without_supervisor(grant: &Grant, abi: i32, protected: &[Pid]) -> Vec<Call> {
    let mut list = vec![
        calls(&[SYS_listen], &[], "the machine opens no port"),
        calls(&[SYS_prlimit64], &[IsNot(0, 0)], "it could starve its keeper of descriptors"),
    ];
    if grant.sockets.is_empty() {
        list.push(calls(&[SYS_socket], &[Is(0, AF_UNIX)], "the user's Unix sockets"));
    }
    if abi < 3 {
        list.push(calls(&[SYS_truncate, SYS_openat2], &[], "Landlock doesn't see truncation yet"));
    }
    if abi < 6 {
        // Each process by its id, each as a group, and "every process that I may signal".
        for target in protected.iter().flat_map(|pid| [pid.as_raw(), -pid.as_raw()]).chain([-1]) {
            list.push(calls(&SIGNAL_SENDERS, &[Is(0, target)], "Landlock doesn't scope signals yet"));
        }
    }
    list.into_iter().flatten().collect()
}

/// Programs do without these where a kernel lacks them.
#[rustfmt::skip]
fn hidden_under_supervisor() -> Vec<Call> {
    let list = [
        calls(&[SYS_openat2, SYS_clone3], &[], "their flags lie in memory, where this filter can't see them"),
        calls(&[SYS_landlock_create_ruleset], &[], "a ruleset of the server's own wouldn't bind what the supervisor does for it"),
    ];
    list.into_iter().flatten().collect()
}

/// The ways around the supervisor.
#[rustfmt::skip]
fn closed_under_supervisor(grant: &Grant, abi: i32) -> Vec<Call> {
    let new_listener = SECCOMP_FILTER_FLAG_NEW_LISTENER as i32;
    let mut list = vec![
        calls(&[SYS_seccomp], &[Masked(1, new_listener, new_listener)], "once the supervisor had died, it could answer its own calls"),
        calls(&[SYS_unshare, SYS_clone], &[Masked(0, CLONE_NEWUSER, CLONE_NEWUSER)], "in namespaces of its own, paths and ids would mean something else"),
    ];
    // From ABI 9 on, Landlock holds a datagram to the sockets that are granted.
    if abi < 9 {
        list.extend([
            calls(&[SYS_socket], &[Is(0, AF_UNIX), Masked(1, KIND, SOCK_DGRAM)], "it can send to any named socket, with no connect"),
            calls(&[SYS_socket], &[Is(0, AF_UNIX), Masked(1, KIND, SOCK_RAW)], "likewise"),
        ]);
    }
    if let Network::Hosts { .. } = grant.network {
        for family in [AF_INET, AF_INET6] {
            list.extend([
                calls(&[SYS_socket], &[Is(0, family), IsNot(2, 0), IsNot(2, IPPROTO_TCP), IsNot(2, IPPROTO_UDP)], "ICMP, SCTP and MPTCP reach addresses with no connect"),
                calls(&[SYS_socket], &[Is(0, family), Masked(1, KIND, SOCK_SEQPACKET)], "that is SCTP too"),
                calls(&[SYS_socket], &[Is(0, family), Masked(1, KIND, 6)], "and that is DCCP"),
            ]);
        }
        list.extend([
            calls(&[SYS_sendmsg], &[Masked(2, MSG_FASTOPEN, MSG_FASTOPEN)], "Fast Open connects with no connect"),
            calls(&[SYS_sendto, SYS_sendmmsg], &[Masked(3, MSG_FASTOPEN, MSG_FASTOPEN)], "likewise"),
        ]);
        for (level, option) in [(SOL_IP, IP_OPTIONS), (SOL_IPV6, IPV6_RTHDR), (SOL_IPV6, IPV6_2292PKTOPTIONS)] {
            list.push(calls(&[SYS_setsockopt], &[Is(1, level), Is(2, option)], "a source route sends packets to another address first"));
        }
    }
    list.into_iter().flatten().collect()
}

/// What must not take effect, but whose failure programs don't survive.
#[rustfmt::skip]
fn ignored(grant: &Grant) -> Vec<Call> {
    let option = |level, option, why| calls(&[SYS_setsockopt], &[Is(1, level), Is(2, option)], why);
    let mut list = vec![
        calls(&[SYS_prctl], &[Is(0, PR_SET_DUMPABLE)], "the supervisor couldn't read its calls' arguments any more"),
        option(SOL_SOCKET, SO_REUSEPORT, "it would get a share of the connections to one of the account's own listeners"),
    ];
    if let Network::Hosts { .. } = grant.network {
        list.extend([
            option(SOL_TCP, TCP_FASTOPEN_CONNECT, "the real connect would be left to the first write"),
            option(SOL_IP, IP_RECVERR, "glibc's resolver needs it to succeed, also on a stand-in"),
            option(SOL_IPV6, IPV6_RECVERR, "likewise"),
        ]);
    }
    list.into_iter().flatten().collect()
}

/// What the supervisor answers. `spawner/supervisor/src/dispatch.rs` has an arm for each.
#[rustfmt::skip]
fn answered(grant: &Grant, caps: Caps, abi: i32, umask: i32) -> Vec<Call> {
    let mut list = vec![
        calls(&[SYS_openat], &[Masked(2, O_PATH, 0)], "writing, reading beside a hole, and its own part of /proc and /dev"),
        calls(old::OPEN, &[Masked(1, O_PATH, 0)], "likewise"),
        calls(&[SYS_execve], &[], "so that a denial can be reported"),
        calls(&[SYS_mkdirat, SYS_mknodat, SYS_unlinkat, SYS_renameat, SYS_renameat2, SYS_linkat, SYS_symlinkat, SYS_truncate], &[], "its own Landlock layer is read-only"),
        calls(old::CHANGE, &[], "likewise"),
        calls(&[SYS_inotify_add_watch], &[], "Landlock doesn't judge watches, which tell the names of files in use"),
        calls(&[SYS_umask], &[IsNot(0, umask)], "from now on its umask must be looked up for each new file"),
        calls(&[SYS_fchmod, SYS_fchmodat, SYS_FCHMODAT2, SYS_fchown, SYS_fchownat, SYS_utimensat], &[], "Landlock doesn't judge modes, owners or times"),
        calls(&[SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr], &[], "nor attributes, which hold ACLs"),
        calls(old::METADATA, &[], "likewise"),
        calls(&[SYS_connect, SYS_bind, SYS_listen], &[], "Landlock doesn't judge addresses"),
        calls(&[SYS_setpriority, SYS_ioprio_set], &[IsNot(1, 0)], "the target may be another of the account's processes"),
        calls(&SCHEDULER_SETTERS, &[IsNot(0, 0)], "likewise"),
    ];
    if abi < 6 {
        list.push(calls(&SIGNAL_SENDERS, &[IsNot(0, 0)], "Landlock doesn't scope signals yet"));
    }
    if caps.processes.is_some() {
        list.extend([
            calls(&[SYS_clone], &[Masked(0, CLONE_THREAD, 0)], "the cap on processes"),
            calls(old::FORK, &[], "likewise"),
        ]);
    }
    if let Network::Hosts { .. } = grant.network {
        for family in [AF_INET, AF_INET6] {
            list.push(calls(&[SYS_socket], &[Is(0, family), Masked(1, KIND, SOCK_DGRAM)], "a real UDP socket sends anywhere, so it gets a stand-in"));
        }
        // A mask can test for this range because its length is a power of two that divides its start.
        let is_stand_in = Masked(0, -(STAND_IN_DESCRIPTORS.len() as i32), STAND_IN_DESCRIPTORS.start);
        list.extend([
            calls(&[SYS_sendto, SYS_recvfrom], &[is_stand_in, NotNull(4)], "a stand-in knows no internet addresses"),
            calls(&[SYS_sendmsg, SYS_recvmsg, SYS_getsockname, SYS_getpeername], &[is_stand_in], "likewise"),
            calls(&[SYS_setsockopt], &[is_stand_in, IsNot(1, SOL_SOCKET)], "nor the internet's options"),
        ]);
    }
    list.into_iter().flatten().collect()
}
