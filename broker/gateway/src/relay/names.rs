//! Names for the merged endpoint that model APIs accept: `[A-Za-z0-9_-]`, 64 at most, no two alike.

use std::collections::HashSet;

use ring::digest;

const LONGEST: usize = 64;
/// A longer slug is cut to this in a name that needs a hash.
const SLUG: usize = 40;

fn is_allowed(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

/// The merged name of each of one server's `names`. Slugs have no `_`, so two servers never make
/// the same name.
///
/// A name that is fine as it is never changes, whatever else the server has.
pub fn merged<'a>(slug: &str, names: impl Iterator<Item = &'a str> + Clone) -> Vec<String> {
    let whole = |name: &str| format!("{slug}_{name}");
    let is_fine = |name: &str| name.len() <= LONGEST && name.chars().all(is_allowed);
    let mut taken: HashSet<_> = names
        .clone()
        .map(whole)
        .filter(|name| is_fine(name))
        .collect();
    let name_of = |name: &str| {
        if is_fine(&whole(name)) {
            return whole(name);
        }
        let plain = name.replace(|c| !is_allowed(c), "_");
        let hashed = (0u32..).map(|attempt| {
            let hash = digest::digest(
                &digest::SHA256,
                format!("{slug} {name} {attempt}").as_bytes(),
            );
            let hash: String = hash.as_ref()[..4]
                .iter()
                .map(|byte| format!("{byte:02x}"))
                .collect();
            format!("{:.55}_{hash}", format!("{slug:.SLUG$}_{plain}"))
        });
        let mut candidates = std::iter::once(whole(&plain)).chain(hashed);
        candidates
            .find(|name| name.len() <= LONGEST && taken.insert(name.clone()))
            .expect("there is no end to them")
    };
    names.map(name_of).collect()
}

/// Whether a merged name could be one of this server's.
pub fn belongs_to(name: &str, slug: &str) -> bool {
    name.split_once('_').is_some_and(|(prefix, _)| {
        prefix == slug || prefix.len() == SLUG && slug.starts_with(prefix)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_fine_name_wins_over_one_that_is_made_to_look_like_it() {
        assert_eq!(
            merged("host", ["files/read"].into_iter()),
            ["host_files_read"]
        );
        let names = merged("host", ["files/read", "files_read"].into_iter());
        assert_eq!(names[1], "host_files_read");
        assert!(names[0].starts_with("host_files_read_"));
    }

    proptest! {


        #[test]
        fn names_are_valid_distinct_and_traceable(
            slug in "[a-z-]{1,4}|a{38,66}",
            names in prop::collection::btree_set("(x{60})?[a_./é ]{0,3}", 0..30),
        ) {
            let merged = merged(&slug, names.iter().map(String::as_str));
            prop_assert_eq!(merged.iter().collect::<HashSet<_>>().len(), names.len());
            for name in merged {
                prop_assert!(name.len() <= 64 && name.chars().all(is_allowed) && belongs_to(&name, &slug), "{}", name);
            }
        }
    }
}
