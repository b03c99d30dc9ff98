//! Servers that are known to keep their data inside their own npm package.
//!
//! npx installs each version in a new folder, and replaces the folder of a package that has no version
//! when a new one is published. Either way such a server would start empty. So it is told to keep its
//! data elsewhere in its private home, and its keeper brings along what it has stored so far.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Rule;

struct Known {
    package: &'static str,
    /// The variable by which it can be given another file.
    variable: &'static str,
    file: &'static str,
    /// Where its versions keep that file within the package.
    defaults: &'static [&'static str],
}

const KNOWN: [Known; 1] = [Known {
    package: "@modelcontextprotocol/server-memory",
    variable: "MEMORY_FILE_PATH",
    file: "memory.jsonl",
    defaults: &["dist/memory.jsonl", "dist/memory.json"],
}];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RelocatedData {
    pub variable: String,
    /// Relative to the private home.
    pub file: PathBuf,
    /// Where it may be so far, relative to a folder of npx's.
    pub sources: Vec<PathBuf>,
}

impl RelocatedData {
    /// The folder of a private home that such files are moved to.
    pub const FOLDER: &str = ".package-data";

    /// `None` unless npx runs such a server, and the rule names no file for it.
    pub fn of(rule: &Rule) -> Option<Self> {
        let program = Path::new(&rule.command);
        let is_run = |known: &&Known| {
            let mut rests = rule
                .args
                .iter()
                .filter_map(|arg| arg.strip_prefix(known.package));
            rests.any(|rest| rest.is_empty() || rest.starts_with('@'))
        };
        let known = KNOWN.iter().find(is_run)?;
        if !(program.ends_with("npx") || program.ends_with("npm"))
            || rule.env.contains_key(known.variable)
        {
            return None;
        }
        let package = Path::new("node_modules").join(known.package);
        Some(Self {
            variable: known.variable.into(),
            file: Path::new(Self::FOLDER).join(known.file),
            sources: known.defaults.iter().map(|it| package.join(it)).collect(),
        })
    }

    pub fn comes_from(&self, file: &Path) -> bool {
        self.sources.iter().any(|source| file.ends_with(source))
    }
}
