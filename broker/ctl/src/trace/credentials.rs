//! Masking what looks like a credential in a message, although it is none of the server's known
//! secrets: a password among a tool's arguments, or a token that the server has fetched.

use broker_text::secrets::{MASK, is_secret_name};

/// These are named like secrets, and are ordinary in MCP and in tools' arguments.
const ORDINARY_NAMES: [&str; 3] = ["progressToken", "key", "keys"];

pub fn mask_credentials(text: &str) -> String {
    mask_bearer_tokens(&mask_named_values(text))
}

fn mask_bearer_tokens(text: &str) -> String {
    const SCHEME: &str = "Bearer ";
    let is_in_token = |letter: char| letter.is_ascii_alphanumeric() || "-._~+/=".contains(letter);
    let mut pieces = text.split(SCHEME);
    let mut masked = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let rest = piece.trim_start_matches(is_in_token);
        let mask = if rest.len() < piece.len() { MASK } else { "" };
        masked.extend([SCHEME, mask, rest]);
    }
    masked
}

/// Masks the string in each `"name": "string"` whose name is a secret's. This works on the text, since a
/// result often holds JSON inside a string, where each quote has backslashes before it.
fn mask_named_values(text: &str) -> String {
    let mut masked = String::new();
    let mut rest = text;
    while let Some(colon) = rest.find("\":") {
        let (before, after) = rest.split_at(colon + 2);
        masked.push_str(before);
        rest = after;

        let with_escapes = &before[..colon];
        let up_to_name = with_escapes.trim_end_matches('\\');
        let quote = format!("{}\"", &with_escapes[up_to_name.len()..]);
        let name = up_to_name.rsplit('"').next().unwrap_or_default();
        if let Some(value) = after.trim_start().strip_prefix(&quote)
            && !name.contains(' ')
            && is_secret_name(name)
            && !ORDINARY_NAMES.contains(&name)
        {
            masked.extend([&after[..after.len() - value.len()], MASK]);
            rest = &value[string_length(value, quote.len() - 1)..];
        }
    }
    masked + rest
}

/// Where the string that `text` begins with ends, if its quotes have this many `escapes` before them.
fn string_length(text: &str, escapes: usize) -> usize {
    for (at, _) in text.match_indices('"') {
        let backslashes = at - text[..at].trim_end_matches('\\').len();
        // Each backslash of the string's own is written as this many.
        if backslashes % (2 * (escapes + 1)) == escapes {
            return at - escapes;
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_named_value_is_masked_whole_at_any_depth_and_nothing_else_is() {
        for secret in ["hush", "hu\"sh", "hush\\", "\\\"hush\\\\", ""] {
            let with = |value| json!({"password": value, "key": "k", "progressToken": "p"});
            let mut text = with(secret).to_string();
            let mut expected = with(MASK).to_string();
            for _ in 0..3 {
                assert_eq!(mask_credentials(&text), expected);
                text = json!({ "text": text }).to_string();
                expected = json!({ "text": expected }).to_string();
            }
        }
    }

    #[test]
    fn a_value_that_is_cut_short_and_a_bearer_token_are_masked() {
        assert_eq!(mask_credentials(r#"{"apiKey": "hu"#), r#"{"apiKey": "***"#);
        assert_eq!(mask_credentials("401: Bearer a.b-c!"), "401: Bearer ***!");
    }
}
