//! Free and used disk space.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result};
use glob::Pattern;
use rustix::fs::{FileType, Stat};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, json};

use super::pattern;
use crate::call::Call;
use crate::kernel;
use crate::output::{Output, human, percent};
use crate::reach::Access;
use crate::tool::{Effect, Tool, tool};
use crate::walk::{Entry, Visitor, walk};

pub const TOOLS: &[Tool] = &[
    tool!(
        "disks/free",
        free,
        Effect::Reads,
        [Format, Human, Privileged],
        "Show the size, use and free space of the file system that holds a path, like df."
    ),
    tool!(
        "disks/usage",
        usage,
        Effect::Reads,
        [Format, Human, Privileged, Paged],
        "Add up the space that a tree takes, like du, with its largest parts first. Hard links count once."
    ),
];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Free {
    /// An absolute path on the file system, such as /
    path: String,
    /// Count inodes rather than bytes, in the text form
    #[serde(default)]
    inodes: bool,
}

/// A path that the kernel lists in an escaped form is not found.
fn is_mount_point(path: &str) -> bool {
    let table = kernel::text("/proc/self/mounts").unwrap_or_default();
    table
        .lines()
        .any(|line| line.split(' ').nth(1) == Some(path))
}

fn free(call: &Call, Free { path, inodes }: Free) -> Result<Output> {
    // Judging a path takes several times as long as the rest, and `disks/mounts` shows these anyway.
    let stat = match is_mount_point(&path) {
        true => rustix::fs::statvfs(&path).with_context(|| path.clone())?,
        false => call.host.reach.target(&path, Access::Read)?.file_system()?,
    };
    let (total, free) = (stat.f_blocks * stat.f_frsize, stat.f_bavail * stat.f_frsize);
    let used = stat.f_blocks.saturating_sub(stat.f_bfree) * stat.f_frsize;
    // As in df, the share that is kept for root counts as neither used nor free.
    let use_percent = percent(used as f64, used as f64 + free as f64);
    let mut data = json!({"path": path, "total_bytes": total, "used_bytes": used, "free_bytes": free, "use_percent": use_percent});
    let style = &call.style;
    if style.human_readable {
        for (key, bytes) in [
            ("total_human", total),
            ("used_human", used),
            ("free_human", free),
        ] {
            data[key] = human(bytes).into();
        }
    }
    Ok(style.output(data, |data| {
        if !inodes {
            return style.table(
                data,
                &[
                    "total_bytes",
                    "used_bytes",
                    "free_bytes",
                    "use_percent",
                    "path",
                ],
            );
        }
        let used = stat.f_files.saturating_sub(stat.f_ffree);
        let row =
            json!({"inodes": stat.f_files, "iused": used, "ifree": stat.f_ffree, "path": path});
        style.table(&row, &["inodes", "iused", "ifree", "path"])
    }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Usage {
    /// An absolute path
    path: String,
    /// Also list the folders this many levels down. 0 gives only the total
    #[serde(default)]
    max_depth: usize,
    /// Leave out other file systems
    #[serde(default)]
    one_file_system: bool,
    /// Globs for names or paths to leave out
    #[serde(default)]
    exclude: Vec<String>,
    /// List files as well as folders
    #[serde(default)]
    all: bool,
    /// Count files' lengths rather than the space they take
    #[serde(default)]
    apparent_size: bool,
    /// List only entries of at least this many bytes or, if negative, at most
    #[serde(default)]
    threshold: i64,
    /// Leave subfolders out of each folder's size
    #[serde(default)]
    separate_dirs: bool,
}

struct Counter<'a> {
    args: &'a Usage,
    exclude: Vec<Pattern>,
    top: Stat,
    linked: Mutex<HashSet<(u64, u64)>>,
    sums: Mutex<Sums>,
}

#[derive(Default)]
struct Sums {
    total: u64,
    listed: BTreeMap<PathBuf, u64>,
}

/// One folder's entries, without what is below them.
#[derive(Default)]
struct Tally {
    files: u64,
    folders: u64,
    listed: Vec<(PathBuf, u64)>,
}

impl Visitor for Counter<'_> {
    type Tally = Tally;

    #[allow(
        clippy::unnecessary_cast,
        reason = "these types differ between platforms"
    )]
    fn visit(&self, entry: &Entry, tally: &mut Tally) -> rustix::io::Result<bool> {
        let excluded = |glob: &Pattern| {
            let path = entry.path().to_string_lossy().into_owned();
            glob.matches(&path)
                || path
                    .match_indices('/')
                    .any(|(slash, _)| glob.matches(&path[slash + 1..]))
        };
        if self.exclude.iter().any(excluded) {
            return Ok(false);
        }
        let (stat, is_dir) = (entry.stat()?, entry.kind == FileType::Directory);
        let first_link = || {
            self.linked
                .lock()
                .expect("no holder panics")
                .insert((stat.st_dev as u64, stat.st_ino as u64))
        };
        if self.args.one_file_system && stat.st_dev != self.top.st_dev
            || !is_dir && stat.st_nlink > 1 && !first_link()
        {
            return Ok(false);
        }
        let size = if self.args.apparent_size {
            stat.st_size as u64
        } else {
            stat.st_blocks as u64 * 512
        };
        *(if is_dir {
            &mut tally.folders
        } else {
            &mut tally.files
        }) += size;
        if entry.depth <= self.args.max_depth && (is_dir || self.args.all || entry.depth == 0) {
            tally.listed.push((entry.path(), size));
        }
        Ok(true)
    }

    fn gather(&self, folder: &Path, depth: usize, tally: Tally) {
        let mut sums = self.sums.lock().expect("no holder panics");
        sums.total += tally.files + tally.folders;
        sums.listed.extend(tally.listed);
        let (levels, size) = if self.args.separate_dirs {
            (depth.min(1), tally.files)
        } else {
            (depth, tally.files + tally.folders)
        };
        let unlisted = depth.saturating_sub(self.args.max_depth.saturating_add(1));
        for above in folder.ancestors().take(levels).skip(unlisted) {
            if let Some(sum) = sums.listed.get_mut(above) {
                *sum += size;
            }
        }
    }
}

