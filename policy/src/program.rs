//! Finding a rule's program, and the runtime that it needs in order to start.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use broker_disk::paths::{self, children};
use broker_disk::sibling;

use crate::cache::Cache;
use crate::{Machine, Rule, invocation};

pub const SYSTEM_PATH: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];
const PROJECT_MARKS: [&str; 4] = ["package.json", "pyproject.toml", "deno.json", "Gemfile"];

#[derive(Debug, Clone, Default)]
pub struct Program {
    /// As found: a virtualenv's `python` must be started by its link.
    pub file: PathBuf,
    /// The folders that the program and its interpreters were found in: what a rule records as `path`.
    pub path: Vec<PathBuf>,
    /// Where it loads code from. It may read these, and no server may write them.
    pub code: Vec<PathBuf>,
    /// The projects that its code is part of. It may read these, and no other server may write them.
    pub projects: Vec<PathBuf>,
    /// Where a new file would be run in its place, or by it. No server may write these either.
    pub shadowing: Vec<PathBuf>,
    /// The folder of a script that is in no project, whose other files it may import.
    pub script_folder: Option<PathBuf>,
    pub(crate) exists: bool,
    /// It is a script that the servers' account can't get to. A binary can be started by descriptor.
    pub(crate) is_unreachable_script: bool,
}

/// Looks at each installation once: most rules share a few, such as `npx`.
pub(crate) struct Programs<'a> {
    machine: &'a Machine,
    installed: Cache<Command, Program>,
}

/// All of a rule that decides which file runs.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Command {
    word: String,
    /// Where `word` leads if it is a path.
    file: Option<PathBuf>,
    path: Vec<PathBuf>,
}

impl<'a> Programs<'a> {
    pub fn new(machine: &'a Machine) -> Self {
        Self {
            machine,
            installed: Cache::new(),
        }
    }

    /// Even a program that is missing has places that must be kept from servers, or one could supply it.
    pub fn of(&self, rule: &Rule) -> Program {
        let machine = self.machine;
        let in_working_dir = |path: &str| match &rule.working_dir {
            Some(folder) => machine.expand(folder).join(machine.expand(path)),
            None => machine.expand(path),
        };
        let command = Command {
            word: rule.command.clone(),
            file: rule
                .command
                .contains('/')
                .then(|| in_working_dir(&rule.command)),
            path: rule
                .path
                .iter()
                .map(|folder| machine.expand(folder))
                .collect(),
        };
        let mut program = self
            .installed
            .get(command.clone(), || Program::installed(command, machine));

        let name = stem(Path::new(&rule.command));
        if let Some(script) = invocation::script(name, &rule.args, in_working_dir) {
            program.add_script(script, machine);
        }
        program
            .projects
            .extend(invocation::projects(name, &rule.args).map(in_working_dir));
        // Never a whole home, nor what is above one.
        program
            .projects
            .retain(|folder| folder.is_absolute() && !machine.account.home.starts_with(folder));
        program.code.sort();
        program.code.dedup();
        program
    }
}

impl Program {
    pub fn find(rule: &Rule, machine: &Machine) -> Option<Self> {
        Some(Programs::new(machine).of(rule)).filter(|program| program.exists)
    }

    fn installed(command: Command, machine: &Machine) -> Self {
        let search = if command.path.is_empty() {
            &machine.path
        } else {
            &command.path
        };
        let search: Vec<_> = search
            .iter()
            .cloned()
            .chain(SYSTEM_PATH.map(PathBuf::from))
            .collect();
        let mut program = Self::default();
        let file = match command.file {
            Some(file) => file,
            None if command.word == "broker" => sibling("broker").unwrap_or_default(),
            None => program
                .look_up(&command.word, &search, machine)
                .unwrap_or_default(),
        };
        command
            .path
            .iter()
            .for_each(|folder| program.add_bin(folder));
        if file.is_absolute() {
            program.add(&file, &search, machine, 0);
        }
        program.shadowing.extend(
            program
                .path
                .iter()
                .filter(|folder| !machine.account.home.starts_with(folder))
                .cloned(),
        );
        let is_unreachable_script =
            !machine.account.can_reach(&file) && interpreter(&file).is_some();
        Self {
            exists: is_program(&file),
            is_unreachable_script,
            file,
            ..program
        }
    }

    pub fn is_launcher(&self) -> bool {
        invocation::is_launcher(stem(&self.file))
    }

    /// Whether it loads settings or modules, and so code, from its working directory.
    pub(crate) fn loads_code_from_working_dir(&self, rule: &Rule) -> bool {
        self.is_launcher()
            || stem(&self.file) == "python" && rule.args.iter().any(|arg| arg == "-m")
    }

    fn add_script(&mut self, script: PathBuf, machine: &Machine) {
        let mut folders = script
            .ancestors()
            .skip(1)
            .take(4)
            .take_while(|folder| !machine.account.home.starts_with(folder));
        match folders.clone().find(|folder| is_project(folder)) {
            Some(project) => self.projects.push(project.into()),
            None => self.script_folder = folders.next().map(Path::to_owned),
        }
        self.add_packages(&paths::real(&script));
        self.code.push(script);
    }

