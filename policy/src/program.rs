//! Finding a rule's program, and all that it loads code from.
//!
//! The answer is used twice. The server may read these places, or it could not start. And no server
//! may write them, or it could run its code with another rule's grants and secrets.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use broker_disk::{paths, sibling};

use crate::cache::Cache;
use crate::scripts::{interpreter, wrapped};
use crate::{Machine, Rule, invocation, python, runtime};

/// Searched after the rule's `path`, or after our own PATH. On macOS, `git` and `python3` in /usr/bin
/// are stubs that may only offer to install Xcode, so Homebrew's come first.
pub const SYSTEM_PATH: &[&str] = if cfg!(target_os = "macos") {
    &["/opt/homebrew/bin", "/usr/local/bin", "/usr/bin", "/bin"]
} else {
    &["/usr/local/bin", "/usr/bin", "/bin"]
};
/// How many interpreters of interpreters are followed. Linux gives up at the same depth.
const MAX_INTERPRETERS: u8 = 4;
/// How many folders above a script are searched for its project.
const MAX_PROJECT_DEPTH: usize = 4;

#[derive(Debug, Clone, Default)]
pub struct Program {
    /// As it was found, with links unresolved: a virtualenv's `python` must be started by its link.
    pub file: PathBuf,
    /// The folders that the program and its interpreters were found in: what a rule records as `path`.
    pub path: Vec<PathBuf>,
    /// Where it loads code from. It may read these, and no server may write them.
    pub code: Vec<PathBuf>,
    /// The projects that its code is part of. It may read these, and no other server may write them.
    pub projects: Vec<PathBuf>,
    /// Where a new file would be run in its place, or by it: earlier on its PATH, for example. No
    /// server may write these.
    pub shadowing: Vec<PathBuf>,
    /// The folder of a script that is in no project. It may import the files beside it, so no other
    /// server may write there. It is not granted for reading, since it could be any folder at all.
    pub script_folder: Option<PathBuf>,
    /// The same for each script that Node is told to load first.
    pub(crate) preload_folders: Vec<PathBuf>,
    /// The file among the arguments that it runs. It is part of `code`.
    pub script: Option<PathBuf>,
    /// The program, its interpreter, and so on, as they were found.
    pub executables: Vec<PathBuf>,
    /// More folders for its PATH, which no rule records: the Pythons that uv may choose from.
    pub(crate) managed_pythons: Vec<PathBuf>,
    /// Where it finds the packages of `pip install --user`, if there are any.
    pub(crate) python_user_base: Option<PathBuf>,
    pub(crate) exists: bool,
    /// It is a script in a folder that is closed to the servers' account. A binary there can still be
    /// started by descriptor, but an interpreter has to open its script by name.
    pub(crate) is_unreachable_script: bool,
}

/// Finds rules' programs, looking at each installation only once: most rules share a few, such as `npx`.
pub(crate) struct Programs<'a> {
    machine: &'a Machine,
    installed: Cache<Lookup, Program>,
}

/// All of a rule that decides which file runs.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Lookup {
    command: String,
    /// Where `command` leads, if it is a path and not a bare name.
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

    /// A program that is missing is described too. The places where it would be found must be kept
    /// from servers, or one of them could supply it.
    pub fn of(&self, rule: &Rule) -> Program {
        let machine = self.machine;
        let from_working_dir = |path: &str| match &rule.working_dir {
            Some(folder) => machine.expand(folder).join(machine.expand(path)),
            None => machine.expand(path),
        };
        let lookup = Lookup {
            command: rule.program().into(),
            file: rule
                .command
                .contains('/')
                .then(|| from_working_dir(&rule.command)),
            path: rule
                .path
                .iter()
                .map(|folder| machine.expand(folder))
                .collect(),
        };
        let mut program = self
            .installed
            .get(lookup.clone(), || Program::installed(lookup, machine));

        let name = unversioned_name(Path::new(&rule.command));
        let named = invocation::projects(name, &rule.args);
        program
            .projects
            .extend(named.into_iter().map(from_working_dir));
        let mut scripts = Vec::new();
        for file in invocation::preloaded(name, &rule.args, from_working_dir) {
            if invocation::is_source_file(&file) {
                let folder = program.add_script(&file, machine);
                program.preload_folders.extend(folder);
                scripts.push(file);
            } else {
                program.code.push(file);
            }
        }
        if let Some(script) = invocation::script(name, &rule.args, from_working_dir) {
            program.script_folder = program.add_script(&script, machine);
            program.script = Some(script.clone());
            scripts.push(script);
        }
        program.add_missing_packages(&scripts);
        if name == "uv" {
            // uv keeps a project's virtualenv up to date, so that is part of the project, and not
            // code that is closed to its own server.
            for project in program.projects.clone() {
                if let Some(bin) = python::base_of(&project.join(".venv")) {
                    program.add_python(&bin, machine);
                }
            }
        }
        program
            .projects
            .retain(|folder| folder.is_absolute() && !holds_home(folder, machine));
        program.code.sort();
        program.code.dedup();
        program
    }
}