fn usage(call: &Call, args: Usage) -> Result<Output> {
    let target = call.host.reach.target(&args.path, Access::Read)?;
    let exclude = args
        .exclude
        .iter()
        .map(|glob| pattern(glob))
        .collect::<Result<_>>()?;
    let counter = Counter {
        args: &args,
        exclude,
        top: target.stat()?,
        linked: Mutex::default(),
        sums: Mutex::default(),
    };
    let left_out = walk(call, &target, &counter)?;
    let Sums { total, listed } = counter.sums.into_inner().expect("no holder panics");
    let bound = args.threshold.unsigned_abs();
    let shown = |size: u64| {
        if args.threshold < 0 {
            size <= bound
        } else {
            size >= bound
        }
    };
    let mut listed: Vec<_> = listed
        .into_iter()
        .filter(|&(_, size)| shown(size))
        .collect();
    listed.sort_by_key(|&(_, size)| std::cmp::Reverse(size));
    let style = &call.style;
    let rows = listed
        .iter()
        .skip(style.offset)
        .map(|(path, size)| json!({"path": path.to_string_lossy(), "size": size}));
    let (page, cut) = style.page(listed.len(), rows);
    let sizes = page.as_array().into_iter().flatten();
    let sizes: Map<_, _> = sizes
        .map(|row| {
            (
                row["path"].as_str().unwrap_or_default().into(),
                row["size"].clone(),
            )
        })
        .collect();
    let data = json!({"path": args.path, "total_size": total, "human_size": human(total), "directory_sizes": sizes});
    let text = |_: &_| {
        format!(
            "{}Total: {}\n",
            style.table(&page, &["size", "path"]),
            style.size(total)
        )
    };
    Ok(style.output(data, text).note(cut).note(left_out))
}
