//! A Landlock ruleset that handles every right its ABI knows, and fails rather than weaken.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, CreateRulesetError,
    NetPort, PathBeneath, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError,
    Scope,
};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};

use super::held_open::HeldOpen;
use crate::Area;

const DNS: u16 = 53;

/// Whether Landlock is to restrict the network too.
#[derive(PartialEq)]
pub enum Ports {
    /// No port is open unless a rule opens it, as far as this ABI can see to that.
    Closed,
    /// Left to seccomp, or to a supervisor.
    Open,
}

/// Why the kernel made no ruleset.
#[derive(Debug)]
pub enum Refusal {
    /// It doesn't know one of the ABI's rights.
    Unknown(io::Error),
    Other(io::Error),
}

impl From<RulesetError> for Refusal {
    fn from(error: RulesetError) -> Self {
        match &error {
            RulesetError::CreateRuleset(CreateRulesetError::CreateRulesetCall {
                source, ..
            }) if matches!(source.raw_os_error(), Some(libc::EINVAL | libc::E2BIG)) => {
                Self::Unknown(io::Error::other(error))
            }
            _ => Self::Other(io::Error::other(error)),
        }
    }
}

impl From<Refusal> for io::Error {
    fn from((Refusal::Unknown(error) | Refusal::Other(error)): Refusal) -> Self {
        error
    }
}

/// A ruleset that is being built. It denies all that no method has allowed.
pub struct Rules {
    abi: ABI,
    ruleset: RulesetCreated,
    held: HeldOpen,
}

impl Rules {
    pub fn new(abi: i32, ports: Ports) -> Result<Self, Refusal> {
        let abi = ABI::from(abi);
        let mut ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        if ports == Ports::Closed && abi >= ABI::V4 {
            ruleset = ruleset.handle_access(AccessNet::from_all(abi))?;
        }
        // Signals and abstract Unix sockets then reach only processes in the same sandbox.
        if abi >= ABI::V6 {
            ruleset = ruleset.scope(Scope::from_all(abi))?;
        }
        let ruleset = ruleset.handle_access(AccessFs::from_all(abi))?.create()?;
        Ok(Self {
            abi,
            ruleset,
            held: HeldOpen::default(),
        })
    }

    pub fn read(self, areas: &[Area]) -> io::Result<Self> {
        self.read_whole(areas.iter().flat_map(Area::entries))
    }

    pub fn read_whole(self, paths: impl Iterator<Item = PathBuf>) -> io::Result<Self> {
        let rights = AccessFs::from_read(self.abi);
        self.paths(paths, rights)
    }

    pub fn write(self, areas: &[Area]) -> io::Result<Self> {
        self.write_whole(areas.iter().flat_map(Area::entries))
    }

    /// A writable folder gives no use of the devices or sockets in it.
    pub fn write_whole(self, paths: impl Iterator<Item = PathBuf>) -> io::Result<Self> {
        let withheld =
            AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::IoctlDev | AccessFs::ResolveUnix;
        let rights = AccessFs::from_all(self.abi) & !withheld;
        self.paths(paths, rights)
    }

    pub fn devices(self, paths: impl IntoIterator<Item = PathBuf>) -> io::Result<Self> {
        let rights = AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::IoctlDev;
        self.paths(paths.into_iter(), rights)
    }

    pub fn sockets(self, paths: &[PathBuf]) -> io::Result<Self> {
        self.paths(paths.iter().cloned(), AccessFs::ResolveUnix.into())
    }

    /// Opens one TCP port, and DNS.
    pub fn connect(mut self, port: u16) -> io::Result<Self> {
        let (tcp, udp) = (AccessNet::ConnectTcp, AccessNet::ConnectSendUdp);
        // Port 0 stands for a port of the kernel's choice, which a DNS query is sent from. The C
        // library also connects a UDP socket to port 0 of each address, to rank the addresses.
        for (port, right) in [
            (port, tcp),
            (DNS, tcp),
            (DNS, udp),
            (0, udp),
            (0, AccessNet::BindUdp),
        ] {
            if AccessNet::from_all(self.abi).contains(right) {
                self.ruleset = self
                    .ruleset
                    .add_rule(NetPort::new(port, right))
                    .map_err(io::Error::other)?;
            }
        }
        Ok(self)
    }

    pub fn enforce(self) -> io::Result<()> {
        self.enforce_for_now()?.leak()
    }

    /// As [`Self::enforce`], but the caller decides how long the [`HeldOpen`] paths stay open. That
    /// suits a thread that will end before its process does.
    pub fn enforce_for_now(self) -> io::Result<HeldOpen> {
        let Self { ruleset, held, .. } = self;
        held.check_across(|| ruleset.restrict_self().map(drop).map_err(io::Error::other))?;
        Ok(held)
    }

    fn paths(
        mut self,
        paths: impl Iterator<Item = PathBuf>,
        rights: BitFlags<AccessFs>,
    ) -> io::Result<Self> {
        // A right that this ABI doesn't know is not restricted, and so needs no rule.
        let rights = rights & AccessFs::from_all(self.abi);
        if rights.is_empty() {
            return Ok(self);
        }
        for path in paths {
            let Some(file) = open(&path)? else { continue };
            // The kernel refuses a rule that gives a file a right which only folders have.
            let rights = if file.metadata()?.is_dir() {
                rights
            } else {
                rights & AccessFs::from_file(self.abi)
            };
            self.ruleset = self
                .ruleset
                .add_rule(PathBeneath::new(&file, rights))
                .map_err(io::Error::other)?;
            if rights.contains(AccessFs::ReadFile) {
                self.held.keep_if_needed(path, file);
            }
        }
        Ok(self)
    }
}

/// `None` if the path can't be opened, which leaves it without rights.
///
/// The path was free of links when the grant was planned. A link that has turned up since could be
/// a server's attempt to have another folder granted, so it is not followed.
fn open(path: &Path) -> io::Result<Option<File>> {
    let how = OpenHow::new()
        .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    match openat2(AT_FDCWD, path, how) {
        Ok(descriptor) => Ok(Some(descriptor.into())),
        Err(Errno::ENOENT | Errno::ENOTDIR | Errno::EACCES | Errno::ELOOP) => Ok(None),
        Err(errno) => Err(io::Error::other(format!(
            "the sandbox can't open {} with openat2: {errno}",
            path.display()
        ))),
    }
}
