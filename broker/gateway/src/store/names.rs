//! Names that people and devices choose.

use super::{Result, StoreError};

/// Whether it would move the cursor, reorder text or not show.
fn is_hidden(character: char) -> bool {
    if character.is_ascii() {
        return character.is_ascii_control();
    }
    // Rust's debug escaping knows which characters don't print. It also escapes a combining mark at
    // the start of a text, and many scripts need those, so the character is put after a letter.
    format!("a{character}").escape_debug().count() > 2
}

/// Someone's name for something, made fit to store and show: short, on one line, and with nothing
/// hidden.
pub fn caption(text: &str) -> String {
    let shown = |character| {
        if is_hidden(character) {
            char::REPLACEMENT_CHARACTER
        } else {
            character
        }
    };
    text.trim().chars().take(128).map(shown).collect()
}

/// The form in which users' names are compared.
pub fn fold_case(name: &str) -> String {
    // By way of capitals, so that letters with two small forms, as Greek's sigma, come out alike.
    name.to_uppercase().to_lowercase()
}

pub fn check_name(what: &str, name: &str) -> Result<()> {
    if name.is_empty() || name.len() > 255 || name.trim() != name || name.contains(is_hidden) {
        let rule = "1 to 255 bytes, without control characters or spaces at its ends";
        return Err(StoreError::Refused(format!(
            "{:?} can't be {what}: use {rule}",
            caption(name)
        )));
    }
    Ok(())
}

/// The first of `name`, `name-2`, `name-3`... that isn't taken.
pub fn unused(name: &str, taken: impl Fn(&str) -> bool) -> String {
    let mut names = std::iter::once(name.to_owned()).chain((2..).map(|n| format!("{name}-{n}")));
    names
        .find(|name| !taken(name))
        .expect("the names never end")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_script_is_kept_and_what_hides_or_reorders_text_is_not() {
        for name in [
            "O'Brien \"Bo\"",
            "Zoe\u{308}",
            "प्रिया",
            "น้ำ",
            "山田",
            "Mac’s ✓",
        ] {
            assert!(
                caption(name) == name && check_name("a name", name).is_ok(),
                "{name}"
            );
        }
        for hidden in [
            '\0', '\n', '\x1b', '\u{85}', '\u{200b}', '\u{202e}', '\u{2028}',
        ] {
            assert_eq!(caption(&format!("a{hidden}b")), "a\u{fffd}b");
            assert!(check_name("a name", &format!("a{hidden}b")).is_err());
        }
    }
}
