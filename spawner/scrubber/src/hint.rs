//! Reading a dead server's last lines for the path that its sandbox denied.

use std::path::Path;

use broker_disk::paths;
use broker_sandbox::{Area, Grant};
use broker_text::shell_word;

const DENIALS: [&str; 4] = [
    "permission denied",
    "eacces",
    "operation not permitted",
    "eperm",
];
const WRITING: [&str; 7] = [
    "create", "write", "mkdir", "touch", "rename", "remove", "unlink",
];

/// The folders of a home that macOS opens to a program only with the user's consent.
const NEED_CONSENT: [&str; 3] = ["Desktop", "Documents", "Downloads"];

/// Advice on the grant that would have let the server go on, from the last denial that names a path.
pub fn denied_path(server: &str, grant: &Grant, tail: &[String]) -> Option<String> {
    let is_denial = |line: &&String| {
        DENIALS
            .iter()
            .any(|denial| line.to_lowercase().contains(denial))
    };
    let mut denials = tail.iter().rev().filter(is_denial);
    denials.find_map(|line| absolute_paths(line).find_map(|path| advice(server, grant, line, path)))
}

/// `None` if nothing that we know of forbids what `line` seems to have tried with `path`.
fn advice(server: &str, grant: &Grant, line: &str, path: &str) -> Option<String> {
    let real = paths::real(Path::new(path));
    let is_within = |areas: &[Area]| areas.iter().any(|area| area.covers(&real));
    let is_writing = WRITING.iter().any(|verb| line.contains(verb));
    // A message often begins with the path of the program that prints it.
    let is_the_program = line.starts_with(path);
    if is_within(&grant.write) || (is_within(&grant.read) && (!is_writing || is_the_program)) {
        return consent_advice(grant, &real).filter(|_| cfg!(target_os = "macos"));
    }
    // A path that doesn't exist was about to be made, in the nearest folder that does.
    let flag = if is_writing || !may_exist(&real) {
        "--write"
    } else {
        "--read"
    };
    let target = real
        .ancestors()
        .find(|place| may_exist(place) && place.parent().is_some())?;
    // The path is the server's claim, so it is quoted.
    Some(format!(
        "Its sandbox doesn't reach {}. To allow that, run on the device: broker ctl server grant {server} {flag} {}",
        shell_word(path),
        shell_word(&target.to_string_lossy())
    ))
}

/// For a path that is granted and was denied all the same. A service has no terminal whose consent
/// it could share, and nobody may have seen the question.
fn consent_advice(grant: &Grant, path: &Path) -> Option<String> {
    let inside = path.strip_prefix(grant.owners_home.as_ref()?).ok()?;
    let folder = NEED_CONSENT.iter().find(|name| inside.starts_with(name))?;
    Some(format!(
        "macOS may be keeping it out of ~/{folder}. Allow broker in System Settings > Privacy & Security > Files & Folders, or move the files"
    ))
}

/// We have none of the account's supplementary groups, so a folder that the server can search may be
/// closed to us. Taking what is in it to exist keeps the advice from naming the whole folder.
fn may_exist(path: &Path) -> bool {
    match path.metadata() {
        Ok(_) => true,
        Err(error) => error.kind() == std::io::ErrorKind::PermissionDenied,
    }
}

/// A path in quotes or between colons is taken whole, and any other up to the next space.
fn absolute_paths(line: &str) -> impl Iterator<Item = &str> {
    let pieces = line.split(['\'', '"', '`', '‘', '’', ':']).map(str::trim);
    pieces
        .filter_map(|piece| {
            if piece.starts_with('/') {
                Some(piece)
            } else {
                piece.split(' ').find(|word| word.starts_with('/'))
            }
        })
        // That is what is left of a URL after its colon.
        .filter(|path| !path.starts_with("//"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_folders_that_macos_guards_get_advice_on_consent() {
        let grant = Grant {
            owners_home: Some("/Users/a".into()),
            ..Grant::default()
        };
        let advice = |path| consent_advice(&grant, Path::new(path));
        assert!(
            advice("/Users/a/Documents/b")
                .unwrap()
                .contains("~/Documents")
        );
        assert_eq!(advice("/Users/a/Documents2"), None);
        assert_eq!(advice("/Users/b/Documents"), None);
    }

    #[test]
    fn each_runtimes_wording_gives_the_path_and_the_grant() {
        let folder = tempfile::Builder::new().prefix("a b").tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap().display().to_string();
        let grant = Grant {
            read: vec![Area::whole("/bin/sh")],
            ..Grant::default()
        };
        let hint = |line: String| denied_path("s", &grant, &[line]).unwrap_or_default();
        for line in [
            format!("Error: EACCES: permission denied, scandir '{top}'"),
            format!("PermissionError: [Errno 13] Permission denied: '{top}'"),
            format!("/bin/sh: 1: {top}: Permission denied"),
        ] {
            assert!(hint(line).ends_with(&format!("broker ctl server grant s --read '{top}'")));
        }
        assert!(
            hint(format!("EACCES: permission denied, open '{top}/new'"))
                .ends_with(&format!("--write '{top}'"))
        );
        assert_eq!(hint(format!("no such file: {top}")), "");
    }
}
