//! Writing files. They are changed in place, so each keeps its owner, mode and attributes.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{OFlags, Timespec, Timestamps, UTIME_NOW};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::access::Access;
use crate::call::Call;
use crate::output::Output;
use crate::tool::{Effect, Tool, tool};

pub const TOOLS: &[Tool] = &[
    tool!(
        "files/create",
        create,
        Effect::WritesFiles,
        [Privileged],
        "Write a file, replacing what it held and making missing folders. With no content it only creates the file or updates its time, like touch."
    ),
    tool!(
        "files/update",
        update,
        Effect::WritesFiles,
        [Privileged],
        "Append to a file, or replace a range of its lines."
    ),
];

/// Replacing lines holds the file in memory.
const MAX_EDITED: u64 = 64 << 20;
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
    let (file, _lock) = open_locked(call, &path, OFlags::WRONLY | OFlags::CREATE)?;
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
        return report(&file, &path, "Touched, with its content left as it was:");
    }
    overwrite(&file, content.as_bytes()).with_context(|| path.clone())?;
    report(&file, &path, "Wrote")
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
        let (mut file, _lock) = open_locked(
            call,
            &path,
            OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE,
        )?;
        file.write_all(content.as_bytes())
            .with_context(|| path.clone())?;
        return report(&file, &path, "Appended to");
    }
    let (Some(start @ 1..), Some(end)) = (start_line, end_line) else {
        bail!("give append: true, or both start_line and end_line, counted from 1");
    };
    let (file, _lock) = open_locked(call, &path, OFlags::RDWR)?;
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
    overwrite(&file, &replace_lines(&old, start, end, &content)?).with_context(|| path.clone())?;
    report(&file, &path, "Replaced lines in")
}

/// Opens the file, and takes the lock that all edits share, so that two at once can't undo each other.
fn open_locked(call: &Call, path: &str, flags: OFlags) -> Result<(File, MutexGuard<'static, ()>)> {
    static EDITING: Mutex<()> = Mutex::new(());
    let file = call.target(path, Access::Write)?.open(flags)?;
    let lock = EDITING.lock().unwrap_or_else(PoisonError::into_inner);
    call.check_stopped()?;
    Ok((file, lock))
}

fn report(file: &File, path: &str, what: &str) -> Result<Output> {
    let size = file.metadata()?.len();
    Ok(Output::new(
        format!("{what} {path} (now {size} bytes)"),
        json!({"path": path, "size": size}),
    ))
}

/// Replaces the file's content in place. The part beyond the old end is written first: if the disk
/// is full, the old content is then still whole.
fn overwrite(file: &File, content: &[u8]) -> io::Result<()> {
    let old_length = file.metadata()?.len();
    let (over, beyond) = content.split_at(content.len().min(old_length as usize));
    if let Err(error) = file.write_all_at(beyond, old_length) {
        file.set_len(old_length)?;
        return Err(error);
    }
    file.write_all_at(over, 0)?;
    file.set_len(content.len() as u64)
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