impl Program {
    pub fn find(rule: &Rule, machine: &Machine) -> Option<Self> {
        let program = Programs::new(machine).of(rule);
        program.exists.then_some(program)
    }

    pub fn is_launcher(&self) -> bool {
        self.ecosystem().is_some()
    }

    pub(crate) fn ecosystem(&self) -> Option<invocation::Ecosystem> {
        invocation::ecosystem(unversioned_name(&self.file))
    }

    /// A package launcher reads settings from there, and `python -m` imports modules from there.
    pub(crate) fn loads_code_from_working_dir(&self, rule: &Rule) -> bool {
        let is_python = unversioned_name(&self.file) == "python";
        self.is_launcher() || (is_python && rule.args.iter().any(|arg| arg == "-m"))
    }

    /// The part of a program that doesn't depend on its arguments.
    fn installed(lookup: Lookup, machine: &Machine) -> Self {
        let mut search = if lookup.path.is_empty() {
            machine.path.clone()
        } else {
            lookup.path.clone()
        };
        search.extend(SYSTEM_PATH.iter().map(PathBuf::from));
        let mut program = Self::default();
        let file = match lookup.file {
            Some(file) => file,
            None if lookup.command == "broker" => sibling("broker").unwrap_or_default(),
            None => program
                .look_up(&lookup.command, &search, machine)
                .unwrap_or_default(),
        };
        for folder in &lookup.path {
            program.add_to_path(folder);
        }
        if file.is_absolute() {
            program.add_executable(&file, &search, machine, 0);
        }
        if matches!(unversioned_name(&file), "uv" | "uvx") {
            program.managed_pythons = python::managed(&machine.account.home);
            for bin in program.managed_pythons.clone() {
                program.add_python(&bin, machine);
            }
        }
        program.add_user_packages(machine);
        // The program can run whatever appears in a folder on its PATH.
        let on_path = program
            .path
            .iter()
            .filter(|folder| !holds_home(folder, machine));
        program.shadowing.extend(on_path.cloned());
        program.exists = is_executable(&file);
        program.is_unreachable_script =
            !machine.account.can_reach(&file) && interpreter(&file).is_some();
        program.file = file;
        program
    }

    /// Returns the folder of a script that is in no project.
    fn add_script(&mut self, script: &Path, machine: &Machine) -> Option<PathBuf> {
        self.code
            .extend(runtime::packages_above(&paths::real(script)));
        self.code.push(script.into());
        let above = script.ancestors().skip(1).take(MAX_PROJECT_DEPTH);
        let mut folders = above.take_while(|folder| !holds_home(folder, machine));
        if let Some(project) = folders.clone().find(|folder| runtime::is_project(folder)) {
            self.projects.push(project.into());
            return None;
        }
        folders.next().map(Path::to_owned)
    }

    /// Node looks for a package in a `node_modules` in every folder above the file that wants it. One that
    /// appears there later would supply whichever optional package the program tries to load.
    fn add_missing_packages(&mut self, scripts: &[PathBuf]) {
        let is_node = |file: &PathBuf| invocation::is_node(unversioned_name(file));
        if !self.executables.iter().any(is_node) {
            return;
        }
        for file in self.executables.iter().chain(scripts) {
            let real = paths::real(file);
            // A project's own folders are withheld with it, unless its rule is editable.
            let is_in_project =
                |folder: &&Path| self.projects.iter().any(|it| folder.starts_with(it));
            let above = real
                .ancestors()
                .skip(1)
                .filter(|folder| !is_in_project(folder));
            self.shadowing
                .extend(above.map(|folder| folder.join("node_modules")));
        }
    }

