//! A profile's rules for files.

use std::collections::BTreeSet;
use std::path::Path;

use super::quoted;
use crate::grant::HIDDEN_IN_HOME;
use crate::{Area, Grant, protected};

pub const ALWAYS_OPEN: &str = r#"(allow file-read-metadata)
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write-data (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
"#;

/// The grant's areas, without the protected names.
pub fn for_server(grant: &Grant) -> String {
    let mut profile = rules(grant, |area| {
        if grant.home.as_ref() == Some(&area.root) {
            Vec::new()
        } else {
            protected_patterns(&area.root)
        }
    });
    if let Some(folder) = &grant.working_dir {
        profile += &format!("(allow file-read-data (literal {}))\n", quoted(folder));
    }
    profile
}

/// The grant's areas as they are.
pub fn for_areas(grant: &Grant) -> String {
    rules(grant, |_| Vec::new())
}

/// `read_only` gives regular expressions for what can't be written in an area.
fn rules(grant: &Grant, read_only: impl Fn(&Area) -> Vec<String>) -> String {
    let mut profile = ALWAYS_OPEN.to_owned();
    for area in grant.read.iter().chain(&grant.write) {
        let filter = filter(area, &[]);
        profile += &format!("(allow file-read* file-map-executable process-exec {filter})\n");
    }
    for area in &grant.write {
        profile += &format!("(allow file-write* {})\n", filter(area, &read_only(area)));
    }
    for folder in BTreeSet::from_iter(grant.write.iter().flat_map(split_folders)) {
        // Rules go by path, so moving the folder would move a hole out from under its rule.
        profile += &format!("(deny file-write-unlink (literal {}))\n", quoted(folder));
        // A grant may lead through a link in such a folder, so no server may plant one there.
        let entries = format!(
            "(subpath {}) (regex {})",
            quoted(folder),
            quoted(format!("{}/[^/]+$", as_deep_as(folder)))
        );
        profile +=
            &format!("(deny file-write-create (require-all (vnode-type SYMLINK) {entries}))\n");
    }
    profile
}

/// The area's folders that have a hole below them.
fn split_folders(area: &Area) -> impl Iterator<Item = &Path> {
    let holes = area.except.iter().chain(&area.homes);
    holes
        .flat_map(|hole| hole.ancestors())
        .filter(|folder| folder.starts_with(&area.root))
}

/// Matches the area, except for the paths that match one of the regular expressions `patterns`.
pub fn filter(area: &Area, patterns: &[String]) -> String {
    let mut left_out = Vec::new();
    for hole in &area.except {
        left_out.push(format!("(subpath {})", quoted(hole)));
    }
    for home in &area.homes {
        left_out.push(format!("(prefix {})", quoted(home.join("."))));
        for name in HIDDEN_IN_HOME {
            left_out.push(format!("(subpath {})", quoted(home.join(name))));
        }
    }
    for pattern in patterns {
        left_out.push(format!("(regex {})", quoted(pattern)));
    }
    let without: String = left_out
        .iter()
        .map(|hole| format!(" (require-not {hole})"))
        .collect();
    format!("(require-all (subpath {}){without})", quoted(&area.root))
}

/// What is protected below `root`.
fn protected_patterns(root: &Path) -> Vec<String> {
    // A rule names a protected entry by granting it or something in it. The pattern for that name
    // then has to skip the root.
    let root_text = root.to_string_lossy().to_ascii_lowercase() + "/";
    let start = |name: &str| match root_text.contains(&format!("{name}/")) {
        true => format!("{}(/[^/]+)*", as_deep_as(root)),
        false => String::new(),
    };
    let git = in_any_case(protected::GIT);
    let mut patterns = vec![format!("/{git}$")];
    for name in protected::NAMES {
        patterns.push(format!("{}/{}(/|$)", start(name), in_any_case(name)));
    }
    for ending in protected::ENDINGS {
        patterns.push(format!("{}{}(/|$)", start(ending), in_any_case(ending)));
    }
    // A pattern can't look into a folder, so a repository's is known by a name that ends in `.git`.
    let nested = format!("({}|{})", in_any_case("modules"), in_any_case("worktrees"));
    for name in protected::IN_GIT_FOLDER {
        let start = start(&format!("{}/{name}", protected::GIT));
        patterns.push(format!(
            "{start}{git}/({nested}/([^/]+/)+)?{}(/|$)",
            in_any_case(name)
        ));
    }
    patterns
}

/// Matches each spelling that a disk which ignores case takes for `name`, which is in lower case.
/// Unicode folds the long s, the Kelvin sign and the ligature of f and i to plain letters.
fn in_any_case(name: &str) -> String {
    let letter = |letter: char| match letter {
        's' => "([sS]|\u{17f})".into(),
        'k' => "([kK]|\u{212a})".into(),
        'a'..='z' => format!("[{letter}{}]", letter.to_ascii_uppercase()),
        other if r"\.+*?()|[]{}^$".contains(other) => format!(r"\{other}"),
        other => other.into(),
    };
    let pattern: String = name.chars().map(letter).collect();
    pattern.replace("[fF][iI]", "([fF][iI]|\u{fb01})")
}

/// A regular expression for as many names as `path` has, to be used beside a `subpath` that says
/// which names those are. An expression that spelled them out would heed their case, and a server
/// that makes a missing folder chooses that.
fn as_deep_as(path: &Path) -> String {
    let depth = path.ancestors().skip(1).count();
    format!("^{}", "/[^/]+".repeat(depth))
}
