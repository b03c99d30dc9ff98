//! Which paths the tools may touch. A [`Target`] is the only way to one, and only this module makes it.
//!
//! A path is resolved, then judged, then opened one name at a time without following links, so what is
//! opened is what was judged.

use std::ffi::OsStr;
use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};
use std::{fmt, fs};

use anyhow::{Context, Result, bail, ensure};
use broker_policy::Places;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat, mkdirat, openat, statat};
use rustix::io::Errno;

/// Opens a folder only to look names up in it, which on Linux takes no read permission.
const LOOK_UP: OFlags = cfg_select! {
    target_os = "linux" => OFlags::PATH,
    _ => OFlags::RDONLY,
};

pub struct Reach {
    account_home: Option<PathBuf>,
    read: Vec<PathBuf>,
    write: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    /// As `Read`, but a link at the end of the path is itself the target.
    Inspect,
    Write,
}

impl Reach {
    pub fn new(account_home: Option<PathBuf>, read: &[PathBuf], write: &[PathBuf]) -> Result<Self> {
        let real = |flag: &str, paths: &[PathBuf]| -> Result<Vec<_>> {
            let real =
                |path: &PathBuf| fs::canonicalize(path).with_context(|| format!("{flag} {}", path.display()));
            paths.iter().map(real).collect()
        };
        Ok(Self { account_home, read: real("--read", read)?, write: real("--write", write)? })
    }

    pub fn is_read_only(&self) -> bool {
        self.write.is_empty()
    }

    pub fn target(&self, path: &str, access: Access) -> Result<Target> {
        let given = Path::new(path);
        ensure!(given.is_absolute(), "{path:?} is not an absolute path");
        let real = match given.parent().zip(given.file_name()).filter(|_| access == Access::Inspect) {
            Some((parent, name)) => resolve(parent).map(|parent| parent.join(name)),
            None => resolve(given),
        };
        let real = real.with_context(|| path.to_owned())?;
        let bounds = self.bounds(access);
        let flag = if access == Access::Write { "--write" } else { "--read" };
        ensure!(!within(&real, &bounds.own), "{path} is one of broker's own files, which no tool can reach");
        ensure!(
            !bounds.hides(&real),
            "{path} is out of reach, like all the home folder's dot-entries, unless `broker stdio` is started with {flag} {}",
            real.display()
        );
        let in_kernel = ["/proc", "/sys"].iter().any(|top| real.starts_with(top));
        if access == Access::Write {
            ensure!(
                within(&real, &self.write),
                "{path} is outside every --write folder: start `broker stdio` with --write DIR"
            );
            ensure!(!in_kernel, "{path} is the kernel's: change settings with kernel/system-control");
        } else if in_kernel
            && (real.ends_with("environ") || real.ends_with("mem"))
            && real.starts_with("/proc")
        {
            ensure!(
                access == Access::Inspect,
                "{path} can hold secrets: process://PID/environ gives an environment with them masked"
            );
        }
        Ok(Target { path: real, bounds })
    }

    /// Worked out for each call, since dot-entries and their links come and go.
    fn bounds(&self, access: Access) -> Bounds {
        let homes = self.account_home.clone().into_iter().chain(std::env::home_dir());
        let homes: Vec<_> = homes.filter_map(|home| fs::canonicalize(home).ok()).collect();
        let places = homes
            .iter()
            .map(|home| Places::in_home(home))
            .chain(Places::from_env())
            .chain([Places::system()]);
        let own = places.flat_map(|places| places.private().map(resolve)).flatten().collect();
        let entries = homes.iter().flat_map(fs::read_dir).flatten().flatten();
        let links = entries.filter(|entry| {
            is_private(&entry.file_name()) && entry.file_type().is_ok_and(|kind| kind.is_symlink())
        });
        let linked = links
            .flat_map(|entry| fs::canonicalize(entry.path()))
            .filter(|to| !homes.iter().any(|home| home.starts_with(to)))
            .collect();
        let readable = self.read.iter().filter(|_| access != Access::Write);
        Bounds { named: self.write.iter().chain(readable).cloned().collect(), homes, own, linked }
    }
}

fn is_private(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".") || name == "Library" || name == "bin"
}

