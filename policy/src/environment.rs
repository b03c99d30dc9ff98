//! The variables that a server starts with. Nothing else of ours reaches it.
#![forbid(unsafe_code)]

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::network::{PROXY, TRUST};
use crate::program::SYSTEM_PATH;
use crate::{Allowed, Program, Site, Variables};

/// Keys of `~/.npmrc` that say where packages come from. Its tokens stay behind.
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

/// Later sources win: the machine, the backend, our own, the rule, the owner's secrets.
pub fn build(
    allowed: &Allowed,
    program: &Program,
    home: &Path,
    local: Variables,
    site: &Site,
) -> Variables {
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let mut path: Vec<_> = program.path.iter().map(|folder| text(folder)).collect();
    path.extend(
        SYSTEM_PATH
            .map(String::from)
            .into_iter()
            .filter(|folder| !program.path.contains(&folder.into())),
    );
    let ours = [
        ("PATH", path.join(":")),
        ("HOME", text(home)),
        ("TMPDIR", text(&home.join("tmp"))),
        ("XDG_CACHE_HOME", text(&home.join(".cache"))),
        ("USER", site.account.name.clone()),
        ("LOGNAME", site.account.name.clone()),
    ];
    let mut variables = local;
    variables.extend(allowed.remote_env.clone());
    variables.extend(ours.map(|(name, value)| (name.into(), value)));
    variables.extend(allowed.rule.env.clone());
    variables.extend(allowed.secret_env.clone());
    variables
}

/// The machine's language, proxy, CA and registry settings, and the files that they name.
pub fn local(is_launcher: bool, site: &Site) -> (Variables, Vec<PathBuf>) {
    let mut variables = Variables::from([("LANG".into(), "C.UTF-8".into())]);
    variables.extend(
        ["LANG", "LC_ALL", "TZ"]
            .iter()
            .filter_map(|&name| Some((name.into(), env::var(name).ok()?))),
    );

    let npmrc = fs::read_to_string(site.account.home.join(".npmrc")).unwrap_or_default();
    for (key, value) in npmrc.lines().filter_map(|line| line.split_once('=')) {
        let (key, value) = (key.trim(), value.trim().trim_matches('"').to_owned());
        if NPM_KEYS.contains(&key) {
            variables.insert(
                format!("NPM_CONFIG_{}", key.replace('-', "_").to_uppercase()),
                value,
            );
        } else if key.starts_with('@') && key.ends_with(":registry") {
            variables.insert(format!("npm_config_{key}"), value);
        }
    }
    variables.extend(site.network.clone());
    for name in PROXY {
        // curl and others read only the lower-case spelling.
        variables.extend(
            site.network
                .get(name)
                .map(|value| (name.to_lowercase(), value.clone())),
        );
    }
    if let Some(extra) = site.network.get("BROKER_CA_FILE") {
        variables
            .entry("NODE_EXTRA_CA_CERTS".into())
            .or_insert(extra.clone());
    }

    let mut files: Vec<PathBuf> = TRUST
        .iter()
        .filter_map(|&name| variables.get(name))
        .flat_map(env::split_paths)
        .collect();
    for (name, file) in LAUNCHER_FILES.map(|(name, file)| (name, site.account.home.join(file))) {
        if is_launcher && file.is_file() {
            variables.insert(name.into(), file.to_string_lossy().into_owned());
            files.push(file);
        }
    }
    files.retain(|file| file.is_absolute());
    (variables, files)
}
