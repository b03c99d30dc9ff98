//! From the patterns that a client has for all its tools to those for one server's.

use std::collections::BTreeSet;

/// A server's name as it stands in the names that a client gives its tools.
pub fn identifier(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

/// The globs that a name must match for `prefix` followed by that name to match `glob`.
pub fn after_prefix(glob: &str, prefix: &str) -> Vec<String> {
    // What may be left of the glob after each character of the prefix.
    let mut rests = BTreeSet::from([glob]);
    for character in prefix.chars() {
        let mut next = BTreeSet::new();
        for rest in rests {
            if rest.starts_with('*') {
                next.insert(rest);
            }
            next.extend(rest.trim_start_matches('*').strip_prefix([character, '?']));
        }
        rests = next;
    }
    rests
        .into_iter()
        .filter(|rest| !rest.is_empty())
        .map(String::from)
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use wildmatch::WildMatch;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]
        #[test]
        fn a_glob_denies_the_same_tools_without_the_prefix(glob in "[a_*?]{0,6}", prefix in "[a_]{1,3}", tool in "[a_]{1,3}") {
            let before = WildMatch::new(&glob).matches(&format!("{prefix}{tool}"));
            let after = after_prefix(&glob, &prefix).iter().any(|it| WildMatch::new(it).matches(&tool));
            prop_assert_eq!(before, after);
        }
    }
}
