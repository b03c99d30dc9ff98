//! Keeping other people's text as text, in a terminal, a log or a suggested command.

use std::borrow::Cow;

/// Escapes whatever would move the cursor, reorder text or not show at all.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            ' '..='~' => shown.push(character),
            other => shown.extend(other.escape_debug()),
        }
    }
    shown
}

/// Quotes `word`, if it needs that, as one word of a shell command that the user may paste.
pub fn shell_word(word: &str) -> Cow<'_, str> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "@%+=:,./_-".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        return word.into();
    }
    format!("'{}'", printable(word).replace('\'', r"'\''")).into()
}

/// The start of `text`, at most `characters` long.
pub fn head(text: &str, characters: usize) -> &str {
    text.char_indices()
        .nth(characters)
        .map_or(text, |(end, _)| &text[..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_and_direction_marks_are_escaped_and_letters_are_not() {
        assert_eq!(
            printable("a\x1b[2J\r\u{202e}é \"q\""),
            r#"a\u{1b}[2J\r\u{202e}é "q""#
        );
    }

    #[test]
    fn a_suggested_word_cannot_become_a_command() {
        assert_eq!(shell_word("/srv/a-b.txt"), "/srv/a-b.txt");
        assert_eq!(shell_word("/a'; rm $x"), r"'/a'\''; rm $x'");
    }
}
