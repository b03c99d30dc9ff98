//! The one thread that takes the server's calls, and the table of what handles each.
//!
//! Changes to files are made here, one after another, and in turn with those who can write the same
//! folders. So between our check of a new name and our making it, no server has made or moved any other.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use broker_sandbox::{Caps, Grant, SYS_FCHMODAT2};
use libc::*;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::call::{Call, Outcome};
use crate::caps::Forks;
use crate::denials::Denials;
use crate::files::{Files, Metadata, PathArgument, Subject, TimeUnit, Turns};
use crate::network::Sockets;
use crate::processes;

pub struct Dispatcher {
    files: Files,
    sockets: Sockets,
    forks: Forks,
}

impl Dispatcher {
    pub fn new(grant: &Grant, caps: Caps, turns: Turns, denials: Arc<Denials>) -> Self {
        Self {
            files: Files::new(grant, turns, denials.clone()),
            sockets: Sockets::new(grant, denials.clone()),
            forks: Forks::new(caps, denials),
        }
    }

    /// Returns when no process is left that could make a call.
    pub fn run(mut self, listener: OwnedFd) {
        let listener = Arc::new(listener);
        loop {
            match Call::receive(&listener) {
                Ok(call) => call.answer(self.handle(&call)),
                Err(_) if has_hung_up(&listener) => return,
                // The caller was interrupted before we had taken its call.
                Err(Errno::NOENT | Errno::INTR) => {}
                Err(errno) => panic!("can't receive the server's calls: {errno}"),
            }
        }
    }

