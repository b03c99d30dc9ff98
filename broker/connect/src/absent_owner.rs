//! Telling a rule's owner that a login or consent is needed. A rule's bridge has no terminal and no
//! browser, so it leaves a mark, an empty file in its home, which `broker ctl status` shows.

use std::collections::BTreeSet;
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use broker_disk::files;
use broker_disk::remote::{LoginFolder, Need};
use broker_text::shell_word;

use crate::error::{Error, excerpt, say};

pub struct AbsentOwner {
    rule: String,
    folder: LoginFolder,
    /// True until this process has had a success or left a mark. Until then, any marks are those of
    /// another process, which may have had other headers, so the first success removes them.
    is_new: AtomicBool,
    has_marked: AtomicBool,
}

impl AbsentOwner {
    pub fn new(rule: String, folder: LoginFolder) -> Self {
        Self {
            rule,
            folder,
            is_new: true.into(),
            has_marked: false.into(),
        }
    }

    /// Returns the error for the call that was refused.
    pub fn ask_for_login(&self) -> Error {
        self.mark(Need::Login);
        let rule = &self.rule;
        Error::Authorization(format!(
            "{rule} needs a login. On the device, run: broker ctl server login {rule}"
        ))
    }

    /// Leaves no mark: the login is good for other calls, and the owner may not want to grant more.
    pub fn ask_for_scopes(&self, scopes: &BTreeSet<String>) -> Error {
        let rule = &self.rule;
        let scopes = Vec::from_iter(scopes.iter().cloned()).join(" ");
        Error::Authorization(format!(
            "the login to {rule} doesn't cover this call. To ask for more, run on the device: \
             broker ctl server login {rule} --scope={}",
            shell_word(excerpt(&scopes))
        ))
    }

    pub fn note_refused_key(&self) {
        self.mark(Need::Key);
    }

    pub fn ask_for_consent(&self) {
        self.mark(Need::Consent);
    }

    /// Removes the marks after the server has accepted a request. Those that this process left stay
    /// unless the request had a credential, since some servers want a login for only some calls.
    pub fn note_success(&self, had_credential: bool) {
        let is_first = self.is_new.swap(false, Relaxed);
        if is_first || (had_credential && self.has_marked.swap(false, Relaxed)) {
            for need in Need::ALL {
                // Usually there is no such mark.
                let _ = fs::remove_file(self.folder.mark(need));
            }
        }
    }

    fn mark(&self, need: Need) {
        self.is_new.store(false, Relaxed);
        self.has_marked.store(true, Relaxed);
        let mark = self.folder.mark(need);
        let folder = mark.parent().expect("a mark is in a folder");
        if let Err(error) = files::private_dir(folder).and_then(|()| fs::write(&mark, "")) {
            say(format_args!("can't write {}: {error}", mark.display()));
        }
    }
}