    /// Prefers a copy that the servers' account can get to, which under root is often not the first.
    fn look_up(&mut self, name: &str, search: &[PathBuf], machine: &Machine) -> Option<PathBuf> {
        let found = |folder: &PathBuf| is_program(&folder.join(name));
        let usable = search
            .iter()
            .position(|folder| found(folder) && machine.account.can_reach(&folder.join(name)));
        let index = usable.or_else(|| search.iter().position(found));
        self.shadowing.extend(
            search[..index.unwrap_or(search.len())]
                .iter()
                .map(|folder| folder.join(name)),
        );
        let index = index?;
        self.add_bin(&search[index]);
        Some(search[index].join(name))
    }

    fn add(&mut self, file: &Path, search: &[PathBuf], machine: &Machine, depth: u8) {
        self.code.push(file.into());
        let real = paths::real(file);
        self.add_packages(&real);
        for folder in [file.parent(), real.parent()].into_iter().flatten() {
            self.add_installation(folder, machine);
        }
        let interpreter = interpreter(&real).and_then(|name| match name.starts_with('/') {
            true => Some(PathBuf::from(name)),
            // nvm's `npx` needs the `node` beside it, which a service's PATH doesn't hold.
            false => self.look_up(&name, &[&self.path, search].concat(), machine),
        });
        if let Some(interpreter) = interpreter.filter(|_| depth < 4) {
            self.add(&interpreter, search, machine, depth + 1);
        }
    }

    fn add_bin(&mut self, folder: &Path) {
        if !self.path.iter().any(|known| known == folder) {
            self.path.push(folder.into());
        }
        // A folder of any other name, such as a home or Downloads, holds more than programs.
        if ["bin", "sbin", ".bin", "shims"]
            .iter()
            .any(|name| folder.ends_with(name))
        {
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
                    &[
                        "Cellar",
                        "opt",
                        "lib",
                        "bin",
                        "share",
                        "etc/openssl@3",
                        "etc/ca-certificates",
                    ],
                );
            }
        }
    }

    fn add_installation(&mut self, folder: &Path, machine: &Machine) {
        let Some(prefix) = folder.parent() else {
            return;
        };
        if folder.ends_with("shims") {
            self.add_bin(folder);
            self.add_existing(
                prefix,
                &[
                    "bin", "libexec", "plugins", "pyenv.d", "rbenv.d", "versions", "version",
                ],
            );
        } else if folder.ends_with("bin")
            && !folder
                .ancestors()
                .any(|above| above.ends_with("node_modules"))
        {
            self.add_bin(folder);
            // `~/.local/share` and `~/.cargo/credentials.toml` are no part of a runtime.
            if prefix != machine.account.home {
                self.add_existing(
                    prefix,
                    &[
                        "lib",
                        "lib64",
                        "libexec",
                        "include",
                        "ssl",
                        "conf",
                        "pyvenv.cfg",
                    ],
                );
            }
            if prefix != machine.account.home && !prefix.ends_with(".local") {
                self.add_existing(prefix, &["share"]);
            }
            if let Ok(settings) = fs::read_to_string(prefix.join("pyvenv.cfg")) {
                self.add_virtualenv(prefix, &settings);
            }
        }
    }

    fn add_virtualenv(&mut self, prefix: &Path, settings: &str) {
        // One made with copies has no link to its base.
        if let Some(base) = settings
            .lines()
            .find_map(|line| Path::new(line.strip_prefix("home = ")?).parent())
        {
            self.add_existing(base, &["lib", "lib64"]);
        }
        // An editable install leaves the code in its project, and a `.pth` file that points there.
        self.projects.extend(
            prefix
                .parent()
                .filter(|folder| is_project(folder))
                .map(Path::to_owned),
        );
        let packages = children(&prefix.join("lib"))
            .into_iter()
            .flat_map(|python| children(&python.join("site-packages")));
        for pointer in
            packages.filter(|file| file.extension().is_some_and(|ending| ending == "pth"))
        {
            let folders = fs::read_to_string(pointer).unwrap_or_default();
            self.projects.extend(
                folders
                    .lines()
                    .filter(|line| line.starts_with('/'))
                    .map(PathBuf::from),
            );
        }
    }

    fn add_existing(&mut self, folder: &Path, names: &[&str]) {
        self.code.extend(
            names
                .iter()
                .map(|name| folder.join(name))
                .filter(|path| path.exists()),
        );
    }
}

fn is_project(folder: &Path) -> bool {
    PROJECT_MARKS.iter().any(|mark| folder.join(mark).exists())
}

fn is_program(file: &Path) -> bool {
    let runnable = |about: fs::Metadata| about.is_file() && about.permissions().mode() & 0o111 != 0;
    file.is_absolute() && fs::metadata(file).is_ok_and(runnable)
}

/// `python` for `/usr/bin/python3.12`.
fn stem(file: &Path) -> &str {
    let name = file
        .file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default();
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
}

/// What a script's `#!` line runs, looking through `env`.
fn interpreter(file: &Path) -> Option<String> {
    let mut start = [0; 256];
    // Opening a FIFO would wait for a writer.
    let length = file
        .is_file()
        .then(|| File::open(file))?
        .ok()?
        .read(&mut start)
        .ok()?;
    let line = String::from_utf8_lossy(start[..length].strip_prefix(b"#!")?);
    let mut words = line.lines().next()?.split_whitespace();
    words
        .find(|word| !word.ends_with("/env") && !word.starts_with('-') && !word.contains('='))
        .map(str::to_owned)
}
