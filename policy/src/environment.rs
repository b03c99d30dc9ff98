//! The variables that a server starts with. Nothing else of our own environment reaches it.

use std::env;
use std::path::{Path, PathBuf};

use broker_disk::network::{PROXY, REGISTRY, TRUST};
use broker_disk::{SecretVariables, Variables, files, remote};

use crate::program::SYSTEM_PATH;
use crate::urls::without_logins;
use crate::{Allowed, Content, GeneratedFile, Machine, Program, Sandbox, browsers, python};

/// Keys of `~/.npmrc` that say where packages come from. Its tokens are not passed on.
const NPM_KEYS: [&str; 6] = [
    "registry",
    "cafile",
    "proxy",
    "https-proxy",
    "noproxy",
    "strict-ssl",
];
/// Settings files that a package launcher may read, and the variable that points it to each.
const LAUNCHER_FILES: [(&str, &str); 2] = [
    ("UV_CONFIG_FILE", ".config/uv/uv.toml"),
    ("PIP_CONFIG_FILE", ".config/pip/pip.conf"),
];

/// The machine's language, proxy, CA and registry settings.
///
/// A registry's login is left out. Every package that a launcher runs would have it, and could publish
/// with it. The owner gives it to a server as a secret.
#[derive(Clone)]
pub struct MachineSettings {
    pub variables: Variables,
    /// The files that the variables name, which a server must be able to read.
    pub files: Vec<PathBuf>,
    /// Copies of the settings files that hold a login, without it, each with the variable that names it.
    copies: Vec<(&'static str, GeneratedFile)>,
}

impl MachineSettings {
    pub fn read(is_launcher: bool, machine: &Machine) -> Self {
        let mut variables = Variables::from([("LANG".into(), "C.UTF-8".into())]);
        for name in ["LANG", "LC_ALL", "TZ"] {
            if let Ok(value) = env::var(name) {
                variables.insert(name.into(), value);
            }
        }
        variables.extend(npm_settings(&machine.account.home));
        for (name, value) in &machine.network {
            if REGISTRY.contains(&name.as_str()) {
                variables.insert(name.clone(), without_logins(value));
            } else {
                variables.insert(name.clone(), value.clone());
            }
            // curl and others read only the lower-case spelling.
            if PROXY.contains(&name.as_str()) {
                variables.insert(name.to_lowercase(), value.clone());
            }
        }

        let trusted = TRUST.iter().filter_map(|&name| variables.get(name));
        let mut files: Vec<PathBuf> = trusted.flat_map(env::split_paths).collect();
        let mut copies = Vec::new();
        for (variable, file) in LAUNCHER_FILES {
            let file = machine.account.home.join(file);
            if !is_launcher || !file.is_file() {
                continue;
            }
            // To withhold such a file would send the launcher to the public registry, where anybody
            // can publish under the name of a private package.
            if let Some(copy) = copy_without_logins(&file) {
                copies.push((variable, copy));
            } else {
                variables.insert(variable.into(), text(&file));
                files.push(file);
            }
        }
        files.retain(|file| file.is_absolute());
        Self {
            variables,
            files,
            copies,
        }
    }