    /// `policy/sandbox/src/linux/server_calls.rs` chooses the calls that come here, and says why.
    #[rustfmt::skip]
    #[expect(non_upper_case_globals)]
    fn handle(&mut self, call: &Call) -> Outcome {
        let Self { files, sockets, forks } = self;
        let int = |index| call.int(index);
        let arg = |index: usize| call.args[index];
        // A path at this index, and one that follows the descriptor at this index.
        let path = |index| PathArgument { folder: AT_FDCWD, address: arg(index) };
        let path_at = |index| PathArgument { folder: int(index), address: arg(index + 1) };
        let followed = |path| Subject::Path(path, 0);
        let unfollowed = |path| Subject::Path(path, AT_SYMLINK_NOFOLLOW);
        let descriptor = || Subject::Descriptor(int(0));
        let mode = |index| Metadata::Mode(int(index));
        let owner = |index| Metadata::Owner { user: int(index), group: int(index + 1) };
        let times = |index, unit| Metadata::Times { address: arg(index), unit };
        let attribute = || Metadata::Attribute { name: arg(1), value: arg(2), length: arg(3), flags: int(4) };
        let no_attribute = || Metadata::NoAttribute { name: arg(1) };

        match call.number {
            SYS_openat => files.open(call, path_at(0), int(2), int(3)),
            SYS_execve => files.observe_exec(call, path(0)),
            SYS_truncate => files.truncate(call, path(0), arg(1)),
            SYS_inotify_add_watch => files.watch(call, int(0), path(1), int(2)),
            SYS_umask => files.observe_umask(),
            SYS_mkdirat => files.make_folder(call, path_at(0), int(2)),
            SYS_mknodat => files.make_node(call, path_at(0), int(2)),
            SYS_unlinkat => files.remove(call, path_at(0), int(2)),
            SYS_renameat => files.rename(call, path_at(0), path_at(2), 0),
            SYS_renameat2 => files.rename(call, path_at(0), path_at(2), int(4)),
            SYS_linkat => files.link(call, path_at(0), path_at(2), int(4)),
            SYS_symlinkat => files.symlink(call, arg(0), path_at(1)),

            SYS_fchmod => files.change(call, descriptor(), mode(1)),
            SYS_fchmodat => files.change(call, followed(path_at(0)), mode(2)),
            SYS_FCHMODAT2 => files.change(call, Subject::Path(path_at(0), int(3)), mode(2)),
            SYS_fchown => files.change(call, descriptor(), owner(1)),
            SYS_fchownat => files.change(call, Subject::Path(path_at(0), int(4)), owner(2)),
            SYS_utimensat if arg(1) == 0 => files.change(call, descriptor(), times(2, TimeUnit::Nanoseconds)),
            SYS_utimensat => files.change(call, Subject::Path(path_at(0), int(3)), times(2, TimeUnit::Nanoseconds)),
            SYS_setxattr => files.change(call, followed(path(0)), attribute()),
            SYS_lsetxattr => files.change(call, unfollowed(path(0)), attribute()),
            SYS_fsetxattr => files.change(call, descriptor(), attribute()),
            SYS_removexattr => files.change(call, followed(path(0)), no_attribute()),
            SYS_lremovexattr => files.change(call, unfollowed(path(0)), no_attribute()),
            SYS_fremovexattr => files.change(call, descriptor(), no_attribute()),

            SYS_connect => sockets.connect(call, files),
            SYS_bind => sockets.bind(call, files),
            SYS_listen => sockets.listen(call),
            SYS_socket => sockets.make_stand_in(call),
            SYS_sendto | SYS_sendmsg | SYS_recvfrom | SYS_recvmsg
            | SYS_getsockname | SYS_getpeername | SYS_setsockopt => sockets.use_stand_in(call),

            SYS_kill => processes::guard_signal(int(0)),
            SYS_tkill | SYS_tgkill | SYS_rt_sigqueueinfo | SYS_rt_tgsigqueueinfo
            | SYS_sched_setaffinity | SYS_sched_setscheduler | SYS_sched_setparam | SYS_sched_setattr
            | SYS_prlimit64 => processes::guard_process(int(0)),
            // The filter has let through only the choices "a process" and "a group". For `ioprio_set`
            // the first is `IOPRIO_WHO_PROCESS`, which is 1.
            SYS_setpriority if int(0) == PRIO_PROCESS as i32 => processes::guard_process(int(1)),
            SYS_ioprio_set if int(0) == 1 => processes::guard_process(int(1)),
            SYS_setpriority | SYS_ioprio_set => processes::guard_group(int(1)),
            SYS_clone => forks.admit(call),

            #[cfg(target_arch = "x86_64")]
            older => match older {
                SYS_open => files.open(call, path(0), int(1), int(2)),
                SYS_creat => files.open(call, path(0), O_CREAT | O_WRONLY | O_TRUNC, int(1)),
                SYS_mkdir => files.make_folder(call, path(0), int(1)),
                SYS_mknod => files.make_node(call, path(0), int(1)),
                SYS_rmdir => files.remove(call, path(0), AT_REMOVEDIR),
                SYS_unlink => files.remove(call, path(0), 0),
                SYS_rename => files.rename(call, path(0), path(1), 0),
                SYS_link => files.link(call, path(0), path(1), 0),
                SYS_symlink => files.symlink(call, arg(0), path(1)),
                SYS_chmod => files.change(call, followed(path(0)), mode(1)),
                SYS_chown => files.change(call, followed(path(0)), owner(1)),
                SYS_lchown => files.change(call, unfollowed(path(0)), owner(1)),
                SYS_utime => files.change(call, followed(path(0)), times(1, TimeUnit::Seconds)),
                SYS_utimes => files.change(call, followed(path(0)), times(1, TimeUnit::Microseconds)),
                SYS_futimesat if arg(1) == 0 => files.change(call, descriptor(), times(2, TimeUnit::Microseconds)),
                SYS_futimesat => files.change(call, followed(path_at(0)), times(2, TimeUnit::Microseconds)),
                SYS_fork | SYS_vfork => forks.admit(call),
                _ => Err(Errno::NOSYS),
            },
            #[cfg(not(target_arch = "x86_64"))]
            _ => Err(Errno::NOSYS),
        }
    }
}

/// The kernel hangs up the listener once the last process under its filter has gone.
fn has_hung_up(listener: &OwnedFd) -> bool {
    let mut polled = [PollFd::new(listener, PollFlags::empty())];
    let _ = poll(&mut polled, Some(&Timespec::default()));
    polled[0].revents().contains(PollFlags::HUP)
}
