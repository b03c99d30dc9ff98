//! Reading a dead server's last words for the path that its sandbox denied.

use std::path::Path;

use broker_disk::paths::ResolvedPath;
use broker_sandbox::{Area, Grant};
use broker_text::shell_word;

const DENIALS: [&str; 4] = [
    "permission denied",
    "eacces",
    "operation not permitted",
    "eperm",
];

/// The grant that would have let the server go on. The path is the server's claim, so it is quoted.
pub fn denied_path(server: &str, grant: &Grant, tail: &[String]) -> Option<String> {
    let denials = tail.iter().rev().filter(|line| {
        DENIALS
            .iter()
            .any(|denial| line.to_lowercase().contains(denial))
    });
    denials.flat_map(|line| paths(line).map(move |path| (line, path))).find_map(|(line, path)| {
        let real = ResolvedPath::of(Path::new(path)).real;
        let within = |areas: &[Area]| areas.iter().any(|area| area.covers(&real));
        let writing = ["create", "write", "mkdir", "touch", "rename", "remove", "unlink"].iter().any(|verb| line.contains(verb));
        // A message often begins with the program's own path.
        if within(&grant.write) || within(&grant.read) && (!writing || line.starts_with(path)) {
            return None;
        }
        let flag = if writing || !real.exists() { "--write" } else { "--read" };
        let target = real.ancestors().find(|place| place.exists() && place.parent().is_some())?.to_string_lossy();
        Some(format!(
            "Its sandbox doesn't reach {}. To allow that, run on the device: broker ctl server grant {server} {flag} {}",
            shell_word(path),
            shell_word(&target)
        ))
    })
}

/// Absolute paths: whole if quoted or between colons, else up to a space.
fn paths(line: &str) -> impl Iterator<Item = &str> {
    let pieces = line.split(['\'', '"', '`', '‘', '’', ':']).map(str::trim);
    pieces
        .filter_map(|piece| {
            if piece.starts_with('/') {
                Some(piece)
            } else {
                piece.split(' ').find(|word| word.starts_with('/'))
            }
        })
        .filter(|path| !path.starts_with("//"))
}

#[cfg(test)]
mod tests {
    use super::*;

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
