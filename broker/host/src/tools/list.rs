//! Listing a folder.

use std::cmp::Reverse;
use std::path::Path;
use std::sync::Mutex;

use anyhow::Result;

use rustix::fs::{FileType, Stat, readlinkat};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::access::Access;
use crate::call::Call;
use crate::output::Output;
use crate::system::accounts::NameCache;
use crate::system::metadata::{FileKind, is_dir, mode_text, modified};
use crate::system::mode;
use crate::tool::{Effect, Tool, tool};
use crate::walk::{DirEntry, Visitor, walk};

pub const TOOLS: &[Tool] = &[tool!(
    "files_list",
    list,
    Effect::Reads,
    [Format, Human, Privileged, Paged],
    "List a folder's entries, or describe one file, like ls -l."
)];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct List {
    /// An absolute path
    path: String,
    /// Include names that start with a dot
    #[serde(default)]
    all: bool,
    /// Show mode, owner, size and time as well as names. Default: true
    long: Option<bool>,
    /// Default: name. Size and time put the largest or newest first
    sort: Option<Sort>,
    /// Reverse the order
    #[serde(default)]
    reverse: bool,
    /// Put folders before files
    #[serde(default)]
    dirs_first: bool,
    /// Show user and group ids rather than names
    #[serde(default)]
    numeric_ids: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Sort {
    Name,
    Size,
    Time,
}

struct Item {
    name: String,
    stat: Stat,
    /// Where it points, if it is a link.
    target: Option<String>,
}

struct Lister {
    all: bool,
    items: Mutex<Vec<Item>>,
}

impl Visitor for Lister {
    type Tally = Vec<Item>;

    fn visit(&self, entry: &DirEntry, items: &mut Vec<Item>) -> rustix::io::Result<bool> {
        let name = entry.name.to_string_lossy();
        let is_top = entry.depth == 0;
        // The path that was asked for is listed itself only if it is not a folder.
        let listed = if is_top {
            entry.kind != FileType::Directory
        } else {
            self.all || !name.starts_with('.')
        };
        if listed {
            let link = (entry.kind == FileType::Symlink)
                .then(|| readlinkat(entry.parent, entry.name, Vec::new()));
            let target = link
                .and_then(Result::ok)
                .map(|target| target.to_string_lossy().into());
            items.push(Item {
                name: name.into(),
                stat: entry.stat()?,
                target,
            });
        }
        Ok(is_top)
    }

    fn gather(&self, _: &Path, _: usize, items: Vec<Item>) {
        self.items
            .lock()
            .expect("extending doesn't panic")
            .extend(items);
    }
}

fn list(call: &Call, args: List) -> Result<Output> {
    let lister = Lister {
        all: args.all,
        items: Mutex::default(),
    };
    let left_out = walk(call, &call.target(&args.path, Access::Read)?, &lister)?;
    let mut items = lister.items.into_inner().expect("extending doesn't panic");
    items.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    match args.sort.unwrap_or(Sort::Name) {
        Sort::Name => {}
        Sort::Size => items.sort_by_key(|item| Reverse(item.stat.st_size)),
        Sort::Time => {
            items.sort_by_key(|item| Reverse((item.stat.st_mtime, item.stat.st_mtime_nsec)))
        }
    }
    if args.reverse {
        items.reverse();
    }
    if args.dirs_first {
        items.sort_by_key(|item| !is_dir(&item.stat));
    }
    let style = &call.style;
    let mut names = NameCache::default();
    let rows = items
        .iter()
        .skip(style.offset)
        .map(|item| row(item, &mut names, args.numeric_ids));
    let columns: &[&str] = match args.long {
        Some(false) => &["name"],
        _ => &[
            "mode", "links", "owner", "group", "size", "modified", "name", "target",
        ],
    };
    Ok(style.rows_from(items.len(), rows, columns).note(left_out))
}

fn row(Item { name, stat, target }: &Item, names: &mut NameCache, numeric: bool) -> Value {
    let uid = stat.st_uid;
    let gid = stat.st_gid;
    json!({
        "name": name,
        "type": FileKind::of(FileType::from_raw_mode(stat.st_mode)).name,
        "mode": mode_text(stat),
        "mode_octal": format!("{:04o}", mode::of(stat)),
        "links": stat.st_nlink,
        "owner": if numeric { uid.to_string() } else { names.user(uid) },
        "group": if numeric { gid.to_string() } else { names.group(gid) },
        "uid": uid,
        "gid": gid,
        "size": stat.st_size,
        "modified": modified(stat),
        "is_dir": is_dir(stat),
        "target": target,
    })
}
