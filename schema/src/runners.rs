//! Reading the command lines of programs that run something else: package launchers, interpreters and
//! container engines.
//!
//! Both ends of the tunnel need this. A device tells its backend what such a program runs, and withholds
//! other values. A gateway's approval covers what is run, and not those values.

use std::path::Path;

struct Runner {
    programs: &'static [&'static str],
    subcommands: &'static [&'static str],
    /// Options that take no value.
    switches: &'static [&'static str],
    /// Options whose value is a package or a version.
    package_options: &'static [&'static str],
    /// The other options that take a value.
    value_options: &'static [&'static str],
}

#[rustfmt::skip]
const RUNNERS: [Runner; 7] = [
    Runner {
        programs: &["npx", "npm", "pnpm", "pnpx", "yarn", "bunx", "bun"],
        subcommands: &["run", "exec", "dlx", "x"],
        switches: &["--", "-y", "--yes", "-q", "--quiet", "--silent", "--bun", "--offline", "--prefer-offline", "--prefer-online", "--no-install", "--no-audit", "--no-fund", "--ignore-scripts"],
        package_options: &["-p", "--package"],
        value_options: &["--registry", "--prefix", "--cache", "--userconfig", "--node-options", "--loglevel", "--dir", "--cwd", "-C"],
    },
    Runner {
        programs: &["uvx", "uv", "pipx"],
        subcommands: &["run", "tool"],
        switches: &["--", "-q", "--quiet", "-n", "--no-cache", "--offline", "--isolated", "--frozen", "--locked", "--refresh", "--no-project", "--no-sync", "--native-tls", "--script"],
        package_options: &["--from", "--with", "--spec", "--python", "-p"],
        value_options: &["--directory", "--project", "--with-editable", "--with-requirements", "--env-file", "--extra", "--index", "--index-url", "--default-index", "--extra-index-url", "-i", "--prerelease"],
    },
    Runner {
        programs: &["docker", "podman", "nerdctl"],
        subcommands: &["run", "container"],
        switches: &["-i", "-t", "-it", "--interactive", "--rm", "--init", "--read-only", "-q", "--quiet"],
        package_options: &[],
        value_options: &["-e", "--env", "--env-file", "-v", "--volume", "--mount", "-p", "--publish", "--name", "--network", "--add-host", "--platform", "--pull", "-u", "--user", "-w", "--workdir", "--entrypoint", "-l", "--label", "--memory"],
    },
    Runner {
        programs: &["deno"],
        subcommands: &["run"],
        switches: &["-A", "--allow-all", "--allow-net", "--allow-read", "--allow-write", "--allow-env", "--env-file", "-r", "--reload"],
        package_options: &["--import"],
        value_options: &[],
    },
    Runner {
        programs: &["node", "tsx"],
        subcommands: &["run"],
        switches: &["--no-warnings", "--enable-source-maps", "--experimental-strip-types"],
        package_options: &["--import", "--require", "-r", "--loader"],
        value_options: &["--env-file"],
    },
    Runner {
        programs: &["python", "ruby", "perl", "php", "sh", "bash", "zsh"],
        subcommands: &[],
        switches: &["-u", "-B", "-I", "-m", "-l"],
        package_options: &[],
        value_options: &[],
    },
    Runner {
        programs: &["java", "dotnet"],
        subcommands: &["run"],
        switches: &["-jar"],
        package_options: &[],
        value_options: &["-cp", "-classpath", "--project"],
    },
];

/// What an argument is to the runner that reads it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    /// One of its own subcommands or options, without a value.
    Keyword,
    /// The value of one of its options: a package or a version.
    Dependency,
    /// The package, script, module or image that it runs.
    Target,
    /// Another value of the runner's own.
    Setting,
    /// It is for the server, or there is no telling.
    Unknown,
}

/// The role of each of `args`. After an option that isn't known, the next word may be its value or the
/// target, so no more is said.
pub fn roles(program: &str, args: &[String]) -> Vec<Role> {
    let mut found = Vec::new();
    let mut runner = runner_named(program);
    while let (Some(current), Some(word)) = (runner, args.get(found.len())) {
        let (option, has_value) = match word.split_once('=') {
            Some((option, _)) => (option, true),
            None => (word.as_str(), false),
        };
        let role_of_value = if current.package_options.contains(&option) {
            Some(Role::Dependency)
        } else {
            current
                .value_options
                .contains(&option)
                .then_some(Role::Setting)
        };
        if current.subcommands.contains(&&**word) || current.switches.contains(&&**word) {
            found.push(Role::Keyword);
        } else if !word.starts_with('-') {
            found.push(Role::Target);
            // As in `npx tsx main.ts`.
            runner = runner_named(word).filter(|_| !word.contains('/'));
        } else if has_value {
            found.push(role_of_value.unwrap_or(Role::Setting));
        } else if let Some(role) = role_of_value {
            found.extend([Role::Keyword, role]);
        } else {
            break;
        }
    }
    found.resize(args.len(), Role::Unknown);
    found
}

/// The package, script, module or image that `program` runs, if it is a runner.
pub fn target<'a>(program: &str, args: &'a [String]) -> Option<&'a String> {
    let roles = roles(program, args);
    let index = roles.iter().rposition(|role| *role == Role::Target)?;
    args.get(index)
}

/// The arguments that decide which packages `program` installs and runs.
pub fn packages<'a>(program: &str, args: &'a [String]) -> Vec<&'a String> {
    let roles = roles(program, args);
    // If the target can't be told from the other arguments, any of them may be it.
    let has_target = roles.contains(&Role::Target);
    let is_package = |role| !has_target || matches!(role, Role::Target | Role::Dependency);
    let with_roles = args.iter().zip(roles);
    with_roles
        .filter_map(|(arg, role)| is_package(role).then_some(arg))
        .collect()
}

pub fn is_runner(program: &str) -> bool {
    runner_named(program).is_some()
}

fn runner_named(program: &str) -> Option<&'static Runner> {
    let name = Path::new(program).file_name()?.to_str()?;
    let name = name.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.');
    RUNNERS
        .iter()
        .find(|runner| runner.programs.contains(&name))
}
