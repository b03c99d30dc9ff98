//! Writing files. Each keeps its owner, mode and attributes.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::MutexGuard;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{OFlags, Timespec, Timestamps, UTIME_NOW};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::rewrite::{self, rewrite};
use crate::access::{Access, Target};
use crate::call::Call;
use crate::output::Output;
use crate::tool::{Effect, Tool, tool};

pub const TOOLS: &[Tool] = &[
    tool!(
        "files_create",
        create,
        Effect::WritesFiles,
        [Privileged],
        "Write a file, replacing what it held and making missing folders. With no content it only creates the file or updates its time, like touch."
    ),
    tool!(
        "files_update",
        update,
        Effect::WritesFiles,
        [Privileged],
        "Append to a file, or replace a range of its lines."
    ),
];

/// Replacing lines holds the file in memory.
const MAX_EDITED: u64 = 64 << 20;
const MAX_APPENDED_IN_PLACE: usize = 64 << 10;
const BOM: &[u8] = "\u{feff}".as_bytes();

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Create {
    /// An absolute path
    path: String,
    /// The file's whole text
    #[serde(default)]
    content: String,
}

fn create(call: &Call, Create { path, content }: Create) -> Result<Output> {
    let (target, file, _lock) = open_locked(call, &path, OFlags::WRONLY | OFlags::CREATE)?;
    if content.is_empty() {
        let now = Timespec {
            tv_sec: 0,
            tv_nsec: UTIME_NOW,
        };
        rustix::fs::futimens(
            &file,
            &Timestamps {
                last_access: now,
                last_modification: now,
            },
        )?;
        return report(&target, &path, "Touched, with its content left as it was:");
    }
    rewrite(&target, &file, content.as_bytes()).with_context(|| path.clone())?;
    report(&target, &path, "Wrote")
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Update {
    /// An absolute path
    path: String,
    /// The text to add, or to put in place of the lines. Empty deletes them
    content: String,
    /// Add to the end, creating the file if need be
    #[serde(default)]
    append: bool,
    /// The first line to replace, counted from 1
    start_line: Option<usize>,
    /// The last line to replace, included
    end_line: Option<usize>,
}

fn update(call: &Call, args: Update) -> Result<Output> {
    let Update {
        path,
        content,
        append,
        start_line,
        end_line,
    } = args;
    if append {
        let (target, file, _lock) = open_locked(
            call,
            &path,
            OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE,
        )?;
        append_to(&target, &file, content.as_bytes()).with_context(|| path.clone())?;
        return report(&target, &path, "Appended to");
    }
    let (Some(start @ 1..), Some(end)) = (start_line, end_line) else {
        bail!("give append: true, or both start_line and end_line, counted from 1");
    };
    let (target, file, _lock) = open_locked(call, &path, OFlags::RDWR)?;
    ensure!(
        file.metadata()?.len() <= MAX_EDITED,
        "{path} is over 64 MiB, too large to replace lines in"
    );
    let mut old = Vec::new();
    (&file).read_to_end(&mut old)?;
    ensure!(
        !old.iter().take(512).any(|&byte| byte == 0),
        "{path} is binary, or UTF-16: it has no lines to replace"
    );
    rewrite(&target, &file, &replace_lines(&old, start, end, &content)?)
        .with_context(|| path.clone())?;
    report(&target, &path, "Replaced lines in")
}

/// Takes the lock and then opens the file, since the edit before may put a new file in its place.
fn open_locked(
    call: &Call,
    path: &str,
    flags: OFlags,
) -> Result<(Target, File, MutexGuard<'static, ()>)> {
    let target = call.target(path, Access::Write)?;
    call.settings.files.check_editable(&target)?;
    let lock = rewrite::lock();
    call.check_stopped()?;
    let file = target.open(flags)?;
    Ok((target, file, lock))
}

/// A short text is added in place with one write, because another program may have the file open to
/// add to it too. A long write could be cut short, so for that the file is replaced if it can be.
fn append_to(target: &Target, mut file: &File, content: &[u8]) -> io::Result<()> {
    let replace = || {
        let mut whole = Vec::new();
        target.open(OFlags::RDONLY)?.read_to_end(&mut whole)?;
        whole.extend_from_slice(content);
        rewrite::replace(target, file, &whole)
    };
    let is_long = content.len() > MAX_APPENDED_IN_PLACE;
    if is_long && file.metadata()?.len() <= MAX_EDITED && replace().is_ok() {
        return Ok(());
    }
    file.write_all(content)
}

fn report(target: &Target, path: &str, what: &str) -> Result<Output> {
    let size = target.stat()?.st_size;
    Ok(Output::new(
        format!("{what} {path} (now {size} bytes)"),
        json!({"path": path, "size": size}),
    ))
}

/// `old` with `content` in place of the lines `start` to `end`. It keeps its byte order mark and its
/// kind of line ending.
fn replace_lines(old: &[u8], start: usize, end: usize, content: &str) -> Result<Vec<u8>> {
    let (bom, old) = old.split_at(if old.starts_with(BOM) { BOM.len() } else { 0 });
    let lines = || old.split_inclusive(|&byte| byte == b'\n');
    ensure!(start <= end, "end_line {end} is before start_line {start}");
    let count = lines().count();
    ensure!(
        start <= count.max(1),
        "start_line {start} is past the last line, {count}: use append to add lines"
    );
    let end_of_line = |number: usize| lines().take(number).map(<[u8]>::len).sum::<usize>();
    let from = end_of_line(start - 1);
    let to = end_of_line(end);
    let mut content = content
        .strip_prefix('\u{feff}')
        .filter(|_| !bom.is_empty())
        .unwrap_or(content)
        .to_owned();
    if !content.is_empty() && !content.ends_with('\n') && old[from..to].ends_with(b"\n") {
        content.push('\n');
    }
    if lines().next().is_some_and(|line| line.ends_with(b"\r\n")) {
        content = content.replace("\r\n", "\n").replace('\n', "\r\n");
    }
    Ok([bom, &old[..from], content.as_bytes(), &old[to..]].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replacing_lines_leaves_every_other_byte_alone() {
        for (old, start, end, content, new) in [
            (&b"a\nb\nc\n"[..], 2, 2, "x\ny", &b"a\nx\ny\nc\n"[..]),
            (b"a\nb\nc", 2, 99, "x", b"a\nx"),
            (b"a\nb\n", 1, 1, "", b"b\n"),
            (b"", 1, 1, "x", b"x"),
            (
                b"\xef\xbb\xbfa\r\n\xe9\r\n",
                1,
                1,
                "x\ny",
                b"\xef\xbb\xbfx\r\ny\r\n\xe9\r\n",
            ),
        ] {
            assert_eq!(replace_lines(old, start, end, content).unwrap(), new);
        }
        assert!(
            replace_lines(b"a\n", 2, 2, "x").is_err()
                && replace_lines(b"a\nb\n", 2, 1, "x").is_err()
        );
    }
}