pub struct Bounds {
    homes: Vec<PathBuf>,
    own: Vec<PathBuf>,
    linked: Vec<PathBuf>,
    named: Vec<PathBuf>,
}

impl Bounds {
    pub fn hides(&self, path: &Path) -> bool {
        let first = |home: &PathBuf| {
            Some(home.join(path.strip_prefix(home).ok()?.iter().next().filter(|name| is_private(name))?))
        };
        let mut covers = self
            .homes
            .iter()
            .filter_map(first)
            .chain(self.linked.iter().filter(|top| path.starts_with(top)).cloned());
        let named =
            |cover: &Path| self.named.iter().any(|name| name.starts_with(cover) && path.starts_with(name));
        within(path, &self.own) || covers.any(|cover| !named(&cover))
    }

    /// Whether an entry of `folder` can be hidden although `folder` is not.
    pub fn may_hide_in(&self, folder: &Path) -> bool {
        let parents = self.own.iter().chain(&self.linked).filter_map(|path| path.parent());
        self.homes.iter().map(PathBuf::as_path).chain(parents).any(|parent| parent.as_os_str() == folder)
    }

    /// Whether something hidden lies below `folder`. Whoever can write the folder can replace that.
    pub fn shelters(&self, folder: &Path) -> bool {
        self.homes.iter().chain(&self.own).any(|path| path.starts_with(folder))
    }
}

fn within(path: &Path, tops: &[PathBuf]) -> bool {
    tops.iter().any(|top| path.starts_with(top))
}

/// The real path, of which the end need not exist.
fn resolve(path: &Path) -> std::io::Result<PathBuf> {
    fs::canonicalize(path).or_else(|error| match (error.kind(), path.parent(), path.file_name()) {
        (ErrorKind::NotFound | ErrorKind::NotADirectory, Some(parent), Some(name)) => {
            Ok(resolve(parent)?.join(name))
        }
        _ => Err(error),
    })
}

/// A real path that the tools may use.
pub struct Target {
    path: PathBuf,
    bounds: Bounds,
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.path.display().fmt(out)
    }
}

impl Target {
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn bounds(&self) -> &Bounds {
        &self.bounds
    }

    /// The folder that holds the target, and its name there.
    pub fn in_parent(&self) -> Result<(OwnedFd, &OsStr)> {
        self.descend(false).with_context(|| self.to_string())
    }

    pub fn stat(&self) -> Result<Stat> {
        let (parent, name) = self.in_parent()?;
        statat(parent, name, AtFlags::SYMLINK_NOFOLLOW).with_context(|| self.to_string())
    }

    /// Opens a regular file. With `CREATE`, missing folders are made too.
    pub fn open(&self, flags: OFlags) -> Result<File> {
        let open = || {
            let (parent, name) = self.descend(flags.contains(OFlags::CREATE))?;
            // Merely opening a device or a pipe can do something, so look first.
            if let Ok(stat) = statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW) {
                regular(&stat)?;
            }
            let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
            let file = openat(&parent, name, flags, Mode::from_raw_mode(0o644))?;
            regular(&rustix::fs::fstat(&file)?).map(|()| File::from(file))
        };
        open().with_context(|| self.to_string())
    }

    fn descend(&self, make: bool) -> Result<(OwnedFd, &OsStr), Errno> {
        let flags = LOOK_UP | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let mut folder = rustix::fs::open("/", flags, Mode::empty())?;
        for step in self.path.parent().iter().flat_map(|parent| parent.components()) {
            let Component::Normal(name) = step else { continue };
            folder = match openat(&folder, name, flags, Mode::empty()) {
                Err(Errno::NOENT) if make => match mkdirat(&folder, name, Mode::from_raw_mode(0o755)) {
                    Ok(()) | Err(Errno::EXIST) => openat(&folder, name, flags, Mode::empty()),
                    Err(error) => Err(error),
                },
                opened => opened,
            }?;
        }
        Ok((folder, self.path.file_name().unwrap_or(".".as_ref())))
    }
}

fn regular(stat: &Stat) -> Result<()> {
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile => Ok(()),
        FileType::Directory => bail!("it is a folder: files/list shows what is in it"),
        FileType::Symlink => bail!("it is a link to something that doesn't exist"),
        _ => bail!("it is a device, pipe or socket, not a regular file"),
    }
}
