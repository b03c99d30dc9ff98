//! What an executable script runs in turn.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use broker_disk::paths;

use crate::runtime;

/// A package manager's wrapper is shorter than this.
const MAX_BYTES: u64 = 16 << 10;

/// What a script's `#!` line runs, looking past `env` and its options and variables.
pub fn interpreter(file: &Path) -> Option<String> {
    let text = beginning(file)?;
    let mut words = text.lines().next()?.split_whitespace();
    let program =
        words.find(|word| !word.ends_with("/env") && !word.starts_with('-') && !word.contains('='));
    program.map(str::to_owned)
}

/// The program behind a shell script that a package manager has put in its place.
pub fn wrapped(file: &Path) -> Option<PathBuf> {
    let text = beginning(file)?;
    let folder = file.parent()?;
    // A `#!` line can't hold a long path or one with a space, so pip and uv go through the shell.
    if text.contains("\n'''exec' ") && folder.parent().is_some_and(runtime::is_virtualenv) {
        return Some(folder.join("python"));
    }
    // pnpm's name their target in a comment. Those of older versions only end in:
    // exec node "$basedir/global/5/.pnpm/tool@1/node_modules/tool/cli.js" "$@"
    let target = text.lines().rev().find_map(|line| {
        line.strip_prefix("# cmd-shim-target=").or_else(|| {
            let (_, target) = line.strip_suffix("\" \"$@\"")?.rsplit_once("\"$basedir/")?;
            Some(target)
        })
    })?;
    let target = paths::real(&folder.join(target));
    let is_in_package = target.iter().any(|part| part == "node_modules");
    is_in_package.then_some(target)
}

/// What follows the `#!` of a script.
fn beginning(file: &Path) -> Option<String> {
    // Opening a FIFO would wait for a writer.
    if !file.is_file() {
        return None;
    }
    let mut start = Vec::new();
    File::open(file)
        .ok()?
        .take(MAX_BYTES)
        .read_to_end(&mut start)
        .ok()?;
    Some(String::from_utf8_lossy(start.strip_prefix(b"#!")?).into_owned())
}
