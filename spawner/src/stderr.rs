//! A child's free text: drained within bounds, cut into lines, and masked.

use std::collections::VecDeque;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd};

use broker_text::secrets::url_password;
use broker_text::{head, printable};
use nix::fcntl::{FcntlArg, OFlag, fcntl};

/// The rest of a longer line is dropped.
const MAX_LINE: usize = 8 << 10;
/// What an error may quote.
const TAIL_LINES: usize = 20;
const TAIL_BYTES: usize = 8 << 10;
const TAIL_WIDTH: usize = 500;
/// Masking a shorter value would garble the text and give the value away.
const MIN_SECRET: usize = 4;

pub struct Stderr {
    pipe: Option<PipeReader>,
    /// Longest first, so that one secret inside another leaves nothing of either.
    secrets: Vec<String>,
    partial: Vec<u8>,
    tail: VecDeque<String>,
}

impl Stderr {
    pub fn new(secrets: &[String]) -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        // A pasted secret may have a space at its end, which a line of the log has not.
        let lines = secrets
            .iter()
            .flat_map(|secret| secret.lines())
            .map(str::trim);
        let lines = lines.filter(|line| line.len() >= MIN_SECRET);
        // Servers that log JSON repeat a secret in its escaped form.
        let spellings = lines.flat_map(|line| {
            [
                line.to_owned(),
                line.replace('\\', r"\\").replace('"', "\\\""),
            ]
        });
        let mut secrets: Vec<_> = spellings.collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        secrets.dedup();
        Ok((
            Self {
                pipe: Some(reader),
                secrets,
                partial: Vec::new(),
                tail: VecDeque::new(),
            },
            writer,
        ))
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.pipe.as_ref().map(AsFd::as_fd)
    }

    /// The lines that have come, up to one pipeful, so that a flood holds up nothing else.
    pub fn read(&mut self) -> Vec<String> {
        let (mut bytes, mut lines) = (Vec::new(), Vec::new());
        let ended = self.pipe.as_ref().is_some_and(|pipe| {
            pipe.take(1 << 16)
                .read_to_end(&mut bytes)
                .is_ok_and(|count| count < 1 << 16)
        });
        if ended {
            self.pipe = None;
            bytes.push(b'\n');
        }
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.partial
                .extend_from_slice(&piece[..piece.len().min(MAX_LINE - self.partial.len())]);
            if piece.ends_with(b"\n") {
                let line = std::mem::take(&mut self.partial);
                lines.extend(self.accept(&String::from_utf8_lossy(&line), !line.ends_with(b"\n")));
            }
        }
        lines
    }

    /// Masks a line and remembers it. A line that was `cut` may end in the first part of a secret.
    pub fn accept(&mut self, line: &str, cut: bool) -> Option<String> {
        let mut line = self
            .secrets
            .iter()
            .fold(line.trim_end().to_owned(), |line, secret| {
                line.replace(secret, "***")
            });
        if cut {
            line.truncate(
                line.floor_char_boundary(
                    line.len()
                        .saturating_sub(self.secrets.first().map_or(0, String::len)),
                ),
            );
            line.push('…');
        }
        if line.is_empty() {
            return None;
        }
        if self.tail.len() == TAIL_LINES {
            self.tail.pop_front();
        }
        self.tail.push_back(head(&line, TAIL_WIDTH).into());
        Some(line)
    }

    /// The last lines that are fit to leave the machine.
    pub fn tail(&self) -> Vec<String> {
        let mut room = TAIL_BYTES;
        let shown = self
            .tail
            .iter()
            .rev()
            .filter(|line| !looks_like_a_credential(line));
        let shown = shown.map(|line| head(&printable(line), TAIL_WIDTH).to_owned());
        let mut lines: Vec<_> = shown
            .take_while(|line| {
                room.checked_sub(line.len() + 1)
                    .inspect(|left| room = *left)
                    .is_some()
            })
            .collect();
        lines.reverse();
        lines
    }
}

fn looks_like_a_credential(line: &str) -> bool {
    const LABELS: [&str; 7] = [
        "authorization",
        "password",
        "passwd",
        "secret",
        "token",
        "apikey",
        "cookie",
    ];
    const PREFIXES: [&str; 8] = [
        "sk-",
        "ghp_",
        "gho_",
        "github_pat_",
        "glpat-",
        "xox",
        "AKIA",
        "eyJ",
    ];
    let plain = line.to_lowercase().replace(['"', '\'', '_', '-', ' '], "");
    let labelled =
        |label: &&str| plain.contains(&format!("{label}=")) || plain.contains(&format!("{label}:"));
    let mut words = line.split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c));
    LABELS.iter().any(labelled)
        || line.contains("Bearer ")
        || line.contains("PRIVATE KEY")
        || line
            .split_whitespace()
            .any(|word| url_password(word).is_some_and(|password| password != "***"))
        || words
            .any(|word| word.len() >= 16 && PREFIXES.iter().any(|prefix| word.starts_with(prefix)))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_secret_is_masked_across_reads_and_at_a_cut() {
        let (mut stderr, mut child) = Stderr::new(&["hunter2222".into()]).unwrap();
        child.write_all(b"key hunt").unwrap();
        assert!(stderr.read().is_empty());
        write!(
            child,
            "er2222 here\r\n{}hunter2222\nlast",
            "x".repeat(MAX_LINE - 6)
        )
        .unwrap();
        drop(child);
        let lines = stderr.read();
        assert_eq!([&lines[0], &lines[2]], ["key *** here", "last"]);
        assert!(lines[1].ends_with("xx…") && stderr.descriptor().is_none());
    }

    #[test]
    fn a_secret_with_space_around_it_is_masked_without_that() {
        let (mut stderr, _child) =
            Stderr::new(&["hunter2222 ".into(), "\tswordfish\r".into()]).unwrap();
        assert_eq!(
            stderr.accept("swordfish, then hunter2222 ", false).unwrap(),
            "***, then ***"
        );
    }

    #[test]
    fn the_tail_is_bounded_and_leaves_out_credentials() {
        let (mut stderr, _child) = Stderr::new(&[]).unwrap();
        for line in [&"é".repeat(900); 30]
            .map(String::as_str)
            .into_iter()
            .chain(["API_KEY = abc", "at postgres://a:b@db", "done"])
        {
            stderr.accept(line, false);
        }
        let tail = stderr.tail();
        assert_eq!(
            (tail.len(), tail[0].chars().count(), tail[8].as_str()),
            (9, 500, "done")
        );
    }
}
