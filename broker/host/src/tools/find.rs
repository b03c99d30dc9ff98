//! Searching a tree by name, type, age and size.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use glob::Pattern;
use rustix::fs::{FileType, Stat};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::arguments::parse_glob;
use crate::access::Access;
use crate::call::Call;
use crate::output::Output;
use crate::system::metadata::FileKind;
use crate::tool::{Effect, Tool, tool};
use crate::walk::{DirEntry, Visitor, walk};

pub const TOOLS: &[Tool] = &[tool!(
    "files_find",
    find,
    Effect::Reads,
    [Format, Human, Privileged, Paged],
    "Search a tree for files by name, type, age or size, like find. Links are not followed. Results are sorted by path."
)];

/// Everything up to the end of the page is held in memory.
const MAX_KEPT: usize = 1_000_000;
/// Skipped in a search of `/`.
const VIRTUAL_FOLDERS: [&str; 4] = ["proc", "sys", "dev", "run"];
const DAY: i64 = 24 * 60 * 60;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Find {
    /// Where to start. Default: /, without /proc, /sys, /dev and /run
    path: Option<String>,
    /// A glob for the file's own name, such as *.log
    name: Option<String>,
    /// Any of f (file), d, l, b, c, p and s, separated by commas
    r#type: Option<String>,
    /// Whole days since the last change: +7 is more, -7 is fewer, 7 is exactly
    mtime: Option<String>,
    /// +N is larger, -N is smaller, in units of c (bytes), w, b (512 bytes, the default), k, M or G, rounded up
    size: Option<String>,
    /// Levels to go down. 0 is no limit
    #[serde(default)]
    max_depth: usize,
}

/// A number as find(1) takes it: `+N` is more than N, `-N` is less, and `N` is exactly N.
#[derive(Clone, Copy)]
struct Comparison {
    order: Ordering,
    number: i64,
}

impl Comparison {
    fn parse(text: &str) -> Option<Self> {
        let (order, digits) = match text.split_at_checked(1)? {
            ("+", digits) => (Ordering::Greater, digits),
            ("-", digits) => (Ordering::Less, digits),
            _ => (Ordering::Equal, text),
        };
        let number = digits.parse::<u64>().ok()?.try_into().ok()?;
        Some(Self { order, number })
    }

    fn holds(self, value: i64) -> bool {
        value.cmp(&self.number) == self.order
    }
}

/// The comparison, and the bytes in its unit.
fn parse_size(text: &str) -> Option<(Comparison, u64)> {
    let units = [
        ('c', 1),
        ('w', 2),
        ('b', 512),
        ('k', 1 << 10),
        ('M', 1 << 20),
        ('G', 1 << 30),
    ];
    let with_unit = units
        .into_iter()
        .find_map(|(letter, unit)| Some((text.strip_suffix(letter)?, unit)));
    let (number, unit) = with_unit.unwrap_or((text, 512));
    Some((Comparison::parse(number)?, unit))
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Match {
    path: OsString,
    size: i64,
    kind: &'static str,
}

#[derive(Default)]
struct Matches {
    /// Those that sort first by path, up to the end of the page. The heap's top is the last of them.
    first: BinaryHeap<Match>,
    total: usize,
}

struct Search<'a> {
    name: Option<Pattern>,
    type_letters: Option<&'a str>,
    age: Option<Comparison>,
    size: Option<(Comparison, u64)>,
    max_depth: usize,
    /// In seconds since 1970.
    now: i64,
    /// How many matches there are up to the end of the page.
    keep: usize,
    matches: Mutex<Matches>,
}

