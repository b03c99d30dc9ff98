//! One stopped system call: reading its arguments out of the server, and answering it.
//!
//! A thread's id can go to another process once the thread has died. That gives the server nothing:
//! Landlock lets us reach the memory and descriptors of its own tree only.

use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{OwnedFd, RawFd};
use std::sync::Arc;

use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;
use rustix::io::Errno;
use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::status::status_field;
use crate::{sys, workers};

/// No page is smaller, so a read that stays within this alignment can't run into unmapped memory.
const PAGE: u64 = 4096;

pub type Outcome = Result<Reply, Errno>;

pub enum Reply {
    /// Lets the kernel carry out the call, with whatever its arguments are by then.
    Continue,
    /// We have made the call, and this is its result.
    Value(i64),
    /// We have opened this for the caller.
    Descriptor {
        file: OwnedFd,
        /// The number that it should have, where the caller's limit allows that.
        number: Option<RawFd>,
        close_on_exec: bool,
    },
    /// The call may block, so a worker makes it while we go on with the next.
    Later(Box<dyn FnOnce(&Call) -> Outcome + Send>),
}

impl Reply {
    pub const DONE: Self = Self::Value(0);

    /// For a call whose result is 0 if it succeeds.
    pub fn of(result: Result<(), Errno>) -> Outcome {
        result.map(|()| Self::DONE)
    }

    pub fn later(work: impl FnOnce(&Call) -> Outcome + Send + 'static) -> Outcome {
        Ok(Self::Later(Box::new(work)))
    }
}

#[derive(Clone)]
pub struct Call {
    pub number: i64,
    pub args: [u64; 6],
    pub thread: Pid,
    id: u64,
    listener: Arc<OwnedFd>,
}

impl Call {
    pub fn receive(listener: &Arc<OwnedFd>) -> Result<Self, Errno> {
        let call = sys::receive(listener)?;
        Ok(Self {
            number: call.data.nr.into(),
            args: call.data.args,
            thread: Pid::from_raw(call.pid as i32),
            id: call.id,
            listener: listener.clone(),
        })
    }

    /// An argument of type `int`, of which the kernel ignores the high bits.
    pub fn int(&self, index: usize) -> i32 {
        self.args[index] as i32
    }

    /// The process that the calling thread belongs to.
    pub fn process(&self) -> Result<Pid, Errno> {
        let id = status_field(self.thread, "Tgid", 10).ok_or(Errno::SRCH)?;
        Ok(Pid::from_raw(id as i32))
    }

    /// Our own copy of the caller's descriptor. Both stand for the same open file or socket.
    pub fn descriptor(&self, number: RawFd) -> Result<OwnedFd, Errno> {
        let process = self.process()?;
        self.check_is_waiting()?;
        copy_descriptor(process, number)
    }

    pub fn read(&self, address: u64, length: usize) -> Result<Vec<u8>, Errno> {
        let mut bytes = vec![0; length];
        read_memory(self.thread, address, &mut bytes)?;
        Ok(bytes)
    }

    /// Reads `N` fields of 64 bits.
    pub fn read_words<const N: usize>(&self, address: u64) -> Result<[u64; N], Errno> {
        let bytes = self.read(address, N * 8)?;
        let (words, _) = bytes.as_chunks();
        Ok(std::array::from_fn(|index| {
            u64::from_ne_bytes(words[index])
        }))
    }

    /// Reads a C string, which may be as long as a path.
    pub fn read_string(&self, address: u64) -> Result<Vec<u8>, Errno> {
        let mut string = Vec::new();
        let mut piece = [0; 256];
        while string.len() < libc::PATH_MAX as usize {
            let next = address.wrapping_add(string.len() as u64);
            let length = piece.len().min((PAGE - next % PAGE) as usize);
            let piece = &mut piece[..length];
            read_memory(self.thread, next, piece)?;
            let end = piece.iter().position(|&byte| byte == 0);
            string.extend_from_slice(&piece[..end.unwrap_or(length)]);
            if end.is_some() {
                return Ok(string);
            }
        }
        Err(Errno::NAMETOOLONG)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Errno> {
        // If the caller has died, its id may have gone to one of our own threads, and Landlock would
        // not stop a write to our own memory.
        self.check_is_waiting()?;
        let place = [RemoteIoVec {
            base: address as usize,
            len: bytes.len(),
        }];
        let written = process_vm_writev(self.thread, &[IoSlice::new(bytes)], &place);
        whole(written, bytes.len())
    }

    fn check_is_waiting(&self) -> Result<(), Errno> {
        match sys::is_waiting(&self.listener, self.id) {
            true => Ok(()),
            false => Err(Errno::SRCH),
        }
    }

    pub fn answer(&self, outcome: Outcome) {
        let mut response = libc::seccomp_notif_resp {
            id: self.id,
            val: 0,
            error: 0,
            flags: 0,
        };
        match outcome {
            Err(errno) => response.error = -errno.raw_os_error(),
            Ok(Reply::Value(value)) => response.val = value,
            Ok(Reply::Continue) => response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Ok(Reply::Descriptor {
                file,
                number,
                close_on_exec,
            }) => match self.hand_over(&file, number, close_on_exec) {
                Ok(()) => return,
                Err(errno) => response.error = -errno.raw_os_error(),
            },
            Ok(Reply::Later(work)) => {
                let call = self.clone();
                match workers::spawn(move || call.answer(work(&call))) {
                    Ok(()) => return,
                    Err(errno) => response.error = -errno.raw_os_error(),
                }
            }
        }
        // This fails only if the caller has been killed meanwhile.
        let _ = sys::respond(&self.listener, response);
    }

    fn hand_over(
        &self,
        file: &OwnedFd,
        number: Option<RawFd>,
        close_on_exec: bool,
    ) -> Result<(), Errno> {
        match sys::respond_with_descriptor(&self.listener, self.id, file, number, close_on_exec) {
            // The number is above the caller's limit.
            Err(Errno::BADF) if number.is_some() => self.hand_over(file, None, close_on_exec),
            result => result,
        }
    }
}

pub fn read_memory(thread: Pid, address: u64, bytes: &mut [u8]) -> Result<(), Errno> {
    let length = bytes.len();
    let place = [RemoteIoVec {
        base: address as usize,
        len: length,
    }];
    whole(
        process_vm_readv(thread, &mut [IoSliceMut::new(bytes)], &place),
        length,
    )
}

pub fn copy_descriptor(process: Pid, number: RawFd) -> Result<OwnedFd, Errno> {
    let process = rustix::process::Pid::from_raw(process.as_raw()).ok_or(Errno::SRCH)?;
    let process = pidfd_open(process, PidfdFlags::empty())?;
    pidfd_getfd(process, number, PidfdGetfdFlags::empty())
}

fn whole(copied: nix::Result<usize>, length: usize) -> Result<(), Errno> {
    match copied {
        Ok(count) if count == length => Ok(()),
        Ok(_) => Err(Errno::FAULT),
        Err(errno) => Err(Errno::from_raw_os_error(errno as i32)),
    }
}

/// The number that the server should see for a failure of the standard library's.
pub fn errno_of(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}