    /// Points the variables to the files that are returned, which are to be made in `folder`.
    pub fn place_copies(&mut self, folder: &Path) -> Vec<GeneratedFile> {
        let mut placed = Vec::new();
        for (variable, copy) in std::mem::take(&mut self.copies) {
            let path = text(&folder.join(&copy.name));
            self.variables.insert(variable.into(), path);
            placed.push(copy);
        }
        placed
    }
}

/// `None` if `file` has no registry's login. A proxy's stays, as it does in a variable.
fn copy_without_logins(file: &Path) -> Option<GeneratedFile> {
    let original = files::read_lossy(file).ok()?;
    let mut copy = String::new();
    for line in original.split_inclusive('\n') {
        let key = line.split(['=', ':']).next().unwrap_or_default();
        if key.trim().ends_with("proxy") {
            copy += line;
        } else {
            copy += &without_logins(line);
        }
    }
    (copy != original).then(|| GeneratedFile {
        name: text(file.file_name().unwrap_or_default().as_ref()),
        content: Content::Text(copy),
    })
}

/// A server has a home of its own, so npm won't find the user's `~/.npmrc`. It takes the same
/// settings from variables.
fn npm_settings(home: &Path) -> Variables {
    let npmrc = files::read_lossy(&home.join(".npmrc")).unwrap_or_default();
    let mut variables = Variables::new();
    for (key, value) in npmrc.lines().filter_map(|line| line.split_once('=')) {
        let key = key.trim();
        let mut value = value.trim().trim_matches('"').to_owned();
        if key.ends_with("registry") {
            value = without_logins(&value);
        }
        if NPM_KEYS.contains(&key) {
            variables.insert(
                format!("NPM_CONFIG_{}", key.replace('-', "_").to_uppercase()),
                value,
            );
        } else if key.starts_with('@') && key.ends_with(":registry") {
            variables.insert(format!("npm_config_{key}"), value);
        }
    }
    variables
}

/// Later sources win: the machine, the backend, broker itself, the rule, the owner's secrets.
pub fn build(
    allowed: &Allowed,
    program: &Program,
    home: &Path,
    settings: MachineSettings,
    machine: &Machine,
) -> SecretVariables {
    let system = Vec::from_iter(SYSTEM_PATH.iter().map(PathBuf::from));
    let missing = system
        .iter()
        .filter(|folder| !program.path.contains(folder));
    let (preferred, others): (Vec<_>, Vec<_>) = program
        .managed_pythons
        .iter()
        .partition(|bin| python::is_managed_by_uv(bin, &machine.account.home));
    let path: Vec<_> = preferred
        .into_iter()
        .chain(&program.path)
        .chain(missing)
        .chain(others)
        .map(|folder| text(folder))
        .collect();
    let mut ours = vec![
        ("PATH", path.join(":")),
        ("TMPDIR", text(&home.join("tmp"))),
        ("USER", machine.account.name.clone()),
        ("LOGNAME", machine.account.name.clone()),
    ];
    // An account such as `nobody` has no home of its own.
    let has_real_home = allowed.rule.sandbox == Sandbox::Off && machine.account.home.is_dir();
    if has_real_home {
        // Some servers keep their data beside their code, so the launchers' caches don't move.
        ours.extend([
            ("HOME", text(&machine.account.home)),
            ("NPM_CONFIG_CACHE", text(&home.join(".npm"))),
            ("UV_CACHE_DIR", text(&home.join(".cache/uv"))),
        ]);
    } else {
        ours.push(("HOME", text(home)));
        ours.push(("XDG_CACHE_HOME", text(&home.join(".cache"))));
    }
    if allowed.rule.url.is_some() {
        ours.push((remote::HOME_VARIABLE, text(home)));
    }
    if let Some(base) = &program.python_user_base {
        ours.push(("PYTHONUSERBASE", text(base)));
    }
    if allowed.rule.network == Some(false) && program.ecosystem().is_some() {
        // A launcher would otherwise retry its registry for minutes, even for a package that it has.
        ours.extend([
            ("NPM_CONFIG_OFFLINE", "true".into()),
            ("UV_OFFLINE", "1".into()),
        ]);
    }
    if browsers::nests_browser(allowed.rule) {
        ours.extend(browsers::WITHOUT_OWN_SANDBOX.map(|(name, value)| (name, value.into())));
    }
    let hide = |(name, value): (String, String)| (name, value.into());
    let mut variables: SecretVariables = settings.variables.into_iter().map(hide).collect();
    variables.extend(allowed.remote_env.clone());
    variables.extend(
        ours.into_iter()
            .map(|(name, value)| (name.into(), value.into())),
    );
    variables.extend(allowed.rule.env.clone().into_iter().map(hide));
    variables.extend(allowed.secret_env.clone());
    if allowed.rule.sandbox != Sandbox::Off {
        add_java_options(&mut variables, home);
    }
    variables
}

/// Java ignores HOME and TMPDIR, and keeps its performance counters in /tmp whatever it is told. Any
/// program may start it. Options that the server has been given come last, and so win.
fn add_java_options(variables: &mut SecretVariables, home: &Path) {
    const NAME: &str = "JAVA_TOOL_OPTIONS";
    let home = text(home);
    let quote = if home.contains('"') { '\'' } else { '"' };
    let mut options = format!(
        "-Duser.home={quote}{home}{quote} -Djava.io.tmpdir={quote}{home}/tmp{quote} -XX:-UsePerfData"
    );
    if let Some(given) = variables.get(NAME) {
        options = format!("{options} {}", given.expose());
    }
    variables.insert(NAME.into(), options.into());
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
