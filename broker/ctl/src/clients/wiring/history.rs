//! Our changes to one client's files, each with a backup from which it can be undone.
//!
//! A file that is still as we wrote it gets its old bytes back. But clients rewrite their settings all
//! the time, and their changes must not be lost. In such a file, only our own are undone.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use broker_disk::files;
use broker_disk::stored::VersionedFile;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::clients::document::{Document, KeyPath};
use crate::clients::own_entry;

/// `history.json`.
#[derive(Default, Serialize, Deserialize)]
struct Edits {
    /// The oldest first.
    edits: Vec<Edit>,
}

impl VersionedFile for Edits {}

#[derive(Serialize, Deserialize)]
struct Edit {
    file: PathBuf,
    /// The name of the copy of the file as it was. If there was no file, the copy is an empty file.
    backup: String,
    /// `None` if there was no file.
    old_mode: Option<u32>,
    /// The folders that were made for the file, the innermost first.
    new_folders: Vec<PathBuf>,
    /// The SHA-256 of what we wrote.
    written: String,
    /// The keys of each member that we added, replaced or removed.
    members: Vec<Vec<String>>,
}

pub struct History {
    folder: PathBuf,
    saved: Edits,
}

impl History {
    pub fn open(folder: &Path) -> Result<Self> {
        Ok(Self {
            folder: folder.into(),
            saved: Edits::load(&folder.join("history.json"))?,
        })
    }

    fn save(&self) -> Result<()> {
        let path = self.folder.join("history.json");
        Ok(files::replace(&path, &self.saved.to_bytes(), 0o600)?)
    }

    pub fn is_empty(&self) -> bool {
        self.saved.edits.is_empty()
    }

    pub fn changed_members(&self) -> impl Iterator<Item = &Vec<String>> {
        self.saved.edits.iter().flat_map(|edit| &edit.members)
    }

    /// Has `change` edit `file` and name the members that it changed. Returns whether there were any.
    /// A file that `holds_token` is closed to other accounts.
    pub fn edit(
        &mut self,
        file: &Path,
        holds_token: bool,
        change: impl FnOnce(&mut Document) -> Result<Vec<Vec<String>>>,
    ) -> Result<bool> {
        let old_mode = mode_of(file);
        let mode = old_mode.map_or(0o600, |mode| if holds_token { mode & 0o700 } else { mode });
        let mut document = Document::read(file)?;
        let old_bytes = document.to_bytes();
        let members = change(&mut document)?;
        if members.is_empty() && old_mode == Some(mode) {
            return Ok(false);
        }
        ensure!(
            old_mode.is_some() || !file.is_symlink(),
            "{} is a link to nothing. Mend or delete it",
            file.display()
        );
        ensure!(mode & 0o200 != 0, "{} is read-only", file.display());

        // The backup and the record come first. Undoing a change that was never made does no harm.
        let name = file.file_name().unwrap_or_default().display();
        let backup = format!("{}-{name}", self.saved.edits.len() + 1);
        files::replace(&self.folder.join(&backup), &old_bytes, 0o600)?;
        let new_bytes = document.to_bytes();
        let missing = file.ancestors().skip(1).take_while(|it| !it.exists());
        self.saved.edits.push(Edit {
            file: file.into(),
            backup,
            old_mode,
            new_folders: missing.map(Path::to_owned).collect(),
            written: fingerprint(&new_bytes),
            members,
        });
        self.save()?;
        if let Err(error) = replace_if_unchanged(file, &old_bytes, &new_bytes, mode) {
            self.saved.edits.pop();
            self.save()?;
            return Err(error);
        }
        Ok(true)
    }

