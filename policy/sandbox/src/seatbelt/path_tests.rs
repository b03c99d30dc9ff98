//! Whatever the areas, and however a path is spelled, a profile gives what [`Area`] says.

use std::path::PathBuf;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::model::Profile;
use super::*;
use crate::protected;

/// No two differ only in case, and none is protected. Some begin with another, some are hidden in a
/// home, and some mean something in a string or in a regular expression.
const NAMES: &[&str] = &[
    "a",
    "ab",
    "a.",
    "Été x",
    ".ssh",
    "Library",
    "bin",
    "binary",
    r#"q\") [("#,
    "$+\n",
];

fn names(most: usize) -> impl Strategy<Value = Vec<&'static str>> {
    vec(select(NAMES), 0..=most)
}

fn below(folder: &Path, names: &[&str]) -> PathBuf {
    names
        .iter()
        .fold(folder.into(), |path, name| path.join(name))
}

fn areas() -> impl Strategy<Value = Vec<Area>> {
    let area = (names(2), vec(names(3), 0..3), vec(names(1), 0..2));
    let area = area.prop_map(|(root, holes, homes)| {
        let root = below(Path::new("/"), &root);
        let holes = holes.iter().filter(|names| !names.is_empty());
        Area {
            except: holes.map(|names| below(&root, names)).collect(),
            homes: homes.iter().map(|names| below(&root, names)).collect(),
            projects: Vec::new(),
            root,
        }
    });
    vec(area, 1..3)
}

/// A grant, and a path at or near one of its roots, holes and homes. Few random paths would be.
fn grant_and_path() -> impl Strategy<Value = (Grant, PathBuf)> {
    let parts = (areas(), areas(), any::<(Index, Index)>(), names(2));
    let case = parts.prop_map(|(read, write, (place, height), names)| {
        let places = read.iter().chain(&write).flat_map(|area| {
            let holes = area.except.iter().chain(&area.homes);
            holes.chain([&area.root])
        });
        let places = Vec::from_iter(places);
        let mut starts = Vec::from_iter(place.get(&places).ancestors());
        starts.truncate(3);
        let path = below(starts[height.index(starts.len())], &names);
        let grant = Grant {
            read,
            write,
            ..Grant::default()
        };
        (grant, path)
    });
    case.prop_filter("every process may list /", |(_, path)| path != "/")
}

/// `path` with a capital wherever `capitals` has a bit set, and small letters elsewhere.
fn respelled(path: &Path, capitals: u64) -> String {
    let letters = path.to_str().unwrap().chars().enumerate();
    let spell = |(index, letter): (usize, char)| match capitals >> (index % 64) & 1 {
        1 => letter.to_uppercase().to_string(),
        _ => letter.to_lowercase().to_string(),
    };
    letters.map(spell).collect()
}

fn covers(areas: &[Area], path: &Path) -> bool {
    areas.iter().any(|area| area.covers(path))
}

fn has_hole_below(grant: &Grant, folder: &Path) -> bool {
    let is_split = |area: &Area| folder.starts_with(&area.root) && area.is_split_at(folder);
    grant.write.iter().any(is_split)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1000))]

    #[test]
    fn a_path_is_open_just_where_an_area_covers_it((grant, path) in grant_and_path(), capitals: u64) {
        let is_writable = covers(&grant.write, &path);
        let is_readable = is_writable || covers(&grant.read, &path);
        let typed = respelled(&path, capitals);
        for profile in [server(&grant), files_only(&grant)] {
            let profile = Profile::parse(&profile);
            let allows = |operation| profile.allows(operation, &typed, "REGULAR-FILE");
            for operation in ["file-read-data", "file-read-xattr"] {
                prop_assert_eq!(allows(operation), is_readable, "{} {}", operation, typed);
            }
            for operation in ["file-write-data", "file-write-create", "file-write-mode"] {
                prop_assert_eq!(allows(operation), is_writable, "{} {}", operation, typed);
            }
        }
        let may_run = Profile::parse(&server(&grant)).allows("process-exec", &typed, "REGULAR-FILE");
        prop_assert_eq!(may_run, is_readable);
    }

    #[test]
    fn a_folder_above_a_hole_cannot_be_moved_or_gain_a_link(
        (grant, path) in grant_and_path(),
        capitals: u64,
    ) {
        let is_writable = covers(&grant.write, &path);
        let typed = respelled(&path, capitals);
        for profile in [server(&grant), files_only(&grant)] {
            let profile = Profile::parse(&profile);
            prop_assert_eq!(
                profile.allows("file-write-unlink", &typed, "DIRECTORY"),
                is_writable && !has_hole_below(&grant, &path),
                "moving {}", typed
            );
            prop_assert_eq!(
                profile.allows("file-write-create", &typed, "SYMLINK"),
                is_writable && !has_hole_below(&grant, path.parent().unwrap()),
                "linking {}", typed
            );
        }
    }

    /// The root may itself be such a name, or lie in one, which opens that one and no other.
    #[test]
    fn a_protected_name_below_a_root_is_read_only(
        (above, between, after) in (names(1), names(2), names(1)),
        in_root in proptest::option::of(select(protected::NAMES)),
        name in select(protected::NAMES),
        is_in_root: bool,
        capitals: u64,
    ) {
        let mut root = below(Path::new("/"), &above);
        root.extend(if is_in_root { Some(name) } else { in_root });
        let folder = below(&root, &between);
        let area = Area { root, except: vec![], homes: vec![], projects: vec![] };
        let profile = Profile::parse(&server(&Grant { write: vec![area], ..Grant::default() }));
        let allows = |operation, path: &Path| {
            profile.allows(operation, &respelled(path, capitals), "REGULAR-FILE")
        };
        let path = below(&folder.join(name), &after);
        prop_assert!(allows("file-read-data", &path));
        prop_assert!(!allows("file-write-create", &path));
        prop_assert!(allows("file-write-create", &folder.join("plain")));
    }
}
