//! However a server's output arrives, the lines are those that splitting it whole gives, in bounded memory.
#![no_main]

#[expect(dead_code)]
#[path = "../../tunneld/src/pump/budget.rs"]
mod budget;
#[expect(dead_code)]
#[path = "../../tunneld/src/pump/lines.rs"]
mod lines;

use lines::{Line, Lines};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // The first two bytes choose the size of each read, and the longest line.
    let [read_size, limit, output @ ..] = input else {
        return;
    };
    let limit = usize::from(*limit);

    // `None` stands for a line that was dropped.
    let mut seen = Vec::new();
    let mut lines = Lines::new(limit);
    for read in [output, b"\n"].concat().chunks(usize::from(*read_size) + 1) {
        lines.fill(|buffer| buffer.extend_from_slice(read));
        while let Some(line) = lines.next_line() {
            match line {
                Line::Whole(line) => seen.push(Some(line.to_vec())),
                Line::Dropping => seen.push(None),
                Line::DroppedReply(_) => assert_eq!(seen.last(), Some(&None)),
            }
        }
        assert!(lines.buffer().len() <= limit);
    }

    let expected: Vec<_> = output
        .split(|&byte| byte == b'\n')
        .map(|line| (line.len() <= limit).then(|| trimmed(line)))
        .collect();
    assert_eq!(seen, expected);
});

fn trimmed(line: &[u8]) -> Vec<u8> {
    let line = line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(line);
    line.trim_ascii().to_vec()
}
