//! The calls on files.
//!
//! Each goes through three steps. [`resolve`] turns the server's argument into an absolute path
//! without links. [`access`] judges that text. Then we open just that text, with the kernel told to
//! follow no link. So a mistake in the first step, or a race against it, can make us act on another
//! file than the server meant, but never on one that it may not have.

mod access;
mod counterpart;
mod documents;
mod drafts;
mod entries;
mod metadata;
mod open;
mod procfs;
mod projects;
mod resolve;
mod terminals;
mod turns;
mod watches;

use std::path::Path;
use std::sync::Arc;

use broker_disk::{Denial, DenialKind};
use broker_sandbox::Grant;
use rustix::fs::{self, Mode};
use rustix::process::umask;

use self::access::{Access, Refusal};
pub use self::metadata::{Metadata, Subject, TimeUnit};
pub use self::resolve::{Entry, PathArgument, Resolver, through_proc};
use self::terminals::Terminals;
pub use self::turns::Turns;
use crate::call::{Call, Outcome, Reply};
use crate::denials::Denials;
use crate::status::status_field;

pub struct Files {
    pub resolver: Resolver,
    pub turns: Turns,
    access: Access,
    terminals: Terminals,
    /// False while every process of the server still has the umask that it inherited from us.
    has_own_umask: bool,
    denials: Arc<Denials>,
}

impl Files {
    pub fn new(grant: &Grant, turns: Turns, denials: Arc<Denials>) -> Self {
        Self {
            resolver: Resolver::new(grant),
            turns,
            access: Access::new(grant),
            terminals: Terminals::default(),
            has_own_umask: false,
            denials,
        }
    }

    pub fn is_in_home(&self, path: &Path) -> bool {
        self.access.is_in_home(path)
    }

    pub fn observe_umask(&mut self) -> Outcome {
        self.has_own_umask = true;
        Ok(Reply::Continue)
    }

    /// Call this before making a file for the caller.
    fn adopt_umask(&self, call: &Call) {
        if self.has_own_umask {
            let mask = status_field(call.thread, "Umask", 8).unwrap_or(0o077);
            umask(Mode::from_raw_mode(mask as u32));
        }
    }

    fn report_unreadable(&self, path: &Path) {
        // No grant would help with a file that is closed to the account itself.
        if fs::access(path, fs::Access::READ_OK).is_ok() {
            self.report(DenialKind::Read, path);
        }
    }

    /// Reports a refused change of `path`, which may be about to be made.
    fn report_refusal(&self, path: &Path, refusal: Refusal) {
        let existing = match path.symlink_metadata() {
            Ok(_) => path,
            Err(_) => path.parent().unwrap_or(path),
        };
        if fs::access(existing, fs::Access::WRITE_OK).is_err() {
            return;
        }
        match refusal {
            // Python tries to make this folder beside any code that it runs. The report would name
            // the parent, and so could not be recognised as routine.
            Refusal::Outside if path.ends_with("__pycache__") => {}
            Refusal::Outside => self.report(DenialKind::Write, existing),
            Refusal::Protected(entry) => self.report(DenialKind::Protected, &entry),
            Refusal::Never => {}
        }
    }

    fn report(&self, kind: DenialKind, path: &Path) {
        self.denials.report(Denial::new(kind, path.display()));
    }
}
