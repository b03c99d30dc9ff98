//! Unix sockets. A server may connect to those that it has bound itself and to those that its rule
//! names. Lying in a granted folder doesn't open a socket: the owner's editor may keep one there.

use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use broker_disk::{Denial, DenialKind};
use broker_sandbox::Grant;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{self, SocketAddrUnix};

use super::{address, perhaps_blocking};
use crate::call::{Call, Outcome, Reply};
use crate::denials::Denials;
use crate::files::{Entry, Files, through_proc};

pub struct UnixSockets {
    /// Sockets, and folders of them.
    granted: Vec<PathBuf>,
    /// The files of the server's own sockets. Keeping them open with `O_PATH` keeps their inode
    /// numbers from going to other files.
    own: Vec<OwnedFd>,
    denials: Arc<Denials>,
}

enum Name {
    Path(Vec<u8>),
    /// All of the machine's processes share these names, and the desktop's clients would take a
    /// server that had bound the right one for the display. So each gets a file of the server's own.
    Abstract {
        in_place: Vec<u8>,
    },
}

impl Name {
    fn of(address: &[u8]) -> Result<Self, Errno> {
        match &address[2..] {
            _ if address::family(address) != libc::AF_UNIX => Err(Errno::INVAL),
            [] => Err(Errno::ACCESS),
            [0, name @ ..] => {
                let mut hasher = DefaultHasher::new();
                // Two processes of one rule share a home, but not these names.
                (std::process::id(), name).hash(&mut hasher);
                let in_place = format!("/dev/shm/.socket-{:016x}", hasher.finish()).into();
                Ok(Self::Abstract { in_place })
            }
            path => Ok(Self::Path(
                path.iter().copied().take_while(|&byte| byte != 0).collect(),
            )),
        }
    }

    fn path(&self) -> &[u8] {
        let (Self::Path(path) | Self::Abstract { in_place: path }) = self;
        path
    }
}

impl UnixSockets {
    pub fn new(grant: &Grant, denials: Arc<Denials>) -> Self {
        Self {
            granted: grant.sockets.clone(),
            own: Vec::new(),
            denials,
        }
    }

    pub fn connect(&self, call: &Call, files: &Files, socket: OwnedFd, address: &[u8]) -> Outcome {
        let name = Name::of(address)?;
        let target = files
            .resolver
            .target_of(call, libc::AT_FDCWD, name.path(), true)?;
        let pinned = target.pinned.ok_or(match name {
            Name::Path(_) => Errno::NOENT,
            Name::Abstract { .. } => Errno::ACCESS,
        })?;
        let file = fs::fstat(&pinned)?;
        if FileType::from_raw_mode(file.st_mode) != FileType::Socket {
            return Err(Errno::CONNREFUSED);
        }
        let is_this = |own: &OwnedFd| {
            fs::fstat(own).is_ok_and(|own| (own.st_dev, own.st_ino) == (file.st_dev, file.st_ino))
        };
        let is_granted = self
            .granted
            .iter()
            .any(|granted| target.path.starts_with(granted));
        if !is_granted && !self.own.iter().any(is_this) {
            // A program that finds the socket of its last run asks whether anyone still listens,
            // and removes it if not.
            if files.is_in_home(&target.path) {
                return Err(Errno::CONNREFUSED);
            }
            self.denials
                .report(Denial::new(DenialKind::Socket, target.path.display()));
            return Err(Errno::ACCESS);
        }
        perhaps_blocking(socket, move |socket| {
            net::connect(socket, &SocketAddrUnix::new(through_proc(&pinned))?)
        })
    }

    pub fn bind(
        &mut self,
        call: &Call,
        files: &mut Files,
        socket: &OwnedFd,
        address: &[u8],
    ) -> Outcome {
        let name = Name::of(address)?;
        let _turn = files.turns.take()?;
        let entry = files.resolver.entry_of(call, libc::AT_FDCWD, name.path())?;
        if !files.prepare_to_make(call, &entry) {
            return Err(Errno::ACCESS);
        }
        if matches!(name, Name::Abstract { .. }) && is_abandoned(&entry, name.path())? {
            // An abstract name is free again once its socket is closed, but the file that stands for
            // it stays.
            let _ = fs::unlinkat(&entry.folder, &entry.name, AtFlags::empty());
        }
        net::bind(socket, &address_of(&entry, name.path())?)?;
        self.own
            .retain(|own| fs::fstat(own).is_ok_and(|file| file.st_nlink > 0));
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        self.own.push(fs::openat(
            &entry.folder,
            &entry.name,
            flags,
            Mode::empty(),
        )?);
        Ok(Reply::DONE)
    }
}

/// Whether no socket is bound to the file any more. The trial is made with a datagram socket, since a
/// listener doesn't notice that: the kernel refuses it for being of the wrong type.
fn is_abandoned(entry: &Entry, given: &[u8]) -> Result<bool, Errno> {
    let trial = net::socket(net::AddressFamily::UNIX, net::SocketType::DGRAM, None)?;
    Ok(net::connect(trial, &address_of(entry, given)?) == Err(Errno::CONNREFUSED))
}

/// Programs ask a socket for its address and hand that to their children, so it should be the real
/// path. That has no link in it, and none can appear while we handle this call.
fn address_of(entry: &Entry, given: &[u8]) -> Result<SocketAddrUnix, Errno> {
    let name = Path::new(OsStr::from_bytes(given))
        .file_name()
        .unwrap_or_default();
    // The server may have used a relative path because the whole one is too long for an address.
    SocketAddrUnix::new(&entry.path)
        .or_else(|_| SocketAddrUnix::new(through_proc(&entry.folder).join(name)))
}