impl Search<'_> {
    /// Records `entry` if it passes every test. It is given a `stat` call only if that is needed.
    fn consider(&self, entry: &DirEntry) -> rustix::io::Result<()> {
        let kind = FileKind::of(entry.kind);
        if !self.accepts_type_and_name(&kind, entry) {
            return Ok(());
        }
        let mut known_size = None;
        if self.age.is_some() || self.size.is_some() {
            let stat = entry.stat()?;
            if !self.accepts_age_and_size(&stat) {
                return Ok(());
            }
            known_size = Some(stat.st_size);
        }
        let path = entry.path().into_os_string();
        let mut matches = self.matches.lock().expect("no holder panics");
        matches.total += 1;
        // Most matches of a large search fall after the page, and are only counted.
        if matches.first.len() >= self.keep
            && matches.first.peek().is_none_or(|last| path >= last.path)
        {
            return Ok(());
        }
        // The other threads must not wait for this system call.
        drop(matches);
        let size = known_size.unwrap_or_else(|| entry.stat().map_or(0, |stat| stat.st_size));
        let mut matches = self.matches.lock().expect("no holder panics");
        matches.first.push(Match {
            path,
            size,
            kind: kind.name,
        });
        if matches.first.len() > self.keep {
            matches.first.pop();
        }
        Ok(())
    }

    fn accepts_type_and_name(&self, kind: &FileKind, entry: &DirEntry) -> bool {
        self.type_letters
            .is_none_or(|letters| letters.contains(kind.letter))
            && self
                .name
                .as_ref()
                .is_none_or(|glob| glob.matches(&entry.name.to_string_lossy()))
    }

    fn accepts_age_and_size(&self, stat: &Stat) -> bool {
        let days = self.now.saturating_sub(stat.st_mtime).div_euclid(DAY);
        let size_in = |unit| (stat.st_size as u64).div_ceil(unit) as i64;
        self.age.is_none_or(|age| age.holds(days))
            && self
                .size
                .is_none_or(|(size, unit)| size.holds(size_in(unit)))
    }
}

impl Visitor for Search<'_> {
    type Tally = ();

    fn visit(&self, entry: &DirEntry, (): &mut ()) -> rustix::io::Result<bool> {
        let is_dir = entry.kind == FileType::Directory;
        if is_dir
            && entry.depth == 1
            && entry.folder == "/"
            && VIRTUAL_FOLDERS.iter().any(|name| entry.name == *name)
        {
            return Ok(false);
        }
        self.consider(entry)?;
        Ok(self.max_depth == 0 || entry.depth < self.max_depth)
    }

    fn gather(&self, _: &Path, _: usize, (): ()) {}
}

fn find(call: &Call, args: Find) -> Result<Output> {
    let style = &call.style;
    let letters = args.r#type.as_deref();
    let known = |letter: &str| letter.len() == 1 && "fdlbcps".contains(letter);
    ensure!(
        letters.is_none_or(|list| list.split(',').map(str::trim).all(known)),
        "`type` takes f, d, l, b, c, p and s, like f,l"
    );
    let keep = style.offset.saturating_add(style.limit().min(MAX_KEPT / 2));
    ensure!(
        keep <= MAX_KEPT,
        "can't page past {MAX_KEPT} results: narrow the search"
    );
    let search = Search {
        name: args.name.as_deref().map(parse_glob).transpose()?,
        type_letters: letters,
        age: args
            .mtime
            .as_deref()
            .map(|text| Comparison::parse(text).context("`mtime` is days, like +7 or -1"))
            .transpose()?,
        size: args
            .size
            .as_deref()
            .map(|text| parse_size(text).context("`size` is like +10M or -512c"))
            .transpose()?,
        max_depth: args.max_depth,
        now: jiff::Timestamp::now().as_second(),
        keep,
        matches: Mutex::default(),
    };
    let top = call.target(args.path.as_deref().unwrap_or("/"), Access::Read)?;
    let left_out = walk(call, &top, &search)?;
    let Matches { first, total } = search.matches.into_inner().expect("no holder panics");
    let rows = first.into_sorted_vec().into_iter().skip(style.offset);
    let rows = rows.map(
        |Match { path, size, kind }| json!({"path": path.to_string_lossy(), "size": size, "type": kind}),
    );
    Ok(style
        .rows_from(total, rows, &["type", "size", "path"])
        .note(left_out))
}
