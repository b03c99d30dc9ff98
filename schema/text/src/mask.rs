//! Hiding known secrets in text, however a program has encoded them.
//!
//! Encoders differ in which characters they escape, and in how. So the whole secret is not encoded in
//! advance: each of its characters may have any of its spellings.

use std::cmp::Reverse;

use crate::Secret;
use crate::secrets::MASK;

/// Masking a shorter value would garble the text, and the gaps would give the value away.
const MIN_SECRET: usize = 4;

/// What begins every spelling but a character's own.
const ESCAPES: [u8; 3] = [b'\\', b'%', b'+'];

#[derive(Default)]
pub struct Masker {
    /// Longest first, so that of one secret inside another nothing is left.
    secrets: Vec<Pattern>,
}

struct Pattern {
    plain: String,
    /// For each character, its other spellings. Their hexadecimal digits may be of either case.
    characters: Vec<(char, Vec<String>)>,
}

impl Masker {
    pub fn new(secrets: &[Secret]) -> Self {
        // Output is masked line by line, so a secret of several lines, such as a key, is too.
        let lines = secrets.iter().flat_map(|secret| secret.expose().lines());
        // A pasted secret may end in a space, which is gone where it ends a line of a log.
        let mut lines: Vec<_> = lines.map(str::trim).collect();
        lines.retain(|line| line.len() >= MIN_SECRET);
        lines.sort_by_key(|line| Reverse(line.len()));
        Self {
            secrets: lines.into_iter().map(Pattern::new).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.secrets.is_empty()
    }

    pub fn mask(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for secret in &self.secrets {
            text = secret.mask(&text);
        }
        text
    }

    /// As [`Self::mask`], for text that was cut short, and so may end in the first part of a secret.
    pub fn mask_start(&self, text: &str) -> String {
        let mut text = self.mask(text);
        let partial = self.secrets.iter().filter_map(|it| it.cut_at(&text)).min();
        text.truncate(partial.unwrap_or(text.len()));
        text
    }
}

/// How a secret compares with the text from some place on.
enum Comparison {
    Different,
    /// It is there, in this many bytes.
    Whole(usize),
    /// The text ends inside it.
    Cut,
}

impl Pattern {
    fn new(plain: &str) -> Self {
        let characters = plain.chars().map(|it| (it, spellings(it)));
        Self {
            plain: plain.into(),
            characters: characters.collect(),
        }
    }

    fn mask(&self, text: &str) -> String {
        if !text.bytes().any(|byte| ESCAPES.contains(&byte)) {
            return text.replace(&self.plain, MASK);
        }
        let mut masked = String::new();
        let mut copied = 0;
        for start in self.possible_starts(text) {
            if start >= copied
                && let Comparison::Whole(length) = self.compare(&text.as_bytes()[start..])
            {
                masked.push_str(&text[copied..start]);
                masked.push_str(MASK);
                copied = start + length;
            }
        }
        masked + &text[copied..]
    }

    fn cut_at(&self, text: &str) -> Option<usize> {
        self.possible_starts(text)
            .find(|start| matches!(self.compare(&text.as_bytes()[*start..]), Comparison::Cut))
    }

    fn possible_starts(&self, text: &str) -> impl Iterator<Item = usize> {
        let first = self.plain.as_bytes()[0];
        let bytes = text.bytes().enumerate();
        let starts = bytes.filter(move |(_, byte)| *byte == first || ESCAPES.contains(byte));
        starts.map(|(index, _)| index)
    }

    fn compare(&self, text: &[u8]) -> Comparison {
        // `\` and `%` stand for themselves and also begin escapes, so a part may end in several places.
        let mut ends = vec![0];
        let mut is_cut = false;
        for (character, escapes) in &self.characters {
            let mut next = Vec::new();
            for end in ends {
                let rest = &text[end..];
                is_cut |= rest.is_empty();
                if rest.starts_with(character.encode_utf8(&mut [0; 4]).as_bytes()) {
                    next.push(end + character.len_utf8());
                }
                for escape in escapes {
                    let length = escape.len().min(rest.len());
                    if !rest[..length].eq_ignore_ascii_case(&escape.as_bytes()[..length]) {
                        continue;
                    }
                    if length == escape.len() {
                        next.push(end + length);
                    } else {
                        is_cut = true;
                    }
                }
            }
            next.sort_unstable();
            next.dedup();
            ends = next;
            if ends.is_empty() {
                break;
            }
        }
        match ends.last() {
            Some(end) => Comparison::Whole(*end),
            None if is_cut => Comparison::Cut,
            None => Comparison::Different,
        }
    }
}

/// As JSON, a URL and Python's `repr` escape it, and as those look inside another JSON string or URL.
fn spellings(character: char) -> Vec<String> {
    if character.is_ascii_alphanumeric() {
        return Vec::new();
    }
    let mut buffer = [0; 4];
    let bytes = character.encode_utf8(&mut buffer).as_bytes();
    let each_byte = |prefix: &str| -> String {
        let escaped = bytes.iter().map(|byte| format!("{prefix}{byte:02x}"));
        escaped.collect()
    };
    let mut buffer = [0; 2];
    let units = character.encode_utf16(&mut buffer).iter();

    let mut escaped = vec![
        units.map(|unit| format!("\\u{unit:04x}")).collect(),
        each_byte("\\x"),
    ];
    match character {
        '"' | '\'' | '\\' | '/' => escaped.push(format!("\\{character}")),
        '\t' => escaped.push("\\t".into()),
        _ => {}
    }
    let in_json = |text: &String| text.replace('\\', "\\\\").replace('"', "\\\"");
    let mut all: Vec<String> = escaped.iter().map(in_json).collect();
    all.extend(escaped);
    all.extend([each_byte("%"), each_byte("%25")]);
    if character == ' ' {
        all.push("+".into());
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = r#"pä ss/w"\%<😀d"#;
    const SPELLINGS: [&str; 7] = [
        SECRET,
        r#"p\u00e4 ss/w\"\\%<\ud83d\ude00d"#,
        r#"pä ss\/w\"\\%\u003C😀d"#,
        r#"p\\u00e4 ss/w\\\"\\\\%<\\ud83d\\ude00d"#,
        "p%C3%A4%20ss%2Fw%22%5C%25%3C%F0%9F%98%80d",
        "p%c3%a4+ss/w%22%5c%25%3c%f0%9f%98%80d",
        r#"p\xc3\xa4 ss/w"\\%<\xf0\x9f\x98\x80d"#,
    ];

    #[test]
    fn a_secret_is_masked_in_each_encoding() {
        let masker = Masker::new(&[SECRET.into()]);
        for spelling in SPELLINGS {
            let masked = masker.mask(&format!("100% é\\{spelling}{spelling} p"));
            assert_eq!(masked, "100% é\\****** p", "{spelling}");
        }
    }

    #[test]
    fn no_part_of_a_secret_is_left_at_a_cut() {
        let masker = Masker::new(&[SECRET.into()]);
        for spelling in SPELLINGS {
            for (length, _) in spelling.char_indices() {
                let cut = format!("key: {}", &spelling[..length]);
                assert_eq!(masker.mask_start(&cut), "key: ", "{cut}");
            }
        }
    }

    #[test]
    fn a_short_value_and_a_near_miss_stay() {
        let masker = Masker::new(&["abc".into(), "a/b/c".into()]);
        assert_eq!(masker.mask("abc a%2Fb%2Ec"), "abc a%2Fb%2Ec");
    }
}
