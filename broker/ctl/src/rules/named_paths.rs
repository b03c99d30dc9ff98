//! The grants that a path among a server's arguments or variables calls for.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use broker_disk::{files, paths};
use broker_policy::{Program, is_database, is_source_file};

/// In the name of a variable or an option, these say that the server only takes something from there.
#[rustfmt::skip]
const INPUT_WORDS: &[&str] = &[
    "config", "conf", "cfg", "settings", "credentials", "credential", "key", "keys", "secret", "secrets",
    "cert", "certs", "certificate", "ca", "env", "rc", "executable", "bin", "browsers",
];
/// Likewise, at the end of a name that is one word, such as `KUBECONFIG`.
const INPUT_ENDINGS: [&str; 4] = ["config", "pythonpath", "classpath", "node_path"];
/// These say that the server keeps something in a file.
#[rustfmt::skip]
const OUTPUT_WORDS: &[&str] = &[
    "memory", "db", "database", "store", "storage", "state", "cache", "history", "log", "output", "out",
];
/// These describe the session, and name no data of the server's.
#[rustfmt::skip]
const SESSION_VARIABLES: &[&str] = &[
    "PATH", "HOME", "PWD", "OLDPWD", "SHELL", "TMPDIR", "TMP", "TEMP",
];
/// `sqlite:///a.db` is relative for some libraries and absolute for others.
const FILE_SCHEMES: [&str; 4] = ["sqlite:", "sqlite3:", "duckdb:", "file:"];

pub fn is_session_variable(name: &str) -> bool {
    SESSION_VARIABLES.contains(&name) || name.starts_with("XDG_")
}

/// The absolute path in a URL such as `sqlite:////data/app.db?mode=rw`.
pub fn path_in_url(value: &str) -> Option<PathBuf> {
    let mut schemes = FILE_SCHEMES.iter();
    let rest = schemes.find_map(|scheme| value.strip_prefix(scheme))?;
    let path = rest.split('?').next()?.strip_prefix('/')?;
    let path = format!("/{}", path.trim_start_matches('/'));
    super::secrecy::is_path(&path).then(|| path.into())
}

/// Whether to propose writing or only reading `path`, which was given to the variable or option
/// `name`. `None` if there is nothing to propose.
pub fn is_for_writing(name: &str, path: &Path) -> Option<bool> {
    let name = name.to_lowercase();
    let has_word = |words: &[&str]| name.split(['-', '_']).any(|word| words.contains(&word));
    let is_input = has_word(INPUT_WORDS) || INPUT_ENDINGS.iter().any(|end| name.ends_with(end));
    match fs::metadata(path) {
        // `JAVA_HOME` and the like name an installation.
        Ok(found) if found.is_dir() => {
            let is_installation = name.ends_with("_home") && path.join("bin").is_dir();
            Some(!is_input && !is_installation)
        }
        Ok(found) if found.is_file() => {
            Some(is_database(path) || (has_word(OUTPUT_WORDS) && !is_input))
        }
        // A socket or a device gives too much to be granted unasked.
        Ok(_) => None,
        // A server that could make a settings file or a script could have the owner's tools run it.
        Err(_) => (!is_input && !is_source_file(path) && can_be_made(path)).then_some(true),
    }
}

fn can_be_made(path: &Path) -> bool {
    let system = broker_sandbox::system_folders();
    let mut closed = system.iter().chain(&["/dev", "/proc", "/run", "/var/run"]);
    let nearest = path.ancestors().find(|above| above.exists());
    !closed.any(|folder| path.starts_with(folder))
        && !path.is_symlink()
        && nearest.is_some_and(|folder| folder.is_dir() && folder.parent().is_some())
}

/// A browser's program loads its libraries and data from its own folder.
pub fn browser_folder(file: &Path) -> Option<PathBuf> {
    let is_executable = fs::metadata(file).ok()?.permissions().mode() & 0o111 != 0;
    let folder = paths::real(file).parent()?.to_owned();
    (is_executable && file.is_file() && folder.join("icudtl.dat").is_file()).then_some(folder)
}

/// The folder of a script that is in no project, if the script imports something from there.
pub fn imported_folder(program: &Program) -> Option<&Path> {
    let folder = program.script_folder.as_deref()?;
    let script = program.script.as_deref().filter(|file| file.is_file())?;
    let text = files::read_text(script).ok()?;
    let is_beside = |module: &str| {
        let package = folder.join(module);
        !module.is_empty() && (package.with_extension("py").is_file() || package.is_dir())
    };
    let imports_neighbour = |line: &str| {
        let line = line.trim_start();
        let python = line.strip_prefix("from ").or(line.strip_prefix("import "));
        let module = python.and_then(|rest| rest.split([' ', '.', ',', '/']).next());
        let is_javascript = line.contains("from ") || line.contains("require(");
        module.is_some_and(is_beside)
            || (is_javascript && (line.contains("\"./") || line.contains("'./")))
    };
    text.lines().any(imports_neighbour).then_some(folder)
}