    fn add_python(&mut self, bin: &Path, machine: &Machine) {
        if let Some(installation) = runtime::installation(bin, &machine.account.home) {
            self.code.push(bin.into());
            self.code.extend(installation.code);
        }
    }

    /// A virtualenv's Python doesn't see these packages.
    fn add_user_packages(&mut self, machine: &Machine) {
        let is_plain_python = |file: &PathBuf| {
            unversioned_name(file) == "python"
                && !file.ancestors().nth(2).is_some_and(runtime::is_virtualenv)
        };
        if !self.executables.iter().any(is_plain_python) {
            return;
        }
        let base = machine.account.home.join(".local");
        let folders = python::package_folders(&base);
        if !folders.is_empty() {
            self.code.extend(folders);
            self.projects.extend(python::editable_projects(&base));
            self.python_user_base = Some(base);
        }
    }

    /// Prefers a copy that the servers' account can get to, which under root is often not the first.
    fn look_up(&mut self, name: &str, search: &[PathBuf], machine: &Machine) -> Option<PathBuf> {
        let candidates: Vec<_> = search.iter().map(|folder| folder.join(name)).collect();
        let reachable = candidates
            .iter()
            .position(|file| is_executable(file) && machine.account.can_reach(file));
        let found = reachable.or_else(|| candidates.iter().position(|file| is_executable(file)));
        self.shadowing
            .extend_from_slice(&candidates[..found.unwrap_or(candidates.len())]);
        let index = found?;
        self.add_to_path(&search[index]);
        Some(candidates[index].clone())
    }

    /// Adds `file`, the installation that it is part of, and its interpreter if it is a script.
    fn add_executable(&mut self, file: &Path, search: &[PathBuf], machine: &Machine, depth: u8) {
        self.code.push(file.into());
        self.executables.push(file.into());
        let real = paths::real(file);
        self.code.extend(runtime::packages_above(&real));
        // A link in one installation often leads into another, as a virtualenv's `python` does.
        for folder in [file.parent(), real.parent()].into_iter().flatten() {
            if let Some(installation) = runtime::installation(folder, &machine.account.home) {
                self.add_to_path(folder);
                self.code.extend(installation.code);
                self.projects.extend(installation.projects);
            }
        }
        let interpreter = match interpreter(&real) {
            Some(name) if name.starts_with('/') => Some(PathBuf::from(name)),
            // nvm's `npx` needs the `node` beside it, which a service's PATH doesn't hold.
            Some(name) => self.look_up(&name, &[&self.path, search].concat(), machine),
            None => None,
        };
        if depth < MAX_INTERPRETERS {
            for next in interpreter.into_iter().chain(wrapped(&real)) {
                self.add_executable(&next, search, machine, depth + 1);
            }
        }
    }

    fn add_to_path(&mut self, folder: &Path) {
        if !self.path.iter().any(|known| known == folder) {
            self.path.push(folder.into());
        }
        // A folder of any other name, such as a home or Downloads, holds more than programs, and
        // the server may read only its own program there.
        if ["bin", "sbin", ".bin", "shims"]
            .iter()
            .any(|name| folder.ends_with(name))
        {
            self.code.push(folder.into());
        }
    }
}

/// Whether `folder` is the home of the servers' account, or lies above it. Such a folder is never
/// taken for code as a whole.
fn holds_home(folder: &Path, machine: &Machine) -> bool {
    machine.account.home.starts_with(folder)
}

fn is_executable(file: &Path) -> bool {
    let has_mode =
        |metadata: fs::Metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0;
    file.is_absolute() && fs::metadata(file).is_ok_and(has_mode)
}

/// `python` for `/usr/bin/python3.12`.
fn unversioned_name(file: &Path) -> &str {
    let name = file
        .file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default();
    name.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.')
}
