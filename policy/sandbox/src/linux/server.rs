//! Confining a server, with a supervisor or without one.
//!
//! Under a supervisor there are two Landlock layers. The supervisor's has the grant's folders whole.
//! The server's lies inside it, and can only read and run what was granted when it started. Every
//! other file call fails there unless the supervisor makes it on the server's behalf, so a call
//! that the supervisor merely lets go on can never do more than that.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use nix::sys::stat::{Mode, umask};
use nix::unistd::Pid;

use super::kernel::{abi, can_enforce};
use super::landlock::{Ports, Rules};
use super::{HeldOpen, allow_only, hide_memory, server_calls, syscalls};
use crate::{Account, Area, Caps, Error, Grant, Network};

const HARMLESS_DEVICES: [&str; 5] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
];
/// The parts of /proc that a server without a supervisor gets: those that describe the machine, and
/// its first process. The rest shows every process's arguments.
const BASIC_PROC: [&str; 8] = [
    "/proc/cpuinfo",
    "/proc/meminfo",
    "/proc/stat",
    "/proc/loadavg",
    "/proc/uptime",
    "/proc/version",
    "/proc/sys",
    "/proc/self",
];

/// Whether `path` is one of the devices that a supervised server can open by itself.
pub fn is_open_to_every_server(path: &Path) -> bool {
    let mut devices = HARMLESS_DEVICES.iter().chain(&["/dev/tty"]);
    devices.any(|device| path == Path::new(device))
}

/// Confines the calling process as a server with no supervisor, and makes it `account`. It can
/// never signal `protected`, the processes that must stay able to end it.
pub fn enter(grant: &Grant, account: &Account, protected: &[Pid]) -> Result<(), Error> {
    can_enforce(grant)?;
    // The granted paths are opened first, because under root the account may be unable to get to
    // its own program.
    let rules = basic_rules(grant)
        .and_then(|rules| rules.read(&BASIC_PROC.map(Area::whole)))
        .map_err(Error::Landlock)?;
    account.assume()?;
    rules.enforce().map_err(Error::Landlock)?;
    server_calls::basic(grant, abi(), protected)
        .install()
        .map_err(Error::Seccomp)
}

/// Only the Landlock part of [`enter`], for the calling thread.
pub fn restrict_files(grant: &Grant) -> Result<HeldOpen, Error> {
    can_enforce(grant)?;
    basic_rules(grant)
        .and_then(Rules::enforce_for_now)
        .map_err(Error::Landlock)
}

fn basic_rules(grant: &Grant) -> io::Result<Rules> {
    Rules::new(abi(), Ports::Open)?
        .read(&grant.read)?
        .write(&grant.write)?
        .write(&HARMLESS_DEVICES.map(Area::whole))?
        .sockets(&grant.sockets)
}

/// Makes the calling process `account`, in a supervisor's Landlock layer. The server must be its
/// child, and enter the layer that is returned.
pub fn enter_supervisor(grant: &Grant, account: &Account) -> Result<ServerLayer, Error> {
    can_enforce(grant)?;
    let outer = supervisor_rules(grant).map_err(Error::Landlock)?;
    let inner = supervised_rules(grant).map_err(Error::Landlock)?;
    account.assume()?;
    hide_memory()?;
    outer.enforce().map_err(Error::Landlock)?;
    Ok(ServerLayer(inner))
}

/// Completes a supervisor's confinement. The server would inherit this, so it comes after the fork.
pub fn confine_supervisor() -> Result<(), Error> {
    allow_only(syscalls::open_to_supervisor())
}

pub struct ServerLayer(Rules);

impl ServerLayer {
    /// Confines the calling process. From now on some of its calls wait for an answer on the
    /// descriptor that is returned.
    pub fn enter(self, grant: &Grant, caps: Caps) -> Result<OwnedFd, Error> {
        self.0.enforce().map_err(Error::Landlock)?;
        // Setting the umask is the only way to ask for it.
        let inherited = umask(Mode::empty());
        umask(inherited);
        server_calls::supervised(grant, caps, abi(), inherited.bits() as i32)
            .install_with_listener()
            .map_err(Error::Supervisor)
    }
}

fn supervisor_rules(grant: &Grant) -> io::Result<Rules> {
    let roots = grant.read.iter().map(|area| area.root.clone());
    // Landlock ties a right to the inode. Only a right on its folder covers a file that is replaced.
    let folders = grant.named_files.iter().filter_map(|file| file.parent());
    let readable = roots.chain(folders.map(PathBuf::from));
    // A granted file is made, removed or replaced by a change to the folder that it is in, which
    // may have to be made first.
    let folder = |area: &Area| {
        let nearest = area.root.ancestors().find(|above| above.is_dir());
        nearest.unwrap_or(&area.root).to_owned()
    };
    let sockets = grant.sockets.iter().filter_map(|socket| socket.parent());
    Rules::new(abi(), Ports::Open)?
        .read_whole(readable.chain(["/proc".into()]))?
        .write_whole(grant.write.iter().map(folder))?
        .sockets(&Vec::from_iter(grant.write.iter().map(folder)))?
        .sockets(&Vec::from_iter(sockets.map(PathBuf::from)))?
        .write(&HARMLESS_DEVICES.map(Area::whole))?
        .devices(["/dev/ptmx", "/dev/pts", "/dev/tty"].map(PathBuf::from))?
        .devices(granted_devices(grant))
}

fn supervised_rules(grant: &Grant) -> io::Result<Rules> {
    // Under `hosts` the supervisor makes every connection, so Landlock can back it up by closing all
    // ports to the server itself. With the whole network the server has real UDP sockets.
    let ports = match grant.network {
        Network::Anywhere => Ports::Open,
        Network::Hosts { .. } | Network::Closed => Ports::Closed,
    };
    let home = grant.home.iter().map(Area::whole);
    Rules::new(abi(), ports)?
        .read(&grant.read)?
        .read(&Vec::from_iter(home))?
        .write(&HARMLESS_DEVICES.map(Area::whole))?
        // The server leads a session of its own, so this can only be a terminal that it has made.
        .devices(["/dev/tty".into()])?
        .sockets(&grant.sockets)
}

/// The devices, such as a serial port, that write grants name one by one.
fn granted_devices(grant: &Grant) -> impl Iterator<Item = PathBuf> {
    let roots = grant.write.iter().map(|area| area.root.clone());
    roots.filter(|root| {
        root.metadata()
            .is_ok_and(|file| file.file_type().is_char_device())
    })
}
