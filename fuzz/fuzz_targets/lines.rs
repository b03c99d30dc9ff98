//! However output is cut, the lines are those that splitting it whole gives, in bounded memory.
#![no_main]

#[expect(dead_code)]
#[path = "../../tunneld/src/budget.rs"]
mod budget;
#[path = "../../tunneld/src/lines.rs"]
mod lines;

use lines::{Line, Lines};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [chunk, limit, bytes @ ..] = input else {
        return;
    };
    let (bytes, limit) = ([bytes, b"\n"].concat(), usize::from(*limit));
    let (mut lines, mut seen, mut overflows) = (Lines::new(limit), Vec::new(), 0);
    for part in bytes.chunks(usize::from(*chunk) + 1) {
        lines.fill(|buffer| buffer.extend_from_slice(part));
        while let Some(line) = lines.pop() {
            match line {
                Line::Whole(line) => seen.push(Some(line.to_vec())),
                Line::Overflow => overflows += 1,
                Line::Dropped(_) => seen.push(None),
            }
        }
        assert!(lines.buffer.len() <= 512);
    }
    let clean = |line: &[u8]| {
        line.strip_prefix(b"\xef\xbb\xbf")
            .unwrap_or(line)
            .trim_ascii()
            .to_vec()
    };
    let whole = bytes[..bytes.len() - 1].split(|&byte| byte == b'\n');
    assert_eq!(
        seen,
        whole
            .map(|line| (line.len() <= limit).then(|| clean(line)))
            .collect::<Vec<_>>()
    );
    assert_eq!(overflows, seen.iter().filter(|line| line.is_none()).count());
});
