//! `policy.toml`: reading it, and only if nobody else could have written it.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use broker_disk::files::{self, FileError};
use nix::unistd::{Group, User, geteuid};
use serde::{Deserialize, Serialize};
use toml::Spanned;

use crate::Rule;

/// No rule, no process: the default policy allows nothing.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Policy {
    pub servers: BTreeMap<String, Rule>,
}

impl Policy {
    /// A missing file is an empty policy. One that another account could have written is refused.
    pub fn load(path: &Path) -> Result<Self, FileError> {
        if let Ok(real) = fs::canonicalize(path) {
            // Whoever can write a folder can replace the file, or the link to it, that is in there.
            for place in [Some(real.as_path()), real.parent(), path.parent()]
                .into_iter()
                .flatten()
            {
                check_only_we_can_write(place).map_err(FileError::io(place))?;
            }
        }
        Self::parse(path, &files::read_settings(path)?)
    }

    /// Disables each rule that the file at `path` no longer has, or has in another form. That is all
    /// that a file may do when another account could have written it. One that doesn't parse does
    /// nothing.
    ///
    /// No rule is dropped, since its program would then stop being a hole in others' write grants.
    pub fn narrow_to(&mut self, path: &Path) {
        // Another account may have put a FIFO there, and opening that would wait for a writer.
        if !path.is_file() {
            return;
        }
        let Ok(untrusted) = files::read_settings(path).and_then(|text| Self::parse(path, &text))
        else {
            return;
        };
        for (name, rule) in &mut self.servers {
            if untrusted.servers.get(name) != Some(rule) {
                rule.enabled = Some(false);
            }
        }
    }

    pub fn parse(path: &Path, text: &str) -> Result<Self, FileError> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Document {
            #[serde(default)]
            servers: BTreeMap<Spanned<String>, Rule>,
        }
        let mut servers = BTreeMap::new();
        let mut lower_case_names = BTreeSet::new();
        for (name, rule) in files::parse_toml::<Document>(path, text)?.servers {
            let offset = name.span().start;
            let name = name.into_inner();
            let at = |fault: &str| {
                FileError::at(path, text, offset, format!("server {name:?}: {fault}"))
            };
            // Two such names would share one home on a disk that ignores case.
            if !lower_case_names.insert(name.to_ascii_lowercase()) {
                return Err(at("another name differs only in case; rename one"));
            }
            rule.check(&name).map_err(|fault| at(&fault.to_string()))?;
            servers.insert(name, rule);
        }
        Ok(Self { servers })
    }
}

fn check_only_we_can_write(place: &Path) -> io::Result<()> {
    let metadata = fs::metadata(place)?;
    if !is_trusted_owner(metadata.uid()) {
        return Err(io::Error::other(
            "another account owns it, and could change the policy. Fix: chown it",
        ));
    }
    let [group_writes, others_write, is_sticky] =
        [0o020, 0o002, 0o1000].map(|bit| metadata.mode() & bit != 0);
    // In a sticky folder, such as /tmp, nobody can replace a file that is another's.
    if is_sticky && metadata.is_dir() {
        return Ok(());
    }
    if others_write || (group_writes && !is_private_group(metadata.uid(), metadata.gid())) {
        return Err(io::Error::other(
            "other accounts can write it, and so change the policy. Fix: chmod go-w it",
        ));
    }
    Ok(())
}

/// Root, ourselves, or the user who ran us with sudo.
fn is_trusted_owner(uid: u32) -> bool {
    let is_sudo_caller = || std::env::var("SUDO_UID").is_ok_and(|caller| caller.parse() == Ok(uid));
    uid == 0 || uid == geteuid().as_raw() || (geteuid().is_root() && is_sudo_caller())
}

/// Whether the group `gid` exists for the user `uid` alone. Many systems give each user such a
/// group, and a umask that lets it write their files.
fn is_private_group(uid: u32, gid: u32) -> bool {
    let (Ok(Some(user)), Ok(Some(group))) =
        (User::from_uid(uid.into()), Group::from_gid(gid.into()))
    else {
        return false;
    };
    user.gid == group.gid
        && user.name == group.name
        && group.mem.iter().all(|member| *member == user.name)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn fault(text: &str) -> String {
        Policy::parse(Path::new("policy.toml"), text)
            .unwrap_err()
            .to_string()
    }

    #[test]
    fn a_fault_names_its_line_and_its_fix() {
        assert!(
            fault("[servers.a]\ncommand = 'x'\nnetwrok = false")
                .starts_with("policy.toml:3: unknown field `netwrok`")
        );
        assert!(
            fault("\n[servers.a]\ncommand = 'x'\nread = ['notes']")
                .starts_with("policy.toml:2: server \"a\": the path")
        );
        assert!(fault("[servers.a_b]\ncommand = 'x'").contains("letters, digits"));
        assert!(
            fault("[servers.a]\ncommand = 'x'\n[servers.A]\ncommand = 'x'")
                .contains("only in case")
        );
        assert!(fault("[servers.a]\nargs = []").contains("add `command`"));
        assert!(
            fault("[servers.a]\ncommand = 'x'\nsandbox = false\nnetwork = false")
                .contains("needs the sandbox")
        );
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let folder = tempfile::tempdir().unwrap();
        let (path, clean) = (
            folder.path().join("policy.toml"),
            "[servers.a]\ncommand = 'é'\n",
        );
        let marked = format!("\u{feff}{clean}");
        let [little, big] = [u16::to_le_bytes, u16::to_be_bytes]
            .map(|bytes| marked.encode_utf16().flat_map(bytes).collect());
        for saved in [
            marked.into_bytes(),
            clean.replace('\n', "\r\n").into_bytes(),
            little,
            big,
        ] {
            fs::write(&path, saved).unwrap();
            assert_eq!(Policy::load(&path).unwrap().servers["a"].command, "é");
        }
        // Latin-1, half a UTF-16 unit, and half a pair of them.
        for damaged in [
            &b"[servers.a]\ncommand = '\xe9'\n"[..],
            b"\xff\xfe\n\0a",
            b"\xfe\xff\0\n\xd8\0",
        ] {
            fs::write(&path, damaged).unwrap();
            let error = Policy::load(&path).unwrap_err().to_string();
            assert!(
                error.ends_with(":2: not UTF-8 text: save the file as UTF-8"),
                "{error}"
            );
        }
    }

    #[test]
    fn a_file_that_others_can_write_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("policy.toml");
        fs::write(&path, "").unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o666)).unwrap();
        assert!(
            Policy::load(&path)
                .unwrap_err()
                .to_string()
                .contains("chmod go-w")
        );
    }
}
