//! Finding a rule's program, and the runtime that it needs in order to start.
#![forbid(unsafe_code)]

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::route::Route;
use crate::{Rule, Site, sibling};

pub const SYSTEM_PATH: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];
/// Programs whose first argument that names a file is the code they run.
const INTERPRETERS: [&str; 13] =
    ["node", "python", "deno", "bun", "tsx", "ruby", "perl", "php", "java", "dotnet", "sh", "bash", "zsh"];
/// Programs that load settings, and so code, from their working directory.
const LAUNCHERS: [&str; 9] = ["npx", "npm", "pnpm", "pnpx", "yarn", "bunx", "uvx", "uv", "pipx"];
const PROJECT_MARKS: [&str; 4] = ["package.json", "pyproject.toml", "deno.json", "Gemfile"];

#[derive(Debug, Default)]
pub struct Program {
    /// As found: a virtualenv's `python` must be started by its link.
    pub file: PathBuf,
    /// The folders that the program and its interpreters were found in: what a rule records as `path`.
    pub path: Vec<PathBuf>,
    /// Where it loads code from. It may read these, and no server may write them.
    pub code: Vec<PathBuf>,
    /// The project around its script. It may read this; writing takes a grant.
    pub project: Option<PathBuf>,
    /// Folders searched before it was found, where a file of its name would take its place.
    pub passed: Vec<PathBuf>,
}

impl Program {
    pub fn find(rule: &Rule, site: &Site) -> Option<Self> {
        let recorded: Vec<_> = rule.path.iter().map(|folder| site.expand(folder)).collect();
        let search = if recorded.is_empty() { &site.path } else { &recorded };
        let search: Vec<_> = search.iter().cloned().chain(SYSTEM_PATH.map(PathBuf::from)).collect();
        let in_working_dir = |path: &str| match &rule.working_dir {
            Some(folder) => site.expand(folder).join(site.expand(path)),
            None => site.expand(path),
        };

        let mut program = Self::default();
        program.file = match rule.command.as_str() {
            "broker" => sibling("broker").ok()?,
            path if path.contains('/') => Some(in_working_dir(path)).filter(|file| is_program(file))?,
            name => program.look_up(name, &search, site)?,
        };
        recorded.iter().for_each(|folder| program.add_bin(folder));
        program.add(&program.file.clone(), &search, site, 0);

        let mut scripts = rule.args.iter().map(|arg| in_working_dir(arg));
        if INTERPRETERS.contains(&stem(&program.file))
            && let Some(script) = scripts.find(|file| file.is_absolute() && file.is_file())
        {
            let folders = script
                .ancestors()
                .skip(1)
                .take(4)
                .take_while(|folder| !site.account.home.starts_with(folder));
            let marked = |folder: &&Path| PROJECT_MARKS.iter().any(|mark| folder.join(mark).exists());
            program.project = folders.into_iter().find(marked).map(Path::to_owned);
            program.add_packages(&Route::to(&script).real);
            program.code.push(script);
        }
        program.code.sort();
        program.code.dedup();
        Some(program)
    }

    pub fn is_launcher(&self) -> bool {
        LAUNCHERS.contains(&stem(&self.file))
    }

    /// Prefers a copy that the servers' account can get to, which under root is often not the first.
    fn look_up(&mut self, name: &str, search: &[PathBuf], site: &Site) -> Option<PathBuf> {
        let found = |folder: &PathBuf| is_program(&folder.join(name));
        let usable =
            search.iter().position(|folder| found(folder) && site.account.can_reach(&folder.join(name)));
        let index = usable.or_else(|| search.iter().position(found))?;
        self.passed.extend_from_slice(&search[..index]);
        self.add_bin(&search[index]);
        Some(search[index].join(name))
    }

    fn add(&mut self, file: &Path, search: &[PathBuf], site: &Site, depth: u8) {
        self.code.push(file.into());
        let real = Route::to(file).real;
        self.add_packages(&real);
        for folder in [file.parent(), real.parent()].into_iter().flatten() {
            self.add_installation(folder, site);
        }
        let interpreter = interpreter(&real).and_then(|name| match name.starts_with('/') {
            true => Some(PathBuf::from(name)),
            // nvm's `npx` needs the `node` beside it, which a service's PATH doesn't hold.
            false => self.look_up(&name, &[&self.path, search].concat(), site),
        });
        if let Some(interpreter) = interpreter.filter(|_| depth < 4) {
            self.add(&interpreter, search, site, depth + 1);
        }
    }

    fn add_bin(&mut self, folder: &Path) {
        if !self.path.iter().any(|known| known == folder) {
            self.path.push(folder.into());
        }
        // A folder of any other name, such as a home or Downloads, holds more than programs.
        if ["bin", "sbin", ".bin", "shims"].iter().any(|name| folder.ends_with(name)) {
            self.code.push(folder.into());
        }
    }

    /// Node looks for packages in every `node_modules` above a file, and Homebrew links across its prefix.
    fn add_packages(&mut self, file: &Path) {
        for folder in file.ancestors().skip(1) {
            self.add_existing(folder, &["node_modules"]);
            if folder.join("Cellar").is_dir() {
                self.add_existing(
                    folder,
                    &["Cellar", "opt", "lib", "bin", "share", "etc/openssl@3", "etc/ca-certificates"],
                );
            }
        }
    }

    fn add_installation(&mut self, folder: &Path, site: &Site) {
        let Some(prefix) = folder.parent() else { return };
        if folder.ends_with("shims") {
            self.add_bin(folder);
            self.add_existing(
                prefix,
                &["bin", "libexec", "plugins", "pyenv.d", "rbenv.d", "versions", "version"],
            );
        } else if folder.ends_with("bin") && !folder.ancestors().any(|above| above.ends_with("node_modules"))
        {
            self.add_bin(folder);
            // `~/.local/share` and `~/.cargo/credentials.toml` are no part of a runtime.
            if prefix != site.account.home {
                self.add_existing(
                    prefix,
                    &["lib", "lib64", "libexec", "include", "ssl", "conf", "pyvenv.cfg"],
                );
            }
            if prefix != site.account.home && !prefix.ends_with(".local") {
                self.add_existing(prefix, &["share"]);
            }
            // A virtualenv made with copies has no link to its base.
            let settings = fs::read_to_string(prefix.join("pyvenv.cfg")).unwrap_or_default();
            if let Some(base) =
                settings.lines().find_map(|line| Path::new(line.strip_prefix("home = ")?).parent())
            {
                self.add_existing(base, &["lib", "lib64"]);
            }
        }
    }

    fn add_existing(&mut self, folder: &Path, names: &[&str]) {
        self.code.extend(names.iter().map(|name| folder.join(name)).filter(|path| path.exists()));
    }
}

fn is_program(file: &Path) -> bool {
    let runnable = |about: fs::Metadata| about.is_file() && about.permissions().mode() & 0o111 != 0;
    file.is_absolute() && fs::metadata(file).is_ok_and(runnable)
}

/// `python` for `/usr/bin/python3.12`.
fn stem(file: &Path) -> &str {
    let name = file.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
}

/// What a script's `#!` line runs, looking through `env`.
pub(crate) fn interpreter(file: &Path) -> Option<String> {
    let mut start = [0; 256];
    let length = File::open(file).ok()?.read(&mut start).ok()?;
    let line = String::from_utf8_lossy(start[..length].strip_prefix(b"#!")?);
    let mut words = line.lines().next()?.split_whitespace();
    words
        .find(|word| !word.ends_with("/env") && !word.starts_with('-') && !word.contains('='))
        .map(str::to_owned)
}
