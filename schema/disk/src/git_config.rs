//! The syntax of git's configuration files, as git-config(1) gives it.

use std::iter::Peekable;
use std::str::Chars;

/// The section and the key are in lower case, since git ignores theirs.
pub struct Setting {
    pub section: String,
    pub subsection: Option<String>,
    pub key: String,
    pub value: String,
}

/// Keys without a value are left out, and so is a line that makes no sense.
pub fn parse(text: &str) -> Vec<Setting> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let mut rest = text.chars().peekable();
    let mut settings = Vec::new();
    let mut section = String::new();
    let mut subsection = None;
    while skip_while(&mut rest, char::is_whitespace) {
        if rest.next_if_eq(&'[').is_some() {
            section = read_name(&mut rest);
            subsection = read_subsection(&mut rest);
            continue;
        }
        let key = read_name(&mut rest);
        if rest.next_if_eq(&'=').is_some() {
            settings.push(Setting {
                section: section.clone(),
                subsection: subsection.clone(),
                key,
                value: read_value(&mut rest),
            });
        } else {
            skip_while(&mut rest, |letter| letter != '\n');
        }
    }
    settings
}

/// Returns whether any text is left.
fn skip_while(rest: &mut Peekable<Chars>, is_skipped: impl Fn(char) -> bool) -> bool {
    while rest.next_if(|&letter| is_skipped(letter)).is_some() {}
    rest.peek().is_some()
}

fn is_blank(letter: char) -> bool {
    letter == ' ' || letter == '\t'
}

/// Also takes the blanks after it.
fn read_name(rest: &mut Peekable<Chars>) -> String {
    let mut name = String::new();
    let is_in_name = |letter: &char| letter.is_ascii_alphanumeric() || "-.".contains(*letter);
    while let Some(letter) = rest.next_if(is_in_name) {
        name.push(letter.to_ascii_lowercase());
    }
    skip_while(rest, is_blank);
    name
}

/// Also takes the `]` after it.
fn read_subsection(rest: &mut Peekable<Chars>) -> Option<String> {
    let mut subsection = None;
    if rest.next_if_eq(&'"').is_some() {
        let text = subsection.insert(String::new());
        while let Some(letter) = rest.next() {
            match letter {
                '"' | '\n' => break,
                '\\' => text.extend(rest.next()),
                _ => text.push(letter),
            }
        }
    }
    rest.next_if_eq(&']');
    subsection
}

fn read_value(rest: &mut Peekable<Chars>) -> String {
    skip_while(rest, is_blank);
    let mut value = String::new();
    let mut is_quoted = false;
    // Blanks at the end count only in quotes.
    let mut length = 0;
    while let Some(letter) = rest.next() {
        match letter {
            '\n' => break,
            '#' | ';' if !is_quoted => {
                skip_while(rest, |letter| letter != '\n');
                break;
            }
            '"' => is_quoted = !is_quoted,
            '\\' => match rest.next() {
                Some('\n') | None => {}
                Some('n') => value.push('\n'),
                Some('t') => value.push('\t'),
                Some('b') => value.push('\u{8}'),
                Some(escaped) => value.push(escaped),
            },
            _ => value.push(letter),
        }
        if is_quoted || !is_blank(letter) {
            length = value.len();
        }
    }
    value.truncate(length);
    value
}

pub fn quoted(text: &str) -> String {
    let escaped = text
        .replace('\\', r"\\")
        .replace('"', r#"\""#)
        .replace('\n', r"\n");
    format!("\"{escaped}\"")
}

/// `text` as a value. It has quotes only if it needs them, since some git libraries keep them.
pub fn value(text: &str) -> String {
    if text.contains(['\\', '"', '\n', '\t', '#', ';']) || text.trim() != text {
        quoted(text)
    } else {
        text.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_comments_and_continued_lines_are_read_as_git_reads_them() {
        let text = "# a = b\n[User] Name = A  \"#B \" ; c\r\nflag\n[alias]\nx = \"one \\\n[user] name = no\"\n\
            [includeIf \"gitdir:a\\\"]/\"]\n\tpath=p \n";
        let found: Vec<_> = parse(text)
            .into_iter()
            .map(|it| {
                format!(
                    "{} {:?} {} <{}>",
                    it.section, it.subsection, it.key, it.value
                )
            })
            .collect();
        let expected = [
            "user None name <A  #B >",
            "alias None x <one [user] name = no>",
            r#"includeif Some("gitdir:a\"]/") path <p>"#,
        ];
        assert_eq!(found, expected);
    }

    #[test]
    fn a_byte_order_mark_does_not_hide_the_first_section() {
        assert_eq!(parse("\u{feff}[core]\nhooksPath = a")[0].section, "core");
    }

    proptest::proptest! {
        #[test]
        fn no_value_becomes_a_second_setting(text in r#"[a \t\n"\\#;=\[\]]{0,12}"#) {
            let settings = parse(&format!("[user]\nname = {}\n", value(&text)));
            assert_eq!(Vec::from_iter(settings.into_iter().map(|it| it.value)), [text]);
        }
    }
}
