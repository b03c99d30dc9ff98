//! The part of the owner's git settings that every server gets: who they are, and what they ignore.
//!
//! Without it git commits under a made-up name, and adds files that its owner never would. The rest
//! stays behind, since it may hold tokens, and names helpers and hooks to run.

use std::env;
use std::path::{Path, PathBuf};

use broker_disk::git_config::{self, Setting, quoted};
use broker_disk::{files, paths};

use crate::write_grants::WriteGrants;
use crate::{Content, Furnishings, GeneratedFile};

const IDENTITY_SECTIONS: [&str; 3] = ["user", "author", "committer"];
const IDENTITY_KEYS: [&str; 2] = ["name", "email"];
/// This ends a circle of includes, and is far above any real setup.
const MAX_FILES: usize = 64;

#[derive(Default)]
pub struct GitSettings {
    pub files: Vec<GeneratedFile>,
    /// The lists of ignored names that those refer to, which a server must be able to read.
    pub ignore_lists: Vec<PathBuf>,
}

impl GitSettings {
    pub fn read(home: &Path, write_grants: &WriteGrants) -> Self {
        // Under sudo our variables are not those of the servers' account.
        let variable = |name| {
            let path = env::var_os(name).map(PathBuf::from);
            path.filter(|path| path.is_absolute() && env::home_dir().as_deref() == Some(home))
        };
        let folder = variable("XDG_CONFIG_HOME").unwrap_or(home.join(".config"));
        let sources = match variable("GIT_CONFIG_GLOBAL") {
            Some(file) => vec![file],
            None => vec![folder.join("git/config"), home.join(".gitconfig")],
        };
        let mut reader = Reader {
            home,
            write_grants,
            files_read: 0,
            found: Self::default(),
        };
        let usual_list = folder.join("git/ignore");
        let mut text = String::new();
        if usual_list.is_file() {
            text += &reader.ignore_list(usual_list);
        }
        for source in sources {
            text += &reader.extract(&source, true);
        }
        if !text.is_empty() {
            reader.keep(Furnishings::GIT_SETTINGS.into(), text);
        }
        reader.found
    }
}

struct Reader<'a> {
    home: &'a Path,
    write_grants: &'a WriteGrants<'a>,
    files_read: usize,
    found: GitSettings,
}

impl Reader<'_> {
    /// What is passed on of `file` and its includes, in git's syntax and in their order.
    fn extract(&mut self, file: &Path, is_named_by_owner: bool) -> String {
        // Opening a FIFO would wait for a writer.
        if self.files_read == MAX_FILES || !file.is_file() {
            return String::new();
        }
        self.files_read += 1;
        // A server that can write the file could name a key as the list to be read.
        let is_owners = is_named_by_owner && !self.write_grants.can_change(file);
        let folder = file.parent().unwrap_or(file);
        let mut text = String::new();
        for setting in git_config::parse(&files::read_text(file).unwrap_or_default()) {
            let Setting {
                section,
                subsection,
                key,
                value,
            } = setting;
            let path = paths::expand(&value, self.home);
            match (section.as_str(), subsection, key.as_str()) {
                ("include", None, "path") => text += &self.extract(&folder.join(path), is_owners),
                ("includeif", Some(condition), "path") => {
                    let included = self.extract(&folder.join(path), is_owners);
                    text += &self.include_if(&condition, folder, included);
                }
                ("core", None, "excludesfile") if is_owners => text += &self.ignore_list(path),
                (section, None, key)
                    if IDENTITY_SECTIONS.contains(&section) && IDENTITY_KEYS.contains(&key) =>
                {
                    text += &format!("[{section}]\n\t{key} = {}\n", git_config::value(&value));
                }
                _ => {}
            }
        }
        text
    }

    fn ignore_list(&mut self, file: PathBuf) -> String {
        let value = git_config::value(&file.to_string_lossy());
        if file.is_absolute() && file.is_file() {
            self.found.ignore_lists.push(file);
        }
        format!("[core]\n\texcludesFile = {value}\n")
    }

    /// git itself judges the condition, which is about the repository that it is run in.
    fn include_if(&mut self, condition: &str, folder: &Path, included: String) -> String {
        if included.is_empty() {
            return included;
        }
        let name = format!("{}-{}", Furnishings::GIT_SETTINGS, self.found.files.len());
        self.keep(name.clone(), included);
        // For the server, `~` and the folder of the settings are other places.
        let mut condition = condition.to_owned();
        for (start, meaning) in [("~/", self.home), ("./", folder)] {
            for kind in ["gitdir:", "gitdir/i:"] {
                if let Some(rest) = condition.strip_prefix(&format!("{kind}{start}")) {
                    condition = format!("{kind}{}/{rest}", paths::real(meaning).display());
                }
            }
        }
        format!("[includeIf {}]\n\tpath = {name}\n", quoted(&condition))
    }

    fn keep(&mut self, name: String, text: String) {
        let content = Content::Text(text);
        self.found.files.push(GeneratedFile { name, content });
    }
}