    /// `own_keys` lead to our entry. Returns what could not be put back, and where in `keep_in` it is.
    pub fn undo_all(&mut self, own_keys: &KeyPath, keep_in: &Path) -> Result<Vec<String>> {
        let mut notes = Vec::new();
        while let Some(edit) = self.saved.edits.last() {
            let backup = self.folder.join(&edit.backup);
            let left_out = edit.undo(&backup, own_keys).with_context(|| {
                format!(
                    "can't go back to {}. Mend this, and run the command again",
                    backup.display()
                )
            })?;
            if !left_out.is_empty() {
                let kept = self.keep(&backup, keep_in)?;
                notes.push(format!(
                    "{} has a newer {}, which stays. The old one is in {}",
                    edit.file.display(),
                    left_out.join(" and "),
                    kept.display()
                ));
            }
            self.saved.edits.pop();
            self.save()?;
        }
        Ok(notes)
    }

    /// Copies a backup out of our folder, which is about to be deleted.
    fn keep(&self, backup: &Path, keep_in: &Path) -> Result<PathBuf> {
        let bytes = fs::read(backup)?;
        let seconds = std::time::UNIX_EPOCH.elapsed()?.as_secs();
        let name = backup.file_name().unwrap_or_default().display();
        let client = self.folder.file_name().unwrap_or_default().display();
        let kept = keep_in.join(format!("{client}.{seconds}-{name}"));
        files::replace(&kept, &bytes, 0o600)?;
        Ok(kept)
    }
}

impl Edit {
    /// Returns the names of the servers that were not put back, because others have their names now.
    fn undo(&self, backup: &Path, own_keys: &KeyPath) -> Result<Vec<String>> {
        let old_bytes = fs::read(backup)?;
        let mut document = Document::read(&self.file)?;
        let bytes = document.to_bytes();
        if fingerprint(&bytes) == self.written {
            match self.old_mode {
                Some(mode) => replace_if_unchanged(&self.file, &bytes, &old_bytes, mode)?,
                None => self.delete_file()?,
            }
            return Ok(Vec::new());
        }

        let old = Document::parse(&self.file, &old_bytes)?;
        let mut left_out = Vec::new();
        for keys in &self.members {
            let is_ours = document.get(keys).and_then(own_entry::local_url).is_some();
            if keys == own_keys && is_ours {
                document.remove(keys)?;
                let table = &keys[..1];
                if old.get(table).is_none() && document.get(table) == Some(&json!({})) {
                    document.remove(table)?;
                }
            }
            match document.get(keys) {
                None => document.put_back(keys, &old)?,
                now if now == old.get(keys) || keys == own_keys => {}
                Some(_) => left_out.extend(keys.last().cloned()),
            }
        }
        let mode = self.old_mode.or(mode_of(&self.file)).unwrap_or(0o600);
        if document.to_bytes() != bytes {
            replace_if_unchanged(&self.file, &bytes, &document.to_bytes(), mode)?;
        } else if self.file.exists() && mode_of(&self.file) != Some(mode) {
            fs::set_permissions(&self.file, Permissions::from_mode(mode))?;
        }
        Ok(left_out)
    }

    fn delete_file(&self) -> Result<()> {
        fs::remove_file(&self.file)
            .with_context(|| format!("can't delete {}", self.file.display()))?;
        for folder in &self.new_folders {
            // A folder that holds something by now stays.
            let _ = fs::remove_dir(folder);
        }
        Ok(())
    }
}

/// `None` if there is no such file.
pub fn mode_of(file: &Path) -> Option<u32> {
    Some(fs::metadata(file).ok()?.permissions().mode() & 0o777)
}

fn fingerprint(bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(digest(&SHA256, bytes))
}

/// The client may be running, and shares no lock with us. Looking again just before the write leaves
/// it only a moment in which a change of its own would be lost.
fn replace_if_unchanged(file: &Path, expected: &[u8], content: &[u8], mode: u32) -> Result<()> {
    ensure!(
        fs::read(file).unwrap_or_default() == expected,
        "{} has just been changed by another program. Try again",
        file.display()
    );
    Ok(files::replace(file, content, mode)?)
}
