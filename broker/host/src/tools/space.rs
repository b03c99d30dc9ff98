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

use super::arguments::parse_glob;
use crate::access::Access;
use crate::call::Call;
use crate::output::{Output, human_size, percent};
use crate::system::kernel;
use crate::tool::{Effect, Tool, tool};
use crate::walk::{DirEntry, Visitor, walk};

pub const TOOLS: &[Tool] = &[
    tool!(
        "disks_free",
        free,
        Effect::Reads,
        [Format, Human, Privileged],
        "Show the size, use and free space of the file system that holds a path, like df."
    ),
    tool!(
        "disks_usage",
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

/// A path with a space or another character that the kernel escapes is not recognised. It then
/// gets the usual access check.
fn is_mount_point(path: &str) -> bool {
    let table = kernel::text("/proc/self/mounts").unwrap_or_default();
    table
        .lines()
        .any(|line| line.split(' ').nth(1) == Some(path))
}

fn free(call: &Call, Free { path, inodes }: Free) -> Result<Output> {
    // Checking access to a path takes several times as long as the rest of this call. A mount point
    // can go without, since `disks_mounts` shows every one to any caller.
    let stat = if is_mount_point(&path) {
        rustix::fs::statvfs(&path).with_context(|| path.clone())?
    } else {
        call.target(&path, Access::Read)?.file_system()?
    };
    let total = stat.f_blocks * stat.f_frsize;
    let free = stat.f_bavail * stat.f_frsize;
    let used = stat.f_blocks.saturating_sub(stat.f_bfree) * stat.f_frsize;
    // As in df, the share that is kept for root counts as neither used nor free.
    let use_percent = percent(used as f64, used as f64 + free as f64);
    let mut data = json!({
        "path": path,
        "total_bytes": total,
        "used_bytes": used,
        "free_bytes": free,
        "use_percent": use_percent,
    });
    let style = &call.style;
    if style.human_readable {
        for (key, bytes) in [
            ("total_human", total),
            ("used_human", used),
            ("free_human", free),
        ] {
            data[key] = human_size(bytes).into();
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

/// Adds up sizes during the walk.
struct Counter<'a> {
    args: &'a Usage,
    exclude: Vec<Pattern>,
    top: Stat,
    /// The device and inode of each file with several hard links that has been counted.
    linked: Mutex<HashSet<(u64, u64)>>,
    sums: Mutex<Sums>,
}

#[derive(Default)]
struct Sums {
    total: u64,
    /// The size of each entry that gets a row.
    listed: BTreeMap<PathBuf, u64>,
}

/// The sizes of one folder's entries, without what is below them.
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
    fn visit(&self, entry: &DirEntry, tally: &mut Tally) -> rustix::io::Result<bool> {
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
        let stat = entry.stat()?;
        let is_dir = entry.kind == FileType::Directory;
        let is_first_link = || {
            self.linked
                .lock()
                .expect("no holder panics")
                .insert((stat.st_dev as u64, stat.st_ino as u64))
        };
        if self.args.one_file_system && stat.st_dev != self.top.st_dev {
            return Ok(false);
        }
        if !is_dir && stat.st_nlink > 1 && !is_first_link() {
            return Ok(false);
        }
        let size = if self.args.apparent_size {
            stat.st_size as u64
        } else {
            stat.st_blocks as u64 * 512
        };
        if is_dir {
            tally.folders += size;
        } else {
            tally.files += size;
        }
        if entry.depth <= self.args.max_depth && (is_dir || self.args.all || entry.depth == 0) {
            tally.listed.push((entry.path(), size));
        }
        Ok(true)
    }

    fn gather(&self, folder: &Path, depth: usize, tally: Tally) {
        let mut sums = self.sums.lock().expect("no holder panics");
        sums.total += tally.files + tally.folders;
        sums.listed.extend(tally.listed);
        // These entries count towards every folder up to the top of the walk, or with
        // `separate_dirs` only towards their own.
        let (levels, size) = if self.args.separate_dirs {
            (depth.min(1), tally.files)
        } else {
            (depth, tally.files + tally.folders)
        };
        // The nearest of those folders may be too deep to be listed.
        let too_deep = depth.saturating_sub(self.args.max_depth.saturating_add(1));
        for above in folder.ancestors().take(levels).skip(too_deep) {
            if let Some(sum) = sums.listed.get_mut(above) {
                *sum += size;
            }
        }
    }
}

fn usage(call: &Call, args: Usage) -> Result<Output> {
    let target = call.target(&args.path, Access::Read)?;
    let exclude = args
        .exclude
        .iter()
        .map(|glob| parse_glob(glob))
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
    let data = json!({
        "path": args.path,
        "total_size": total,
        "human_size": human_size(total),
        "directory_sizes": sizes,
    });
    let text = |_: &_| {
        format!(
            "{}Total: {}\n",
            style.table(&page, &["size", "path"]),
            style.size(total)
        )
    };
    Ok(style.output(data, text).note(cut).note(left_out))
}
