//! Reading what is in a file.

use std::io::{BufRead, BufReader, Cursor, Read, Seek, SeekFrom};

use anyhow::{Result, ensure};
use rustix::fs::{FileType, OFlags};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::access::Access;
use crate::call::Call;
use crate::output::{MAX_BYTES, Output};
use crate::system::metadata::FileKind;
use crate::tool::{Effect, Tool, tool};

pub const TOOLS: &[Tool] = &[
    tool!(
        "files_read",
        read,
        Effect::Reads,
        [Privileged],
        "Read a text file: its first 10 KiB, or a range of lines or bytes of up to 1 MiB."
    ),
    tool!(
        "files_filetype",
        filetype,
        Effect::Reads,
        [Privileged],
        "Give a file's MIME type, judged by its content. A link is not followed."
    ),
];

const DEFAULT_BYTES: usize = 10240;
const MAX_LINE: usize = 64 << 10;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadFile {
    /// An absolute path
    path: String,
    /// The first line, counted from 1. Lines take precedence over bytes
    start_line: Option<u64>,
    /// The last line, included
    end_line: Option<u64>,
    /// Bytes to skip
    #[serde(default)]
    offset: u64,
    /// Most bytes to return. Default: 10240
    limit: Option<usize>,
}

impl ReadFile {
    /// The arguments that read the first 10 KiB of `path`.
    pub fn start_of(path: &str) -> Self {
        Self {
            path: path.into(),
            ..Self::default()
        }
    }
}

pub fn read(call: &Call, args: ReadFile) -> Result<Output> {
    let mut file = call
        .target(&args.path, Access::Read)?
        .open(OFlags::RDONLY)?;
    let head = read_up_to(&mut file, 512)?;
    ensure!(
        !head.contains(&0),
        "{} is binary, or UTF-16: files_filetype can say what it holds",
        args.path
    );
    let start = args.start_line.filter(|&line| line > 0);
    let end = args.end_line.filter(|&line| line > 0);
    let limit = args
        .limit
        .filter(|&limit| limit > 0)
        .unwrap_or(DEFAULT_BYTES)
        .min(MAX_BYTES);
    let (bytes, more_note) = if start.or(end).is_some() {
        read_lines(
            call,
            BufReader::new(Cursor::new(head).chain(file)),
            start.unwrap_or(1),
            end.unwrap_or(u64::MAX),
        )?
    } else if args.offset == 0 {
        read_bytes(Cursor::new(head).chain(file), 0, limit)?
    } else {
        // Files in /proc claim to be empty, so only reading finds the end.
        file.seek(SeekFrom::Start(args.offset - 1))?;
        ensure!(
            !read_up_to(&mut file, 1)?.is_empty(),
            "offset {} is past the end of the file",
            args.offset
        );
        read_bytes(file, args.offset, limit)?
    };
    let lossy = str::from_utf8(&bytes)
        .is_err()
        .then(|| "Bytes that are not UTF-8 are shown as \u{fffd}.".into());
    Ok(Output::text(String::from_utf8_lossy(&bytes).into())
        .note(more_note)
        .note(lossy))
}

fn read_up_to(from: impl Read, count: usize) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    from.take(count as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// About `limit` bytes of `from`, which stands at `offset` in the file, and a note if there are
/// more. They end between two characters, so that consecutive ranges join up.
fn read_bytes(from: impl Read, offset: u64, limit: usize) -> Result<(Vec<u8>, Option<String>)> {
    let mut bytes = read_up_to(from, limit + 4)?;
    // In UTF-8, the bytes of a character after its first, at most three, begin with the bits 10.
    let is_boundary =
        |&end: &usize| end > 0 && bytes.get(end).is_none_or(|byte| byte & 0xc0 != 0x80);
    // The range grows past `limit` only if it would otherwise be empty.
    let shorter = (limit.saturating_sub(3)..=limit).rev();
    let end = shorter
        .chain(limit..limit + 4)
        .find(is_boundary)
        .unwrap_or(limit);
    let more_note = (bytes.len() > end).then(|| {
        format!(
            "The file goes on. Call files_read with offset={} for more.",
            offset + end as u64
        )
    });
    bytes.truncate(end);
    Ok((bytes, more_note))
}

/// The lines `start` to `end` exactly as they are in the file, and a note if they didn't all fit.
fn read_lines(
    call: &Call,
    mut from: impl BufRead,
    start: u64,
    end: u64,
) -> Result<(Vec<u8>, Option<String>)> {
    ensure!(start <= end, "end_line {end} is before start_line {start}");
    let mut kept = Vec::new();
    let mut line = Vec::new();
    let mut number = 1;
    let mut offset = 0;
    while number <= end {
        call.check_stopped()?;
        line.clear();
        let length = (&mut from)
            .take(MAX_LINE as u64 + 1)
            .read_until(b'\n', &mut line)?;
        if length == 0 {
            ensure!(
                number > start || start == 1,
                "start_line {start} is past the end of the file"
            );
            break;
        }
        if number >= start {
            ensure!(
                length <= MAX_LINE,
                "line {number} is longer than 64 KiB: read it by bytes, from offset={offset}"
            );
            if kept.len() + length > MAX_BYTES {
                return Ok((
                    kept,
                    Some(format!(
                        "Cut at 1 MiB. Call again with start_line={number} for more."
                    )),
                ));
            }
            kept.extend(&line);
        }
        offset += length;
        // A long line before `start` is skipped in several pieces, and counted at its last.
        if length <= MAX_LINE || line.ends_with(b"\n") {
            number += 1;
        }
    }
    Ok((kept, None))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Filetype {
    /// An absolute path
    path: String,
}

fn filetype(call: &Call, Filetype { path }: Filetype) -> Result<Output> {
    let mime = mime_type(call, &path)?;
    Ok(Output::new(
        mime.clone(),
        json!({"path": path, "mime_type": mime}),
    ))
}

pub fn mime_type(call: &Call, path: &str) -> Result<String> {
    let target = call.target(path, Access::Inspect)?;
    let kind = FileType::from_raw_mode(target.stat()?.st_mode);
    if kind != FileType::RegularFile {
        return Ok(format!("inode/{}", FileKind::of(kind).name));
    }
    let head = read_up_to(target.open(OFlags::RDONLY)?, 8192)?;
    let mime = match infer::get(&head) {
        Some(known) => known.mime_type(),
        None if head.is_empty() => "inode/x-empty",
        None if head.contains(&0) => "application/octet-stream",
        None => "text/plain",
    };
    Ok(mime.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn byte_ranges_of_any_length_join_up_without_splitting_a_character() {
        let text = "aé€😀😀b€é";
        for limit in 1..=text.len() + 1 {
            let mut joined = String::new();
            while joined.len() < text.len() {
                let (bytes, more_note) =
                    read_bytes(&text.as_bytes()[joined.len()..], joined.len() as u64, limit)
                        .unwrap();
                joined += str::from_utf8(&bytes).unwrap();
                assert_eq!(more_note.is_some(), joined.len() < text.len());
            }
            assert_eq!(joined, text);
        }
    }
}
