//! Searching a tree by name, type, age and size.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use glob::Pattern;
use rustix::fs::FileType;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::list::Kind;
use super::pattern;
use crate::call::Call;
use crate::output::Output;
use crate::reach::Access;
use crate::tool::{Effect, Tool, tool};
use crate::walk::{Entry, Visitor, walk};

pub const TOOLS: &[Tool] = &[tool!(
    "files/find",
    find,
    Effect::Reads,
    [Format, Human, Privileged, Paged],
    "Search a tree for files by name, type, age or size, like find. Links are not followed. Results are sorted by path."
)];

/// Everything up to the end of the page is held in memory.
const MAX_KEPT: usize = 1_000_000;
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

/// A number as find(1) takes it.
#[derive(Clone, Copy)]
struct Comparison(Ordering, i64);

impl Comparison {
    fn parse(text: &str) -> Option<Self> {
        let (order, digits) = match text.split_at_checked(1)? {
            ("+", digits) => (Ordering::Greater, digits),
            ("-", digits) => (Ordering::Less, digits),
            _ => (Ordering::Equal, text),
        };
        Some(Self(order, digits.parse::<u64>().ok()?.try_into().ok()?))
    }

    fn holds(self, value: i64) -> bool {
        value.cmp(&self.1) == self.0
    }
}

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

/// The matches that sort first, with their sizes and types, and how many there are in all.
#[derive(Default)]
struct Matches {
    first: BinaryHeap<(OsString, i64, &'static str)>,
    total: usize,
}

struct Search<'a> {
    name: Option<Pattern>,
    letters: Option<&'a str>,
    age: Option<Comparison>,
    size: Option<(Comparison, u64)>,
    max_depth: usize,
    now: i64,
    keep: usize,
    matches: Mutex<Matches>,
}

impl Search<'_> {
    fn consider(&self, entry: &Entry) -> rustix::io::Result<()> {
        let kind = Kind::of(entry.kind);
        if self
            .letters
            .is_some_and(|letters| !letters.contains(kind.letter))
            || self
                .name
                .as_ref()
                .is_some_and(|name| !name.matches(&entry.name.to_string_lossy()))
        {
            return Ok(());
        }
        let stat = (self.age.is_some() || self.size.is_some())
            .then(|| entry.stat())
            .transpose()?;
        if let Some(stat) = stat {
            let days = self.now.saturating_sub(stat.st_mtime).div_euclid(DAY);
            let sized = |(size, unit): (Comparison, u64)| {
                size.holds((stat.st_size as u64).div_ceil(unit) as i64)
            };
            if !(self.age.is_none_or(|age| age.holds(days)) && self.size.is_none_or(sized)) {
                return Ok(());
            }
        }
        let path = entry.path().into_os_string();
        let mut matches = self.matches.lock().expect("no holder panics");
        matches.total += 1;
        // Most matches of a large search fall after the page, and need no stat.
        if matches.first.len() < self.keep || matches.first.peek().is_some_and(|last| path < last.0)
        {
            drop(matches);
            let size = stat
                .map_or_else(|| entry.stat(), Ok)
                .map_or(0, |stat| stat.st_size);
            let mut matches = self.matches.lock().expect("no holder panics");
            matches.first.push((path, size, kind.name));
            if matches.first.len() > self.keep {
                matches.first.pop();
            }
        }
        Ok(())
    }
}

impl Visitor for Search<'_> {
    type Tally = ();

    fn visit(&self, entry: &Entry, (): &mut ()) -> rustix::io::Result<bool> {
        let is_dir = entry.kind == FileType::Directory;
        if is_dir
            && entry.depth == 1
            && entry.folder == "/"
            && ["proc", "sys", "dev", "run"]
                .iter()
                .any(|name| entry.name == *name)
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
        name: args.name.as_deref().map(pattern).transpose()?,
        letters,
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
    let left_out = walk(
        call,
        &call
            .host
            .reach
            .target(args.path.as_deref().unwrap_or("/"), Access::Read)?,
        &search,
    )?;
    let Matches { first, total } = search.matches.into_inner().expect("no holder panics");
    let rows = first.into_sorted_vec().into_iter().skip(style.offset);
    let rows = rows.map(
        |(path, size, kind)| json!({"path": path.to_string_lossy(), "size": size, "type": kind}),
    );
    Ok(style
        .rows_from(total, rows, &["type", "size", "path"])
        .note(left_out))
}
